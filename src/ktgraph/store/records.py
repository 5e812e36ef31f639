"""A study's rounds, trials and draws in SQLite.

The rollback journal is kept, because WAL mode is not safe on the network disks that studies often live on.
"""

from __future__ import annotations

import errno
import json
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktgraph.graph.files import parse, to_dict
from ktgraph.graph.graph import Graph
from ktgraph.space.space import Combination, Space
from ktgraph.utils.errors import InputError

SCHEMA = """
CREATE TABLE IF NOT EXISTS rounds (
    name TEXT PRIMARY KEY, parent TEXT, space TEXT NOT NULL, keep TEXT NOT NULL, undone INTEGER NOT NULL,
    budget REAL, trials INTEGER, seconds REAL NOT NULL, result TEXT);
CREATE TABLE IF NOT EXISTS graphs (key TEXT PRIMARY KEY, graph TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS trials (
    id INTEGER PRIMARY KEY, round TEXT NOT NULL, origin TEXT NOT NULL, graph_key TEXT NOT NULL,
    state TEXT NOT NULL, steps INTEGER NOT NULL, seed INTEGER NOT NULL, score REAL, seconds REAL NOT NULL,
    reached INTEGER NOT NULL, error TEXT, UNIQUE (graph_key, steps, seed));
CREATE TABLE IF NOT EXISTS details (
    trial INTEGER NOT NULL, name TEXT NOT NULL, content TEXT NOT NULL, PRIMARY KEY (trial, name));
CREATE TABLE IF NOT EXISTS draws (round TEXT NOT NULL, trial INTEGER NOT NULL, choices BLOB NOT NULL);
CREATE INDEX IF NOT EXISTS draws_by_round ON draws (round);
CREATE INDEX IF NOT EXISTS running_trials ON trials (id) WHERE state = 'running';
CREATE INDEX IF NOT EXISTS draws_by_trial ON draws (trial);
CREATE INDEX IF NOT EXISTS trials_by_score ON trials (steps, score);
"""
# Cohorts train in order of structure, so the draws after an unfinished one would be a biased sample.
FINISHED_DRAWS = """
FROM draws JOIN trials ON id = trial WHERE draws.round = ?1 AND state IN ('complete', 'failed') AND draws.rowid <
    (SELECT coalesce(min(rowid), 9e18) FROM draws WHERE +round = ?1
     AND trial IN (SELECT id FROM trials WHERE state = 'running'))
"""
Origin = Literal["uniform", "known", "proposed", "final"]
State = Literal["running", "complete", "pruned", "failed"]


class Trial(NamedTuple):
    """One training of one graph, `steps` long. A pruned trial has the score of the step that it `reached`."""

    id: int
    round: str
    origin: Origin
    graph_key: str
    state: State
    steps: int
    seed: int
    score: float | None = None
    seconds: float = 0.0
    reached: int = 0
    error: str | None = None


@dataclass(frozen=True)
class Round:
    name: str
    parent: str | None
    space: Space
    keep: tuple[str, ...] = ()  # what it adds to its parent's restrictions
    undone: bool = False
    budget: float | None = None
    trials: int | None = None
    seconds: float = 0.0
    result: dict[str, Any] | None = None


@dataclass(frozen=True, eq=False)
class Draws:
    """A round's finished uniform draws, all of one length."""

    space: Space
    steps: int | None
    choices: NDArray[np.uint8]  # draws × choices: the position of each value in `space.choices`
    errors: NDArray[np.float64]  # 1 − score, and 1 for a failed trial
    trials: NDArray[np.int64]  # draws of one graph share a trial, and so its noise
    seconds: float = 0.0  # that a graph took, on average


