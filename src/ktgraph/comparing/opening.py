"""Starting a comparison, or opening one again and refusing what conflicts with it. Nothing is written yet."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ktgraph.canonical import canonical
from ktgraph.comparing.request import Method, Request
from ktgraph.console import say
from ktgraph.data import Dataset
from ktgraph.errors import InputError, at
from ktgraph.graph import RUN_PREFIX, Graph
from ktgraph.methods import load_graph
from ktgraph.settings import NO_BACKBONE
from ktgraph.showing import trainable_graph
from ktgraph.training import preparing
from ktgraph.training.defaults import DEFAULT_HEAD, choose_backbone, resolve
from ktgraph.training.objective import check_parts
from ktgraph.training.plan import plan_of
from ktgraph.training.pool import fit_to_time
from ktgraph.training.workshop import Workshop


@dataclass(frozen=True)
class Opened:
    workshop: Workshop
    data: Dataset  # with the first split seed, and the label count that the defaults were chosen for
    graphs: dict[str, Graph]  # canonical, by the method's name; searched graphs are still to be found
    manifest: dict[str, Any]

    def data_for(self, labels: int | None, shift: int) -> Dataset:
        first: Any = self.data.options["split_seed"]
        return self.data.with_options(labels=labels, split_seed=first + shift)


def open_comparison(
    folder: Path, earlier: dict[str, Any] | None, data: Dataset, given: Mapping[str, Any], request: Request
) -> Opened:
    fixed = [method for method in request.methods if method.source is not None]
    for labels in request.labels:
        _require_scored_images(data.with_options(labels=labels), request)
    if earlier:
        data = data.with_options(labels=earlier["data"]["options"]["labels"])
        workshop = preparing.resume_workshop(given, earlier, data, folder)
    else:
        data = data.with_options(labels=request.labels[-1])
        workshop = _new_workshop(fixed, given, data)
    graphs = {method.name: graph for method in fixed if (graph := _graph(method, workshop))}
    return Opened(workshop, data, graphs, earlier or {})


def with_manifest(folder: Path, opened: Opened, given: Mapping[str, Any], request: Request) -> Opened:
    """Reads the images, and refuses them if they have changed."""
    workshop, data, earlier = opened.workshop, opened.data, opened.manifest
    if earlier:
        preparing.split_again(data, workshop, earlier, folder)
        manifest = preparing.with_new_places(earlier, data, given)
    else:
        splits = preparing.first_split(data, workshop, given)
        manifest = preparing.manifest(workshop, data, splits, given, ())
        # Plugins and teachers belong to single rows: a change trains those again, and need not be refused.
        backbone = {name: key for name, key in manifest["dependencies"].items() if name == "backbone"}
        manifest |= {"dependencies": backbone, "teachers": [], "seconds": 0.0, "splits": {}, "searches": {}}
        manifest["given"] |= {"image_size": given["image_size"]} if "image_size" in given else {}
    if workshop.finished:  # a teacher may have seen the images that a later seed scores on
        for labels in request.labels:
            for shift in range(request.seeds):
                preparing.split(opened.data_for(labels, shift), workshop, None)
    asked = request.to_dict(workshop.settings.aux_models)
    return replace(opened, manifest=manifest | {"request": asked, "result": None})


def admit(graph: Graph, workshop: Workshop) -> Graph:
    """The canonical form, once the workshop has its teachers and has tried its parts."""
    form = canonical(graph)
    for node in form.nodes:
        if node.checkpoint and node.checkpoint not in workshop.finished:
            workshop.add_teacher(node.checkpoint)
    for model in _models(form):
        workshop.require(model)
    workshop.require_features(plan_of(form))
    check_parts(form.parts, len(workshop.classes))
    return form


def _require_scored_images(data: Dataset, request: Request) -> None:
    if request.searched and not data.counts["test"]:
        raise InputError(
            f"--methods: {request.searched[0].name} needs a test split. A search chooses on the validation "
            "images, so they cannot also score what it chose. Put some labelled images in a split called test."
        )
    if not (data.counts["test"] or data.counts["val"]):
        raise InputError(
            "a comparison needs test or validation images, and each class has only one label or one group."
        )


def _graph(method: Method, workshop: Workshop) -> Graph | None:
    """None for a known method that does not suit the target, unless the user asked for it."""
    assert method.source is not None
    settings = workshop.settings
    draft = load_graph(method.source)
    if (named := draft.node(draft.target).model) not in (None, settings.model):
        say(
            f"Every row has the same target, so {settings.model} takes the place of {named} in {method.name}."
        )
    graph = trainable_graph(method.source, settings.model, settings.aux_models)
    if method.is_default:
        try:
            workshop.require_features(plan_of(canonical(graph)))
        except InputError as error:
            say(f"{method.name} is left out: {error}")
            return None
    with at(method.name):
        return admit(graph, workshop)


def _models(form: Graph) -> list[str]:
    return [n.model or f"{RUN_PREFIX}{n.checkpoint}" for n in form.nodes if n.model or n.checkpoint]


def _new_workshop(methods: Sequence[Method], given: Mapping[str, Any], data: Dataset) -> Workshop:
    """The defaults of `train`, for several graphs at once."""
    aux = given.get("aux_models", ())
    drafts = [canonical(trainable_graph(m.source, None, aux)) for m in methods if m.source is not None]
    targets = sorted({model for form in drafts if (model := form.node(form.target).model)})
    if targets and "model" not in given:
        if len(targets) > 1:
            raise InputError(
                f"--methods: the graphs name different targets ({', '.join(targets)}), and a comparison "
                "trains the same one in every row. Choose it with --model."
            )
        given = {**given, "model": targets[0]}
    models = [model for form in drafts for model in _models(replace(form, nodes=form.nodes[1:]))]
    if not aux and choose_backbone(given, data, models) != NO_BACKBONE:
        aux = (DEFAULT_HEAD,)
    embeds = any(form.embeds and not method.is_default for method, form in zip(methods, drafts, strict=True))
    workshop = resolve({**given, "aux_models": aux}, data, models, embeds=embeds)
    fit_to_time(workshop, data, given)
    return workshop
