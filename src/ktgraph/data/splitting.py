"""From a listing to its splits: roles are given first, and only the images that have one are decoded."""

import numpy as np

from ktgraph.data.decoding import as_skipped, read_digests, read_pixels, require_mostly_readable
from ktgraph.data.hashing import Hashes, draws, hash_texts, look_up
from ktgraph.data.images import Shape
from ktgraph.data.listing import TRAIN, Listing
from ktgraph.data.pixels import Pixels
from ktgraph.data.roles import Request, Roles
from ktgraph.data.sources import Failures
from ktgraph.data.splits import UNLABELLED, Fold, Indices, Splits
from ktgraph.data.stratify import ALWAYS_TRAINS, Mask


def make_splits(
    listing: Listing, request: Request, shape: Shape, max_unlabelled: int | None, origin: str | None
) -> Splits:
    has_label = listing.class_numbers != UNLABELLED
    offered = ~has_label & (listing.parts == TRAIN)
    listed = np.flatnonzero(has_label | _at_most(max_unlabelled, offered, listing, request))
    rows, digests, failures = read_digests(listing, listed)
    require_mostly_readable(listing, listed, failures)

    decoded = rows[:0]
    while True:
        roles = Roles(listing, rows, digests, request)
        pool = np.zeros(len(listing), bool)
        pool[rows[roles.train & ~roles.labelled]] = True
        with_label = roles.labelled | roles.val | roles.test
        used = with_label | _at_most(max_unlabelled, pool, listing, request)[rows]
        if not np.array_equal(rows[used & ~np.isin(rows, list(failures))], decoded):
            images, new_failures = read_pixels(listing, rows[used], digests[used], shape, origin)
            failures |= new_failures
            decoded = rows[used & ~np.isin(rows, list(failures))]
            require_mostly_readable(listing, np.union1d(decoded, np.array(list(failures), int)), failures)
        unreadable = np.isin(rows, list(failures))
        lost = unreadable & with_label
        if not lost.any():
            return _assemble(roles, used & ~unreadable, images, failures)
        # Others take their place, so that --labels and --val still hold.
        for row, twin in _copies(rows, digests, lost):
            failures[row] = failures[twin]
        kept = ~np.isin(digests, digests[lost])
        rows, digests = rows[kept], digests[kept]


def _copies(rows: Indices, digests: Hashes, originals: Mask) -> list[tuple[int, int]]:
    twins = look_up(digests, digests[originals])
    return list(zip(rows[twins >= 0].tolist(), rows[originals][twins[twins >= 0]].tolist(), strict=True))


def _at_most(count: int | None, among: Mask, listing: Listing, request: Request) -> Mask:
    """A subset drawn by name, so that the other files are never opened."""
    rows = np.flatnonzero(among)
    if count is None or count >= len(rows):
        return among
    draw = draws(hash_texts(listing.names[row] for row in rows.tolist()), request.split_seed)
    subset = np.zeros_like(among)
    subset[rows[np.argsort(draw, kind="stable")[:count]]] = True
    return subset


def _assemble(roles: Roles, used: Mask, images: Pixels, failures: Failures) -> Splits:
    labelled, train, val, test = (mask[used] for mask in (roles.labelled, roles.train, roles.val, roles.test))
    groups = np.unique(roles.keys[used], return_inverse=True)[1]
    fold_of = roles.fold[used]

    def fold(held_out: Mask) -> Fold:
        free = ~np.isin(groups, groups[held_out])
        return Fold(np.flatnonzero(labelled & free), np.flatnonzero(train & free), np.flatnonzero(held_out))

    numbers = np.unique(fold_of[fold_of != ALWAYS_TRAINS])
    all_labels = Fold(np.flatnonzero(labelled | val), np.flatnonzero(train | val), np.empty(0, np.int64))
    return Splits(
        classes=roles.listing.classes,
        images=images,
        digests=roles.digests[used],
        labels=np.where(labelled | val | test, roles.labels[used], UNLABELLED),
        groups=groups,
        labelled=np.flatnonzero(labelled),
        unlabelled=np.flatnonzero(train & ~labelled),
        val=np.flatnonzero(val),
        test=np.flatnonzero(test),
        folds=tuple(fold(fold_of == number) for number in numbers) or (fold(val),),
        all_labels=all_labels if roles.val_took_labels else None,
        skipped=as_skipped(roles.listing, roles.dropped | failures),
        names=tuple(map(roles.listing.names.__getitem__, roles.rows[used].tolist())),
        notes=(*roles.listing.notes, *roles.notes),
    )
