"""Decoding many images at once: in order, and with a bounded amount in memory."""

from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, tee
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from ktgraph.config.images import Preparation, Size
from ktgraph.data.images.arrays import Pixels
from ktgraph.data.images.copies import Signatures, signatures_of
from ktgraph.data.images.decode import USUAL, Original, decode

# Below this count, starting processes costs more than small images lose to the interpreter's lock.
PROCESSES_FROM = 4000
MAX_WORKERS = 16
TASK_BYTES = 2**21


class Batch(NamedTuple):
    """Some images in order. Those that failed have no row in the arrays."""

    reasons: list[str | None]
    images: Pixels
    signatures: Signatures

    def each(self) -> Iterator[Pixels | str]:
        images = iter(self.images)
        return (reason or next(images) for reason in self.reasons)


def decode_files[FileName: (str, Path)](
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
    from loky import cpu_count

    from ktgraph.utils.processes import may_have_children, process_pool

    workers = min(cpu_count(), MAX_WORKERS)
    if count >= PROCESSES_FROM and workers > 1 and may_have_children():
        pool, longest = process_pool(workers, threads=1), 256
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
