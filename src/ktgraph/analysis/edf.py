"""Empirical distribution functions of errors, and what counts as a low error."""

import numpy as np
from numpy.typing import NDArray

LOW_SHARE = 0.25  # a low error is one in the best quarter of a round's draws
MAX_CORNERS = 256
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
    """From 1 for the best error down to 0 at the median: `is_low`, averaged over where the line is drawn.

    It detects an effect with fewer trials than one fixed line does, and ignores how bad the bad graphs are.
    """
    start, end = _places(errors)
    return (np.maximum(0.5 - start, 0) ** 2 - np.maximum(0.5 - end, 0) ** 2) / (end - start)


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
