"""Where the images of a listing are kept."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.config.images import Preparation
from ktgraph.data.images.arrays import as_pixels
from ktgraph.data.images.cache import load_arrays, save_arrays, stamp
from ktgraph.data.images.decode import Original, reason_for
from ktgraph.utils.console import progress
from ktgraph.utils.hashing import Hashes, Indices, as_hashes, hash_bytes, look_up

READERS = 4  # enough to overlap waiting for the disk; more only contend for the interpreter
SLOW_FILE = 1e-4  # seconds; quicker files are read by one thread, as several would only contend
FILES_A_TASK = 64

Failures = dict[int, str]  # the reason why each of some rows is unreadable


class Source(ABC):
    """Images by row. Rows are always asked for in ascending order."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def originals(self, rows: Indices) -> Iterator[Original]: ...

    @abstractmethod
    def digests(self, rows: Indices) -> tuple[Hashes, Failures]:
        """A hash of each image's content, without decoding it."""

    def sample(self, rows: Indices) -> Iterator[Original]:
        """These rows, or as many others if those are cheaper to reach."""
        return self.originals(rows)

    def scaled(self, preparation: Preparation) -> "Source":
        """Arrays become 8 bits before they are hashed, so that one picture has one digest in any type of number."""
        return self


@dataclass(frozen=True, eq=False)
class ArraySource(Source):
    pixels: NDArray[Any]  # N×H×W×C

    def __len__(self) -> int:
        return len(self.pixels)

    def originals(self, rows: Indices) -> Iterator[Original]:
        return (self.pixels[row] for row in rows)

    def digests(self, rows: Indices) -> tuple[Hashes, Failures]:
        return as_hashes(hash_bytes(self.pixels[row].tobytes()) for row in rows.tolist()), {}

    def scaled(self, preparation: Preparation) -> Source:
        return ArraySource(as_pixels(self.pixels, preparation))


@dataclass(frozen=True, eq=False)
class FileSource(Source):
    origin: str
    paths: list[str]  # not Path objects, which cost more than the listing itself

    def __len__(self) -> int:
        return len(self.paths)

    def originals(self, rows: Indices) -> Iterator[Original]:
        return (self.paths[row] for row in rows.tolist())

    def digests(self, rows: Indices) -> tuple[Hashes, Failures]:
        """Only files that are new or have changed are read."""
        paths = [self.paths[row] for row in rows.tolist()]
        stamps = np.fromiter(map(stamp, paths), np.int64).view(np.uint64)
        known = load_arrays(self.origin) or {"stamps": stamps[:0], "digests": stamps[:0]}
        places = look_up(stamps, known["stamps"])
        digests = np.zeros_like(stamps)
        digests[places >= 0] = known["digests"][places[places >= 0]]
        new = np.flatnonzero(places < 0)
        if not len(new):
            return digests, {}

        failures: Failures = {}
        for index, result in zip(new, _digest_files([paths[index] for index in new.tolist()]), strict=True):
            if isinstance(result, str):
                failures[int(rows[index])] = result
            else:
                digests[index] = result
        if len(failures) < len(new):
            read = ~np.isin(rows, list(failures))
            # Files that this call left out may be asked for by the next, so they keep their entries.
            kept = np.flatnonzero(look_up(known["stamps"], stamps) < 0)[: len(self) - len(rows)]
            save_arrays(
                self.origin,
                stamps=np.concatenate([stamps[read], known["stamps"][kept]]),
                digests=np.concatenate([digests[read], known["digests"][kept]]),
            )
        return digests, failures


def _digest_files(paths: list[str]) -> list[int | str]:
    def digest_some(start: int) -> list[int | str]:
        return [_digest_file(path) for path in paths[start : start + FILES_A_TASK]]

    began, results = time.perf_counter(), digest_some(0)
    readers = READERS if time.perf_counter() - began > SLOW_FILE * len(results) else 1
    with (
        progress("Reading images", len(paths) - len(results)) as advance,
        ThreadPoolExecutor(readers) as pool,
    ):
        for some in pool.map(digest_some, range(FILES_A_TASK, len(paths), FILES_A_TASK)):
            results += some
            advance(len(some))
    return results


def _digest_file(path: str) -> int | str:
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123
            content = file.readall()
    except (OSError, ValueError) as error:
        return reason_for(error)
    return int.from_bytes(hash_bytes(content), "little") if content else "unreadable: the file is empty"
