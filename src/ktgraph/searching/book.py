"""What a strategy may know about a study, and what it may ask for. Nothing here trains or writes."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ktgraph.canonical import key_of_canonical
from ktgraph.graph import Graph
from ktgraph.records import Origin, Trial
from ktgraph.space import Combination, Space

SEEDS, SEED_GAP = 3, 100_000


@dataclass(frozen=True)
class Request:
    """One graph at one length. If it has been trained already, a `draw` takes that score."""

    graph: Graph
    origin: Origin
    steps: int
    draw: Combination | None = None
    may_be_pruned: bool = False
    seed: int | None = None  # by default, the search's own

    @cached_property
    def key(self) -> str:
        return key_of_canonical(self.graph)


@dataclass(frozen=True)
class Room:
    """What is left for the search, with the finals' share set aside."""

    seconds: float
    graphs: float
    cost: Callable[[Graph, int], float]  # the seconds that a graph adds at a length
    # The seconds for these graphs' pretrained nodes that a seed does not have yet.
    teachers: Callable[[Sequence[Graph], int], float] = lambda graphs, seed: 0.0


@dataclass
class Book:
    """The current round, and the study's trials apart from the finals."""

    round: str
    narrowed: bool
    space: Space
    model: str
    steps: int
    seed: int
    known: dict[str, str]  # each known method's name, by graph key
    will_narrow: bool = False  # its draws are to decide the next round
    has_finals: bool = True
    graphs: dict[str, Graph] = field(default_factory=dict)
    every: dict[tuple[str, int, int], Trial] = field(default_factory=dict)  # by graph key, length and seed
    # Those on the search's own seed, whose scores can be set side by side, by graph key and length.
    trials: dict[tuple[str, int], Trial] = field(default_factory=dict)
    unprunable: set[int] = field(default_factory=set)
    rungs: dict[int, dict[int, float]] = field(default_factory=dict)  # step → trial → its score there
    draws: int = 0
    tried: set[str] = field(default_factory=set)  # the graphs that this round trained
    _members: dict[str, Combination | None] = field(default_factory=dict)

    @property
    def seeds(self) -> list[int]:
        """Those that a strategy may use, its own first. Without finals, the search's own runs must be comparable.

        The finals count up from its own, and never meet the others.
        """
        return [self.seed + SEED_GAP * number for number in range(SEEDS if self.has_finals else 1)]

    def seed_of(self, request: Request) -> int:
        return self.seed if request.seed is None else request.seed

    def find(self, request: Request) -> Trial | None:
        return self.every.get((request.key, request.steps, self.seed_of(request)))

    def has(self, request: Request) -> bool:
        """A pruned trial runs again for a strategy that needs every graph's full score."""
        trial = self.find(request)
        return trial is not None and (trial.state != "pruned" or request.may_be_pruned)

    def note(self, trial: Trial) -> None:
        self.every[trial.graph_key, trial.steps, trial.seed] = trial
        if trial.seed == self.seed:
            self.trials[trial.graph_key, trial.steps] = trial
        if trial.round == self.round:
            self.tried.add(trial.graph_key)

    def forget(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            del self.every[trial.graph_key, trial.steps, trial.seed]
            self.unprunable.discard(trial.id)
            if trial.seed == self.seed:
                del self.trials[trial.graph_key, trial.steps]
        self.tried = {trial.graph_key for trial in self.every.values() if trial.round == self.round}

    @property
    def trainings(self) -> int:
        return sum(trial.round == self.round for trial in self.every.values())

    def challenger(self) -> list[Trial]:
        """The best full run on the search's own seed that is not a known method's, if there is one."""
        searched = (trial for trial in self.ranked(self.steps) if trial.graph_key not in self.known)
        return list(itertools.islice(self.in_space(searched), 1))

    def ranked(self, steps: int) -> list[Trial]:
        complete = (t for t in self.trials.values() if t.steps == steps and t.state == "complete")
        return sorted(complete, key=lambda trial: (-(trial.score or 0), trial.id))

    def in_space(self, trials: Iterable[Trial]) -> Iterable[Trial]:
        """Narrowing takes graphs out of the running."""
        return (
            t
            for t in trials
            if not self.narrowed or t.graph_key in self.tried or self.combination(t.graph_key)
        )

    def combination(self, key: str) -> Combination | None:
        if key not in self._members:
            self._members[key] = self.space.combination(self.graphs[key])
        return self._members[key]
