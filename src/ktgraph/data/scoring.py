"""The labelled images that a finished model is scored on."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ktgraph.data.dataset import Dataset
from ktgraph.data.decoding import as_skipped, read_digests, read_pixels, require_mostly_readable
from ktgraph.data.groups import group_keys, grouped
from ktgraph.data.hashing import Hashes
from ktgraph.data.listing import PART_NAMES
from ktgraph.data.pixels import Pixels, Size
from ktgraph.data.readers import origin_of, read
from ktgraph.data.splits import UNLABELLED, Indices, Skipped
from ktgraph.errors import InputError, at


@dataclass(frozen=True, eq=False)
class LabelledImages:
    part: str  # "test", "val" or "all"
    classes: tuple[str, ...]  # the data's own, which may be fewer than a model's or in another order
    images: Pixels
    labels: Indices
    digests: Hashes
    groups: Hashes
    names: tuple[str, ...]
    skipped: tuple[Skipped, ...]


def labelled_images(source: Any, size: Size, channels: int, group_by: str | None = None) -> LabelledImages:
    """The test split of a data form or a `Dataset`, or else its val split, or else every labelled image."""
    with at("--data"):
        is_loaded = isinstance(source, Dataset)
        listing, origin = (source.listing, source.origin) if is_loaded else (read(source), origin_of(source))
        has_label = listing.class_numbers != UNLABELLED
        if not has_label.any():
            raise InputError(
                f"{origin or 'the data'} has no labelled images. Give a folder of class folders, "
                "or a CSV file with the columns path and label."
            )
    if group_by is not None:
        listing = grouped(listing, group_by)
    part = listing.parts[has_label].max()
    listed = np.flatnonzero(has_label & (listing.parts == part))
    rows, digests, failures = read_digests(listing, listed)
    # Under a name of its own, so that scoring never pushes a training's images out of the cache.
    images, undecoded = read_pixels(listing, rows, digests, (size[0], size[1], channels), f"scoring {origin}")
    failures |= undecoded
    require_mostly_readable(listing, listed, failures)
    readable = ~np.isin(rows, list(failures))
    return LabelledImages(
        part=PART_NAMES[part] if part else "all",
        classes=listing.classes,
        images=images,
        labels=listing.class_numbers[rows[readable]],
        digests=digests[readable],
        groups=group_keys(digests, [listing.groups[row] for row in rows.tolist()], np.ones_like(readable))[
            readable
        ],
        names=tuple(listing.names[row] for row in rows[readable].tolist()),
        skipped=as_skipped(listing, failures),
    )
