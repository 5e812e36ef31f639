"""Random graphs, pruned by asynchronous successive halving."""

from collections.abc import Iterator
from dataclasses import replace

from ktgraph.records import Trial
from ktgraph.searching.book import Book, Request, Room
from ktgraph.searching.strategies.base import Strategy


class Asha(Strategy):
    """Its graphs are drawn uniformly, but they are not draws: only the good ones reach the full length."""

    eta = 2
    rungs = 4

    def __init__(self, book: Book) -> None:
        super().__init__(book)
        self._sorted: dict[int, list[float]] = {}  # each rung's scores

    def ask(self, room: Room) -> list[Request]:
        share = self.expected_share
        cheaper = replace(room, cost=lambda graph, steps: share * room.cost(graph, steps))
        return self.take(self.candidates(), cheaper, self.wave_size)[0]

    def next_stop(self, trial: Trial) -> int | None:
        if trial.origin in ("known", "final") or trial.id in self.book.unprunable:
            return trial.steps
        if trial.reached and self.prunes(trial):
            return None
        return next(stop for stop in self.stops(trial.steps) if stop > trial.reached)

    def stops(self, steps: int) -> list[int]:
        return [-(-steps // self.eta**power) for power in range(self.rungs, -1, -1)]

    @property
    def expected_share(self) -> float:
        """Of a full run, for a graph on average. Each rung adds (η − 1) / η of what the first one costs."""
        return (1 + self.rungs * (self.eta - 1) / self.eta) / self.eta**self.rungs

    def candidates(self) -> Iterator[Request]:
        # No record says how many numbers its repeats have used, so each wave has a stream of its own.
        first = (len(self.book.trials) + 1) << 32
        return (replace(r, draw=None, may_be_pruned=True) for r in self.draws(self.book.steps, first))

    def prunes(self, trial: Trial) -> bool:
        rivals = self.book.rungs.get(trial.reached, {})
        if len(rivals) != len(self._sorted.setdefault(trial.reached, [])):
            self._sorted[trial.reached] = sorted(rivals.values(), reverse=True)
        scores = self._sorted[trial.reached]
        return bool(scores) and (trial.score or 0) < scores[max(len(scores) // self.eta - 1, 0)]
