"""The `searched` rows: a study for each label count, which knows nothing of what will score its graph."""

import itertools
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from ktgraph.comparing.plan import ComparisonPlan
from ktgraph.comparing.scores import Scores, count_name
from ktgraph.comparing.table_spec import TableRow
from ktgraph.config import plugins
from ktgraph.config.options import NO_BACKBONE, RecipeOptions, only
from ktgraph.data.dataset import Dataset
from ktgraph.data.splits import UNLABELLED, Splits
from ktgraph.graph.files import parse, to_yaml
from ktgraph.searching.planning.plan import first_space, refuse_another_search
from ktgraph.searching.search import search
from ktgraph.space.space import Space
from ktgraph.store.manifests import StudyManifest
from ktgraph.store.results import StudyFolder
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest, write_text

SEARCHES, GRAPHS = "searches", "graphs"
# Added to both seeds. The finals count up from a search's seed, so they never meet the table's seeds either.
SEED_SHIFT = 1_000_000


class Searches:
    def __init__(self, folder: Path, plan: ComparisonPlan, given: Mapping[str, Any]) -> None:
        """Refuses what it can before any search starts. `given` has the options that began the comparison."""
        self._folder, self._plan, self._given = folder, plan, given
        self._names: dict[tuple[str, int | None], str] = {}
        for labels, row in itertools.product(plan.spec.labels, plan.spec.searched):
            options = self._options(row)
            space = first_space(
                plan.data_for(labels, 0), {**given, "model": plan.setup.settings.model, **options}
            )
            if options.get("strategy") == "exhaustive":
                space.require_listable()
            name = self._names[row.name, labels] = f"{len(space.auxiliaries) + 1}-nodes-{count_name(labels)}"
            if study := _study(folder / SEARCHES / name):
                refuse_another_search(folder, study.manifest.search, options, space)

    def run(self, row: TableRow, labels: int | None, scores: Scores) -> dict[str, Any]:
        """What the search found and what it cost."""
        name, plan = self._names[row.name, labels], self._plan
        folder, found = self._folder / SEARCHES / name, scores.manifest.searches.get(name)
        # A finished search is left alone, or it might spend the rest of its budget and change its graph.
        if not (
            found and found["graph"] and (study := _study(folder)) and found["asked"] == self._asked(study)
        ):
            say(f"\n{row.name}{f' with {labels:,} labels' if labels else ''}, in {folder}")
            data = WithoutTest(plan.data_for(labels, SEED_SHIFT))
            data.preparation = plan.setup.settings.preparation
            data.has_many_shapes = plan.setup.settings.fills_frames
            try:
                search(data, out=folder, **{**self._options(row), **plan.placement, **self._settings(data)})
            except InputError as error:
                trials = study.trials() if (study := _study(folder)) else []
                if {trial["state"] for trial in trials if trial["origin"] == "known"} != {"failed"}:
                    raise
                say(f"The search failed: {error}")
            found = _found(study := StudyFolder(folder), data) | {"asked": self._asked(study)}
            found |= {"study": f"{SEARCHES}/{name}", "file": found["graph"] and f"{GRAPHS}/{name}.yaml"}
            scores.save(searches=scores.manifest.searches | {name: found}, counts_time=True)
        if found["graph"]:
            write_text(self._folder / found["file"], to_yaml(parse(found["graph"])))
        return found

    def _options(self, row: TableRow) -> dict[str, Any]:
        options = self._plan.spec.search | ({"nodes": row.nodes} if row.nodes else {})
        space = options.get("space")
        return options | ({"space": Space.from_dict(space)} if isinstance(space, dict) else {})

    def _asked(self, study: StudyFolder) -> str:
        """Changes with whatever gives a finished search more to do, or a reason to refuse."""
        may_change = [self._plan.spec.search.get(name) for name in ("budget", "trials", "strategy", "rounds")]
        code = {k: v for k, v in plugins.source_hashes().items() if k in study.manifest.dependencies}
        return digest(may_change, code, [(r.name, r.undone, r.seconds) for r in study.rounds])

    def _settings(self, data: Dataset) -> dict[str, Any]:
        """The table's settings as options, so that the search fits none of them to its budget."""
        settings = self._plan.setup.settings
        options = only(RecipeOptions, asdict(settings)) | {
            "seed": settings.seed + SEED_SHIFT,
            "augment": settings.augmentations,
            "flip": "flip" in settings.augmentations,
            "aux_models": self._given.get("aux_models"),  # otherwise they are the space's to choose
            "pool_size": data.counts["unlabelled"] if settings.pool_size is None else settings.pool_size,
            "image_size": self._given.get("image_size"),  # as an option, it makes images square
        }
        if settings.backbone != NO_BACKBONE and settings.precision != settings.backbone_precision:
            # As an option, it would also set the backbone's.
            options["precision"] = self._given.get("precision")
        return options


class WithoutTest(Dataset):
    """The same splits, less the test split. Copies of test images are still kept out of the rest."""

    def __init__(self, data: Dataset) -> None:
        vars(self).update(vars(data))
        self._whole, self.counts = data, data.counts | {"test": 0}
        self.origin = None  # loading it from there again would bring the test split back

    def split(self, *arguments: Any, **options: Any) -> Splits:
        splits = self._whole.split(*arguments, **options)
        labels = splits.labels.copy()
        labels[splits.test] = UNLABELLED
        return replace(splits, labels=labels, test=splits.test[:0])


def _study(folder: Path) -> StudyFolder | None:
    return StudyFolder(folder) if StudyManifest.path(folder).exists() else None


def _found(study: StudyFolder, data: Dataset) -> dict[str, Any]:
    """The best searched graph of the finals, whatever the verdict; or, if there was none, the known winner."""
    result = study.result
    cost = {
        "graphs": len({trial["graph_key"] for trial in study.trials()}),
        "seconds": sum(round.seconds for round in study.rounds),
        "space": study.rounds[0].space.name,
        "models": list(study.rounds[0].space.models),
    }
    if not result:
        return cost | {"graph": None}
    gain = result["gain"]
    key = gain["graph_key"] if gain else result["best"]["graph_key"]
    (entry,) = (each for each in result["finalists"] if each["graph_key"] == key)
    return cost | {
        "graph": entry["graph"],
        "val": result["validation"]["images"],
        "val_is_extra": not data.validates_on_labels,
        "baseline": result["baseline"]["method"],
        "gain": gain,
        "verdict": result["verdict"],
    }
