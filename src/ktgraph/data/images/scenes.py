"""Finding photos of one scene: other exposures, crops, edits and neighbouring frames.

Two photos show one scene if their fine detail agrees far better than either agrees with the photos around it. So
products that all look the same are not one scene. A nearest-neighbour index proposes the pairs to compare.
"""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import numpy as np
from loky import cpu_count
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits
from usearch.index import Index

from ktgraph.data.images.alignment import (
    SIDE,
    Floats,
    aligned_likeness,
    brightness,
    chance_spread,
    detail,
    unit,
)
from ktgraph.data.images.cells import CellIndex
from ktgraph.utils.console import Advance, progress
from ktgraph.utils.hashing import Indices

CROWD = 24  # the neighbour that stands for the photos around one
LEAD, ALIGNED_LEAD = 0.3, 0.45  # of a pair's correlation over the crowd's; aligning finds some by chance
SIGNIFICANCE = 10  # standard deviations of chance that a correlation must also exceed
OTHERS = 64  # photos that chance is also measured on
CHUNK, MOST_THREADS = 256, 8
SKETCH = 256  # numbers that stand for a photo's detail in the index

MIDDLE = 0.75  # of the frame: the part of each photo that is looked for in the others
# The heights and widths of the crops that are looked for, as shares of the frame. Alignment covers those between.
CROPS = ((1.0, 1.0), (0.89, 0.89), (0.79, 0.79), (0.7, 0.7), (1.0, 0.75), (0.75, 1.0))
LONGEST_SHIFT, SPACING = 0.12, 0.09  # of the frame, and of a window
WAVES = 8  # along each side of a window's outline
TURNS = 8  # by right angles, and mirrored
TRIED, LEAST_OUTLINE = 3, 0.6  # the candidates that are aligned with each photo

Thumbnails = NDArray[np.uint8]  # images × SIDE × SIDE


def scene_pairs(thumbnails: Thumbnails) -> Indices:
    """2 × pairs."""
    with (
        progress("Looking for photos of one scene", len(thumbnails)) as advance,
        threadpool_limits(1, "blas"),  # the products are small, so threads do better with a chunk each
    ):
        pairs, crowds = _in_place(thumbnails, lambda count: advance(count * 0.15))
        found, moved = [pairs], partial(_moved, thumbnails, _outline_index(thumbnails), crowds)
        with ThreadPoolExecutor(min(cpu_count(), MOST_THREADS)) as pool:
            starts = range(0, len(thumbnails), CHUNK)
            for start, each in zip(starts, pool.map(moved, starts), strict=True):
                found.append(each)
                advance(len(thumbnails[start : start + CHUNK]) * 0.7)
        return np.concatenate(found, 1)


