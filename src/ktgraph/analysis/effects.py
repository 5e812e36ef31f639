"""The distribution of a round's errors (its EDF), and how that differs between the values of each choice."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktgraph.space.space import Space, role
from ktgraph.store.records import Draws

LOW_SHARE = 0.25  # a low error is one in the best quarter of a round's draws
MAX_CORNERS = 256
Z = 1.96
Floats = NDArray[np.float64]
Edf = list[tuple[float, float]]


def edf(errors: Floats) -> Edf:
    """The curve's corners: an error, and the share of errors up to and including it.

    A longer curve keeps `MAX_CORNERS` corners, evenly spaced in height. Each one kept is exact.
    """
    distinct, counts = _distinct(errors)
    shares = np.cumsum(counts) / len(errors)
    if len(distinct) > MAX_CORNERS:
        kept = np.unique(np.searchsorted(shares, np.linspace(0, 1, MAX_CORNERS)))
        distinct, shares = distinct[kept], shares[kept]
    return list(zip(distinct.tolist(), shares.tolist(), strict=True))


def is_low(errors: Floats) -> Floats:
    """1 for the best quarter and 0 for the rest. Errors tied at the boundary share the places left."""
    start, end = _places(errors)
    return np.clip((LOW_SHARE - start) / (end - start), 0, 1)


def merit(errors: Floats) -> Floats:
    """From 1 for the best error down to 0 for the worst, by rank, so that a few failures do not drown the rest."""
    return 1 - np.mean(_places(errors), 0)


def _places(errors: Floats) -> tuple[Floats, Floats]:
    """For each error, the shares of errors below it and up to it."""
    distinct, counts = _distinct(errors)
    groups = np.searchsorted(distinct, _rounded(errors))
    end = np.cumsum(counts)
    return (end - counts)[groups] / len(errors), end[groups] / len(errors)


def _distinct(errors: Floats) -> tuple[Floats, NDArray[np.intp]]:
    return np.unique(_rounded(errors), return_counts=True)


def _rounded(errors: Floats) -> Floats:
    # Equal scores that were summed in different orders must still tie.
    return errors.round(12)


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
    graphs: int  # different ones, among its draws
    interval: tuple[float, float]  # of the low share, at 95%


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
            # Draws of one graph share its noise, so they count as fewer.
            sizes = np.bincount(draws.trials, counts)
            worth = sizes.sum() ** 2 / max((sizes**2).sum(), 1)
            spread = int(np.count_nonzero(sizes)), _wilson(share or 0, worth)
            values.append(ValueEffect(value, len(errors), share, median, edf(errors), *spread))
        shares = [value.low_share for value in values if value.low_share is not None]
        found.append(Effect(factor.name, max(shares, default=0) - min(shares, default=0), values))
    return sorted(found, key=lambda effect: -effect.size)


def _wilson(share: float, count: float) -> tuple[float, float]:
    """By hand, as SciPy's takes only whole counts."""
    centre, total = share * count + Z**2 / 2, count + Z**2
    reach = Z * (count * share * (1 - share) + Z**2 / 4) ** 0.5
    return max(float((centre - reach) / total), 0), min(float((centre + reach) / total), 1)
