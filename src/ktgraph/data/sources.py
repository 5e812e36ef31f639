"""Where the images of a listing are kept."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from ktgraph.console import progress
from ktgraph.data.cache import load_arrays, save_arrays
from ktgraph.data.hashing import Hashes, as_hashes, hash_bytes, hash_texts, look_up
from ktgraph.data.images import Original, Shape, reason_for, shape_of
from ktgraph.data.pixels import Pixels
from ktgraph.data.splits import Indices

READERS = 4  # enough to overlap waiting for the disk; more only contend for the interpreter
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

    def shapes(self, rows: Indices) -> list[Shape | str]:
        """The shapes of a sample: these rows, or as many others if those are cheaper to reach."""
        return [shape_of(original) for original in self.originals(rows)]


@dataclass(frozen=True, eq=False)
class ArraySource(Source):
    pixels: Pixels

    def __len__(self) -> int:
        return len(self.pixels)

    def originals(self, rows: Indices) -> Iterator[Original]:
        return (self.pixels[row] for row in rows)

    def digests(self, rows: Indices) -> tuple[Hashes, Failures]:
        return as_hashes(hash_bytes(self.pixels[row].tobytes()) for row in rows.tolist()), {}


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
        stamps = hash_texts(map(stamp, paths))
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


def stamp(path: str) -> str:
    """Text that changes whenever the file does. The status time catches copies that keep their date."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return path
    return f"{path} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _digest_files(paths: list[str]) -> list[int | str]:
    def digest_some(start: int) -> list[int | str]:
        return [_digest_file(path) for path in paths[start : start + FILES_A_TASK]]

    results: list[int | str] = []
    with progress("Reading images", len(paths)) as advance, ThreadPoolExecutor(READERS) as pool:
        for some in pool.map(digest_some, range(0, len(paths), FILES_A_TASK)):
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
