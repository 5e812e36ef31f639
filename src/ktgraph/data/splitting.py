"""From a listing to its splits: roles are given first, and only the images that have one are decoded."""

import numpy as np

from ktgraph.data.decoding import (
    as_skipped,
    read_digests,
    read_pixels,
    require_mostly_readable,
    without_unreadable,
)
from ktgraph.data.hashing import draws, hash_texts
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

    decoded: Indices | None = None  # the rows that `images` holds
    while True:
        roles = Roles(listing, rows, digests, request)
        pool = np.zeros(len(listing), bool)
        pool[rows[roles.train & ~roles.labelled]] = True
        with_label = roles.labelled | roles.val | roles.test
        used = with_label | _at_most(max_unlabelled, pool, listing, request)[rows]
        if decoded is None or not np.array_equal(rows[used & ~np.isin(rows, list(failures))], decoded):
            images, new_failures = read_pixels(listing, rows[used], digests[used], shape, origin)
            failures |= new_failures
            decoded = rows[used & ~np.isin(rows, list(failures))]
            require_mostly_readable(listing, np.union1d(decoded, np.array(list(failures), int)), failures)
        unreadable = np.isin(rows, list(failures))
        if not (unreadable & with_label).any():
            return _assemble(roles, used & ~unreadable, images, failures)
        # Others take their place, so that --labels and --val still hold. Only those that had a label's
        # role leave: which of the rest are known to be unreadable depends on the size of the pool.
        lost = {row: failures[row] for row in rows[unreadable & with_label].tolist()}
        rows, digests, lost = without_unreadable(rows, digests, lost)
        failures |= lost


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
    skipped = as_skipped(roles.listing, roles.dropped | failures)
    notes = [*roles.listing.notes, *roles.notes]
    if skipped:
        notes.append(f"Images skipped: {len(skipped):,}, like {skipped[0].path} ({skipped[0].reason}).")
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
        skipped=skipped,
        names=tuple(map(roles.listing.names.__getitem__, roles.rows[used].tolist())),
        notes=tuple(notes),
    )
