"""Runs, studies and comparisons, for reading. It needs no torch, and works while they are being written."""

import json
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Protocol

from ktgraph.graph.files import parse
from ktgraph.graph.graph import Graph
from ktgraph.models.layout import ModelLayout
from ktgraph.store.folders import GRAPH, HISTORY, is_locked
from ktgraph.store.manifests import ComparisonManifest, RunManifest, StudyManifest
from ktgraph.store.records import Records, Round
from ktgraph.store.winners import winner_of
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest
from ktgraph.utils.yaml_file import read_yaml

RECORDS = "records.sqlite"


class RunFolder:
    """A finished run. It holds all that prediction needs. A study's folder stands for its winner."""

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        if StudyManifest.path(self.folder).exists():
            if not (winner := winner_of(self.folder)):
                raise InputError(f"{folder} has no winner yet. Finish it: ktgraph search --out {folder}")
            self.folder = winner
        self.manifest = manifest = RunManifest.read(self.folder)
        if manifest.result is None or manifest.classifier is None:
            raise InputError(f"{folder} is not finished. Run its command again to resume it.")
        self.result: dict[str, Any] = manifest.result
        self.layout: ModelLayout = manifest.classifier
        self.classes, self.settings = manifest.classes, manifest.settings
        self.loaded: Any = None  # the model, once it has been read

    def __repr__(self) -> str:
        return f"Run({str(self.folder)!r})"

    @property
    def identity(self) -> str:
        """It differs between models, and stays when the folder is moved."""
        return digest(self.manifest.data.fingerprint, self.result)

    @property
    def graph(self) -> Graph:
        return parse(read_yaml(self.folder / GRAPH), self.folder)

    @property
    def history(self) -> dict[str, Any]:
        """Each edge's loss and pass rate over time, and the learning curve."""
        return json.loads((self.folder / HISTORY).read_bytes())


class HasFolder(Protocol):
    folder: Path


RunLike = HasFolder | str | Path  # a run or a study


def open_run(run: RunLike) -> RunFolder:
    if isinstance(run, RunFolder):
        return run
    return RunFolder(run if isinstance(run, str | Path) else run.folder)


class StudyFolder:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = StudyManifest.read(self.folder)

    def __repr__(self) -> str:
        return f"Study({str(self.folder)!r})"

    @contextmanager
    def records(self) -> Iterator[Records]:
        with closing(Records(self.folder / RECORDS)) as records:
            yield records

    @property
    def is_running(self) -> bool:
        return is_locked(self.folder)

    @property
    def known_methods(self) -> dict[str, str]:
        """The name of each known method, by graph key."""
        return self.manifest.known_methods

    @property
    def rounds(self) -> list[Round]:
        with self.records() as records:
            return records.rounds()

    def trials(self) -> list[dict[str, Any]]:
        """One record for each training."""
        with self.records() as records:
            return [trial._asdict() for trial in records.trials()]

    @property
    def result(self) -> dict[str, Any] | None:
        """The outcome of the latest round that has one and was not undone."""
        return next((r.result for r in reversed(self.rounds) if r.result and not r.undone), None)


StudyLike = StudyFolder | str | Path


def open_study(study: StudyLike) -> StudyFolder:
    return study if isinstance(study, StudyFolder) else StudyFolder(study)


class Comparison:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = ComparisonManifest.read(self.folder)
        if self.manifest.result is None:
            raise InputError(f"{folder} has no table yet. Finish it: ktgraph compare --out {folder}")
        self.result: dict[str, Any] = self.manifest.result

    def __repr__(self) -> str:
        return f"Comparison({str(self.folder)!r})"

    @property
    def rows(self) -> list[dict[str, Any]]:
        """One for each method and label count."""
        return self.result["rows"]
