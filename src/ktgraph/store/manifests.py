"""The JSON file that says how a run, a study or a comparison was made."""

import json
from pathlib import Path
from typing import Any, ClassVar, Self

from pydantic import BaseModel

from ktgraph.config.options import Settings
from ktgraph.models.layout import ModelLayout
from ktgraph.space.space import Space
from ktgraph.store.migrations import migrated
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import write_text

FORMAT = 5


class Record(BaseModel, frozen=True, defer_build=True):
    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


class DataRecord(Record, frozen=True):
    origin: str | None  # None for data in memory
    options: dict[str, Any]
    fingerprint: str
    summary: dict[str, Any]


class Manifest(Record, frozen=True):
    kind: ClassVar[str]
    classes: list[str]
    data: DataRecord
    settings: Settings
    given: dict[str, Any]  # the options whose settings do not show what the user said
    teachers: list[str]  # the folders of finished runs
    dependencies: dict[str, str]  # the code and weights from outside that scores depend on, by content
    versions: dict[str, str]
    threads: int
    has_outdated_ema: bool = False  # see `migrations`

    @property
    def is_final(self) -> bool:
        """Nothing will write to its folder again, so it is opened without the lock."""
        return False

    @classmethod
    def path(cls, folder: Path) -> Path:
        return folder / f"{cls.kind}.json"

    @classmethod
    def read(cls, folder: Path) -> Self:
        if not (path := cls.path(folder)).is_file():
            raise InputError(f"{folder} is not a {cls.kind}: it has no {path.name}.")
        try:
            if (content := json.loads(path.read_bytes()))["format"] <= FORMAT:
                return cls.model_validate(migrated(content))
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged, or was not written by ktgraph.") from None
        raise InputError(
            f"{folder} has format version {content['format']}, and this ktgraph reads up to {FORMAT}. "
            "Upgrade ktgraph to open it."
        )

    def write(self, folder: Path) -> None:
        write_text(self.path(folder), json.dumps(self.model_dump() | {"format": FORMAT}, indent=1) + "\n")


class RunManifest(Manifest, frozen=True):
    kind = "run"
    graph_key: str
    round: str | None = None  # of the study that it won
    classifier: ModelLayout | None = None
    result: dict[str, Any] | None = None

    @property
    def is_final(self) -> bool:
        return self.result is not None


class FinalsSize(Record, frozen=True):
    seeds: int
    challengers: int
    known: int  # besides the reference
    favoured: int = 0  # of the challengers' places, those that are kept for the prior's graphs


class FirstRound(Record, frozen=True):
    space: Space
    budget: float | None
    trials: int | None


class Inherited(Record, frozen=True):
    graphs: list[dict[str, Any]] = []
    rivals: int = 0  # the graphs that they were chosen from. A claimed gain allows for them.


class Belief(Record, frozen=True):
    """What the prior expects here of its graphs and of the known methods, as leads over a usual good graph."""

    graphs: list[dict[str, Any]] = []  # to try first, the most promising first
    keys: list[str] = []
    mean: list[float] = []
    covariance: list[list[float]] = []
    rivals: int = 0  # that its graphs were chosen from, if that may have been on this same data


class TaskRecord(Record, frozen=True):
    """One data set of a study of many tasks. The first is the study's own."""

    name: str
    origin: str
    options: dict[str, Any]
    labels: list[int]  # the largest first
    label_sets: int
    classes: list[str] = []
    own_labels: int = 0
    fingerprint: str = ""
    settings: Settings | None = None

    @property
    def label_draws(self) -> list[tuple[int, int]]:
        """The seed and the label count of each task. The first is the data's own."""
        return [(seed, count) for count in self.labels or [0] for seed in range(self.label_sets)]


class SearchRecord(Record, frozen=True):
    asked_space: Space
    nodes: int
    format: FinalsSize
    slowness: float
    first_round: FirstRound
    inherited: Inherited = Inherited()
    belief: Belief = Belief()
    data_sets: list[TaskRecord] = []
    redraws_labels: bool = False  # in the finals
    # The rest are options, as they were given.
    strategy: str = "auto"
    rounds: int = 1
    workers: int | None = None
    keep: list[str] = []
    finals: int | None = None
    start_from: str | None = None
    prior: str | None = None


class StudyManifest(Manifest, frozen=True):
    kind = "study"
    search: SearchRecord
    known_methods: dict[str, str]  # their names, by graph key


class ComparisonManifest(Manifest, frozen=True):
    kind = "comparison"
    request: dict[str, Any]  # a `TableSpec`
    seconds: float = 0.0
    splits: dict[str, dict[str, Any]] = {}
    searches: dict[str, dict[str, Any]] = {}
    result: dict[str, Any] | None = None
