"""The `searched` rows: a study for each label count, which knows nothing of what will score its graph."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ktgraph import plugins
from ktgraph.comparing.ledger import Ledger, count_name
from ktgraph.comparing.opening import Opened
from ktgraph.comparing.request import Method, Request
from ktgraph.console import say
from ktgraph.data import UNLABELLED, Dataset, Splits
from ktgraph.errors import InputError
from ktgraph.folders import manifest_path
from ktgraph.graph_file import parse, to_yaml
from ktgraph.searching.opening import SearchOptions, refuse_another_search
from ktgraph.searching.search import search
from ktgraph.settings import NO_BACKBONE, Options
from ktgraph.space import Space
from ktgraph.storage import digest, write_text
from ktgraph.study import Study

SEARCHES, GRAPHS = "searches", "graphs"
# Added to both seeds. The finals count up from a search's seed, so they never meet the table's seeds either.
SEED_SHIFT = 1_000_000
LIMITS = ("budget", "trials")


def search_options(asked: SearchOptions, stored: Mapping[str, Any]) -> dict[str, Any]:
    """What the user said now, over what was said before. A new limit replaces both old ones, as in a study."""
    space = asked.space
    if isinstance(space, Space):
        space = space.to_dict()  # type: ignore[assignment]
    elif space is not None and Path(space).is_file():
        space = str(Path(space).resolve())
    now = vars(asked) | {"space": space, "keep": asked.restrictions or None, "workers": None, "ray": None}
    said = {name: value for name, value in now.items() if value is not None}
    dropped = LIMITS if said.keys() & set(LIMITS) else ()
    return {name: value for name, value in stored.items() if name not in dropped} | said


class Searches:
    def __init__(self, folder: Path, opened: Opened, request: Request, given: Mapping[str, Any]) -> None:
        """Refuses what it can before any search starts. `given` has the options that began the comparison."""
        self._folder, self._opened, self._request, self._given = folder, opened, request, given
        self._spaces = {}
        for labels in request.labels:
            for method in request.searched:
                self._spaces[method.name, labels] = self._space(method, labels)
                self._refuse_conflicts(method, labels)

    def name(self, method: Method, labels: int | None) -> str:
        return f"{len(self._spaces[method.name, labels].auxiliaries) + 1}-nodes-{count_name(labels)}"

    def run(
        self, method: Method, labels: int | None, ledger: Ledger, placement: Mapping[str, Any]
    ) -> dict[str, Any]:
        """What the search found and what it cost. `placement` has the options `workers` and `ray`."""
        name, options = self.name(method, labels), self._options(method)
        folder, found = self._folder / SEARCHES / name, ledger.manifest["searches"].get(name)
        # A finished search is left alone, or it might spend the rest of its budget and change its graph.
        if not (found and found["graph"] and found["asked"] == self._asked(folder)):
            say(f"\n{method.name}{f' with {labels:,} labels' if labels else ''}, in {folder}")
            data = WithoutTest(self._opened.data_for(labels, SEED_SHIFT))
            data.preparation = self._opened.workshop.settings.preparation
            try:
                search(data, out=folder, **options | dict(placement), **self._settings(data))
            except InputError as error:
                if not _all_failed(folder):
                    raise
                say(f"The search failed: {error}")
            found = _found(Study(folder), data) | {"asked": self._asked(folder)}
            found |= {"study": f"{SEARCHES}/{name}", "file": found["graph"] and f"{GRAPHS}/{name}.yaml"}
            ledger.count_time()
            ledger.save(searches=ledger.manifest["searches"] | {name: found})
        if found["graph"]:
            write_text(self._folder / found["file"], to_yaml(parse(found["graph"])))
        return found

    def _options(self, method: Method) -> dict[str, Any]:
        options = dict.fromkeys(SearchOptions.__dataclass_fields__) | self._request.search
        if isinstance(options["space"], dict):
            options["space"] = Space.from_dict(options["space"])
        return options | {"nodes": method.nodes or options["nodes"]}

    def _space(self, method: Method, labels: int | None) -> Space:
        options, opened = SearchOptions(**self._options(method)), self._opened
        space = options.first_space(opened.data_for(labels, 0), self._given)
        if options.strategy == "exhaustive":
            space.require_listable()
        return space

    def _refuse_conflicts(self, method: Method, labels: int | None) -> None:
        folder = self._folder / SEARCHES / self.name(method, labels)
        if manifest_path(folder, "study").exists():
            options = SearchOptions(**self._options(method))
            refuse_another_search(
                self._folder, Study(folder).manifest, options, self._spaces[method.name, labels]
            )

    def _asked(self, folder: Path) -> str | None:
        """Changes with whatever gives a finished search more to do, or a reason to refuse."""
        if not manifest_path(folder, "study").exists():
            return None
        study = Study(folder)
        may_change = [self._request.search.get(name) for name in (*LIMITS, "strategy", "rounds")]
        code = {k: v for k, v in plugins.source_hashes().items() if k in study.manifest["dependencies"]}
        return digest(may_change, code, [(r.name, r.undone, r.seconds) for r in study.rounds])

    def _settings(self, data: Dataset) -> dict[str, Any]:
        """The table's settings as options, so that the search fits none of them to its budget."""
        settings = self._opened.workshop.settings
        options = {name: v for name, v in settings.to_dict().items() if name in Options.__annotations__}
        options |= {
            "seed": settings.seed + SEED_SHIFT,
            "augment": settings.augmentations,
            "aux_models": self._given.get("aux_models"),  # otherwise they are the space's to choose
            "pool_size": data.counts["unlabelled"] if settings.pool_size is None else settings.pool_size,
            "image_size": self._given.get("image_size"),  # as an option, it makes images square
        }
        if settings.backbone != NO_BACKBONE and settings.precision != settings.backbone_precision:
            del options["precision"]  # as an option, it would also set the backbone's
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


def _all_failed(folder: Path) -> bool:
    if not manifest_path(folder, "study").exists():
        return False
    return {trial["state"] for trial in Study(folder).trials() if trial["origin"] == "known"} == {"failed"}


def _found(study: Study, data: Dataset) -> dict[str, Any]:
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
