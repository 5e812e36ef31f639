"""What a strategy may know about a study, and what it may ask for. Nothing here trains or writes."""

from collections.abc import Callable, Iterable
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


@dataclass
class Book:
    """The current round, and the study's trials apart from the finals: one for each graph and length."""

    round: str
    narrowed: bool
    space: Space
    model: str
    steps: int
    seed: int
    known: dict[str, str]  # each known method's name, by graph key
    will_narrow: bool = False  # its draws are to decide the next round
    graphs: dict[str, Graph] = field(default_factory=dict)
    trials: dict[tuple[str, int], Trial] = field(default_factory=dict)  # by graph key and length
    rungs: dict[int, dict[int, float]] = field(default_factory=dict)  # step → trial → its score there
    draws: int = 0
    tried: set[str] = field(default_factory=set)  # the graphs that this round trained
    _members: dict[str, Combination | None] = field(default_factory=dict)

    @property
    def seeds(self) -> list[int]:
        """Those that a strategy may use, its own first. The finals count up from that, and never meet the others."""
        return [self.seed + SEED_GAP * number for number in range(SEEDS)]

    def note(self, trial: Trial) -> None:
        self.trials[trial.graph_key, trial.steps] = trial
        if trial.round == self.round:
            self.tried.add(trial.graph_key)

    def has(self, request: Request) -> bool:
        """A pruned trial runs again for a strategy that needs every graph's full score."""
        trial = self.trials.get((request.key, request.steps))
        return trial is not None and (trial.state != "pruned" or request.may_be_pruned)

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