class Records:
    def __init__(self, path: Path, *, create: bool = False) -> None:
        self._path = path
        with self._writing():
            self._db = sqlite3.connect(path, timeout=60, isolation_level=None)
            if create:
                self._db.executescript(f"BEGIN; {SCHEMA} COMMIT;")
        if not (create or self._has_begun()):
            self.close()
            raise InputError(
                f"{path.parent} has only just been started. Go on: ktgraph search --out {path.parent}"
            )

    def close(self) -> None:
        self._db.close()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._writing():
            self._db.execute("BEGIN IMMEDIATE")
            with self._db:
                yield

    @contextmanager
    def _writing(self) -> Iterator[None]:
        """SQLite rolls back a write that fails. Its failure is then told as that of any other file."""
        try:
            yield
        except sqlite3.OperationalError as error:
            kind = error.sqlite_errorcode & 0xFF
            if kind not in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN):
                raise
            is_full = kind == sqlite3.SQLITE_FULL or not shutil.disk_usage(self._path.parent).free
            number = errno.ENOSPC if is_full else errno.EIO
            raise OSError(number, os.strerror(number), str(self._path)) from error

    def _has_begun(self) -> bool:
        tables = self._db.execute("SELECT count(*) FROM sqlite_master").fetchone()[0]
        return bool(tables and self._db.execute("SELECT count(*) FROM rounds").fetchone()[0])

    def rounds(self) -> list[Round]:
        rounds = []
        for row in self._db.execute("SELECT * FROM rounds ORDER BY rowid"):
            name, parent, space, keep, undone, budget, trials, seconds, result = row
            fixed = name, parent, Space.from_dict(json.loads(space)), tuple(json.loads(keep))
            rounds.append(Round(*fixed, bool(undone), budget, trials, seconds, json.loads(result)))
        return rounds

    def current_round(self) -> Round:
        return [round for round in self.rounds() if not round.undone][-1]

    def save_round(self, round: Round) -> None:
        fixed = round.name, round.parent, json.dumps(round.space.to_dict()), json.dumps(round.keep)
        with self._writing():
            self._db.execute(
                "INSERT INTO rounds VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET "
                "undone = ?5, budget = ?6, trials = ?7, seconds = ?8, result = ?9",
                (*fixed, round.undone, round.budget, round.trials, round.seconds, json.dumps(round.result)),
            )

    def trials(self) -> list[Trial]:
        return list(map(Trial._make, self._db.execute("SELECT * FROM trials ORDER BY id")))

    def trials_of(self, graph_key: str) -> list[Trial]:
        rows = self._db.execute("SELECT * FROM trials WHERE graph_key = ? ORDER BY id", (graph_key,))
        return list(map(Trial._make, rows))

    def leaders(self, count: int) -> list[Trial]:
        """The best complete trials of the search itself, longest runs first, one for each graph."""
        found: dict[str, Trial] = {}
        query = "SELECT * FROM trials WHERE state = 'complete' AND origin != 'final' ORDER BY steps DESC, score DESC"
        for trial in map(Trial._make, self._db.execute(query)):
            if len(found) == count:
                break
            found.setdefault(trial.graph_key, trial)
        return list(found.values())

    def counts(self, round: str) -> dict[str, int]:
        """The round's trials by state; and of all but the finals, its `trainings`, `graphs` and `scored` graphs."""
        states = self._db.execute("SELECT state, count(*) FROM trials WHERE round = ? GROUP BY 1", (round,))
        sizes = self._db.execute(
            "SELECT count(*), count(DISTINCT graph_key), count(DISTINCT iif(state = 'running', NULL, graph_key)) "
            "FROM trials WHERE round = ? AND origin != 'final'",
            (round,),
        )
        return dict(states) | dict(zip(("trainings", "graphs", "scored"), sizes.fetchone(), strict=True))

    def running_origins(self) -> set[Origin]:
        return {row[0] for row in self._db.execute("SELECT origin FROM trials WHERE state = 'running'")}

    def seconds_of_a_final(self) -> float | None:
        query = "SELECT avg(seconds) FROM trials WHERE origin = 'final' AND state = 'complete'"
        return self._db.execute(query).fetchone()[0]

    def save_trial(self, trial: Trial, **details: Any) -> None:
        self._db.execute(f"REPLACE INTO trials VALUES ({', '.join('?' * len(trial))})", trial)
        rows = [(trial.id, name, json.dumps(value, separators=(",", ":"))) for name, value in details.items()]
        self._db.executemany("REPLACE INTO details VALUES (?, ?, ?)", rows)

    def forget(self, trials: Sequence[int]) -> None:
        """Remove trials that will not be finished. Later draws go too: the rest would favour quick graphs."""
        later = "DELETE FROM draws WHERE rowid >= (SELECT min(rowid) FROM draws WHERE trial = ?)"
        with self.transaction():
            for query in (later, "DELETE FROM trials WHERE id = ?", "DELETE FROM details WHERE trial = ?"):
                self._db.executemany(query, [(trial,) for trial in trials])

    def detail(self, trial: int, name: str) -> Any:
        """A trial's `history`, its `merits` by task, or its scores at ASHA's `rungs`; or None."""
        row = self._db.execute(
            "SELECT content FROM details WHERE trial = ? AND name = ?", (trial, name)
        ).fetchone()
        return row and json.loads(row[0])

    def save_graph(self, key: str, graph: Graph) -> None:
        self._db.execute("INSERT OR IGNORE INTO graphs VALUES (?, ?)", (key, json.dumps(to_dict(graph))))

    def graph(self, key: str) -> Graph:
        row = self._db.execute("SELECT graph FROM graphs WHERE key = ?", (key,)).fetchone()
        if row is None:
            raise KeyError(key)
        return parse(json.loads(row[0]))

    def graphs(self) -> dict[str, Graph]:
        return {key: parse(json.loads(graph)) for key, graph in self._db.execute("SELECT * FROM graphs")}

    def save_draws(self, round: Round, draws: Iterable[tuple[int, Combination]]) -> None:
        """Each draw is the trial that scores it, and its choices."""
        choices = round.space.choices.items()
        rows = (
            (round.name, trial, bytes(values.index(drawn[name]) for name, values in choices))
            for trial, drawn in draws
        )
        self._db.executemany("INSERT INTO draws VALUES (?, ?, ?)", rows)

    def drawn_trials(self, round: Round) -> list[int]:
        return [row[0] for row in self._db.execute("SELECT trial FROM draws WHERE round = ?", (round.name,))]

    def finished_draws(self, round: Round) -> int:
        """A cheap sign of whether `draws` has changed."""
        return self._db.execute(f"SELECT count(*) {FINISHED_DRAWS}", (round.name,)).fetchone()[0]

    def draws(self, round: Round) -> Draws:
        """If the round drew at several lengths, the one with the most draws."""
        rows = self._db.execute(
            f"SELECT choices, 1 - coalesce(score, 0), id, steps, seconds {FINISHED_DRAWS}", (round.name,)
        ).fetchall()
        blobs, errors, trials, lengths, seconds = zip(*rows, strict=True) if rows else ((),) * 5
        steps = int(np.bincount(lengths).argmax()) if rows else None
        kept = np.array(lengths) == steps
        choices = np.frombuffer(b"".join(blobs), np.uint8).reshape(len(rows), len(round.space.choices))
        scores = np.array(errors, float)[kept], np.array(trials, int)[kept]
        each = float(np.array(seconds)[kept].mean()) if rows else 0.0
        return Draws(round.space, steps, choices[kept], *scores, each)
