"""From a listing to its splits: roles are given first, and only the images that have one are decoded."""

import numpy as np

from ktgraph.config.images import Preparation
from ktgraph.data.decoding import (
    as_skipped,
    read_digests,
    read_pixels,
    require_mostly_readable,
    without_unreadable,
)
from ktgraph.data.groups import NO_COPIES
from ktgraph.data.images.arrays import Pixels, dark_notes, is_dark
from ktgraph.data.images.copies import GREYS, Signatures
from ktgraph.data.images.decode import Shape
from ktgraph.data.listing import Listing
from ktgraph.data.names import TRAIN
from ktgraph.data.related import find_related
from ktgraph.data.roles import Roles, SplitRequest
from ktgraph.data.sources import Failures
from ktgraph.data.splits import UNLABELLED, Fold, Splits
from ktgraph.data.stratify import ALWAYS_TRAINS, Mask
from ktgraph.utils.hashing import Hashes, hash_texts, look_up, lottery
from ktgraph.utils.text import plural


def make_splits(
    listing: Listing,
    request: SplitRequest,
    shape: Shape,
    preparation: Preparation,
    max_unlabelled: int | None,
    origin: str | None,
) -> Splits:
    listing = listing.scaled(preparation)
    has_label = listing.class_numbers != UNLABELLED
    offered = ~has_label & (listing.parts == TRAIN)
    listed = np.flatnonzero(has_label | _at_most(max_unlabelled, offered, listing, request))
    rows, digests, failures = read_digests(listing, listed)
    require_mostly_readable(listing, listed, failures)

    # Decoding shows which images are unreadable or copies. Others take their roles, and are decoded in turn.
    tried, copies = np.zeros(len(listing), bool), NO_COPIES
    while True:
        roles = Roles(listing, rows, digests, request, copies)
        pool = np.zeros(len(listing), bool)
        pool[rows[roles.offered & ~roles.labelled & ~roles.val]] = True
        if copies.has_scenes:  # making up for the images that they take would only bring more of them
            pool &= tried
        with_label = roles.labelled | roles.val | roles.test
        used = with_label | (_at_most(max_unlabelled, pool, listing, request)[rows] & roles.train)
        known = copies
        if not tried[rows[used]].all():
            tried[rows[used]] = True
            asked = tried[rows]
            images, signatures, failed = read_pixels(
                listing, rows[asked], digests[asked], shape, preparation, origin
            )
            failures |= failed
            require_mostly_readable(listing, np.union1d(rows[asked], np.array(list(failures), int)), failures)
            held = asked & ~np.isin(rows, list(failures))
            copies = find_related(
                listing, rows[held], digests[held], (images, signatures), preparation, request.copies
            )
        unreadable = np.isin(rows, list(failures))
        if (unreadable & with_label).any():
            # Only those that had a label's role leave: which of the rest are known to be unreadable depends
            # on the size of the pool.
            lost = {row: failures[row] for row in rows[unreadable & with_label].tolist()}
            rows, digests, lost = without_unreadable(rows, digests, lost)
            failures |= lost
        elif np.array_equal(copies.of(digests), known.of(digests)):
            held = tried[rows] & ~unreadable
            return _assemble(roles, held, used[held], images, signatures, failures)


def _at_most(count: int | None, among: Mask, listing: Listing, request: SplitRequest) -> Mask:
    """A subset drawn by name, so that the other files are never opened."""
    rows = np.flatnonzero(among)
    if count is None or count >= len(rows):
        return among
    draw = lottery(hash_texts(listing.names[row] for row in rows.tolist()), request.split_seed)
    subset = np.zeros_like(among)
    subset[rows[np.argsort(draw, kind="stable")[:count]]] = True
    return subset


def _assemble(
    roles: Roles, held: Mask, used: Mask, images: Pixels, signatures: Signatures, failures: Failures
) -> Splits:
    """`images` has the rows that are `held`. Those of them that are not `used` turned out to be copies."""
    labelled, train, val, test = (
        mask[held] & used for mask in (roles.labelled, roles.train, roles.val, roles.test)
    )
    groups = np.unique(roles.keys[held], return_inverse=True)[1]
    fold_of = roles.fold[held]
    names = tuple(map(roles.listing.names.__getitem__, roles.rows[held].tolist()))

    def fold(held_out: Mask) -> Fold:
        free = ~np.isin(groups, groups[held_out])
        return Fold(np.flatnonzero(labelled & free), np.flatnonzero(train & free), np.flatnonzero(held_out))

    numbers = np.unique(fold_of[fold_of != ALWAYS_TRAINS])
    all_labels = Fold(np.flatnonzero(labelled | val), np.flatnonzero(train | val), np.empty(0, np.int64))
    skipped = as_skipped(roles.listing, roles.dropped | failures)
    notes = [*roles.listing.notes, *roles.notes]
    notes += dark_notes(is_dark(signatures[:, :GREYS]), names)
    digests, _, alike, scene = (keys[held] for keys in roles.related)
    if (copied := np.flatnonzero(alike != digests)).size:
        first = names[look_up(alike[copied[:1]], digests)[0]]
        notes.append(
            f"{len(copied):,} images are copies of others, saved again or resized, like {names[copied[0]]} of "
            f"{first}. No picture is on both sides of a split. If they are different pictures, add --copies bytes."
        )
    if (shots := np.flatnonzero(scene != alike)).size:
        scenes, first = np.unique(scene[shots]), names[look_up(scene[shots[:1]], digests)[0]]
        notes.append(
            f"{np.isin(scene, scenes).sum():,} images show {plural(len(scenes), 'scene')} more than once, like "
            f"{names[shots[0]]} and {first}. Each scene is a group, on one side of every split. To see them: "
            "ktgraph data --groups FILE.png. If they show different things, add --copies pixels."
        )
    if skipped:
        notes.append(f"Images skipped: {len(skipped):,}, like {skipped[0].path} ({skipped[0].reason}).")
    hides = roles.request.labels is not None and not roles.val_took_labels and val.any()
    return Splits(
        classes=roles.listing.classes,
        images=images,
        signatures=signatures,
        digests=digests,
        labels=np.where(labelled | val | test, roles.labels[held], UNLABELLED),
        groups=groups,
        labelled=np.flatnonzero(labelled),
        unlabelled=np.flatnonzero(train & ~labelled),
        val=np.flatnonzero(val),
        test=np.flatnonzero(test),
        folds=tuple(fold(fold_of == number) for number in numbers) or (fold(val),),
        all_labels=all_labels if roles.val_took_labels else None,
        skipped=skipped,
        names=names,
        paths=roles.listing.paths(roles.rows[held]),
        listed=roles.rows[held],
        found_groups=_gathered(scene),
        notes=tuple(notes),
        hidden=np.where(train, roles.labels[held], UNLABELLED) if hides else None,
    )


def _gathered(keys: Hashes) -> tuple[list[int], ...]:
    """The places of each key that stands more than once, the commonest first."""
    _, numbers, sizes = np.unique(keys, return_inverse=True, return_counts=True)
    found: dict[int, list[int]] = {}
    for place in np.flatnonzero(sizes[numbers] > 1).tolist():
        found.setdefault(numbers[place], []).append(place)
    return tuple(sorted(found.values(), key=len, reverse=True))
