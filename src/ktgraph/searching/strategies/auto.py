"""The default: a surrogate of the scores so far chooses the graphs, and the length to train them for."""

import itertools
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ktgraph.graph.graph import Graph
from ktgraph.searching.state import Proposal, SearchState
from ktgraph.searching.strategies.acquisition import CONTENDERS, Acquisition
from ktgraph.searching.strategies.base import LARGEST_WAVE, Allowance, Strategy
from ktgraph.store.records import Trial

SHORTER, FEWEST_SHORT_STEPS = 3, 12
FIRST_DRAWS, DRAWN_SHARE = 16, 0.25  # of the trials
PROMOTED = 1 / 8
MOST_FOR_TEACHERS = 0.25  # of a wave's allowance
MOST_COVERED = 20_000  # combinations; listing a space takes a moment for each
SMALLEST_WAVE, WAVE_GROWTH = 6, 0.2  # the second is a share of all the steps so far
MOST_UNHEARD = 4  # running trials for each that has ended; with more, the surrogate would be guessing
PARENTS, STRANGERS = 12, 32  # leaders whose neighbours are considered for a wave, and uniform graphs
SHORTLIST = 64  # at the least
FEWEST_TO_SETTLE = 80  # trials
CHANGES = (1, 1, 2, 2, 3)


def short_length(steps: int) -> int:
    """A whole schedule in fewer steps. Unlike the start of a long run, it is fair to gates that open late."""
    return steps // SHORTER if steps >= SHORTER * FEWEST_SHORT_STEPS else steps


