"""The digests and pixels of rows of a listing, whichever sources hold them."""

from collections.abc import Iterator
from itertools import chain

import numpy as np

from ktgraph.config.images import Preparation
from ktgraph.data.images.arrays import Pixels
from ktgraph.data.images.cache import cached_pack
from ktgraph.data.images.copies import Signatures, signatures_of
from ktgraph.data.images.decode import Shape, decode
from ktgraph.data.images.parallel import Batch, decode_all
from ktgraph.data.listing import Listing
from ktgraph.data.sources import ArraySource, Failures, FileSource
from ktgraph.data.splits import UNLABELLED, Skipped
from ktgraph.utils.console import progress
from ktgraph.utils.errors import InputError
from ktgraph.utils.hashing import Hashes, Indices, look_up

# Reading stops when more than this share of the images is unreadable, unless they are only a handful.
MAX_UNREADABLE_SHARE, HANDFUL = 0.1, 5


def read_digests(listing: Listing, rows: Indices) -> tuple[Indices, Hashes, Failures]:
    """The readable rows and their digests, ordered by content so that the listing's order has no effect."""
    digests = np.zeros(len(rows), np.uint64)
    failures: Failures = {}
    for source, own_rows, places in listing.by_source(rows):
        digests[places], own_failures = source.digests(own_rows)
        start = int(rows[places[0]] - own_rows[0])
        failures |= {start + row: reason for row, reason in own_failures.items()}
    order = np.lexsort((listing.class_numbers[rows], digests))
    order = order[~np.isin(rows[order], list(failures))]
    rows, digests = rows[order], digests[order]
    return without_unreadable(rows, digests, failures | _junk_under_two_labels(listing, rows, digests))


def without_unreadable(
    rows: Indices, digests: Hashes, failures: Failures
) -> tuple[Indices, Hashes, Failures]:
    """Leave out the rows that failed and their copies, which fail for the same reason."""
    failed = np.isin(rows, list(failures))
    twins = look_up(digests, digests[failed])
    copies = zip(rows[twins >= 0].tolist(), rows[failed][twins[twins >= 0]].tolist(), strict=True)
    return rows[twins < 0], digests[twins < 0], failures | {row: failures[twin] for row, twin in copies}


def _junk_under_two_labels(listing: Listing, rows: Indices, digests: Hashes) -> Failures:
    """One error page saved into several classes would otherwise be reported as a labelling conflict."""
    labels = listing.class_numbers[rows]
    conflicts = (digests[1:] == digests[:-1]) & (labels[1:] != labels[:-1]) & (labels[:-1] != UNLABELLED)
    suspects = rows[1:][conflicts]
    failures: Failures = {}
    for source, own_rows, places in listing.by_source(suspects):
        if isinstance(source, FileSource):
            for row, file in zip(suspects[places].tolist(), source.originals(own_rows), strict=True):
                if isinstance(reason := decode(file, (8, 8), 1), str):
                    failures[row] = reason
    return failures


def read_pixels(
    listing: Listing,
    rows: Indices,
    digests: Hashes,
    shape: Shape,
    preparation: Preparation,
    origin: str | None,
) -> tuple[Pixels, Signatures, Failures]:
    """The readable images among `rows`, in order."""
    pieces = list(listing.by_source(rows))
    ready = [
        (source.pixels, own_rows, places)
        for source, own_rows, places in pieces
        if isinstance(source, ArraySource) and source.pixels.shape[1:] == shape
    ]
    if len(ready) == len(pieces):
        images = np.empty((len(rows), *shape), np.uint8)
        for pixels, own_rows, places in ready:
            images[places] = pixels[own_rows]
        return images, signatures_of(images, [shape[:2]]), {}

    def decode_missing(missing: Indices) -> Iterator[tuple[Indices, Batch]]:
        pieces = list(listing.by_source(rows[missing]))
        originals = chain.from_iterable(source.originals(own_rows) for source, own_rows, _ in pieces)
        places = missing[np.concatenate([places for _, _, places in pieces])]
        with progress("Decoding images", len(missing)) as advance:
            for batch in decode_all(originals, shape[:2], shape[2], preparation, count=len(missing)):
                done, places = np.split(places, [len(batch.reasons)])
                yield done, batch
                advance(len(done))

    pack = cached_pack(origin, digests, shape, preparation, decode_missing)
    return pack.images, pack.signatures, {int(rows[place]): reason for place, reason in pack.failures.items()}


def require_mostly_readable(listing: Listing, rows: Indices, failures: Failures) -> None:
    # The labelled ones also count alone, since a large pool would hide their loss.
    labelled = rows[listing.class_numbers[rows] != UNLABELLED]
    for tried, kind in ((rows, "images"), (labelled, "labelled images")):
        failed = tried[np.isin(tried, list(failures))].tolist()
        if len(failed) > min(max(HANDFUL, len(tried) * MAX_UNREADABLE_SHARE), len(tried) / 2):
            examples = "; ".join(f"{listing.path(row)} ({failures[row]})" for row in failed[:3])
            raise InputError(
                f"{len(failed):,} of {len(tried):,} {kind} are unreadable, too many to skip. "
                f"Repair or remove them. For example: {examples}."
            )


def as_skipped(listing: Listing, reasons: Failures) -> tuple[Skipped, ...]:
    rows = sorted(reasons, key=listing.names.__getitem__)
    return tuple(Skipped(listing.path(row), reasons[row]) for row in rows)
