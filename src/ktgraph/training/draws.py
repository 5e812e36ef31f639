"""Random numbers that are a function of a name and a counter, so that no generator has state to keep."""

import numpy as np
from numpy.typing import NDArray

from ktgraph.storage import digest

# Each exceeds any count of images, so multiplying by one permutes the positions.
_PRIMES = np.array(
    [2147483647, 1999999973, 1500000001, 1234567891, 1000000007, 1610612741, 1073741827, 805306457]
)


def seed_of(*name: object) -> int:
    return int(digest(*name), 16) >> 1


def _mix(x: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's output function."""
    x = x * np.uint64(0x9E3779B97F4A7C15)
    x = (x ^ (x >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    x = (x ^ (x >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return x ^ (x >> np.uint64(31))


def uniform(seed: int, counters: NDArray[np.integer], columns: int) -> NDArray[np.float32]:
    """A row of numbers in [0, 1) for each counter."""
    rows = _mix(counters.astype(np.uint64) + np.uint64(seed))
    bits = _mix(np.add.outer(rows, np.arange(1, columns + 1, dtype=np.uint64))) >> np.uint64(40)
    return bits.astype(np.float32) / np.float32(1 << 24)


class Sampler:
    """An endless stream of images. Every pass visits each stratum once, and each stratum cycles its images."""

    def __init__(self, rows: NDArray[np.int64], strata: NDArray[np.int64], seed: int) -> None:
        self._seed = seed
        self._rows = rows[np.lexsort((uniform(seed, np.arange(len(rows)), 1)[:, 0], strata))]
        self._sizes = np.unique(strata, return_counts=True)[1]
        self._starts = self._sizes.cumsum() - self._sizes

    def at(self, positions: NDArray[np.int64]) -> NDArray[np.int64]:
        count = len(self._sizes)
        passes, places = np.divmod(positions, count)
        first = passes.min()
        orders = uniform(self._seed + 1, np.arange(first, passes.max() + 1), count).argsort(1, kind="stable")
        strata = orders[passes - first, places]
        sizes = self._sizes[strata]
        cycles, turns = np.divmod(passes, sizes)
        stride, offset = uniform(self._seed + 2, cycles * count + strata, 2).T.astype(np.float64)
        shuffled = turns * _PRIMES[(stride * len(_PRIMES)).astype(int)] + (offset * sizes).astype(int)
        return self._rows[self._starts[strata] + shuffled % sizes]
