"""Nearest neighbours for very many queries at once, by matrix products within k-means cells.

A graph index waits on memory for each query once it outgrows the processor's cache, and is then five times slower.
"""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2, vq

from ktgraph.data.images.alignment import Floats, unit
from ktgraph.utils.hashing import Indices

CELLS_PER_ROOT, FEWEST_IN_A_CELL = 1.5, 500  # of the number of rows, and on average
SAMPLE, ITERATIONS = 40, 4  # rows for each cell
FULLEST = 8  # times the average; beyond that, the rows nearest the centre are a crowd that the rest stand for
PROBES = 4
PIECE = 512  # queries


class CellIndex:
    def __init__(self, rows: Floats) -> None:
        """They have length 1."""
        count = max(1, int(min(CELLS_PER_ROOT * len(rows) ** 0.5, len(rows) / FEWEST_IN_A_CELL)))
        sample = rows[np.random.default_rng(0).permutation(len(rows))[: SAMPLE * count]]
        with warnings.catch_warnings(action="ignore"):  # of an empty cell, which does no harm
            centres = unit(kmeans2(sample, sample[:count], ITERATIONS, minit="matrix")[0])
        found = (vq(each, centres) for each in _pieces(rows))
        cells, distances = map(np.concatenate, zip(*found, strict=True))
        most = FULLEST * len(rows) // count
        self._keys = [each[np.argsort(-distances[each], kind="stable")[:most]] for each in _by_value(cells)]
        self._members, self._centres = [rows[each] for each in self._keys], centres[np.unique(cells)]

    def nearest(self, queries: Floats, count: int) -> tuple[Indices, Floats]:
        """Rows and their cosines, the nearest first. Where there are too few, the rest have a cosine of −1."""
        queries = unit(queries.reshape(-1, queries.shape[-1]))
        coarse = (_largest(each @ self._centres.T, PROBES) for each in _pieces(queries))
        cells, closeness = (np.concatenate(each).ravel() for each in zip(*coarse, strict=True))
        probed, keys = np.flatnonzero(closeness > -1), np.zeros((len(cells), count), np.int64)
        cosines = np.full(keys.shape, -1, np.float32)
        for probes in (piece for alike in _by_value(cells[probed]) for piece in _pieces(probed[alike])):
            cell = cells[probes[0]]
            places, cosines[probes] = _largest(queries[probes // PROBES] @ self._members[cell].T, count)
            keys[probes] = self._keys[cell][places]
        places, cosines = _largest(cosines.reshape(len(queries), -1), count)
        return np.take_along_axis(keys.reshape(len(queries), -1), places, 1), cosines


def _largest(cosines: Floats, count: int) -> tuple[Indices, Floats]:
    """The places and values in each row, which it overwrites. For a few, this is far quicker than a partition."""
    rows, places = np.arange(len(cosines)), np.empty((len(cosines), count), np.int64)
    values = np.empty(places.shape, np.float32)
    for rank in range(count):
        best = places[:, rank] = cosines.argmax(1)
        values[:, rank], cosines[rows, best] = cosines[rows, best], -1
    return places, values


def _by_value(values: NDArray[np.integer]) -> list[Indices]:
    """The places of each distinct value."""
    order = values.argsort(kind="stable")
    return np.split(order, np.flatnonzero(np.diff(values[order])) + 1)


def _pieces[Rows: NDArray[Any]](rows: Rows) -> Iterator[Rows]:
    return (rows[start : start + PIECE] for start in range(0, len(rows), PIECE))
