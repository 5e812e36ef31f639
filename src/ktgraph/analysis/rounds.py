"""The analysis of a whole study: every round's EDF, and the current round's effects and suggestions."""

from __future__ import annotations

import sys
from collections.abc import Collection
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ktgraph.analysis.effects import Edf, Effect, edf, effects
from ktgraph.analysis.limits import START_SECONDS
from ktgraph.analysis.suggestions import CONFIDENCE, MIN_TRIALS, Suggestion, suggest, trials_needed
from ktgraph.graph.graph import Graph
from ktgraph.space.space import Space
from ktgraph.store.records import Draws, Round

LEADERS = 5  # how many of the best graphs a restriction is checked against
MAX_COUNTED = 1000  # combinations; counting the distinct graphs of more would slow a click


def quick_distinct(space: Space) -> int | None:
    return space.distinct if space.combinations <= MAX_COUNTED else None


@dataclass(frozen=True, eq=False)
class Sample:
    """A round's draws, with what follows from them alone. The page keeps it until there are more."""

    draws: Draws

    @property
    def n(self) -> int:
        return len(self.draws.errors)

    @cached_property
    def trials(self) -> int:
        return len(np.unique(self.draws.trials))

    @cached_property
    def covers_space(self) -> bool:
        return self.trials == quick_distinct(self.draws.space)

    @cached_property
    def median_error(self) -> float | None:
        return float(np.median(self.draws.errors)) if self.n else None

    @cached_property
    def edf(self) -> Edf:
        return edf(self.draws.errors)

    @cached_property
    def effects(self) -> list[Effect]:
        return effects(self.draws)

    @cached_property
    def suggestions(self) -> list[Suggestion]:
        return suggest(self.draws)

    @cached_property
    def needed(self) -> int:
        return min(trials_needed(self.draws), quick_distinct(self.draws.space) or sys.maxsize)


class Shortfall(NamedTuple):
    """What a suggestion would take."""

    survey: int  # graphs drawn in all
    more: int
    seconds: float | None  # None until some graph has been timed


@dataclass(frozen=True)
class Analysis:
    rounds: list[tuple[Round, Sample]]  # those in force, the current one last
    suggestions: list[Suggestion]
    leaders: dict[str, Graph]
    undone: list[str]
    folder: str

    @property
    def round(self) -> Round:
        return self.rounds[-1][0]

    @property
    def sample(self) -> Sample:
        return self.rounds[-1][1]

    @property
    def effects(self) -> list[Effect]:
        return self.sample.effects

    @property
    def advice(self) -> str | None:
        """Why nothing is suggested, if nothing is."""
        name, trials = self.round.name, self.sample.trials
        if self.suggestions:
            return None
        if not self.effects:
            return f"Round {name} has no choice left to make."
        if self.sample.covers_space:
            return f"No clear signal, and no need to narrow: round {name} has drawn all its {trials} graphs."
        if trials < MIN_TRIALS:
            return (
                f"Too few draws for a suggestion: it takes {MIN_TRIALS} different graphs, "
                f"and round {name} has drawn {trials}."
            )
        return (
            f"No clear signal in the {self.sample.n:,} draws of round {name}: "
            f"no restriction raises the share of low-error graphs with {CONFIDENCE:.1%} confidence."
        )

    @property
    def shortfall(self) -> Shortfall | None:
        """If a lack of draws may be the trouble."""
        sample = self.sample
        if self.suggestions or not self.effects or sample.covers_space:
            return None
        more = sample.needed - sample.trials
        each = next((s.draws.seconds for _, s in reversed(self.rounds) if s.n), None)
        return Shortfall(sample.needed, more, None if each is None else START_SECONDS + more * each)

    @property
    def more_draws(self) -> str | None:
        """The command that makes up the shortfall. A round that has not begun needs its own search first."""
        if not self.shortfall:
            return None
        is_searched = self.round.seconds or self.sample.n
        return f"ktgraph search --out {self.folder}" + f" --survey {self.shortfall.survey}" * bool(
            is_searched
        )

    @property
    def caveat(self) -> str | None:
        lengths = {round.name: sample.draws.steps for round, sample in self.rounds if sample.n}
        if len(set(lengths.values())) < 2:
            return None
        listed = ", ".join(f"{name}: {steps:,}" for name, steps in lengths.items())
        return (
            f"The rounds drew at different lengths ({listed} steps). "
            "Longer runs have lower errors in any space, so compare only curves of one length."
        )

    def ranks(self, keys: Collection[str]) -> str:
        """Some of the leaders by their places on the leaderboard: `leaders #1, #3`. Empty if there are none."""
        places = [f"#{place}" for place, key in enumerate(self.leaders, 1) if key in keys]
        return f"{'leader' if len(places) == 1 else 'leaders'} {', '.join(places)}" if places else ""

    def to_dict(self) -> dict[str, Any]:
        return {
            "round": self.round.name,
            "rounds": [
                {
                    "name": round.name,
                    "n": sample.n,
                    "edf": [list(corner) for corner in sample.edf],
                    "steps": sample.draws.steps,
                    "keep": list(round.keep),
                    "graphs": sample.trials,
                    "combinations": round.space.combinations,
                    "median_error": sample.median_error,
                }
                for round, sample in self.rounds
            ],
            "undone": self.undone,
            "effects": [
                {
                    **vars(effect),
                    "values": [
                        {**vars(v), "edf": list(map(list, v.edf)), "interval": list(v.interval)}
                        for v in effect.values
                    ],
                }
                for effect in self.effects
            ],
            "suggestions": [asdict(suggestion) for suggestion in self.suggestions],
            "advice": self.advice,
            "shortfall": self.shortfall and self.shortfall._asdict(),
            "more_draws": self.more_draws,
            "caveat": self.caveat,
        }
