"""Runs a round's trials: asks the strategy for work, trains it in cohorts, and stores what comes back."""

import itertools
import math
import time
from collections.abc import Callable, Sequence

import torch

from ktgraph.metrics import score
from ktgraph.records import Trial
from ktgraph.searching.book import Room
from ktgraph.searching.display import Display
from ktgraph.searching.ledger import Ledger
from ktgraph.searching.pace import Pace
from ktgraph.searching.packing import pack
from ktgraph.searching.strategies import Strategy
from ktgraph.training.clock import Clock, OutOfTime
from ktgraph.training.jobs import Job, Outcome, run_job
from ktgraph.training.plan import PlannedNode, plan_of
from ktgraph.training.teachers import teacher_path
from ktgraph.training.trainer import Trainer

WAVE_SHARE = 0.6  # of the time that is left, so that a wrong estimate rarely cuts a wave short
SMALLEST_WAVE_SHARE = 0.06  # of the budget
OVERRUN, LAST_OVERRUN = 0.04, 0.07  # of the budget: what plans may count on, and where work is cut off
SAVE_SECONDS_EVERY = 2.0


class Coordinator:
    def __init__(
        self, trainer: Trainer, ledger: Ledger, strategy: Strategy, pace: Pace, started: float
    ) -> None:
        """`started` is when this sitting's time began to count, on `time.monotonic()`."""
        self.trainer, self.ledger, self.strategy, self.pace = trainer, ledger, strategy, pace
        self.book, self.folds = ledger.book, range(len(trainer.splits.folds))
        self._origin = started - ledger.round.seconds
        self._saved_at = -math.inf
        self.budget = ledger.round.budget or math.inf
        self.display = Display(self.book, ledger.round, lambda: self.spent)
        self.clock = Clock(trainer.settings.checkpoint_every, self._on_tick)

    @property
    def spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def left(self) -> float:
        return self.budget - self.spent

    def allow(self, reserved: float, overrun: float) -> None:
        """Work stops when only `reserved` seconds of the budget and its overrun are left."""
        self.clock.deadline = self._origin + self.budget * (1 + overrun) - reserved

    def search(self, reserve: Callable[[], float]) -> None:
        """`reserve` gives the seconds that the finals will need."""
        limit = self.ledger.round.trials or math.inf
        try:
            while True:
                reserved = reserve() if self.budget < math.inf else 0.0
                self.allow(reserved, OVERRUN / 2)
                self.finish([trial for trial in self.ledger.running.values() if trial.origin != "final"])
                free = self.left - reserved
                seconds = max(WAVE_SHARE * free, min(free, SMALLEST_WAVE_SHARE * self.budget))
                for allowed in dict.fromkeys((seconds, free)):
                    wave = self.strategy.ask(Room(allowed, limit - len(self.book.tried), self.pace.added))
                    if has_work := not all(map(self.book.has, wave)):
                        break
                if has_work or not self.ledger.round.result:  # a finished round's draws stay as they are
                    self.ledger.enrol(wave, self.book.seed)
                if not has_work:
                    return
        except OutOfTime:
            self.ledger.abandon([trial for trial in self.ledger.running.values() if trial.origin != "final"])

    def finish(self, trials: Sequence[Trial]) -> None:
        """Train these trials until each is complete, pruned or failed."""
        ids = dict.fromkeys(trial.id for trial in trials)
        while waiting := [self.ledger.running[each] for each in ids if each in self.ledger.running]:
            stops = {trial: self.strategy.next_stop(trial) for trial in waiting}
            self.ledger.close(
                [trial._replace(state="pruned") for trial, stop in stops.items() if stop is None]
            )
            going = sorted(((t.seed, -t.steps, t.reached, stop), t) for t, stop in stops.items() if stop)
            for (*_, stop), alike in itertools.groupby(going, lambda pair: pair[0]):
                stretch = [trial for _, trial in alike]
                plans = [plan_of(self.book.graphs[trial.graph_key]) for trial in stretch]
                for members in pack(self.trainer.workshop, plans):
                    self._train([stretch[place] for place in members], stop)

    def job(self, trials: Sequence[Trial], stop: int) -> Job:
        graphs = [self.book.graphs[trial.graph_key] for trial in trials]
        checkpoints = list(map(self.ledger.checkpoint, trials))
        return Job(graphs, checkpoints, trials[0].seed, trials[0].steps, stop, self.folds)

    def _train(self, trials: Sequence[Trial], stop: int) -> None:
        job, began = self.job(trials, stop), time.monotonic()

        def is_cached(node: PlannedNode) -> bool:
            return teacher_path(self.trainer, node, 0, job.seed).exists()

        estimate = self.pace.cohort(job.graphs, stop - trials[0].reached, is_cached=is_cached)
        self.display.working(len(trials), stop)
        try:
            outcomes = run_job(self.trainer, job, self.clock)
        except torch.OutOfMemoryError:
            outcomes = None  # handled below, once the traceback has let go of the cohort's memory
        if outcomes is None and len(trials) > 1:
            self._train(trials[: len(trials) // 2], stop)
            self._train(trials[len(trials) // 2 :], stop)
        elif outcomes is None:
            self.ledger.close([trials[0]._replace(state="failed", score=None, error="out of memory")])
        else:
            self.ledger.record([(self._scored(t, o, stop), o) for t, o in zip(trials, outcomes, strict=True)])
            if outcomes[0].resumed_from == trials[0].reached and not all(o.diverged for o in outcomes):
                self.pace.observe(estimate, time.monotonic() - began)
        self.display.refresh(changed=True)

    def _scored(self, trial: Trial, outcome: Outcome, stop: int) -> Trial:
        trial = trial._replace(seconds=outcome.seconds, reached=stop)
        if outcome.diverged:
            return trial._replace(state="failed", score=None, error="diverged")
        splits = self.trainer.splits
        value = score(self.trainer.settings.metric, splits.labels[splits.validated], outcome.predictions)
        return trial._replace(state="complete" if stop == trial.steps else "running", score=value)

    def _on_tick(self) -> None:
        self.display.refresh()
        if time.monotonic() - self._saved_at > SAVE_SECONDS_EVERY:
            self._saved_at = time.monotonic()
            self.ledger.save_round(seconds=self.spent)
