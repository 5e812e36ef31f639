"""Runs a round's trials: asks the strategy for work, hands cohorts to the executor, and stores what comes back."""

import itertools
import math
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ktgraph.errors import InputError
from ktgraph.graph import Graph
from ktgraph.metrics import score
from ktgraph.records import Trial
from ktgraph.searching.book import Request, Room
from ktgraph.searching.display import Display
from ktgraph.searching.executors import Executor, Finished
from ktgraph.searching.ledger import Ledger
from ktgraph.searching.pace import Pace
from ktgraph.searching.packing import balance, divide, pack
from ktgraph.searching.strategies import Strategy
from ktgraph.training.checkpoints import saved_step
from ktgraph.training.clock import OutOfTime
from ktgraph.training.jobs import Job, Outcome
from ktgraph.training.plan import merge, plan_of
from ktgraph.training.teachers import teacher_jobs

WAVE_SHARE = 0.6  # of the time that is left, so that a wrong estimate rarely cuts a wave short
SMALLEST_WAVE_SHARE = 0.06  # of the budget
OVERRUN, LAST_OVERRUN = 0.04, 0.07  # of the budget: what plans may count on, and where work is cut off
SAVE_SECONDS_EVERY = 2.0
FEWEST_IN_A_TURN = 8  # graphs for each further worker, when they work in step
MOST_AT_ONCE = 256  # graphs, so that some workers start while work is still being found for others
MOST_FAILURES = 30  # in a row, divergence aside
DIVERGED = "diverged"


class Leg(NamedTuple):
    """A trial on its way from one step to another."""

    trial: Trial
    start: int
    stop: int


Cohorts = list[Sequence[Leg]]
Reserve = Callable[[], float]


