"""How the errors of a round's draws differ between the values of each choice."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktgraph.analysis.edf import Edf, edf, is_low
from ktgraph.records import Draws
from ktgraph.space import Space, role


class Factor(NamedTuple):
    """Choices that are judged and restricted together, such as every auxiliary node's model."""

    name: str  # as `--keep` takes it
    values: tuple[str, ...]
    columns: list[int]  # of `Draws.choices`

    def counts(self, draws: Draws) -> NDArray[np.int64]:
        """Draws × values: how many of the factor's choices took each value."""
        drawn = draws.choices[:, self.columns]
        return np.stack([(drawn == place).sum(1) for place in range(len(self.values))], axis=1)


@dataclass(frozen=True)
class ValueEffect:
    value: str
    n: int  # a draw counts once for each of the role's choices that took the value
    low_share: float | None
    median_error: float | None
    edf: Edf


@dataclass(frozen=True)
class Effect:
    choice: str
    size: float  # the best value's share of low-error draws, less the worst value's
    values: list[ValueEffect]


def factors(space: Space) -> list[Factor]:
    """One for each role that still has a choice to make. A role whose nodes now differ is split up."""
    names = list(space.choices)
    roles: dict[str, list[str]] = {}
    for name in names:
        roles.setdefault(role(name), []).append(name)
    found = []
    for name, members in roles.items():
        alike = len({space.choices[member] for member in members}) == 1
        for title, group in [(name, members)] if alike else [(member, [member]) for member in members]:
            found.append(Factor(title, space.choices[group[0]], [names.index(member) for member in group]))
    return [factor for factor in found if len(factor.values) > 1]


def within(draws: Draws, narrower: Space) -> NDArray[np.bool_]:
    """Which draws the narrower space still allows."""
    kept = np.ones(len(draws.errors), bool)
    for column, (name, values) in enumerate(draws.space.choices.items()):
        if values != narrower.choices[name]:
            kept &= np.isin(values, narrower.choices[name])[draws.choices[:, column]]
    return kept


def effects(draws: Draws) -> list[Effect]:
    """Every factor, the largest effect first."""
    low = is_low(draws.errors)
    found = []
    for factor in factors(draws.space):
        values = []
        for value, counts in zip(factor.values, factor.counts(draws).T, strict=True):
            errors = np.repeat(draws.errors, counts)
            share = float(np.average(low, weights=counts)) if len(errors) else None
            median = float(np.median(errors)) if len(errors) else None
            values.append(ValueEffect(value, len(errors), share, median, edf(errors)))
        shares = [value.low_share for value in values if value.low_share is not None]
        found.append(Effect(factor.name, max(shares, default=0) - min(shares, default=0), values))
    return sorted(found, key=lambda effect: -effect.size)
