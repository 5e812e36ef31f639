"""The search that the page starts: `ktgraph search` in its own process, so the page never loads torch."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ktgraph.store.records import Round
from ktgraph.store.results import StudyFolder
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import duration

LOG_TAIL = 4000  # bytes
FIRST_BUDGET = 300  # seconds, offered where a round has no limit to go by


class Launcher:
    def __init__(self, study: StudyFolder, plugins: Sequence[str | Path] = ()) -> None:
        self._study = study
        self._plugins = [Path(plugin).resolve() for plugin in plugins]
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._stopped = False

    @property
    def state(self) -> str:
        """`running` or `stopping` for our own search, `elsewhere` for someone else's, or `idle`."""
        if self._process and self._process.poll() is None:
            return "stopping" if self._stopped else "running"
        return "elsewhere" if self._study.is_running else "idle"

    @property
    def obstacle(self) -> str | None:
        """Why the page cannot start a search of this study, if it cannot."""
        if self._study.manifest.data.origin is None:
            return "This study's images were given in Python, so search it from there. The page will follow."
        return None

    @property
    def failure(self) -> str | None:
        """The end of what the last search said, if it ended badly."""
        if not self._process or not self._log or self._stopped or not self._process.poll():
            return None
        self._log.seek(max(0, self._log.seek(0, 2) - LOG_TAIL))
        lines = self._log.read().decode(errors="replace").strip().splitlines()
        status = self._process.returncode
        return "\n".join(
            lines[-3:] if status == 2 else [*lines[-12:], f"The search ended with status {status}."]
        )

    def start(self, budget: str = "", trials: str = "") -> None:
        """The limits are the round's totals, as typed, for the search to check. An empty one is kept."""
        if self.state != "idle":
            raise InputError("a search is running already. Stop it, or wait for it to end.")
        if self.obstacle:
            raise InputError(self.obstacle)
        options = [("out", self._study.folder), ("budget", budget.strip()), ("trials", trials.strip())]
        options += [("plugin", plugin) for plugin in self._plugins]
        arguments = [f"--{name}={value}" for name, value in options if value]
        self.close()
        self._log, self._stopped = tempfile.TemporaryFile(), False  # noqa: SIM115 (it outlives this call)
        self._process = subprocess.Popen(
            [sys.executable, "-m", "ktgraph", "search", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._log,
        )

    def stop(self) -> None:
        """Ask the search to end, keeping its work. It does not wait."""
        if self._process and self.state == "running":
            self._stopped = True
            self._process.terminate()

    def close(self) -> None:
        """Stop the search, wait for it, and forget how it ended."""
        self.stop()
        if self._process and self._log:
            self._process.wait()
            self._log.close()
        self._process = self._log = None


def offered_limits(round: Round, graphs: int) -> tuple[str, str]:
    """The budget and trials to offer: the round's own, or twice what it spent once it has finished."""
    budget, trials = round.budget, round.trials
    if budget is None and trials is None:
        budget = round.seconds + FIRST_BUDGET
    elif round.result:
        budget = budget and 2 * max(budget, round.seconds)
        trials = trials and max(trials, 2 * graphs)
    return duration(budget) if budget else "", str(trials or "")
