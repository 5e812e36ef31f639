"""Random graphs, pruned by asynchronous successive halving."""

from collections.abc import Iterator
from dataclasses import replace

from ktgraph.searching.state import Proposal, SearchState
from ktgraph.searching.strategies.base import Allowance, Strategy
from ktgraph.store.records import Trial


class Asha(Strategy):
    """Its graphs are drawn uniformly, but they are not draws: only the good ones reach the full length."""

    eta = 2
    rungs = 4

    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self._sorted: dict[int, list[float]] = {}  # each rung's scores

    def ask(self, left: Allowance) -> list[Proposal]:
        share = self.expected_share
        cheaper = replace(left, cost=lambda graph, steps: share * left.cost(graph, steps))
        return self.take(self.candidates(), cheaper, self.wave_size)[0]

    def next_stop(self, trial: Trial) -> int | None:
        if trial.origin in ("known", "final") or trial.id in self.state.unprunable:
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

    def candidates(self) -> Iterator[Proposal]:
        # No record says how many numbers its repeats have used, so each wave has a stream of its own.
        first = (len(self.state.trials) + 1) << 32
        return (replace(r, draw=None, may_be_pruned=True) for r in self.draws(self.state.steps, first))

    def prunes(self, trial: Trial) -> bool:
        rivals = self.state.rungs.get(trial.reached, {})
        if len(rivals) != len(self._sorted.setdefault(trial.reached, [])):
            self._sorted[trial.reached] = sorted(rivals.values(), reverse=True)
        scores = self._sorted[trial.reached]
        return bool(scores) and (trial.score or 0) < scores[max(len(scores) // self.eta - 1, 0)]
