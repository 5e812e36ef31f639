"""What every executor does: it queues jobs, trains their teachers first, and tries again what fails."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ktgraph.searching.executors.crew import Crew
from ktgraph.searching.executors.tasks import Done, Failed, Fatal, Lost, Paused, Reply, Task
from ktgraph.training.checkpoints import saved_step
from ktgraph.training.clock import Clock
from ktgraph.training.hardware import using_threads
from ktgraph.training.jobs import Job, Outcome
from ktgraph.training.plan import merge, plan_of
from ktgraph.training.teachers import TeacherJob, teacher_jobs
from ktgraph.training.trainer import Trainer

ATTEMPTS = 3  # of a single graph, with no progress in between
POLL_SECONDS = 0.1
STOPPING_SECONDS = 20.0  # for workers to save; SLURM allows 30


@dataclass(frozen=True)
class Finished:
    """A job that was submitted or, if that had to be split, a part of it. Its checkpoints name its graphs."""

    job: Job
    outcomes: list[Outcome]  # one for each graph, or none if there is an error
    error: str | None = None
    seconds: float | None = None  # on its worker, if it ran undisturbed


class Executor(ABC):
    """A context manager. Inside it, this process has one worker's threads, so estimates are one worker's."""

    def __init__(self, trainer: Trainer, clock: Clock, crew: Crew) -> None:
        self.trainer, self.clock, self.crew = trainer, clock, crew
        self._queue: list[Task] = []
        self._running: set[Task] = set()
        self._teachers_due: set[Path] = set()
        self._teachers_seen: set[Path] = set()
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        self._resources.enter_context(using_threads(self.crew.threads))
        return self

    def __exit__(self, *_: object) -> None:
        with self._resources:
            self.stop()

    @property
    def is_busy(self) -> bool:
        return bool(self._queue or self._running)

    @property
    def vacancies(self) -> int:
        """The workers that no job is waiting for."""
        tasks = [*self._queue, *self._running]
        jobs = sum(isinstance(task.work, Job) for task in tasks)
        return max(0, self.crew.workers - max(jobs, sum(map(self._is_ready, tasks))))

    def run(self, jobs: Iterable[Job], *, alone: bool = False) -> Iterator[Finished]:
        """Each job as it ends. At the clock's deadline or on Ctrl-C, the work is saved and the clock raises."""
        for job in jobs:
            self.submit(job, alone=alone)
        with self.clock.holding_interrupts():
            try:
                while self.is_busy:
                    yield from self.wait()
            finally:
                self.stop()

    def submit(self, job: Job, *, alone: bool = False) -> None:
        """A job that is `alone` has nothing beside it, and may use all of this machine's cores."""
        needed = teacher_jobs(self.trainer, merge(map(plan_of, job.graphs)), job.folds, job.seed)
        for path, teacher in needed.items():
            if path not in self._teachers_seen and not path.exists():
                self._teachers_due.add(path)
                self._queue.append(Task(teacher, alone=alone and len(needed) == 1))
            self._teachers_seen.add(path)
        self._queue.append(Task(job, needed, alone))

    def wait(self, seconds: float = POLL_SECONDS) -> list[Finished]:
        """The jobs that have ended, after waiting up to `seconds` for any."""
        self.clock.tick()
        self._dispatch()
        finished = self._settle(self._collect(seconds))
        self._dispatch()
        return finished

    def stop(self) -> list[Finished]:
        """Drop every job, once those that are running have saved. Returns any that ended meanwhile."""
        finished: list[Finished] = []
        try:
            if self._running:
                self._ask_to_stop()
            limit = time.monotonic() + STOPPING_SECONDS
            while self._running and time.monotonic() < limit:
                for task, reply in self._collect(POLL_SECONDS):
                    finished += self._settle([(task, reply if isinstance(reply, Done) else Lost())])
        finally:
            for task in self._running:
                self._cancel(task)
            self._teachers_seen -= self._teachers_due
            self._queue, self._running, self._teachers_due = [], set(), set()
        return finished

    @abstractmethod
    def _start(self, task: Task) -> bool:
        """Hand the task to a worker, if one is free."""

    @abstractmethod
    def _collect(self, seconds: float) -> list[tuple[Task, Reply]]:
        """Wait so long for replies. Every task that was started gets exactly one."""

    @abstractmethod
    def _ask_to_stop(self) -> None:
        """Have every running task save and reply."""

    @abstractmethod
    def _cancel(self, task: Task) -> None:
        """End a task that did not stop when asked."""

    def _is_ready(self, task: Task) -> bool:
        return self._teachers_due.isdisjoint(task.teachers)

    def _dispatch(self) -> None:
        for task in filter(self._is_ready, list(self._queue)):
            if not self._start(task):
                break
            self._queue.remove(task)
            self._running.add(task)

    def _settle(self, replies: list[tuple[Task, Reply]]) -> list[Finished]:
        finished = []
        self._running -= {task for task, _ in replies}
        for task, reply in replies:
            match reply, task.work:
                case Fatal(error), _:
                    raise error
                case Paused(seconds), _:
                    task.seconds += seconds
                    self._queue.insert(0, task)
                case Lost(), _:
                    self._queue.insert(0, replace(task, is_disturbed=True))
                case _, TeacherJob(path=path):
                    # If it failed, the jobs that need it will try it themselves, and report the cause.
                    self._teachers_due.remove(path)
                case Done(outcomes, seconds), Job() as job:
                    timed = None if task.is_disturbed else task.seconds + seconds
                    finished.append(Finished(job, outcomes, seconds=timed))
                case Failed(cause), Job() as job:
                    again = _next_attempts(task, job)
                    self._queue[:0] = again
                    finished += [] if again else [Finished(job, [], cause)]
        return finished


def _next_attempts(task: Task, job: Job) -> list[Task]:
    """Half a cohort needs less memory, and halving also finds the one graph that is at fault."""
    if len(job.graphs) > 1:
        places, middle = range(len(job.graphs)), len(job.graphs) // 2
        halves = places[:middle], places[middle:]
        return [replace(task, work=job.part(half), is_disturbed=True) for half in halves]
    step = saved_step(job.checkpoints[0])
    failures = 1 + task.failures * (step == task.failed_at)
    return [replace(task, is_disturbed=True, failures=failures, failed_at=step)] * (failures < ATTEMPTS)
