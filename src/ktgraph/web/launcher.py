"""The search that the page starts: `ktgraph search` in its own process, which can be stopped."""

from __future__ import annotations

import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO

from ktgraph.store.folders import is_locked
from ktgraph.store.records import Round
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import duration, exact_duration

LOG_TAIL = 4000  # bytes
FIRST_BUDGET = 300  # seconds, offered where a round has no limit to go by


class Launcher:
    def __init__(self, plugins: Sequence[str | Path] = ()) -> None:
        self._plugins = [Path(plugin).resolve() for plugin in plugins]
        self._process: subprocess.Popen[bytes] | None = None
        self._log: IO[bytes] | None = None
        self._stopped = False

    def state(self, folder: Path) -> str:
        """`running` or `stopping` for our own search, `elsewhere` for someone else's, or `idle`."""
        if self._process and self._process.poll() is None:
            return "stopping" if self._stopped else "running"
        return "elsewhere" if is_locked(folder) else "idle"

    def require_idle(self, folder: Path) -> None:
        if self.state(folder) != "idle":
            raise InputError("a search is running already. Stop it, or wait for it to end.")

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

    def start(self, folder: Path, **given: object) -> None:
        self.require_idle(folder)
        options = [("out", folder), *given.items(), *(("plugin", plugin) for plugin in self._plugins)]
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
        if self._process and self._process.poll() is None and not self._stopped:
            self._stopped = True
            self._process.terminate()

    def close(self) -> None:
        """Stop the search, wait for it, and forget how it ended."""
        self.stop()
        if self._process and self._log:
            self._process.wait()
            self._log.close()
        self._process = self._log = None


def offered_limits(round: Round, graphs: int, *, is_finished: bool) -> tuple[str, str]:
    """The budget and trials to offer: the round's own, or twice what it spent once it has finished."""
    budget, trials = round.budget, round.trials
    if budget is None and trials is None:
        return duration(round.seconds + FIRST_BUDGET), ""
    if is_finished and budget and 2 * round.seconds > budget:
        return duration(2 * round.seconds), str((trials and max(trials, 2 * graphs)) or "")
    if is_finished:
        trials = max(trials or 0, 2 * graphs)  # with no number, a search that has settled would add nothing
    return exact_duration(budget) if budget else "", str(trials or "")
