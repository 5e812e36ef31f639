"""Results that are dear to compute and too large to keep them all."""

from collections.abc import Callable, Hashable, MutableMapping
from contextlib import suppress
from typing import Any

from cachetools import LRUCache

SMALL = 1 << 10  # what a result counts as if it does not say its `nbytes`
BRIEF_SHARE = 0.3


class Memo:
    def __init__(self, most_bytes: float) -> None:
        self.room = (1 - BRIEF_SHARE) * most_bytes
        self._always: dict[Hashable, Any] = {}
        self._lasting: LRUCache[Hashable, Any] = LRUCache(self.room, _size)
        self._brief: LRUCache[Hashable, Any] = LRUCache(BRIEF_SHARE * most_bytes, _size)

    def __call__[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        return _kept(self._lasting, key, compute)

    def always[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """For results that are dear beside their size."""
        return _kept(self._always, key, compute)

    def brief[Value](self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """For results of which there are many, and which must not push out those that they are made from."""
        return _kept(self._brief, key, compute)


def _size(value: Any) -> int:
    return getattr(value, "nbytes", SMALL)


def _kept[Value](cache: MutableMapping[Hashable, Any], key: Hashable, compute: Callable[[], Value]) -> Value:
    if (value := cache.get(key)) is None:
        value = compute()
        with suppress(ValueError):  # it is larger than all the room
            cache[key] = value
    return value
