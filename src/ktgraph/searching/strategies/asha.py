"""Random graphs, pruned by asynchronous successive halving."""

from dataclasses import replace

from ktgraph.records import Trial
from ktgraph.searching.book import Request, Room
from ktgraph.searching.strategies.base import Strategy

ETA = 2
RUNGS = 4


class Asha(Strategy):
    """Its graphs are drawn uniformly, but they are not draws: only the good ones reach the full length."""

    def ask(self, room: Room) -> list[Request]:
        book = self.book
        # No record says how many numbers its repeats have used, so each wave has a stream of its own.
        first = (len(book.trials) + 1) << 32
        requests = (replace(r, draw=None, may_be_pruned=True) for r in self.draws(book.steps, first))
        # Each rung costs a graph, on average, half as much again as the first one does.
        expected = (1 + RUNGS * (ETA - 1) / ETA) / ETA**RUNGS
        cheaper = replace(room, cost=lambda graph, steps: expected * room.cost(graph, steps))
        return self.take(requests, cheaper, self.wave_size)[0]

    def next_stop(self, trial: Trial) -> int | None:
        if trial.origin in ("known", "final"):
            return trial.steps
        if rivals := self.book.rungs.get(trial.reached):
            scores = sorted(rivals.values(), reverse=True)
            if rivals[trial.id] < scores[max(len(scores) // ETA - 1, 0)]:
                return None
        stops = (-(-trial.steps // ETA**power) for power in range(RUNGS, -1, -1))
        return next(stop for stop in stops if stop > trial.reached)
