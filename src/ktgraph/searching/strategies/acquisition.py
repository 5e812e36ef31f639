"""What a surrogate of the scores so far advises: which graphs lead, and which runs would tell the most."""

import heapq
import math
from collections.abc import Sequence

import numpy as np
from scipy.special import ndtr

from ktgraph.graph.graph import Graph
from ktgraph.searching.state import SearchState
from ktgraph.searching.strategies.encoding import Traits
from ktgraph.searching.strategies.surrogate import Array, Belief, Runs, Shape, Surrogate
from ktgraph.store.records import Trial

# The surrogate's cost grows with the cube of its trials, so it hears the latest, the best and the known methods.
LATEST, BEST_OF_A_LENGTH = 400, 40
TUNED_AGAIN_AFTER = 1.5  # times as many trials
OPTIMISM, CAUTION = 1.5, 1.0  # deviations added for a graph to try, and taken off for one to keep
CONTENDERS = 48


class Acquisition:
    def __init__(self, state: SearchState) -> None:
        self._state, self._traits = state, Traits()
        self._shapes: dict[int, Shape] = {}  # by the number of trials that it was tuned on
        self._ended: list[Trial] = []
        self._leaders: list[Trial] = []

    def update(self) -> None:
        """Hear the trials that have ended. The advice depends on them alone, so a resumed search gets the same."""
        ended = [trial for trial in self._state.searched.values() if trial.state in ("complete", "failed")]
        if ended == self._ended:
            return
        tuned_on = math.ceil(TUNED_AGAIN_AFTER ** int(math.log(len(ended), TUNED_AGAIN_AFTER)))
        if tuned_on not in self._shapes:
            _, runs, scores = self._evidence(ended[:tuned_on])
            self._shapes[tuned_on] = Surrogate(runs, scores, Shape()).likeliest_shape()
        heard, runs, scores = self._evidence(ended)
        self._ended, self._surrogate = ended, Surrogate(runs, scores, self._shapes[tuned_on])
        belief = self._surrogate.belief(runs.traits)
        order = np.argsort(CAUTION * belief.deviation - belief.mean, kind="stable")
        self._leaders = [heard[i] for i in order if heard[i].state == "complete"]

    def _evidence(self, ended: list[Trial]) -> tuple[list[Trial], Runs, Array]:
        state, heard = self._state, set(ended[-LATEST:])
        for length in {trial.steps for trial in ended[:-LATEST]}:
            older = (trial for trial in ended[:-LATEST] if trial.steps == length)
            heard.update(heapq.nlargest(BEST_OF_A_LENGTH, older, key=lambda trial: trial.score or 0))
        trials = sorted(heard.union(trial for trial in ended if trial.origin == "known"))
        steps, seeds, scores = np.array([(t.steps, t.seed - state.seed, t.score or 0) for t in trials]).T
        traits = self._traits.matrix([state.graphs[trial.graph_key] for trial in trials])
        return trials, Runs(traits, np.log(state.steps / steps), seeds), scores

    def leaders(self) -> list[Trial]:
        """By what a full run on a new seed should score. A graph has a trial here for each of its lengths."""
        return self._leaders

    def promise(self, graphs: Sequence[Graph]) -> Array:
        belief = self._surrogate.belief(self._traits.matrix(graphs))
        return belief.mean + OPTIMISM * belief.deviation

    def most_telling(
        self, graphs: Sequence[Graph], steps: int, seed: int, costs: Array, most: int, seconds: float
    ) -> tuple[list[int], float]:
        """The runs of this length that do most, for their cost, to settle which of the graphs is the best.

        Each is chosen as if those before it had been scored, so that a wave does not ask one question twice.
        An infinite cost rules a run out. Returns their positions, and what they tell for each second.
        """
        surrogate, traits = self._surrogate, self._traits.matrix(graphs)
        shortness = float(np.log(self._state.steps / steps))
        full, runs = surrogate.belief(traits), surrogate.belief(traits, shortness, seed - self._state.seed)
        contenders, chances = _contenders(full)
        links = surrogate.covariance(full[contenders], runs)
        # What lifts all contenders alike does not help to choose among them.
        links = np.sqrt(chances)[:, None] * (links - chances @ links)
        among = surrogate.covariance(runs, runs)
        doubt, costs = among.diagonal() + surrogate.noise, costs.copy()
        settled = np.zeros((0, len(graphs)))
        chosen: list[int] = []
        told = spent = 0.0
        while len(chosen) < most and (fits := np.isfinite(costs) & (costs <= seconds - spent)).any():
            gains = np.square(links).sum(0) / doubt
            best = int(np.where(fits, gains / costs, -1).argmax())
            shared = (among[best] - settled[:, best] @ settled) / math.sqrt(doubt[best])
            links -= np.outer(links[:, best] / math.sqrt(doubt[best]), shared)
            doubt, settled = doubt - shared**2, np.vstack([settled, shared])
            told, spent = told + gains[best], spent + costs[best]
            costs[best] = math.inf
            chosen.append(best)
        return chosen, told / spent if chosen else 0.0


def _contenders(belief: Belief) -> tuple[np.ndarray, Array]:
    """The graphs that may be the best, each weighted by its expected improvement on the second best."""
    z = (belief.mean - np.sort(belief.mean)[-2:][0]) / belief.deviation
    improvement = belief.deviation * (z * ndtr(z) + np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
    places = np.argsort(-improvement)[:CONTENDERS]
    return places, improvement[places] / improvement[places].sum()
