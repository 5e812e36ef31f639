"""The only writer of a study's records and files. It keeps the book in step with them."""

import bisect
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from ktgraph.records import Records, Round, Trial
from ktgraph.searching.book import Book, Request
from ktgraph.training.bank import State
from ktgraph.training.checkpoints import load_tensors, save_tensors
from ktgraph.training.jobs import Outcome

CHECKPOINTS, KEPT = "checkpoints", "weights"
PREDICTIONS = ":predictions"
LEADERS = 5
TRIAL_FILE = re.compile(r"(?:all-labels-)?(\w+)-\d+-\d+\.safetensors")


class Ledger:
    def __init__(self, folder: Path, records: Records, round: Round, book: Book) -> None:
        self.folder, self.records, self.round, self.book = folder, records, round, book
        self.finals: dict[tuple[str, int], Trial] = {}  # by graph key and seed
        self.running: dict[int, Trial] = {}
        # Kept up to date trial by trial, so that a large study costs no more for each than a small one.
        self.leaders: list[Trial] = []  # the best full runs
        self.scored: set[str] = set()  # this round's graphs that have a score
        self._to_beat = 0.0  # the best full run that is not a known method's
        self._last_id = 0
        drawn = records.drawn_trials(round)  # pruning those would leave the EDF only the survivors
        book.graphs, book.draws, book.unprunable = records.graphs(), len(drawn), set(drawn)
        for trial in records.trials():
            self._note(trial)
            if trial.round == round.name and trial.origin in ("uniform", "proposed"):
                for step, score in (records.detail(trial.id, "rungs") or {}).items():
                    book.rungs.setdefault(int(step), {})[trial.id] = score
        self._rank(book.every.values())
        self.abandon([trial for trial in self.running.values() if trial.round != round.name])

    def save_round(self, **changes: object) -> None:
        self.round = replace(self.round, **changes)  # type: ignore[arg-type]
        self.records.save_round(self.round)

    def enrol(self, requests: Iterable[Request]) -> list[Trial]:
        """Give each request a trial, new unless that graph has one at that length and seed."""
        book, trials, draws = self.book, [], []
        with self.records.transaction():
            for request in requests:
                key, seed, is_final = request.key, book.seed_of(request), request.origin == "final"
                trial = self.finals.get((key, seed)) if is_final else book.find(request)
                if trial is None or not (is_final or book.has(request)):
                    number = trial.id if trial else self._last_id + 1
                    trial = Trial(number, book.round, request.origin, key, "running", request.steps, seed)
                    book.graphs[request.key] = request.graph
                    self.records.save_graph(request.key, request.graph)
                    self._save(trial)
                trials.append(trial)
                if not request.may_be_pruned:
                    book.unprunable.add(trial.id)
                if request.draw is not None:
                    draws.append((trial.id, request.draw))
            self.records.save_draws(self.round, draws)
        book.draws += len(draws)
        return trials

    def record(self, results: Sequence[tuple[Trial, Outcome]]) -> None:
        """Weights are written before the record that promises them, and checkpoints removed after it."""
        full = [t for t, _ in results if t.state == "complete" and t.steps == self.book.steps]
        to_beat = max([self._to_beat, *(t.score or 0 for t in full if self._challenges(t))])
        for trial, outcome in results:
            leads = trial.origin in ("known", "final") or (
                self._challenges(trial) and (trial.score or 0) >= to_beat
            )
            if trial.state == "complete" and trial.steps == self.book.steps and leads:
                self.keep(trial, outcome)
                to_beat = to_beat if trial.origin in ("known", "final") else np.inf
        with self.records.transaction():
            for trial, outcome in results:
                details = {"history": outcome.history}
                if trial.state == "running" and trial.score is not None:
                    self.book.rungs.setdefault(trial.reached, {})[trial.id] = trial.score
                    details["rungs"] = {
                        str(s): r[trial.id] for s, r in self.book.rungs.items() if trial.id in r
                    }
                self._save(trial, **details)
        self._rank(trial for trial, _ in results)
        self._drop_checkpoints(trial for trial, _ in results if trial.state != "running")

    def close(self, trials: Sequence[Trial]) -> None:
        """Record that these trials were pruned, or failed without an outcome."""
        if not trials:
            return
        with self.records.transaction():
            for trial in trials:
                self._save(trial)
        self._drop_checkpoints(trials)

    def reopen(self, trials: Sequence[Trial]) -> None:
        """Give failed trials another chance."""
        with self.records.transaction():
            for trial in trials:
                self._save(trial._replace(state="running", error=None))

    def abandon(self, trials: Sequence[Trial]) -> None:
        """For trials that there is no time to finish. One that has a score at a rung keeps it."""
        self.close([trial._replace(state="pruned") for trial in trials if trial.reached])
        unscored = [trial for trial in trials if not trial.reached]
        with self.records.transaction():
            for trial in unscored:
                self.records.forget(trial.id)
                del self.running[trial.id]
                if trial.origin == "final":
                    del self.finals[trial.graph_key, trial.seed]
        self._drop_checkpoints(unscored)
        self.book.draws = len(self.records.drawn_trials(self.round))
        self.book.forget(trial for trial in unscored if trial.origin != "final")

    def checkpoint(self, trial: Trial) -> Path:
        return self.folder / CHECKPOINTS / f"{trial.graph_key}-{trial.steps}-{trial.seed}.safetensors"

    def keep(self, trial: Trial, outcome: Outcome) -> None:
        save_tensors(self._kept(trial), {**outcome.weights, PREDICTIONS: torch.tensor(outcome.predictions)})

    def has_kept(self, trial: Trial) -> bool:
        return self._kept(trial).exists()

    def kept(self, trial: Trial) -> tuple[NDArray[np.int64], State]:
        """The trial's predictions on validation, and its target's weights in the first fold."""
        tensors = load_tensors(self._kept(trial))
        return tensors.pop(PREDICTIONS).numpy(), tensors

    def tidy(self, spared: Iterable[Trial]) -> None:
        """Remove all weights but those of `spared`, and every checkpoint."""
        wanted = set(map(self._kept, spared))
        for path in (*(self.folder / KEPT).glob("*"), *(self.folder / CHECKPOINTS).glob("*")):
            found = TRIAL_FILE.fullmatch(path.name)
            if found and found[1] in self.book.graphs and path not in wanted:
                path.unlink()

    def _rank(self, trials: Iterable[Trial]) -> None:
        book, searched = self.book, [trial for trial in trials if trial.origin != "final"]
        self.scored |= {trial.graph_key for trial in searched if trial.round == book.round and trial.reached}
        for trial in book.in_space(t for t in searched if t.state == "complete" and t.steps == book.steps):
            bisect.insort(self.leaders, trial, key=lambda each: (-(each.score or 0), each.id))
            del self.leaders[LEADERS:]
            if self._challenges(trial):
                self._to_beat = max(self._to_beat, trial.score or 0)

    def _challenges(self, trial: Trial) -> bool:
        """Whether it could win if there were no finals."""
        return trial.origin not in ("known", "final") and trial.seed == self.book.seed

    def _kept(self, trial: Trial) -> Path:
        return self.folder / KEPT / self.checkpoint(trial).name

    def _drop_checkpoints(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self.checkpoint(trial).unlink(missing_ok=True)

    def _save(self, trial: Trial, **details: object) -> None:
        self.records.save_trial(trial, **details)
        self._note(trial)

    def _note(self, trial: Trial) -> None:
        self._last_id = max(self._last_id, trial.id)
        self.running.pop(trial.id, None)
        if trial.state == "running":
            self.running[trial.id] = trial
        if trial.origin == "final":
            self.finals[trial.graph_key, trial.seed] = trial
        else:
            self.book.note(trial)
