"""Measuring a data set's images, from a sample: their usual shape, their scale, and what shows their artwork."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktgraph.config.images import WHITE, Levels, Preparation, Size
from ktgraph.data.images.arrays import DARK, NO_DATA, OVERSHOOT
from ktgraph.data.images.decode import Original, header_of, values_of
from ktgraph.data.listing import Listing
from ktgraph.data.names import TEST, TRAIN
from ktgraph.data.splits import UNLABELLED
from ktgraph.utils.errors import InputError
from ktgraph.utils.hashing import Indices, each_class_in_turn, hash_texts, lottery

HEADERS_SAMPLED, POOL_HEADERS_SAMPLED, COLOURS_SAMPLED = 128, 8, 48
MOST_DECODED, FEWEST_DECODED, PIXELS_DECODED = 2000, 32, 2e8
BORDERS_SAMPLED = 8
SAME_SHAPE = 0.03  # of the ratio of the sides
STRAY_PIXELS = 1e-4  # of an image, at each end of its values: hot and dead ones
STUCK_GAP = 4  # times the range of an image's other values
BACKGROUNDS = (WHITE, 0, 128)
TOO_ALIKE = 32  # levels of grey
MOST_HIDDEN = 0.25  # the share of artwork that may be so near its background


class Survey(NamedTuple):
    size: Size  # the median
    channels: int
    is_plain: bool  # all have 8 bits and no transparency
    has_many_shapes: bool  # no one shape, upright or on its side, is that of half of them


def survey(listing: Listing) -> Survey:
    """From headers alone."""
    labels = listing.class_numbers
    sample = _of_every_class(listing, HEADERS_SAMPLED)
    results = list(map(header_of, _any_like(listing, sample)))
    headers = [result for result in results if not isinstance(result, str)]
    if not headers:
        raise InputError(
            f"--data: the images are unreadable, like {listing.path(int(sample[0]))} ({results[0]})."
        )
    sizes = np.array([header[:2] for header in headers])
    height, width = np.sort(sizes, axis=0)[len(sizes) // 2].tolist()
    unlabelled = _any_like(listing, _spread(np.flatnonzero(labels == UNLABELLED), POOL_HEADERS_SAMPLED))
    both = [*headers, *(each for each in map(header_of, unlabelled) if not isinstance(each, str))]
    shapes = np.abs(np.log([each.width / each.height for each in both]))
    return Survey(
        (height, width),
        max(header.channels for header in headers),
        all(header.is_plain for header in both),
        bool((np.abs(shapes[:, None] - shapes) < SAME_SHAPE).mean(1).max() < 0.5),
    )


def looks_grey(listing: Listing) -> bool:
    """Whether the labelled images have no colour, however they are stored."""
    sample = _any_like(listing, _of_every_class(listing, COLOURS_SAMPLED))
    return all(each is None or (each[..., :3] == each[..., :1]).all() for each in map(values_of, sample))


def measure(listing: Listing, found: Survey) -> Preparation:
    """The test split plays no part."""
    rows = np.flatnonzero(listing.parts != TEST)
    if found.is_plain:
        labelled = rows[(listing.class_numbers[rows] != UNLABELLED) & (listing.parts[rows] == TRAIN)]
        originals = _any_like(listing, _spread(labelled, BORDERS_SAMPLED))
    else:
        count = int(np.clip(PIXELS_DECODED / math.prod(found.size), FEWEST_DECODED, MOST_DECODED))
        ranks = lottery(hash_texts(listing.names[row] for row in rows.tolist()), 0)
        chosen = listing.by_source(rows[each_class_in_turn(listing.class_numbers[rows], ranks)[:count]])
        originals = (image for source, own_rows, _ in chosen for image in source.originals(own_rows))

    extents: dict[str, list[Levels]] = {"i": [], "f": []}
    borders, hidden = [], []
    for values in map(values_of, originals):
        if values is None:
            continue
        top: float = WHITE
        if values.dtype not in (np.uint8, np.bool_):
            extents["f" if values.dtype.kind == "f" else "i"].append(extent := _extent(values[..., :3]))
            top = max(values[..., 3].max(), 1e-9) if values.shape[2] == 4 else extent[1] or 1
        step = 1 + max(values.shape[:2]) // 128
        small = np.nan_to_num(values[::step, ::step] * np.float32(WHITE / top))
        grey = small[..., :3].mean(-1)
        if small.shape[2] == 4 and 0 < small[..., 3].mean() < WHITE - 1:
            hidden.append(
                [np.average(abs(grey - each) < TOO_ALIKE, weights=small[..., 3]) for each in BACKGROUNDS]
            )
        else:
            borders.append(float(np.median(np.concatenate([grey[0], grey[-1], grey[:, 0], grey[:, -1]]))))
    return Preparation(
        integer_levels=_levels(extents["i"], whole=True),
        float_levels=_levels(extents["f"], whole=False),
        background=_background(hidden, borders),
    )


def _of_every_class(listing: Listing, count: int) -> Indices:
    rows = np.flatnonzero(listing.class_numbers != UNLABELLED)
    one_a_class = rows[np.unique(listing.class_numbers[rows], return_index=True)[1][:count]]
    return np.union1d(_spread(rows, count), one_a_class)


def _spread(rows: Indices, count: int) -> Indices:
    return rows[:: max(1, -(-len(rows) // count))]


def _any_like(listing: Listing, rows: Indices) -> Iterator[Original]:
    return (image for source, own_rows, _ in listing.by_source(rows) for image in source.sample(own_rows))


def _extent(values: NDArray[Any]) -> Levels:
    real = values[np.isfinite(values) & (values > NO_DATA)]
    if not real.size:
        return 0.0, 0.0
    stray = min(math.ceil(STRAY_PIXELS * real.size), (real.size - 1) // 4)
    low, high = np.partition(real, [stray, real.size - 1 - stray])[[stray, -1 - stray]]
    # Stuck pixels and blank borders may be many, but have one value, far from all the others.
    if (rest := real[(real > low) & (real < high)]).size and (span := float(rest.max()) - float(rest.min())):
        low = rest.min() if float(rest.min()) - float(low) > STUCK_GAP * span else low
        high = rest.max() if float(high) - float(rest.max()) > STUCK_GAP * span else high
    return float(low), float(high)


def _levels(extents: list[Levels], *, whole: bool) -> Levels | None:
    """From zero to a whole number of bits, which leaves room for brighter images; or around a narrow band."""
    if not extents:
        return None
    lows, highs = np.array(extents).T
    # An odd file far beyond all the rest is clipped, or it would leave them no range.
    low, high = (
        float(np.quantile(lows, 0.01, method="higher")),
        float(np.quantile(highs, 0.99, method="lower")),
    )
    reach = high - low if high > low else math.inf
    low, high = float(lows[lows >= low - reach].min()), float(highs[highs <= high + reach].max())
    top = high + 1 if whole else high / (1 + OVERSHOOT)
    white = 2.0 ** math.ceil(math.log2(top)) - whole if high > 0 else 1
    if whole and low >= 0 and 2 * DARK < white <= WHITE:
        return 0.0, 255.0
    if not whole and low >= -OVERSHOOT * high and white in (0.5, 1, 128, 256):
        return 0.0, 1.0 if white <= 1 else 255.0
    if high > low and (low < -OVERSHOOT * high or low > high / 2):
        margin = (high - low) / 10
        return low - margin, high + margin
    return 0.0, float(white)


def _background(hidden: list[list[float]], borders: list[float]) -> int:
    """The first that shows all the artwork. If nothing is transparent, black where the images' edges are."""
    if not hidden:
        return 0 if borders and np.median(borders) < TOO_ALIKE else WHITE
    worst = np.max(hidden, axis=0)
    return BACKGROUNDS[int(np.argmin(np.maximum(worst, MOST_HIDDEN)))]
