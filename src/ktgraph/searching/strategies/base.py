"""What every strategy is, and the two that give every graph a full run."""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from ktgraph.graph.graph import Graph
from ktgraph.searching.state import Proposal, SearchState
from ktgraph.store.records import Trial

SMALLEST_WAVE, LARGEST_WAVE = 24, 256
MOST_REPEATS = 500  # this many draws in a row with no new graph mean that the space is nearly used up
DRAWS_OF_A_COVERED_SPACE = 2000


@dataclass(frozen=True)
class Allowance:
    """What is left for the search, with the finals' share set aside."""

    seconds: float
    graphs: float
    cost: Callable[[Graph, int], float]  # the seconds that a graph adds at a length
    # The seconds for these graphs' pretrained nodes that a seed does not have yet.
    teachers: Callable[[Sequence[Graph], int], float] = lambda graphs, seed: 0.0


class Strategy:
    """It keeps nothing that `state` lacks, so a search resumes, or changes strategy, with nothing to restore."""

    def __init__(self, state: SearchState) -> None:
        self.state = state

    def ask(self, left: Allowance) -> list[Proposal]:
        """The next wave of work. The search ends with a wave that has nothing new in it."""
        raise NotImplementedError

    def next_stop(self, trial: Trial) -> int | None:
        """The step at which an unfinished trial is scored next, or None to prune it."""
        return trial.steps

    def leaders(self) -> Iterator[Trial]:
        """Complete trials, those of the most promising graphs first."""
        state = self.state
        lengths = sorted({steps for _, steps in state.trials}, reverse=True)
        return itertools.chain.from_iterable(map(state.ranked, lengths))

    def challengers(self, count: int, *, with_known: bool = False) -> list[Trial]:
        """One trial for each of the leading graphs that may win this round."""
        found: dict[str, Trial] = {}
        for trial in filter(self.state.in_space, self.leaders()):
            if len(found) >= count:
                break
            if with_known or trial.graph_key not in self.state.known:
                found.setdefault(trial.graph_key, trial)
        return list(found.values())

    @property
    def wave_size(self) -> int:
        """Large waves make cohorts that share more. Small ones give early draws, and scores to steer by."""
        return min(max(SMALLEST_WAVE, len(self.state.tried) // 2), LARGEST_WAVE)

    def take(
        self, proposals: Iterable[Proposal], left: Allowance, most: int
    ) -> tuple[list[Proposal], Allowance]:
        """The leading proposals that fit, with at most `most` new trainings, and what they leave."""
        wave, seconds, graphs = [], left.seconds, left.graphs
        new: set[tuple[str, int]] = set()
        for proposal in proposals:
            if not self.state.has(proposal) and (proposal.key, proposal.steps) not in new:
                cost, counts = (
                    left.cost(proposal.graph, proposal.steps),
                    proposal.key not in self.state.tried,
                )
                if len(new) >= most or cost > seconds or counts > graphs:
                    break
                new.add((proposal.key, proposal.steps))
                seconds, graphs = seconds - cost, graphs - counts
            elif proposal.draw is None:
                continue
            wave.append(proposal)
        return wave, replace(left, seconds=seconds, graphs=graphs)

    def draw(self, steps: int, number: int) -> Proposal:
        """It depends on the seed, the round and its number alone."""
        state = self.state
        generator = random.Random(f"{state.seed} {state.round.name} {number}")
        while True:  # a space is refused at the start unless some graph in it can be trained
            combination = state.space.draw(generator)
            if graph := state.space.graph(combination, state.model):
                return Proposal(graph, "uniform", steps, combination)

    def draws(self, steps: int, first: int) -> Iterator[Proposal]:
        """Uniform draws and then, once they find nothing new, the graphs that they missed."""
        seen, repeats = set(), 0
        for number in itertools.count(first):
            yield (proposal := self.draw(steps, number))
            repeats = repeats + 1 if (proposal.key, steps) in self.state.trials or proposal.key in seen else 0
            seen.add(proposal.key)
            if repeats >= MOST_REPEATS:
                break
        if self.state.space.listable:
            yield from self.unvisited(steps)

    def unvisited(self, steps: int) -> Iterator[Proposal]:
        trials = ((proposal, self.state.trials.get((proposal.key, steps))) for proposal in self._listed)
        return (replace(r, steps=steps) for r, trial in trials if trial is None or trial.state == "pruned")

    def cover(self, steps: int) -> Iterator[Proposal]:
        """Every graph once. When all have trials, draws cost nothing, and give the round its EDF."""
        if next(self.unvisited(steps), None):
            return self.unvisited(steps)
        return (self.draw(steps, number) for number in range(self.state.draws, DRAWS_OF_A_COVERED_SPACE))

    @cached_property
    def _listed(self) -> list[Proposal]:
        graphs: list[Graph] = self.state.space.graphs(self.state.model)
        random.Random(self.state.seed).shuffle(graphs)
        return [Proposal(graph, "proposed", self.state.steps) for graph in graphs]


class Random(Strategy):
    def ask(self, left: Allowance) -> list[Proposal]:
        return self.take(self.draws(self.state.steps, self.state.draws), left, self.wave_size)[0]


class Exhaustive(Strategy):
    def ask(self, left: Allowance) -> list[Proposal]:
        return self.take(self.cover(self.state.steps), left, LARGEST_WAVE)[0]
