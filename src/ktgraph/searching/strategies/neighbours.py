"""Graphs of the space that differ a little from given ones."""

import random
from collections.abc import Iterable, Iterator

from ktgraph.graph import Graph
from ktgraph.searching.book import Book

CHANGES = (1, 1, 2, 2, 3)


class Neighbours:
    def __init__(self, book: Book) -> None:
        self._book = book
        self._deciding: dict[str, dict[str, str]] = {}

    def of(self, keys: Iterable[str], count: int, generator: random.Random) -> Iterator[Graph]:
        """For graphs that the space has. There may be repeats, and fewer than `count`."""
        space = self._book.space
        parents = list(filter(None, map(self._deciding_choices, keys)))
        fillers = [space.draw(generator) for _ in range(count // 4 + 1)]
        for _ in range(count if parents else 0):
            kept = dict(generator.choice(parents))
            for name in generator.choices(list(kept), k=generator.choice(CHANGES)):
                kept[name] = generator.choice([v for v in space.choices[name] if v != kept[name]])
            # The other choices are drawn afresh, so that an edge that opens may have any loss and view.
            if graph := space.graph(generator.choice(fillers) | kept, self._book.model):
                yield graph

    def _deciding_choices(self, key: str) -> dict[str, str]:
        """Those that make a difference to this graph, with its values."""
        if key not in self._deciding:
            book, graph = self._book, self._book.graphs[key]
            combination = dict(book.combination(key) or {})

            def matters(name: str) -> bool:
                others = [value for value in book.space.choices[name] if value != combination[name]]
                return bool(others) and book.space.graph(combination | {name: others[0]}, book.model) != graph

            self._deciding[key] = {name: value for name, value in combination.items() if matters(name)}
        return self._deciding[key]
