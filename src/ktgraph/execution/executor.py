"""What every executor does: it queues jobs, trains their teachers first, and tries again what fails."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from ktgraph.config.options import Settings
from ktgraph.devices.limits import using_threads
from ktgraph.engine.clock import Clock
from ktgraph.engine.jobs import Job, Outcome
from ktgraph.engine.teachers import TeacherJob, teacher_jobs
from ktgraph.engine.trainer import Trainer
from ktgraph.execution.tasks import Done, Failed, Fatal, Lost, Paused, Reply, Task, attempt
from ktgraph.models.registry import find_model
from ktgraph.models.weights import saved_step
from ktgraph.utils.errors import InputError

ATTEMPTS = 3  # of a single graph, with no progress in between
POLL_SECONDS = 0.1
STOPPING_SECONDS = 20.0  # for workers to save; SLURM allows 30
WORKER_BYTES = 2e9  # what a default worker must have, with its cohort and its share of the data
# A worker with few threads takes long over one large graph, and the finals have only a few graphs.
MOST_CPU_WORKERS, MOST_CPU_WORKERS_OF_SMALL_MODELS = 8, 32


@dataclass(frozen=True)
class Allocation:
    workers: int
    threads: int  # of each
    lone_threads: int  # of a job with nothing beside it
    sharers: int = 1  # of one device's memory
    units: int = 0  # of the device, which the workers take in turn


def cpu_workers(settings: Settings, cores: int, memory: float) -> int:
    """Processes scale better than threads, above all for small models, whose time goes to Python."""
    is_small = find_model(settings.model).stacks
    most = MOST_CPU_WORKERS_OF_SMALL_MODELS if is_small else MOST_CPU_WORKERS
    possible = range(1, max(1, min(cores, most, int(memory / WORKER_BYTES))) + 1)
    return max(count for count in possible if cores % count <= cores / 8)  # with few cores left over


@dataclass(frozen=True)
class Finished:
    """A job that was submitted or, if that had to be split, a part of it. Its checkpoints name its graphs."""

    job: Job
    outcomes: list[Outcome]  # one for each graph, or none if there is an error
    error: str | None = None
    seconds: float | None = None  # on its worker, if it ran undisturbed


class Executor(ABC):
    """A context manager. Inside it, this process has one worker's threads, so estimates are one worker's."""

    def __init__(self, trainer: Trainer, clock: Clock, allocation: Allocation) -> None:
        self.trainer, self.clock, self.allocation = trainer, clock, allocation
        self.is_default = True  # the user named no workers and no cluster
        self._queue: list[Task] = []
        self._running: set[Task] = set()
        self._teachers_due: set[Path] = set()
        self._teachers_seen: set[Path] = set()
        self._resources = ExitStack()

    def __enter__(self) -> Self:
        self._resources.enter_context(using_threads(self.allocation.threads))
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
        return max(0, self.allocation.workers - max(jobs, sum(map(self._is_ready, tasks))))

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
        needed = teacher_jobs(self.trainer, job.graphs, job.folds, job.seed)
        for teacher in needed:
            if teacher.path not in self._teachers_seen and not teacher.path.exists():
                self._teachers_due.add(teacher.path)
                self._queue.append(Task(teacher, alone=alone and len(needed) == 1))
            self._teachers_seen.add(teacher.path)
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
        return self._teachers_due.isdisjoint(teacher.path for teacher in task.teachers)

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


class InProcessExecutor(Executor):
    """A task runs while it is waited for, under the caller's own clock, so there is never one to stop."""

    def _start(self, task: Task) -> bool:
        return not self._running

    def _collect(self, seconds: float) -> list[tuple[Task, Reply]]:
        replies = [(task, attempt(self.trainer, task.work, self.clock)) for task in self._running]
        for _, reply in replies:
            if isinstance(reply, Failed) and reply.broke_device:  # sound graphs would be recorded as failed
                raise InputError(
                    f"the GPU can do no more in this process, after {reply.cause}. Run the command again "
                    "to resume. With --workers 2, a worker that fails so is replaced, and the work goes on."
                )
        return replies

    def _ask_to_stop(self) -> None:
        self._running.clear()

    def _cancel(self, task: Task) -> None:
        pass


def _next_attempts(task: Task, job: Job) -> list[Task]:
    """Half a cohort needs less memory, and halving also finds the one graph that is at fault."""
    if len(job.graphs) > 1:
        places, middle = range(len(job.graphs)), len(job.graphs) // 2
        halves = places[:middle], places[middle:]
        return [replace(task, work=job.part(half), is_disturbed=True) for half in halves]
    step = saved_step(job.checkpoints[0])
    failures = 1 + task.failures * (step == task.failed_at)
    return [replace(task, is_disturbed=True, failures=failures, failed_at=step)] * (failures < ATTEMPTS)