class Coordinator:
    def __init__(
        self,
        executor: Executor,
        ledger: Ledger,
        strategy: Strategy,
        pace: Pace,
        started: float,
        *,
        repeatable: bool = False,
    ) -> None:
        """`started` is when this sitting's time began to count, on `time.monotonic()`.

        In a `repeatable` search the workers go in step, so that no decision depends on which of them ends first.
        """
        self.executor, self.ledger, self.strategy, self.pace = executor, ledger, strategy, pace
        self.trainer, self.clock, self.book = executor.trainer, executor.clock, ledger.book
        self.folds = range(len(self.trainer.splits.folds))
        self.budget = ledger.round.budget or math.inf
        self.display = Display(ledger, lambda: self.spent)
        self.clock.on_tick, self.clock.deadline = self._on_tick, math.inf
        self._origin = started - ledger.round.seconds
        self._saved_at = -math.inf
        self._repeatable = repeatable
        self._waiting: list[Trial] = []
        self._legs: dict[Path, Leg] = {}  # that the executor has, by checkpoint
        self._due: dict[Path, float] = {}  # when each cohort should end, by its first checkpoint
        self._failures: list[str] = []  # the causes, since the last trial that trained

    @property
    def spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def left(self) -> float:
        return self.budget - self.spent

    @property
    def workers(self) -> int:
        return self.executor.crew.workers

    @property
    def _in_step(self) -> bool:
        return self._repeatable or self.workers == 1

    @property
    def _is_short(self) -> bool:
        """Of work for some worker, which need not wait for the others."""
        return not self._in_step and self.executor.vacancies > 0

    def allow(self, reserved: float, overrun: float) -> None:
        """Work stops when only `reserved` seconds of the budget and its overrun are left."""
        self.clock.deadline = self._origin + self.budget * (1 + overrun) - reserved

    def search(self, reserve: Reserve) -> None:
        """`reserve` gives the seconds that the finals will need."""

        def unfinished() -> list[Trial]:
            return [trial for trial in self.ledger.running.values() if trial.origin != "final"]

        try:
            self._free_seconds(reserve)
            self._work(unfinished(), reserve)
        except OutOfTime:
            self.ledger.abandon(unfinished())

    def finish(self, trials: Sequence[Trial]) -> None:
        """Train these trials until each is complete, pruned or failed."""
        running = self.ledger.running
        self._work([running[each] for each in dict.fromkeys(t.id for t in trials) if each in running], None)

    def job(self, trials: Sequence[Trial], stop: int) -> Job:
        graphs = [self.book.graphs[trial.graph_key] for trial in trials]
        checkpoints = list(map(self.ledger.checkpoint, trials))
        return Job(graphs, checkpoints, trials[0].seed, trials[0].steps, stop, self.folds)

    def alone(self, job: Job) -> Outcome | None:
        """For a job of one graph that is no trial. None if it fails, or if time runs out."""
        try:
            (finished,) = self.executor.run([job], alone=True)
        except OutOfTime:
            return None
        return next((outcome for outcome in finished.outcomes if not outcome.diverged), None)

    def _work(self, trials: list[Trial], reserve: Reserve | None) -> None:
        """With a `reserve`, go on to whatever the strategy asks for."""
        executor, self._waiting = self.executor, trials
        may_find_work, workers = True, self.workers
        with self.clock.holding_interrupts():
            try:
                while True:
                    if not executor.is_busy or (may_find_work and self._is_short):
                        may_find_work, workers = self._hand_out(reserve), self.workers
                    if not executor.is_busy:
                        return
                    finished = executor.wait(0) if may_find_work and self._is_short else executor.wait()
                    self._record(finished)
                    may_find_work |= bool(finished) or workers != self.workers
                    if reserve and len(self._failures) >= MOST_FAILURES:
                        raise InputError(
                            f"the last {len(self._failures)} trials all failed: {self._failures[-1]}. The work "
                            "so far is kept: run the command again once that is put right."
                        )
            except (OutOfTime, KeyboardInterrupt):
                self._record(executor.stop())
                raise
            finally:
                self._legs, self._due = {}, {}

    def _hand_out(self, reserve: Reserve | None) -> bool:
        """Find a cohort for each idle worker. Returns whether the strategy has more to give."""
        vacancies, cohorts, has_more = self.executor.vacancies, self._cohorts(self._waiting), False
        self._waiting = []
        if reserve and not self._in_step:
            cohorts, has_more = self._topped_up(cohorts, reserve, vacancies)
            cohorts = cohorts if has_more else divide(cohorts, self._weight, vacancies)
        else:  # nothing will follow to fill the gaps, so all workers should end together
            cohorts = cohorts or self._cohorts(self._one_turn(reserve) if reserve else [])
            cohorts = balance(cohorts, self._weight, self.workers)
        for cohort in cohorts:
            job = self.job([leg.trial for leg in cohort], cohort[0].stop)
            self._legs |= zip(job.checkpoints, cohort, strict=True)
            if self.budget < math.inf:
                self._due[job.checkpoints[0]] = self.spent + sum(map(self._cost, cohort))
            self.executor.submit(job)
        self.display.working(len(self._legs), self.workers)
        return has_more

    def _one_turn(self, reserve: Reserve) -> list[Trial]:
        trials: list[Trial] = []
        while len(trials) <= FEWEST_IN_A_TURN * (self.workers - 1):
            wave, _ = self._next_wave(reserve, 0.0, is_last=not trials)
            if not wave:
                break
            trials += wave
        return trials

    def _topped_up(self, cohorts: Cohorts, reserve: Reserve, vacancies: int) -> tuple[Cohorts, bool]:
        """A wave stays whole, as large cohorts share the most, until it is a large part of all that is left."""
        promised = sum(max(due - self.spent, 0) for due in self._due.values())
        promised += sum(self._cost(leg) for cohort in cohorts for leg in cohort)
        while len(cohorts) < vacancies and sum(map(len, cohorts)) < MOST_AT_ONCE:
            wave, room = self._next_wave(reserve, promised, is_last=not (cohorts or self._legs))
            if not wave:
                return cohorts, False
            added = self._cohorts(wave)
            seconds = sum(self._cost(leg) for cohort in added for leg in cohort)
            share = max(seconds / room.seconds, len(wave) / max(room.graphs, len(wave)))
            cohorts += divide(added, self._weight, math.ceil(min(share / WAVE_SHARE, 1) * self.workers))
            promised += seconds
        return cohorts, True

    def _next_wave(self, reserve: Reserve, promised: float, *, is_last: bool) -> tuple[list[Trial], Room]:
        """New trials, and all the room that there was. `promised` is the workers' time that is spoken for."""
        book, workers, wall = self.book, self.workers, self._free_seconds(reserve)
        free, graphs = wall * workers - promised, (self.ledger.round.trials or math.inf) - len(book.tried)

        def cost(graph: Graph, steps: int) -> float:
            seconds = self.pace.added(graph, steps)
            return seconds if seconds <= wall else math.inf  # no number of workers can shorten one graph

        seconds = max(WAVE_SHARE * free, min(free, SMALLEST_WAVE_SHARE * self.budget * workers))
        wave: list[Request] = []
        for allowed in dict.fromkeys((seconds, free)):
            wave = self.strategy.ask(Room(allowed, graphs, cost, self._teachers_seconds))
            if has_work := not all(map(book.has, wave)):
                break
        # With no work in it, a wave is draws that take earlier scores. A finished round's draws stay as they are.
        if not (has_work or (is_last and not self.ledger.round.result)):
            return [], Room(free, graphs, cost)
        is_new = [not book.has(request) for request in wave]
        return list(dict.fromkeys(itertools.compress(self.ledger.enrol(wave), is_new))), Room(
            free, graphs, cost
        )

    def _teachers_seconds(self, graphs: Sequence[Graph], seed: int) -> float:
        needed = teacher_jobs(self.trainer, merge(map(plan_of, graphs)), self.folds, seed)
        return sum(self.pace.teacher(job.node) for path, job in needed.items() if not path.exists())

    def _free_seconds(self, reserve: Reserve) -> float:
        reserved = reserve() if self.budget < math.inf else 0.0
        self.allow(reserved, OVERRUN / 2)
        return self.left - reserved

    def _cohorts(self, trials: Iterable[Trial]) -> Cohorts:
        """The next leg of each trial that is not pruned, packed."""
        stops = {trial: self.strategy.next_stop(trial) for trial in trials}
        self.ledger.close([trial._replace(state="pruned") for trial, stop in stops.items() if stop is None])
        legs = [Leg(t, saved_step(self.ledger.checkpoint(t)), stop) for t, stop in stops.items() if stop]
        going = sorted(((leg.trial.seed, -leg.trial.steps, leg.start, leg.stop), leg) for leg in legs)
        cohorts: Cohorts = []
        for _, pairs in itertools.groupby(going, lambda pair: pair[0]):
            alike = [leg for _, leg in pairs]
            plans = [plan_of(self.book.graphs[leg.trial.graph_key]) for leg in alike]
            packed = pack(self.trainer.workshop, plans, self.executor.crew.sharers)
            cohorts += [[alike[place] for place in members] for members in packed]
        return cohorts

    def _weight(self, leg: Leg) -> float:
        """Owes nothing to a stopwatch, so that cohorts are cut the same way each time."""
        return self.pace.nominal(self.book.graphs[leg.trial.graph_key], max(leg.stop - leg.start, 0))

    def _cost(self, leg: Leg) -> float:
        return self.pace.factor * self._weight(leg)

    def _record(self, ended: Sequence[Finished]) -> None:
        scored, failed = [], []
        for finished in ended:
            job, outcomes = finished.job, finished.outcomes
            legs = list(map(self._legs.pop, job.checkpoints))
            self._due.pop(job.checkpoints[0], None)
            self._failures = [*self._failures, finished.error] if finished.error else []
            if finished.error:
                failed += [
                    leg.trial._replace(state="failed", score=None, error=finished.error) for leg in legs
                ]
                continue
            scored += [
                (self._scored(leg, outcome), outcome) for leg, outcome in zip(legs, outcomes, strict=True)
            ]
            if finished.seconds and legs[0].start < job.stop and not all(o.diverged for o in outcomes):
                estimate = self.pace.cohort(job.graphs, job.stop - legs[0].start, with_teachers=False)
                self.pace.observe(estimate, finished.seconds)
        if ended:
            self.ledger.record(scored)
            self.ledger.close(failed)
            self._waiting += [trial for trial, _ in scored if trial.state == "running"]
            self.display.working(len(self._legs), self.workers)

    def _scored(self, leg: Leg, outcome: Outcome) -> Trial:
        trial = leg.trial._replace(seconds=outcome.seconds, reached=leg.stop)
        if outcome.diverged:
            return trial._replace(state="failed", score=None, error=DIVERGED)
        splits = self.trainer.splits
        value = score(self.trainer.settings.metric, splits.labels[splits.validated], outcome.predictions)
        return trial._replace(state="complete" if leg.stop == trial.steps else "running", score=value)

    def _on_tick(self) -> None:
        self.display.refresh()
        if time.monotonic() - self._saved_at > SAVE_SECONDS_EVERY:
            self._saved_at = time.monotonic()
            self.ledger.save_round(seconds=self.spent)
