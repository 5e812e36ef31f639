"""Hashes that are the same in every process, and random numbers made from them, with no state to keep."""

import hashlib
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.utils.files import digest

Hashes = NDArray[np.uint64]
Indices = NDArray[np.int64]
GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def hash_bytes(content: bytes | memoryview) -> bytes:
    # SHA-256 has its own instructions on current CPUs, which makes it the fastest hash in hashlib.
    return hashlib.sha256(content).digest()[:8]


def as_hashes(hashes: Iterable[bytes]) -> Hashes:
    return np.frombuffer(b"".join(hashes), "<u8").astype(np.uint64)


def hash_texts(texts: Iterable[str]) -> Hashes:
    return as_hashes(hash_bytes(text.encode("utf-8", "surrogatepass")) for text in texts)


def seed_of(*name: object) -> int:
    return int(digest(*name), 16) >> 1


def uniform(seed: int, counters: NDArray[np.integer], columns: int) -> NDArray[np.float32]:
    """A row of numbers in [0, 1) for each counter."""
    rows = _mix((counters.astype(np.uint64) + np.uint64(seed)) * GOLDEN)
    bits = _mix(np.add.outer(rows, np.arange(1, columns + 1, dtype=np.uint64)) * GOLDEN) >> np.uint64(40)
    return bits.astype(np.float32) / np.float32(1 << 24)


def lottery(keys: Hashes, seed: int) -> NDArray[np.float64]:
    """A uniform number in [0, 1) for each key, which no other key affects."""
    return (_mix(keys ^ hash_texts([str(seed)])) >> np.uint64(11)) / 2.0**53


def _mix(x: Hashes) -> Hashes:
    """SplitMix64's finaliser."""
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return x ^ (x >> np.uint64(31))


def each_class_in_turn(labels: Indices, ranks: NDArray[Any]) -> Indices:
    """An order of positions that takes the first of every class by its rank, then the second, and so on."""
    order = np.lexsort((ranks, labels))
    turns = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    return order[np.argsort(turns, kind="stable")]


def look_up(wanted: Hashes, keys: Hashes) -> NDArray[np.int64]:
    """Where each wanted hash is in `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys)
    places = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[places] == wanted, places, -1)
