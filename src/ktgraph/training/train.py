"""Training one graph."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from ktgraph.config.options import TrainOptions, checked
from ktgraph.engine.clock import Clock
from ktgraph.engine.cohort import Cohort
from ktgraph.engine.jobs import Job, Outcome, run_job
from ktgraph.engine.plan import plan_of
from ktgraph.engine.targets import targets_of
from ktgraph.engine.trainer import Trainer
from ktgraph.graph.canonical import canonical, canonical_with_names, graph_key
from ktgraph.graph.graph import Graph
from ktgraph.graph.methods import GraphLike, load_graph, trainable_graph
from ktgraph.inference.run import Run
from ktgraph.store.folders import SPLITS
from ktgraph.store.manifests import RunManifest
from ktgraph.training.defaults import DEFAULT_HEAD
from ktgraph.training.delivery import Winner, deliver, save_splits
from ktgraph.training.lifecycle import Work
from ktgraph.training.limits import with_student
from ktgraph.training.preparing import open_trainer
from ktgraph.training.sizing import setup_for
from ktgraph.utils.console import progress, say
from ktgraph.utils.errors import InputError

CHECKPOINT = "checkpoint.safetensors"
HISTORY_POINTS = 100
Callback = Callable[[int, dict[str, float]], None]


def train(
    method: GraphLike,
    data: Any = None,
    *,
    out: str | Path,
    callback: Callback | None = None,
    **options: Unpack[TrainOptions],
) -> Run:
    """Train a known method, a graph file or a `Graph`. Calling it again with the same `out` resumes it.

    `callback(step, scalars)` gets each edge's loss and pass rate up to 100 times a run.
    """
    given = checked(TrainOptions, options)
    draft = canonical(trainable_graph(method, None, given.get("aux_models", ())))
    if (named := draft.target_model) and given.setdefault("model", named) != named:
        say(f"--model {given['model']} takes the place of the graph's target, {named}.")
    with Work(out, RunManifest, given) as work:
        folder, earlier, dataset = work.folder, work.earlier, work.load(data)
        if earlier:
            setup = work.resume(dataset)
        else:
            has_aux = load_graph(method, [DEFAULT_HEAD]) != load_graph(method)
            setup = setup_for(
                [draft], with_student(given, dataset), dataset, has_aux=has_aux, embeds=draft.embeds
            )
        graph = trainable_graph(method, setup.settings.model, setup.settings.aux_models)
        graph = graph.with_target_reading(setup.settings.target_backbones)
        form = setup.models.check(canonical(graph))
        if earlier and earlier.graph_key != graph_key(form):
            raise InputError(
                f"{folder} was started with another graph ({earlier.graph_key}). Name a new --out."
            )
        prepared = work.prepare(dataset, setup, form.parts, graph_key=graph_key(form), has_outdated_ema=False)
        if earlier and earlier.result:
            say(f"{folder} is already finished.")
            (run := Run(folder)).result["resumed_from_step"] = setup.settings.steps
            return run
        if earlier and earlier.has_outdated_ema and any(node.follows for node in form.nodes):
            (folder / CHECKPOINT).unlink(missing_ok=True)
        clock = Clock(setup.settings.checkpoint_every)
        trainer = open_trainer(prepared.setup, prepared.splits, clock)
        work.begin(prepared.manifest)
        save_splits(folder, prepared.splits)
        outcome = _fit(trainer, graph, folder, clock, callback)
        winner = Winner([graph], targets_of(form, outcome.weights), outcome)
        deliver(folder, trainer, setup.backbones, winner, prepared.manifest)
        (folder / CHECKPOINT).unlink(missing_ok=True)
    return Run(folder)


def _fit(trainer: Trainer, graph: Graph, folder: Path, clock: Clock, callback: Callback | None) -> Outcome:
    form, new_names = canonical_with_names(graph)
    names, settings, shown = {new: old for old, new in new_names.items()}, trainer.settings, 0
    job = Job(
        [form], [folder / CHECKPOINT], settings.seed, settings.steps, settings.steps, points=HISTORY_POINTS
    )

    def in_users_names(history: dict[str, Any]) -> dict[str, Any]:
        edges = [
            edge | {end: names[edge[end]] for end in ("source", "receiver")} for edge in history["edges"]
        ]
        return history | {"edges": edges}

    def watch(cohort: Cohort) -> None:
        nonlocal shown
        advance(cohort.step - shown)
        shown = cohort.step
        if callback and cohort.step in cohort.history.steps:
            callback(
                cohort.step,
                _scalars(in_users_names(cohort.history.to_dict(plan_of(form), form, cohort.step))),
            )

    with progress("Training", settings.steps) as advance:
        (outcome,) = run_job(trainer, job, clock, watch)
    if outcome.diverged:
        # Nothing here can be resumed, and it would block the next attempt.
        for path in (folder / CHECKPOINT, folder / SPLITS, RunManifest.path(folder)):
            path.unlink(missing_ok=True)
        raise InputError(
            f"training diverged at --lr {settings.lr:g}. Try a lower --lr, or lower edge weights."
        )
    return replace(outcome, history=in_users_names(outcome.history))


def _scalars(history: Mapping[str, Any]) -> dict[str, float]:
    series = {"val_accuracy": history["val_accuracy"]}
    for edge in history["edges"]:
        words = edge["source"], "to", *(edge[key] for key in ("receiver", "loss", "view", "gate"))
        name = "-".join(filter(None, words))
        series |= {f"loss/{name}": edge["mean_loss"], f"pass_rate/{name}": edge["pass_rate"]}
    return {name: values[-1] for name, values in series.items() if values[-1] is not None}
