"""The labelled images that a finished model is scored on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ktgraph.config.images import Preparation, Size
from ktgraph.config.options import COPIES, GroupingOptions, Reading, only
from ktgraph.data.dataset import Dataset
from ktgraph.data.decoding import as_skipped, read_digests, read_pixels, require_mostly_readable
from ktgraph.data.groups import group_keys, grouped
from ktgraph.data.images.arrays import Pixels
from ktgraph.data.images.copies import Signatures
from ktgraph.data.listing import Listing
from ktgraph.data.names import PART_NAMES
from ktgraph.data.readers import origin_of, read
from ktgraph.data.related import find_related
from ktgraph.data.splits import UNLABELLED, Skipped
from ktgraph.utils.errors import InputError, at
from ktgraph.utils.hashing import Hashes, Indices


@dataclass(frozen=True, eq=False)
class LabelledImages:
    part: str  # "test", "val" or "all"
    classes: tuple[str, ...]  # the data's own, which may be fewer than a model's or in another order
    rows: Indices  # of the listing
    images: Pixels
    signatures: Signatures
    labels: Indices
    digests: Hashes
    groups: Hashes
    names: tuple[str, ...]
    paths: tuple[str, ...]
    skipped: tuple[Skipped, ...]


def listing_to_score(source: Any, known_classes: Sequence[str], given: GroupingOptions) -> Listing:
    """A data form or a `Dataset`. The model's own classes show at which depth a folder's classes are."""
    options = only(Reading, given)
    if isinstance(source, Dataset):
        listing = (source.with_options(**options) if options else source).listing
    else:
        with at("--data"):
            listing = read(source, Reading(**options, known_classes=known_classes))
    if not listing.classes:
        raise InputError(
            f"--data: {origin_of(source) or 'the data'} has no labelled images. Give a folder of class folders, "
            "or a CSV file with the columns path and label."
        )
    return grouped(listing, given.get("group_by"))


def labelled_images(
    listing: Listing, size: Size, channels: int, preparation: Preparation, copies: str = COPIES[0]
) -> LabelledImages:
    """The test split, or else the val split, or else every labelled image."""
    has_label = listing.class_numbers != UNLABELLED
    part = listing.parts[has_label].max()
    listed = np.flatnonzero(has_label & (listing.parts == part))
    listing = listing.scaled(preparation)
    rows, digests, failures = read_digests(listing, listed)
    # Under a name of its own, so that scoring never pushes a training's images out of the cache.
    name = f"scoring {listing.path(int(listed[0]))}"
    images, signatures, undecoded = read_pixels(listing, rows, digests, (*size, channels), preparation, name)
    failures |= undecoded
    require_mostly_readable(listing, listed, failures)
    readable = ~np.isin(rows, list(failures))
    rows, digests = rows[readable], digests[readable]
    labels = listing.class_numbers[rows]
    related = find_related(listing, rows, digests, (images, signatures), preparation, copies)
    named = [listing.groups[row] for row in rows.tolist()]
    return LabelledImages(
        part=PART_NAMES[part] if part else "all",
        classes=listing.classes,
        rows=rows,
        images=images,
        signatures=signatures,
        labels=labels,
        digests=digests,
        groups=group_keys(related.of(digests).scene, named, np.ones(len(rows), bool)),
        names=tuple(listing.names[row] for row in rows.tolist()),
        paths=listing.paths(rows),
        skipped=as_skipped(listing, failures),
    )
