"""The plan of a comparison: one setup for all rows, and each row's graph. Nothing is written yet."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import cast

from ktgraph.comparing.table_spec import TableRow, TableSpec
from ktgraph.config.options import CompareOptions, PlacementOptions, RecipeOptions, checked, only
from ktgraph.data.dataset import Dataset
from ktgraph.graph.canonical import canonical
from ktgraph.graph.graph import Graph
from ktgraph.graph.methods import GraphLike, load_graph, trainable_graph
from ktgraph.graph.nodes import Blend
from ktgraph.models.registry import is_solved
from ktgraph.store.manifests import ComparisonManifest
from ktgraph.training.defaults import Setup
from ktgraph.training.lifecycle import Work
from ktgraph.training.sizing import setup_for
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError


@dataclass(frozen=True)
class ComparisonPlan:
    setup: Setup
    data: Dataset  # with the first split seed, and the label count that the defaults were chosen for
    spec: TableSpec
    graphs: dict[str, Graph]  # canonical, by the row's name; searched graphs are still to be found
    placement: PlacementOptions

    def data_for(self, labels: int | None, shift: int) -> Dataset:
        return self.data.with_options(labels=labels, split_seed=self.data.options["split_seed"] + shift)


def plan_comparison(
    work: Work[ComparisonManifest], data: Dataset, spec: TableSpec, given: CompareOptions
) -> ComparisonPlan:
    for labels in spec.labels:
        _require_scored_images(data.with_options(labels=labels), spec)
    fixed = [(row, row.source) for row in spec.methods if row.source is not None]
    data = data.with_options(labels=work.earlier.data.options["labels"] if work.earlier else spec.labels[-1])
    setup = work.resume(data) if work.earlier else _new_setup(fixed, given, data)
    graphs = {row.name: graph for row, source in fixed if (graph := _graph(row, source, setup))}
    spec = replace(spec, methods=[row for row in spec.methods if not row.is_default or row.name in graphs])
    return ComparisonPlan(setup, data, spec, graphs, checked(PlacementOptions, only(PlacementOptions, given)))


def _require_scored_images(data: Dataset, spec: TableSpec) -> None:
    if spec.searched and not data.counts["test"]:
        raise InputError(
            f"--methods: {spec.searched[0].name} needs a test split. A search chooses on the validation "
            "images, so they cannot also score what it chose. Put some labelled images in a split called test."
        )
    if not (data.counts["test"] or data.counts["val"]):
        raise InputError(
            "a comparison needs test or validation images, and each class has only one label or one group."
        )


def _graph(row: TableRow, source: GraphLike, setup: Setup) -> Graph | None:
    """None for a known method that does not suit the target, unless the user asked for it."""
    draft, model = load_graph(source), setup.settings.model
    if (named := draft.target_model) not in (None, model):
        say(f"Every row has the same target, so {model} takes the place of {named} in {row.name}.")
    if isinstance(draft.node(draft.target), Blend) and setup.backbones and not setup.settings.scores_features:
        raise InputError(
            f"{row.name}: a blend cannot join a comparison that began with none. Name a new --out."
        )
    try:
        return setup.models.check(canonical(trainable_graph(source, model, setup.settings.aux_models)))
    except InputError as error:
        if not (row.is_default and (draft.embeds or is_solved(model))):
            raise InputError(f"{row.name}: {error}") from None
        say(f"{row.name} is left out: {error}")
        return None


def _new_setup(rows: Sequence[tuple[TableRow, GraphLike]], given: CompareOptions, data: Dataset) -> Setup:
    """The defaults of `train`, for several graphs at once."""
    drafts = [canonical(trainable_graph(source, None, given.get("aux_models", ()))) for _, source in rows]
    targets = sorted({model for form in drafts if (model := form.target_model)})
    if len(targets) > 1 and "model" not in given:
        raise InputError(
            f"--methods: the graphs name different targets ({', '.join(targets)}), and a comparison "
            "trains the same one in every row. Choose it with --model."
        )
    recipe = cast(RecipeOptions, dict(zip(["model"], targets, strict=False)) | only(RecipeOptions, given))
    embeds = any(form.embeds and not row.is_default for (row, _), form in zip(rows, drafts, strict=True))
    return setup_for(drafts, recipe, data, has_aux=True, embeds=embeds)
