"""How many workers one coordinator keeps busy.

A cohort has at most `--cohort` graphs, and the simulation lasts for `--turns` cohorts.
All but the training is real: the strategy, packing, unpickling of results, scoring and the records on disk.
The clock is the real one, except that it jumps whenever the coordinator would only wait.
"""

import heapq
import itertools
import pickle
import random
import time
from contextlib import suppress
from dataclasses import replace
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

import ktgraph
from benchmarks.common import describe_machine, table
from ktgraph.engine.clock import Clock
from ktgraph.engine.jobs import Job
from ktgraph.execution import packing
from ktgraph.execution.executor import Allocation, Executor
from ktgraph.execution.tasks import Done, attempt
from ktgraph.searching import prepare

COHORT_SECONDS = 30.0
CLASSES, VALIDATED = 10, 1000


class Enough(Exception):
    pass


class Simulated(Executor):
    """Each cohort takes 27 to 33 seconds. Teachers take none. The measurement starts with the search proper."""

    def __init__(self, trainer, clock, workers, turns, stopwatch):
        super().__init__(trainer, clock, Allocation(workers, 1, 1))
        self.spans, self.costs = [], []  # of cohorts; and (trials so far, the coordinator's seconds so far)
        self._skipped, self._workers_share, self._trials, self._searches = 0.0, 0.0, 0, False
        self._turns, self._ending, self._numbers = turns, [], itertools.count()
        self._stopwatch = stopwatch
        self._random, self._outcome = random.Random(0), None

    def now(self):
        return self._stopwatch() - self._workers_share + self._skipped

    def _start(self, task):
        if len(self._running) >= self.allocation.workers:
            return False
        seconds = COHORT_SECONDS * self._random.uniform(0.9, 1.1) * isinstance(task.work, Job)
        heapq.heappush(self._ending, (self.now() + seconds, next(self._numbers), task))
        if seconds and self._searches:
            self.spans.append((self.now(), self.now() + seconds))
        return True

    def _collect(self, seconds):
        if self.spans and self.now() > self.spans[0][0] + self._turns * COHORT_SECONDS:
            raise Enough
        self._skipped += max(0, min(seconds, self._ending[0][0] - self.now()))
        ended = []
        while self._ending and self._ending[0][0] <= self.now():
            ended.append(heapq.heappop(self._ending)[2])
        self._searches |= not (self._ending or self._queue)  # the known methods are done
        return [(task, self._reply(task.work)) for task in ended]

    def _reply(self, work):
        if not isinstance(work, Job):
            return Done([], 0)
        began = self._stopwatch()
        self._outcome = self._outcome or attempt(self.trainer, work.part([0]), Clock(1e9)).outcomes[0]
        guesses = np.random.default_rng(next(self._numbers)).integers(
            0, CLASSES, (len(work.graphs), VALIDATED)
        )
        payload = pickle.dumps(
            Done(
                [
                    replace(self._outcome, answers=self._outcome.answers._replace(predictions=row))
                    for row in guesses
                ],
                COHORT_SECONDS,
            )
        )
        self._workers_share += self._stopwatch() - began
        self._trials += len(work.graphs)
        self.costs.append((self._trials, self.now() - self._skipped))
        return pickle.loads(payload)

    def _ask_to_stop(self):
        self._running.clear()

    def _cancel(self, task):
        pass


def simulate(workers, cohort, turns, strategy, stopwatch=time.perf_counter):
    """The share of the workers' time that was used, the study's trials, and the coordinator's costs."""
    generator, executors = np.random.default_rng(0), []

    def part(count):
        return generator.integers(0, 255, (count, 8, 8, 3), np.uint8), np.arange(count) % CLASSES

    def open_executor(trainer, clock, *_):
        executors.append(Simulated(trainer, clock, workers, turns, stopwatch))
        return executors[0]

    data = ktgraph.load_data({"train": part(200), "val": part(VALIDATED)}, labels=50)
    options = {"model": "tiny", "aux_models": "tiny,ema", "steps": 120, "batch_size": 4, "nodes": 3}
    with (
        TemporaryDirectory(dir=".") as folder,
        mock.patch.object(prepare, "open_executor", open_executor),
        mock.patch.object(packing, "MOST_GRAPHS", cohort),
        mock.patch.object(time, "monotonic", lambda: executors[0].now() if executors else stopwatch()),
    ):
        with suppress(Enough):
            ktgraph.search(data, out=folder, budget="1000h", strategy=strategy, device="cpu", **options)
        trials = ktgraph.Study(folder).trials()
    spans = np.array(executors[0].spans)
    seconds = turns * COHORT_SECONDS
    busy = np.diff(spans.clip(max=spans[0, 0] + seconds)).sum() / (workers * seconds)
    return busy, trials, np.array(executors[0].costs)


def main(workers: str = "256", cohort: int = 8, turns: int = 9, strategy: str = "auto"):
    describe_machine()

    def row(workers):
        busy, _, costs = simulate(workers, cohort, turns, strategy)
        total = costs[-1, 0]
        marks = np.interp(total * np.array([0.1, 0.3, 0.8, 1]), *costs.T)
        early, late = 1000 * np.diff(marks)[::2] / (0.2 * total)
        return workers, f"{busy:.1%}", f"{total:,.0f}", f"{early:.1f}", f"{late:.1f}"

    header = "Workers", "Busy", "Trials", "Coordinator's ms a trial, early", "late"
    table(header, map(row, map(int, workers.split(","))))
