"""Decoding many images at once: in order, and with a bounded amount in memory."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import tee
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import Image

from ktgraph.data.images import Original, decode
from ktgraph.data.pixels import Pixels, Size

# Below this count, starting processes costs more than small images lose to the interpreter's lock.
PROCESSES_FROM = 4000
MAX_WORKERS = 16
TASK_BYTES = 2**21

FileName = TypeVar("FileName", str, Path)


def decode_files(
    paths: Iterable[FileName], size: Size, channels: int
) -> Iterator[tuple[FileName, Pixels | str]]:
    """Each path in order, with its pixels or the reason why it is unreadable."""
    names, files = tee(paths)
    return zip(names, decode_all(files, size, channels), strict=True)


def decode_all(
    originals: Iterable[Original], size: Size, channels: int, *, count: int = 0
) -> Iterator[Pixels | str]:
    """Each image's pixels, or the reason why it has none. `count` is how many will come, if known."""
    from joblib.externals import loky  # type: ignore[import-untyped, unused-ignore]

    workers = min(loky.cpu_count(), MAX_WORKERS)
    may_start_processes = workers > 1 and not multiprocessing.current_process().daemon
    if count >= PROCESSES_FROM and may_start_processes:
        # Loky's processes never import the user's script, so it needs no __main__ guard.
        pool = loky.ProcessPoolExecutor(workers, initializer=_follow_parent, initargs=(os.getpid(),))
        longest = 256
    else:
        pool, longest = ThreadPoolExecutor(workers), 8
    running: deque[Future[list[Pixels | str]]] = deque()
    with pool:
        try:
            for task in _tasks(originals, size[0] * size[1] * channels, longest):
                running.append(pool.submit(_decode_task, task, size, channels))
                if len(running) > 2 * workers:
                    yield from running.popleft().result()
            while running:
                yield from running.popleft().result()
        finally:
            for future in running:
                future.cancel()


def _follow_parent(parent: int) -> None:
    """A worker leaves Ctrl-C to its parent, and ends with it even if it is killed."""
    import psutil

    def end_with_parent() -> None:
        with suppress(psutil.NoSuchProcess):
            psutil.Process(parent).wait()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=end_with_parent, daemon=True).start()


def _tasks(originals: Iterable[Original], result_bytes: int, longest: int) -> Iterator[list[Original]]:
    task: list[Original] = []
    weight = 0
    for original in originals:
        task.append(original)
        weight += result_bytes + _bytes_held(original)
        if len(task) == longest or weight >= TASK_BYTES:
            yield task
            task, weight = [], 0
    if task:
        yield task


def _bytes_held(original: Original) -> int:
    if isinstance(original, Image.Image):
        return 4 * original.width * original.height
    if isinstance(original, np.ndarray):
        return original.nbytes
    return len(original) if isinstance(original, bytes) else 0


def _decode_task(originals: list[Original], size: Size, channels: int) -> list[Pixels | str]:
    return [decode(original, size, channels) for original in originals]
