"""A local worker's process. It does what comes down its pipe, and ends when the pipe does."""

import math
import os
import pickle
import queue
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from ktgraph.console import quiet
from ktgraph.searching.executors.kit import Kit
from ktgraph.searching.executors.tasks import Fatal, attempt, set_up
from ktgraph.training.clock import INTERRUPTS, Clock
from ktgraph.training.trainer import Trainer

STARTED, READY, STOP = "started", "ready", "stop"


class Mapped(NamedTuple):
    """An array in a file. Every process that maps it reads the same pages of memory."""

    path: Path
    dtype: str
    shape: tuple[int, ...]

    def open(self) -> NDArray[Any]:
        return np.memmap(self.path, self.dtype, "r", shape=self.shape)


def send(pipe: Connection, message: object) -> None:
    pipe.send_bytes(pickle.dumps(message))  # `pipe.send` would move tensors to shared memory


def serve(pipe: Connection, gpu: int | None) -> None:
    inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
    stopping = threading.Event()
    threading.Thread(target=_listen, args=(pipe, inbox, stopping), daemon=True).start()
    quiet()
    # A signal ends a worker quietly, once its clock has saved. The coordinator runs the job again if it goes on.
    with suppress(KeyboardInterrupt, ConnectionError):
        if hasattr(signal, "pthread_sigmask"):
            signal.pthread_sigmask(signal.SIG_UNBLOCK, INTERRUPTS)
        send(pipe, STARTED)
        trainer = set_up(lambda: _trainer(gpu, *inbox.get()))
        if isinstance(trainer, Fatal):
            send(pipe, trainer)
        else:
            send(pipe, READY)
            _work(pipe, trainer, inbox, stopping)
    os._exit(0)


def _trainer(gpu: int | None, kit: Kit, arrays: dict[str, Mapped]) -> Trainer:
    if gpu is not None:
        torch.cuda.set_device(gpu)
    return kit.trainer({name: mapped.open() for name, mapped in arrays.items()})


def _work(
    pipe: Connection, trainer: Trainer, inbox: queue.SimpleQueue[Any], stopping: threading.Event
) -> None:
    def heed() -> None:
        clock.deadline = -math.inf if stopping.is_set() else math.inf

    clock = Clock(trainer.settings.checkpoint_every, heed)
    while True:
        work, threads = inbox.get()
        torch.set_num_threads(threads)
        heed()
        send(pipe, attempt(trainer, work, clock))


def _listen(pipe: Connection, inbox: queue.SimpleQueue[Any], stopping: threading.Event) -> None:
    try:
        while True:
            if (message := pipe.recv()) == STOP:
                stopping.set()
            else:
                stopping.clear()
                inbox.put(message)
    finally:
        os._exit(0)  # the coordinator is gone, and its successor may already be writing the same files