def is_settled(state: SearchState) -> bool:
    """Whether more solved graphs are unlikely to change what is delivered, where no number of them was asked for.

    That is so once the later half of the trials has gained no more than a standard error and an image.
    """
    if not state.is_solved or state.round.trials or state.narrowed or state.will_narrow:
        return False
    scores = [trial.score or 0 for trial in state.searched.values() if trial.state != "running"]
    if len(scores) < FEWEST_TO_SETTLE:
        return False
    early = max(scores[: len(scores) // 2])
    return max(scores) - early <= math.sqrt(early * (1 - early) / state.images) + 1 / state.images


class Auto(Strategy):
    def __init__(self, state: SearchState) -> None:
        super().__init__(state)
        self._acquisition, self._mutations = Acquisition(state), Mutations(state)
        self._short = short_length(state.steps)
        self._lengths = sorted({self._short, state.steps})

    def ask(self, left: Allowance) -> list[Proposal]:
        state = self.state
        if is_settled(state):
            return []
        # Without finals, only a full run can win.
        lacks_challenger = not (state.has_finals or state.challenger())
        if state.narrowed or state.will_narrow or lacks_challenger or left.graphs < 1:
            return self._survey(left)
        running = sum(trial.state == "running" for trial in state.searched.values())
        if running >= MOST_UNHEARD * (len(state.searched) - running):
            return self._drawn(left, self.wave_size)
        owed = max(FIRST_DRAWS, int(DRAWN_SHARE * len(state.searched))) - state.draws
        drawn = self._drawn(left, owed) if owed >= SMALLEST_WAVE else []
        if not all(map(state.has, drawn)):
            return drawn
        guided = self._guided(left)
        return drawn + guided if guided else self._survey(left)

    def leaders(self) -> Iterator[Trial]:
        self._acquisition.update()
        return itertools.chain(self._acquisition.leaders(), super().leaders())

    def _drawn(self, left: Allowance, most: int) -> list[Proposal]:
        return self.take(self.draws(self._short, self.state.draws), left, most)[0]

    def _survey(self, left: Allowance) -> list[Proposal]:
        """Uniform draws, which are what analysis needs, or the whole space if it fits. The leaders get full runs."""
        state, short = self.state, self._short
        leaders = self.challengers(math.ceil(PROMOTED * len(state.tried)))
        proposals = (Proposal(state.graphs[trial.graph_key], "proposed", state.steps) for trial in leaders)
        promotions = (proposal for proposal in proposals if not self._has_run(proposal, state.steps))
        wave, left = self.take(promotions, left, self.wave_size)
        if short < state.steps:  # leave time to promote the best of the graphs that follow
            left = replace(left, seconds=left.seconds / (1 + PROMOTED * state.steps / short))
        if state.narrowed and self._fits(left, short):
            return wave + self.take(self.cover(short), left, 4 * self.wave_size)[0]
        return wave + self._drawn(left, self.wave_size)

    def _fits(self, left: Allowance, steps: int) -> bool:
        space = self.state.space
        if not space.listable or (
            space.combinations > MOST_COVERED and min(left.graphs, left.seconds) < 1000
        ):
            return False
        unvisited = list(self.unvisited(steps))
        sample = [left.cost(proposal.graph, steps) for proposal in unvisited[:50]]
        count = len(unvisited)
        return count <= left.graphs and sum(sample) * count <= left.seconds * max(len(sample), 1)

    def _guided(self, left: Allowance) -> list[Proposal]:
        """One cohort's worth, of the length that tells the most for its cost, on the seed that has had the least."""
        state = self.state
        steps_by_seed = dict.fromkeys(state.seeds, 0)
        for trial in state.searched.values():
            steps_by_seed[trial.seed] = steps_by_seed.get(trial.seed, 0) + trial.steps
        wanted = WAVE_GROWTH * sum(steps_by_seed.values())
        sizes = {steps: min(max(SMALLEST_WAVE, int(wanted / steps)), LARGEST_WAVE) for steps in self._lengths}
        shortlist = self._shortlist(max(SHORTLIST, sizes[self._short] + CONTENDERS))
        graphs, options = [proposal.graph for proposal in shortlist], []
        seed = min(state.seeds, key=steps_by_seed.__getitem__)
        if left.seconds < math.inf and seed != state.seed:  # each seed has its own pretrained teachers
            if (teachers := left.teachers(graphs, seed)) <= MOST_FOR_TEACHERS * left.seconds:
                left = replace(left, seconds=left.seconds - teachers)
            else:
                seed = state.seed
        for steps, size in sizes.items():
            costs = np.array(
                [math.inf if self._has_run(r, steps) else left.cost(r.graph, steps) for r in shortlist]
            )
            chosen, rate = self._acquisition.most_telling(graphs, steps, seed, costs, size, left.seconds)
            wave = self.take((replace(shortlist[i], steps=steps, seed=seed) for i in chosen), left, size)[0]
            options.append((rate * bool(wave), wave))
        return max(options, key=lambda option: option[0])[1]

    def _has_run(self, proposal: Proposal, steps: int) -> bool:
        """At this length or a greater one, on any seed."""
        state = self.state
        trials = (
            state.searched.get((proposal.key, n, s)) for n in self._lengths if n >= steps for s in state.seeds
        )
        return any(trial and trial.state != "pruned" for trial in trials)

    def _shortlist(self, size: int) -> Sequence[Proposal]:
        """The most promising of the leaders, their neighbours and some uniform graphs."""
        state, keys = self.state, [t.graph_key for t in self.challengers(2 * CONTENDERS, with_known=True)]
        generator = random.Random(f"{state.seed} {state.round.name} candidates {len(state.searched)}")
        parents = itertools.islice(filter(state.combination, keys), PARENTS)
        graphs = itertools.chain(
            (state.graphs[key] for key in keys),
            self._mutations.of(parents, SHORTLIST + size, generator),
            (state.space.graph(state.space.draw(generator), state.model) for _ in range(STRANGERS)),
        )
        found = [Proposal(graph, "proposed", state.steps) for graph in dict.fromkeys(graphs) if graph]
        ranked = [
            found[i] for i in np.argsort(-self._acquisition.promise([proposal.graph for proposal in found]))
        ]
        # Graphs that have had their full run stay on it as rivals only.
        rest = (proposal for proposal in ranked[CONTENDERS:] if not self._has_run(proposal, state.steps))
        return [*ranked[:CONTENDERS], *itertools.islice(rest, size - CONTENDERS // 2)]


class Mutations:
    def __init__(self, state: SearchState) -> None:
        self._state = state
        self._deciding: dict[str, dict[str, str]] = {}

    def of(self, keys: Iterable[str], count: int, generator: random.Random) -> Iterator[Graph]:
        """For graphs that the space has. There may be repeats, and fewer than `count`."""
        space = self._state.space
        parents = list(filter(None, map(self._deciding_choices, keys)))
        fillers = [space.draw(generator) for _ in range(count // 4 + 1)]
        for _ in range(count if parents else 0):
            kept = dict(generator.choice(parents))
            for name in generator.choices(list(kept), k=generator.choice(CHANGES)):
                kept[name] = generator.choice([v for v in space.choices[name] if v != kept[name]])
            # The other choices are drawn afresh, so that an edge that opens may have any loss and view.
            if graph := space.graph(generator.choice(fillers) | kept, self._state.model):
                yield graph

    def _deciding_choices(self, key: str) -> dict[str, str]:
        """Those that make a difference to this graph, with its values."""
        if key not in self._deciding:
            state, graph = self._state, self._state.graphs[key]
            combination = dict(state.combination(key) or {})

            def matters(name: str) -> bool:
                others = [value for value in state.space.choices[name] if value != combination[name]]
                return (
                    bool(others) and state.space.graph(combination | {name: others[0]}, state.model) != graph
                )

            self._deciding[key] = {name: value for name, value in combination.items() if matters(name)}
        return self._deciding[key]
