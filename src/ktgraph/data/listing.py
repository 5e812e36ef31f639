"""What every reader gives: which images there are and what is said of each, with nothing decoded."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from ktgraph.config.images import Preparation
from ktgraph.data.names import TRAIN
from ktgraph.data.sources import FileSource, Source
from ktgraph.data.splits import UNLABELLED
from ktgraph.utils.hashing import Indices


@dataclass(frozen=True, eq=False)
class Listing:
    """One row an image. The sources hold the rows one after another."""

    sources: tuple[Source, ...]
    names: list[str]  # the same wherever the data is kept
    labels: list[str | None]
    parts: NDArray[np.int8]
    groups: list[str | None]
    class_order: tuple[str, ...] = ()  # where the data gives one; other classes follow alphabetically
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def classes(self) -> tuple[str, ...]:
        present = {label for label in set(self.labels) if label is not None}
        return tuple(name for name in dict.fromkeys([*self.class_order, *sorted(present)]) if name in present)

    @cached_property
    def class_numbers(self) -> Indices:
        numbers: dict[str | None, int] = {name: number for number, name in enumerate(self.classes)}
        return np.array([numbers.get(label, UNLABELLED) for label in self.labels], np.int64)

    def by_source(self, rows: Indices) -> Iterator[tuple[Source, Indices, Indices]]:
        """Each source, its own ascending rows among `rows`, and the places in `rows` that those fill."""
        order = np.argsort(rows, kind="stable")
        ascending = rows[order]
        start = 0
        for source in self.sources:
            first, last = np.searchsorted(ascending, [start, start + len(source)])
            if first < last:
                yield source, ascending[first:last] - start, order[first:last]
            start += len(source)

    def path(self, row: int) -> str:
        """Where a user finds this image."""
        return self.paths(np.array([row]))[0]

    def paths(self, rows: Indices) -> tuple[str, ...]:
        found = [self.names[row] for row in rows.tolist()]
        for source, own_rows, places in self.by_source(rows):
            if isinstance(source, FileSource):
                for place, row in zip(places.tolist(), own_rows.tolist(), strict=True):
                    found[place] = source.paths[row]
        return tuple(found)

    def scaled(self, preparation: Preparation) -> "Listing":
        sources = tuple(source.scaled(preparation) for source in self.sources)
        return self if sources == self.sources else replace(self, sources=sources)

    def noting(self, *notes: str) -> "Listing":
        return replace(self, notes=tuple(dict.fromkeys((*self.notes, *notes)))) if notes else self

    def as_unlabelled(self) -> "Listing":
        return replace(
            self,
            names=[f"unlabelled/{name}" for name in self.names],
            labels=[None] * len(self),
            parts=np.full(len(self), TRAIN, np.int8),
            class_order=(),
        )


def join(listings: Sequence[Listing]) -> Listing:
    return Listing(
        sources=tuple(chain.from_iterable(listing.sources for listing in listings)),
        names=list(chain.from_iterable(listing.names for listing in listings)),
        labels=list(chain.from_iterable(listing.labels for listing in listings)),
        parts=np.concatenate([listing.parts for listing in listings]),
        groups=list(chain.from_iterable(listing.groups for listing in listings)),
        class_order=tuple(chain.from_iterable(listing.class_order for listing in listings)),
        notes=tuple(chain.from_iterable(listing.notes for listing in listings)),
    )
