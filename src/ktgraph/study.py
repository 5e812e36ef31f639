"""A study's folder, for reading. It does not load torch, and it works while a search is running."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ktgraph.folders import is_locked, read_manifest
from ktgraph.records import Records, Round

if TYPE_CHECKING:
    from ktgraph.training.run import Run

RECORDS = "records.sqlite"


class Study:
    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder, "study")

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
        return self.manifest["known_methods"]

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

    @property
    def best(self) -> Run:
        """The winner's run."""
        from ktgraph.training.run import Run

        return Run(self.folder)
