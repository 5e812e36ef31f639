"""Workers in processes on this machine. They map one copy of the data, and use the checkpoints in place."""

import pickle
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.engine.clock import Clock
from ktgraph.engine.trainer import Trainer
from ktgraph.execution.executor import Allocation, Executor
from ktgraph.execution.payload import arrays_of, payload_of
from ktgraph.execution.tasks import Failed, Fatal, Reply, Task, TaskWork, attempt_in_worker
from ktgraph.utils.files import replacing, scratch, write_bytes
from ktgraph.utils.processes import process_pool

PAYLOAD = "payload"


class LocalExecutor(Executor):
    """Each worker is a pool of its own, so that a death is blamed on one task. They start with the first job."""

    def __init__(self, trainer: Trainer, clock: Clock, allocation: Allocation) -> None:
        super().__init__(trainer, clock, allocation)
        self._payload, self._stops = payload_of(trainer), 0
        self._pools: dict[int, Any] = {}
        self._tasks: dict[Future[Reply], tuple[int, Task]] = {}  # with the worker's number

    def _start(self, task: Task) -> bool:
        allocation, folder, numbers = self.allocation, self._folder, set(range(self.allocation.workers))
        self._pools |= {
            number: process_pool(1, allocation.threads) for number in numbers - self._pools.keys()
        }
        for number in sorted(numbers - {busy for busy, _ in self._tasks.values()}):
            unit = number % allocation.units if allocation.units else None
            threads = allocation.lone_threads if task.alone else allocation.threads
            try:
                future = self._pools[number].submit(_work, folder, unit, task.work, threads, self._stop_file)
            except BrokenExecutor:  # it died while it was idle
                self._end(number)
                continue
            self._tasks[future] = number, task
            return True
        return False

    def _collect(self, seconds: float) -> list[tuple[Task, Reply]]:
        replies: list[tuple[Task, Reply]] = []
        for future in wait(self._tasks, seconds, FIRST_COMPLETED).done:
            number, task = self._tasks.pop(future)
            try:
                replies.append((task, reply := future.result()))
                if isinstance(reply, Failed) and reply.broke_device:
                    self._end(number)
            except BrokenExecutor as error:
                self._end(number)
                killed = "was killed, which usually means out of memory"
                replies.append(
                    (task, Failed(f"its worker {killed if 'SIGKILL' in str(error) else 'crashed'}"))
                )
        return replies

    def _ask_to_stop(self) -> None:
        self._stop_file.touch()
        self._stops += 1

    def _cancel(self, task: Task) -> None:
        for future in [future for future, (_, its) in self._tasks.items() if its is task]:
            self._end(self._tasks.pop(future)[0])

    def _end(self, *numbers: int) -> None:
        for number in numbers:
            self._pools.pop(number).shutdown(kill_workers=True)

    @property
    def _stop_file(self) -> Path:
        return self._folder / f"stop-{self._stops}"

    @cached_property
    def _folder(self) -> Path:
        """A private folder with all that a worker needs."""
        folder = self._resources.enter_context(scratch())
        self._resources.callback(lambda: self._end(*self._pools))
        arrays = arrays_of(self.trainer).items()
        files = {name: (_file_of(array, folder / name), array.dtype, array.shape) for name, array in arrays}
        write_bytes(folder / PAYLOAD, pickle.dumps((self._payload, files)))
        return folder


def _file_of(array: NDArray[Any], spare: Path) -> Path:
    """Decoded images are a file in the cache already. Anything else is written to `spare`."""
    file = Path(array.filename) if isinstance(array, np.memmap) and array.filename else None
    if not (file and file.exists() and file.stat().st_size == array.nbytes and array.flags.c_contiguous):
        with replacing(file := spare) as temporary, temporary.open("wb") as stream:
            stream.writelines(np.ascontiguousarray(row).data for row in array)
    return file


def _work(folder: Path, unit: int | None, work: TaskWork, threads: int, stop_file: Path) -> Reply:
    if isinstance(trainer := _trainer(folder, unit), Fatal):
        return trainer
    clock = Clock(trainer.settings.checkpoint_every, must_stop=stop_file.exists)
    return attempt_in_worker(trainer, work, threads, clock)


@cache
def _trainer(folder: Path, unit: int | None) -> Trainer | Fatal:
    payload, files = pickle.loads((folder / PAYLOAD).read_bytes())
    arrays = {name: np.memmap(path, dtype, "r", shape=shape) for name, (path, dtype, shape) in files.items()}
    return payload.trainer(arrays, unit)
