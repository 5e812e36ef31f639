"""Training one graph."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from ktgraph.canonical import canonical_with_names, key_of_canonical
from ktgraph.console import progress, say
from ktgraph.data import Dataset
from ktgraph.errors import InputError
from ktgraph.folders import SPLITS, earlier_manifest, locked, manifest_path, write_manifest
from ktgraph.graph import RUN_PREFIX, Graph
from ktgraph.methods import GraphLike, load_graph
from ktgraph.metrics import accuracy
from ktgraph.settings import NO_BACKBONE, Options, checked
from ktgraph.showing import trainable_graph
from ktgraph.training import preparing
from ktgraph.training.clock import Clock
from ktgraph.training.cohort import Cohort
from ktgraph.training.defaults import DEFAULT_HEAD, choose_backbone, resolve
from ktgraph.training.delivery import deliver
from ktgraph.training.jobs import Job, Outcome, run_job
from ktgraph.training.objective import check_parts
from ktgraph.training.plan import plan_of
from ktgraph.training.pool import fit_to_time
from ktgraph.training.run import Run
from ktgraph.training.trainer import Trainer
from ktgraph.training.workshop import Workshop

CHECKPOINT = "checkpoint.safetensors"
HISTORY_POINTS = 100
Callback = Callable[[int, dict[str, float]], None]


def train(
    method: GraphLike,
    data: Any = None,
    *,
    out: str | Path,
    callback: Callback | None = None,
    **options: Unpack[Options],
) -> Run:
    """Train a known method, a graph file or a `Graph`. Calling it again with the same `out` resumes it.

    `callback(step, scalars)` gets each edge's loss and pass rate up to 100 times a run.
    """
    folder, given = Path(out), checked(options)
    drafted = _draft(method, given)
    earlier = earlier_manifest(folder, "run")
    dataset = preparing.open_data(data, given, earlier, folder)
    if earlier:
        workshop = preparing.resume_workshop(given, earlier, dataset, folder)
    else:
        workshop = _new_workshop(method, drafted, given, dataset)
    graph = trainable_graph(method, workshop.settings.model, workshop.settings.aux_models)
    form, names = canonical_with_names(graph)
    key = key_of_canonical(form)
    check_parts(form.parts, len(dataset.classes))
    workshop.require_features(plan_of(form))
    if earlier and earlier["graph_key"] != key:
        raise InputError(
            f"{folder} was started with another graph ({earlier['graph_key']}). Name a new --out."
        )

    preparing.announce(workshop, dataset)
    if earlier:
        splits = preparing.split_again(dataset, workshop, earlier, folder)
        if earlier["result"]:
            say(f"{folder} is already finished.")
            run = Run(folder)
            run.result["resumed_from_step"] = workshop.settings.steps
            return run
    else:
        splits = preparing.first_split(dataset, workshop, given)
    clock = Clock(workshop.settings.checkpoint_every)
    trainer = preparing.open_trainer(workshop, splits, clock)

    with locked(folder):
        manifest = {**preparing.manifest(workshop, dataset, splits, given, form.parts), "graph_key": key}
        if earlier:
            manifest["given"] = earlier["given"]
        elif earlier_manifest(folder, "run"):
            raise InputError(f"another ktgraph has just started a run in {folder}. Name a new --out.")
        write_manifest(folder, "run", {**manifest, "result": None})
        preparing.save_splits(folder, splits)
        outcome = _fit(trainer, form, {new: old for old, new in names.items()}, folder, clock, callback)
        # In fp32, as `evaluate` and `predict` would.
        tested = accuracy(
            splits.labels[splits.test], trainer.predict(outcome.weights, 0, splits.test, "fp32")
        )
        deliver(folder, trainer, graph, outcome, 0, manifest, tested)
        (folder / CHECKPOINT).unlink(missing_ok=True)
    return Run(folder)


def _draft(method: GraphLike, given: dict[str, Any]) -> Graph:
    """The graph as the user gave it, checked. A model that it names for its target counts as `--model`."""
    graph = trainable_graph(method, None, given.get("aux_models", ()))
    named = graph.node(graph.target).model
    if named and given.setdefault("model", named) != named:
        say(f"--model {given['model']} takes the place of the graph's target, {named}.")
    return graph


def _new_workshop(method: GraphLike, graph: Graph, given: Mapping[str, Any], data: Dataset) -> Workshop:
    form = canonical_with_names(graph)[0]
    models = [
        node.model or f"{RUN_PREFIX}{node.checkpoint}"
        for node in form.nodes[1:]
        if node.model or node.checkpoint
    ]
    # Where a method leaves its auxiliary model open and there is a backbone, a head is the strongest cheap one.
    takes_aux = load_graph(method, [DEFAULT_HEAD]) != load_graph(method)
    takes_head = takes_aux and choose_backbone(given, data, models) != NO_BACKBONE
    aux = given.get("aux_models", (DEFAULT_HEAD,) if takes_head else ())
    workshop = resolve({**given, "aux_models": aux}, data, models, embeds=form.embeds)
    fit_to_time(workshop, data, given)
    return workshop


def _fit(
    trainer: Trainer,
    form: Graph,
    names: Mapping[str, str],
    folder: Path,
    clock: Clock,
    callback: Callback | None,
) -> Outcome:
    """`names` gives the user's name of each canonical node."""
    settings, shown = trainer.settings, 0
    renamed = replace(
        form, edges=tuple(e._replace(source=names[e.source], receiver=names[e.receiver]) for e in form.edges)
    )
    job = Job(
        [form], [folder / CHECKPOINT], settings.seed, settings.steps, settings.steps, [0], HISTORY_POINTS
    )

    def watch(cohort: Cohort) -> None:
        nonlocal shown
        advance(cohort.step - shown)
        shown = cohort.step
        if callback and cohort.step in cohort.history.steps:
            callback(cohort.step, _scalars(cohort.history.to_dict(plan_of(form), renamed, cohort.step)))

    with progress("Training", settings.steps) as advance:
        (outcome,) = run_job(trainer, job, clock, watch)
    if outcome.diverged:
        # Nothing here can be resumed, and it would block the next attempt.
        for path in (folder / CHECKPOINT, folder / SPLITS, manifest_path(folder, "run")):
            path.unlink(missing_ok=True)
        raise InputError(
            f"training diverged at --lr {settings.lr:g}. Try a lower --lr, or lower edge weights."
        )
    for edge, named in zip(outcome.history["edges"], renamed.edges, strict=True):
        edge.update(source=named.source, receiver=named.receiver)
    return outcome


def _scalars(history: Mapping[str, Any]) -> dict[str, float]:
    series = {"val_accuracy": history["val_accuracy"]}
    for edge in history["edges"]:
        name = "-".join(
            filter(None, (edge["source"], "to", *(edge[k] for k in ("receiver", "loss", "view", "gate"))))
        )
        series |= {f"loss/{name}": edge["mean_loss"], f"pass_rate/{name}": edge["pass_rate"]}
    return {name: values[-1] for name, values in series.items() if values[-1] is not None}
