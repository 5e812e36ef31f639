"""Decoding many images at once: in order, and with a bounded amount in memory."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from itertools import chain, tee
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from PIL import Image

from ktgraph.data.copies import Signatures, signatures_of
from ktgraph.data.images import USUAL, Original, decode
from ktgraph.data.pixels import Pixels
from ktgraph.preparation import Preparation, Size

# Below this count, starting processes costs more than small images lose to the interpreter's lock.
PROCESSES_FROM = 4000
MAX_WORKERS = 16
TASK_BYTES = 2**21
ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1"}

FileName = TypeVar("FileName", str, Path)


class Batch(NamedTuple):
    """Some images in order. Those that failed have no row in the arrays."""

    reasons: list[str | None]
    images: Pixels
    signatures: Signatures

    def each(self) -> Iterator[Pixels | str]:
        images = iter(self.images)
        return (reason or next(images) for reason in self.reasons)


def decode_files(
    paths: Iterable[FileName], size: Size, channels: int, preparation: Preparation = USUAL
) -> Iterator[tuple[FileName, Pixels | str]]:
    """Each path in order, with its pixels or the reason why it is unreadable."""
    names, files = tee(paths)
    batches = decode_all(files, size, channels, preparation)
    return zip(names, chain.from_iterable(map(Batch.each, batches)), strict=True)


def decode_all(
    originals: Iterable[Original], size: Size, channels: int, preparation: Preparation, *, count: int = 0
) -> Iterator[Batch]:
    """`count` is how many images will come, if known."""
    from joblib.externals import loky  # type: ignore[import-untyped, unused-ignore]

    workers = min(loky.cpu_count(), MAX_WORKERS)
    may_start_processes = workers > 1 and not multiprocessing.current_process().daemon
    if count >= PROCESSES_FROM and may_start_processes:
        # Loky's processes never import the user's script, so it needs no __main__ guard.
        pool = loky.ProcessPoolExecutor(
            workers, initializer=_follow_parent, initargs=(os.getpid(),), env=ONE_THREAD
        )
        longest = 256
    else:
        pool, longest = ThreadPoolExecutor(workers), 8
    running: deque[Future[Batch]] = deque()
    with pool:
        try:
            for task in _tasks(originals, size[0] * size[1] * channels, longest):
                running.append(pool.submit(_decode_task, task, size, channels, preparation))
                if len(running) > 2 * workers:
                    yield running.popleft().result()
            while running:
                yield running.popleft().result()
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


def _decode_task(originals: list[Original], size: Size, channels: int, preparation: Preparation) -> Batch:
    results = [decode(original, size, channels, preparation) for original in originals]
    decoded = [result for result in results if not isinstance(result, str)]
    return Batch(
        [result if isinstance(result, str) else None for result in results],
        np.array([each.pixels for each in decoded], np.uint8).reshape(-1, *size, channels),
        signatures_of([each.miniature for each in decoded], [each.size for each in decoded]),
    )
