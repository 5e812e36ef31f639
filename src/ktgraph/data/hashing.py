"""Hashes that are the same in every process, and the seeded draws made from them."""

import hashlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.uint64]


def hash_bytes(content: bytes | memoryview) -> bytes:
    # SHA-256 has its own instructions on current CPUs, which makes it the fastest hash in hashlib.
    return hashlib.sha256(content).digest()[:8]


def as_hashes(hashes: Iterable[bytes]) -> Hashes:
    return np.frombuffer(b"".join(hashes), "<u8").astype(np.uint64)


def hash_texts(texts: Iterable[str]) -> Hashes:
    return as_hashes(hash_bytes(text.encode("utf-8", "surrogatepass")) for text in texts)


def draws(keys: Hashes, seed: int) -> NDArray[np.float64]:
    """A uniform number in [0, 1) for each key, which no other key affects (SplitMix64's finaliser)."""
    mixed = keys ^ hash_texts([str(seed)])
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    return ((mixed ^ (mixed >> np.uint64(31))) >> np.uint64(11)) / 2.0**53


def look_up(wanted: Hashes, keys: Hashes) -> NDArray[np.int64]:
    """Where each wanted hash is in `keys`, or -1."""
    if not len(keys):
        return np.full(len(wanted), -1)
    order = np.argsort(keys)
    places = order[np.searchsorted(keys[order], wanted).clip(max=len(keys) - 1)]
    return np.where(keys[places] == wanted, places, -1)
