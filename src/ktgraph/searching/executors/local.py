"""Workers in processes on this machine. They map one copy of the data, and use the checkpoints in place."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from multiprocessing import connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from joblib.externals.loky.backend import get_context  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray

from ktgraph.errors import InputError
from ktgraph.searching.executors.base import Executor
from ktgraph.searching.executors.crew import Crew
from ktgraph.searching.executors.kit import arrays_of, kit_of
from ktgraph.searching.executors.tasks import Failed, Fatal, Reply, Task
from ktgraph.searching.executors.worker import READY, STARTED, STOP, Mapped, send, serve
from ktgraph.storage import replacing, scratch
from ktgraph.training.clock import INTERRUPTS, Clock
from ktgraph.training.trainer import Trainer

MOST_FALSE_STARTS = 5  # in a row, for each worker


@dataclass(eq=False)
class _Worker:
    number: int
    process: BaseProcess
    pipe: connection.Connection
    is_ready: bool = False
    task: Task | None = None

    def tell(self, message: object) -> None:
        with suppress(ConnectionError):  # its death shows when the pipe is next read
            send(self.pipe, message)


class Local(Executor):
    """The processes start with the first job, so a finished search starts none."""

    def __init__(self, trainer: Trainer, clock: Clock, crew: Crew) -> None:
        super().__init__(trainer, clock, crew)
        self._kit = kit_of(trainer)
        self._workers: dict[int, _Worker] = {}
        self._false_starts = 0
        self._resources.callback(self._end_all)

    def _start(self, task: Task) -> bool:
        if len(self._workers) < self.crew.workers:
            for number in sorted(set(range(self.crew.workers)) - self._workers.keys()):
                self._workers[number] = self._launch(number)
        worker = next((each for each in self._workers.values() if each.is_ready and not each.task), None)
        if worker:
            worker.task = task
            worker.tell((task.work, self.crew.lone_threads if task.alone else self.crew.threads))
        return bool(worker)

    def _collect(self, seconds: float) -> list[tuple[Task, Reply]]:
        workers: dict[Any, _Worker] = {worker.pipe: worker for worker in self._workers.values()}
        replies = []
        for worker in map(workers.__getitem__, connection.wait(workers, seconds)):
            task, reply = worker.task, self._hear(worker)
            if task and reply:
                worker.task = None
                replies.append((task, reply))
        return replies

    def _ask_to_stop(self) -> None:
        for worker in self._workers.values():
            if worker.task:
                worker.tell(STOP)

    def _cancel(self, task: Task) -> None:
        for worker in [each for each in self._workers.values() if each.task is task]:
            self._end(worker)

    def _hear(self, worker: _Worker) -> Reply | None:
        try:
            message = worker.pipe.recv()
        except (EOFError, OSError):
            return self._mourn(worker)
        if message == STARTED:
            worker.tell((self._kit, self._arrays))
        elif message == READY:
            worker.is_ready, self._false_starts = True, 0
        elif isinstance(message, Fatal) and not worker.is_ready:
            raise message.error
        else:
            return message
        return None

    def _mourn(self, worker: _Worker) -> Failed:
        worker.process.join(1)
        cause = _cause_of_death(worker.process.exitcode)
        self._end(worker)
        self._false_starts += not worker.is_ready
        if self._false_starts > MOST_FALSE_STARTS * self.crew.workers:
            raise InputError(f"no worker could start: {cause}. With --workers 1, all trains in this process.")
        return Failed(cause)

    def _launch(self, number: int) -> _Worker:
        # Loky's processes never import the user's script, so it needs no __main__ guard.
        context = get_context("loky")
        ours, theirs = context.Pipe()
        process = context.Process(
            target=serve,
            args=(theirs, number % self.crew.gpus if self.crew.gpus else None),
            env=dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(self.crew.threads))
            | {"OPENBLAS_NUM_THREADS": "1"},
            daemon=True,
        )
        with _interrupts_blocked(), theirs:
            process.start()
        return _Worker(number, process, ours)

    def _end(self, worker: _Worker) -> None:
        del self._workers[worker.number]
        worker.pipe.close()
        _kill(worker.process)

    def _end_all(self) -> None:
        for worker in list(self._workers.values()):
            self._end(worker)

    @cached_property
    def _arrays(self) -> dict[str, Mapped]:
        folder = self._resources.enter_context(scratch())
        return {name: _mapped(array, folder / name) for name, array in arrays_of(self.trainer).items()}


def _mapped(array: NDArray[Any], spare: Path) -> Mapped:
    """Decoded images are a file in the cache already. Anything else is written to `spare`."""
    file = Path(array.filename) if isinstance(array, np.memmap) and array.filename else None
    if not (file and file.exists() and file.stat().st_size == array.nbytes and array.flags.c_contiguous):
        with replacing(file := spare) as temporary, temporary.open("wb") as stream:
            stream.writelines(np.ascontiguousarray(row).data for row in array)
    return Mapped(file, array.dtype.str, array.shape)


def _kill(process: BaseProcess) -> None:
    if process.is_alive():
        with suppress(psutil.NoSuchProcess):
            psutil.Process(process.pid).kill()
    process.join()


def _cause_of_death(status: int | None) -> str:
    if status == -9:
        return "its worker was killed, which usually means out of memory"
    if status and status < 0:
        return f"its worker crashed ({signal.strsignal(-status)})"
    return f"its worker ended with status {status}"


@contextmanager
def _interrupts_blocked() -> Iterator[None]:
    """A child inherits this, so Ctrl-C prints no traceback from one that is still importing."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
