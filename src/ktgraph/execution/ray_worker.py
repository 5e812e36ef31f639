"""What runs on a Ray cluster's machines. They share no disk, so every file comes and goes as bytes."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import ray

from ktgraph.engine.clock import Clock
from ktgraph.engine.teachers import TeacherJob, teacher_path
from ktgraph.engine.trainer import Trainer
from ktgraph.execution.tasks import Done, Fatal, Reply, TaskWork, attempt_in_worker
from ktgraph.utils.files import scratch, write_bytes

ASK_EVERY = 0.5  # seconds, whether to stop
SHORTEST_SLICE = 1.0  # seconds
Files = list[bytes | None]


class Brake:
    """An actor beside the coordinator. It counts the stops, and a task that was sent before the last one ends."""

    def __init__(self) -> None:
        self._stops = 0

    def pull(self) -> None:
        self._stops += 1

    def stops(self) -> int:
        return self._stops


@dataclass(frozen=True)
class Order:
    """Ray fetches a reference inside an object only when it is asked to, and then once for each machine."""

    work: TaskWork
    payload: Any  # a reference to the payload and the arrays
    teachers: list[tuple[TeacherJob, Any]]  # each with a reference to its weights
    threads: int
    brake: Any
    stops: int


def files_of(work: TaskWork) -> Sequence[Path]:
    return [work.checkpoint, work.path] if isinstance(work, TeacherJob) else work.checkpoints


def read_files(work: TaskWork) -> Files:
    return [path.read_bytes() if path.exists() else None for path in files_of(work)]


def write_files(work: TaskWork, files: Files) -> None:
    for path, content in zip(files_of(work), files, strict=False):
        if content is not None:
            write_bytes(path, content)


def run_slice(order: Order, files: Files) -> tuple[Reply, Files]:
    """Work until the next checkpoint is due, and send that home. The coordinator orders the next slice."""
    trainer = _trainer(order.payload)
    if isinstance(trainer, Fatal):
        return trainer, []
    for teacher, weights in order.teachers:
        if not (path := teacher_path(trainer, teacher.node, teacher.fold, teacher.seed)).exists():
            write_bytes(path, ray.get(weights))
    with scratch() as folder:
        work = _moved(order.work, folder)
        write_files(work, files)
        clock = Clock(math.inf, _is_braked(order))
        clock.deadline = time.monotonic() + max(trainer.settings.checkpoint_every, SHORTEST_SLICE)
        reply = attempt_in_worker(trainer, work, order.threads, clock)
        has_ended = isinstance(reply, Done) and not isinstance(work, TeacherJob) and work.stop == work.steps
        return reply, [] if has_ended else read_files(work)


@lru_cache(maxsize=1)
def _trainer(reference: Any) -> Trainer | Fatal:
    """The arrays are views of the machine's object store, which all its workers share."""
    payload, arrays = ray.get(reference)
    return payload.trainer(arrays, 0 if ray.get_gpu_ids() else None)  # Ray shows it one GPU


def _moved(work: TaskWork, folder: Path) -> TaskWork:
    if isinstance(work, TeacherJob):
        return replace(work, path=folder / work.path.name)
    return replace(work, checkpoints=[folder / str(place) for place in range(len(work.checkpoints))])


def _is_braked(order: Order) -> Callable[[], bool]:
    """It never waits for the brake's answer."""
    asked_at, answer = time.monotonic(), order.brake.stops.remote().future()

    def is_braked() -> bool:
        nonlocal asked_at, answer
        if answer.done() and (answer.exception() or answer.result() > order.stops):
            return True
        if answer.done() and time.monotonic() - asked_at > ASK_EVERY:
            asked_at, answer = time.monotonic(), order.brake.stops.remote().future()
        return False

    return is_braked