def _in_place(thumbnails: Thumbnails, advance: Advance) -> tuple[Indices, Floats]:
    """The pairs that agree as they lie, and how well each photo agrees with its crowd, or could by chance."""
    index = Index(
        ndim=SKETCH, metric="cos", dtype="i8", connectivity=12, expansion_add=48, expansion_search=12
    )
    found, crowds = [], np.empty(len(thumbnails), np.float32)
    details = np.empty((len(thumbnails), len(_sketching())), np.int8)
    for rows, images in _chunks(thumbnails, advance):
        details[rows] = _bytes(own := detail(images))
        index.add(rows, _bytes(own @ _sketching()), threads=1)  # more would vary the result
    others = unit(detail(brightness(thumbnails[:: -(-len(thumbnails) // OTHERS)])))
    for rows, images in _chunks(thumbnails, advance):
        own = unit(detail(images))
        near = _nearest(index, own @ _sketching(), _crowd_size(thumbnails))
        likeness = np.stack(
            [unit(details[each].astype(np.float32)) @ one for each, one in zip(near, own, strict=True)]
        )
        with_others = own @ others.T
        spread = np.median(abs(with_others - np.median(with_others, 1, keepdims=True)), 1)
        chance = np.tanh(SIGNIFICANCE * np.maximum(chance_spread(own), spread))
        # The sketches rank roughly, so the last few stand for the crowd.
        crowds[rows] = np.maximum(np.median(likeness[:, -5:], 1), chance - LEAD)
        one, other = np.nonzero((likeness > crowds[rows, None] + LEAD) & (near != rows[:, None]))
        found.append((np.stack([rows[one], near[one, other]]), likeness[one, other]))
    pairs, likeness = (np.concatenate(each, -1) for each in zip(*found, strict=True))
    pairs = np.unique(np.sort(pairs[:, likeness > crowds[pairs[1]] + LEAD], 0), axis=1)
    holds = [np.empty(0, bool)]
    for one, other in (pairs[:, start : start + CHUNK] for start in range(0, pairs.shape[1], CHUNK)):
        still = np.tile(np.eye(3, dtype=np.float32), (len(one), 1, 1))
        holds.append(
            aligned_likeness(brightness(thumbnails[one]), brightness(thumbnails[other]), still) > LEAD
        )
    return pairs[:, np.concatenate(holds)], crowds


def _outline_index(thumbnails: Thumbnails) -> CellIndex:
    """Of each photo's middle, in every turn."""
    middle, outlines = _waves(MIDDLE, 0.0), np.empty((len(thumbnails), TURNS, WAVES**2), np.float32)
    for (rows, images), turn in ((chunk, n) for chunk in _chunks(thumbnails) for n in range(TURNS)):
        outlines[rows, turn] = unit(_outlines(middle @ _turned(images, turn) @ middle.T))
    return CellIndex(outlines.reshape(-1, WAVES**2))


def _moved(thumbnails: Thumbnails, index: CellIndex, crowds: Floats, start: int) -> Indices:
    """The pairs in which some window of a chunk's photo is another's middle, in any turn."""
    (downs, acrosses, moves), images = _windows(), brightness(thumbnails[start : start + CHUNK])

    def likeness(wholes: Floats, keys: Indices, windows: Indices) -> Floats:
        parts = [_turned(thumbnails[key // TURNS], key % TURNS) for key in keys.tolist()]
        return aligned_likeness(wholes, brightness(np.stack(parts)), moves[windows])

    rows, none = start + np.arange(len(images)), np.empty((2, 0), np.int64)
    outlines = _outlines(
        np.stack([(downs.reshape(-1, SIDE) @ each).reshape(downs.shape) @ acrosses.mT for each in images])
    )
    keys, scores = index.nearest(outlines, 2)
    keys, scores = keys.reshape(len(rows), -1), scores.reshape(len(rows), -1)
    one, place = _best_of_others(keys // TURNS, scores * (keys // TURNS != rows[:, None]))
    if not len(one):
        return none
    keys, windows = keys[one, place], place // 2
    lead = likeness(images[one], keys, windows) - ALIGNED_LEAD
    if not (close := lead > np.maximum(crowds[rows[one]], crowds[keys // TURNS])).any():
        return none
    # Like products at different places in the frame are a crowd only once they are aligned.
    one, keys, windows = one[close], keys[close], windows[close]
    last = index.nearest(outlines[one, windows], _crowd_size(thumbnails))[0][:, -1]
    return np.stack([rows[one], keys // TURNS])[:, lead[close] > likeness(images[one], last, windows)]


def _best_of_others(others: Indices, scores: Floats) -> tuple[Indices, Indices]:
    """The rows and columns of each row's best scores, for different `others`."""
    rows, found = np.arange(len(scores)), []
    for _ in range(TRIED):
        best = scores.argmax(1)
        found.append(np.stack([rows, best])[:, scores[rows, best] >= LEAST_OUTLINE])
        scores = scores * (others != others[rows, best][:, None])
    return tuple(np.concatenate(found, 1))


def _chunks(
    thumbnails: Thumbnails, advance: Advance = lambda count: None
) -> Iterator[tuple[Indices, Floats]]:
    for start in range(0, len(thumbnails), CHUNK):
        some = thumbnails[start : start + CHUNK]
        yield start + np.arange(len(some)), brightness(some)
        advance(len(some))


def _crowd_size(thumbnails: Thumbnails) -> int:
    return min(CROWD, len(thumbnails))


def _nearest(index: Index, rows: Floats, count: int) -> Indices:
    """The keys for each row, the nearest first. Where there are too few, the nearest stands in."""
    found: Any = index.search(_bytes(rows), count, threads=cpu_count())
    counts = np.reshape(getattr(found, "counts", len(found)), (-1, 1))  # one row gives another type
    places = np.arange(count) * (np.arange(count) < counts)
    return np.take_along_axis(np.atleast_2d(found.keys), places, 1).astype(np.int64)


def _bytes(rows: Floats) -> NDArray[np.int8]:
    return (rows * (127 / (abs(rows).max(1, keepdims=True) + 1e-9))).round().astype(np.int8)


def _turned(images: NDArray[Any], turn: int) -> NDArray[Any]:
    return np.rot90(images.mT if turn >= 4 else images, turn % 4, (-2, -1))


def _outlines(waves: Floats) -> Floats:
    """Photos have less of each finer wave, which is made up for. The coarsest ones are mostly lighting."""
    fineness = np.hypot(*np.mgrid[:WAVES, :WAVES]).astype(np.float32)
    stripes = np.where(np.mgrid[:WAVES, :WAVES].min(0), 1, np.float32(0.4))
    return (waves * (fineness * (fineness > 1) * stripes)).reshape(*waves.shape[:-2], -1)


def _waves(length: float, centre: float) -> Floats:
    """The first cosines over a stretch of one axis, as WAVES × SIDE. Each is averaged over each pixel."""
    edges = ((np.arange(SIDE + 1) / SIDE - 0.5 - centre) / length + 0.5).clip(0, 1)
    return np.diff(edges * np.sinc(np.arange(WAVES)[:, None] * edges)).astype(np.float32)


@cache
def _windows() -> tuple[Floats, Floats, Floats]:
    """For each place where another photo's middle may lie: its waves down and across, and the move to it."""

    def centres(crop: float, reach: float) -> list[float]:
        steps = round(reach / (SPACING * MIDDLE * crop))
        return np.linspace(-reach, reach, 2 * steps + 1).tolist() if steps else [0.0]

    found = []
    for crop in CROPS:
        reaches = [LONGEST_SHIFT] * 2 if crop == (1, 1) else [(1 - each) / 2 for each in crop]
        for y, x in itertools.product(*map(centres, crop, reaches)):
            move = np.array([[crop[0], 0, y], [0, crop[1], x], [0, 0, 1]], np.float32)
            found.append((_waves(MIDDLE * crop[0], y), _waves(MIDDLE * crop[1], x), move))
    return tuple(map(np.stack, zip(*found, strict=True)))  # type: ignore[return-value]


@cache
def _sketching() -> Floats:
    width = detail(np.zeros((1, SIDE, SIDE), np.float32)).shape[1]
    return np.random.RandomState(0).standard_normal((width, SKETCH)).astype(np.float32)
