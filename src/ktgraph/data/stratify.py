"""Stratified choices made from each image's or group's own draw, so that they survive additions."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ktgraph.utils.hashing import Hashes, Indices, lottery

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]

ALWAYS_TRAINS = 0  # the other sides are the folds, from 1; a holdout has one fold
# How far a class's share of a fold may stray before its groups are moved from where their draws put them.
SLACK = 0.05


def stratified_subset(labels: Indices, draw: Floats, count: int, class_sizes: Indices) -> Indices:
    """The places of `count` images: one a class, those with negative draws, then classes in proportion."""
    place = _totals_before(labels, draw, np.ones(len(labels)))
    order = np.lexsort((draw, (place + 0.5) / class_sizes[labels], draw >= 0, place > 0))
    return np.sort(order[:count])


@dataclass(frozen=True, eq=False)
class Groups:
    """The groups of some labelled images. A group with several classes counts under its rarest."""

    of_image: Indices
    size: Indices
    stratum: Indices
    draw: Floats  # validation comes from the top
    pinned: Mask  # the draw is a position to keep
    pairs: Indices  # 2×P, each group with each of its classes, sorted by group
    per_class: Indices

    @classmethod
    def of(cls, keys: Hashes, labels: Indices, pins: Floats, seed: int) -> "Groups":
        unique, of_image, size = np.unique(keys, return_inverse=True, return_counts=True)
        classes = labels.max() + 1
        pairs = np.stack(np.divmod(np.sort(of_image * classes + labels), classes))
        pairs = pairs[:, np.diff(pairs, prepend=-1).any(axis=0)]
        per_class = np.bincount(pairs[1])
        rarest = np.full(len(unique), np.iinfo(np.int64).max)
        np.minimum.at(rarest, pairs[0], per_class[pairs[1]] * classes + pairs[1])
        # A group that now spans both sides trains, since a model has seen some of it.
        pin = np.full(len(unique), np.nan)
        np.fmin.at(pin, of_image, pins)
        pinned = ~np.isnan(pin)
        draw = np.where(pinned, pin, lottery(unique, seed))
        return cls(of_image, size, rarest % classes, draw, pinned, pairs, per_class)

    def holdout_share(self, share: float) -> Mask:
        """Which images validate, for about this share of each class."""
        return self._spread((self._positions() >= 1 - share).astype(np.int64), 1) != ALWAYS_TRAINS

    def holdout_count(self, count: int) -> Mask:
        """Which images validate, for this many as nearly as whole groups allow."""
        above = _totals_before(self.stratum, -self.draw, self.size)
        total = np.bincount(self.stratum, self.size)[self.stratum]
        allowed = np.where(self.pinned, self.draw > 0.5, above + self.size < total)
        chosen = allowed & (self.pinned | (above == 0))
        left = count - int(self.size[chosen].sum())
        order = np.lexsort((-self.draw, (above + self.size / 2) / total))
        for group in order[(allowed & ~chosen)[order]].tolist():
            if left <= 0:
                break
            if self.size[group] <= left:
                chosen[group] = True
                left -= int(self.size[group])
        return self._spread(chosen.astype(np.int64), 1) != ALWAYS_TRAINS

    def folds(self, count: int) -> Indices:
        """Each image's fold from 1 to `count`, or ALWAYS_TRAINS."""
        return self._spread(1 + (self._positions() * count).astype(np.int64).clip(0, count - 1), count)

    def _positions(self) -> Floats:
        """Each group's own draw, unless that is far from its quantile in its class."""
        total = np.bincount(self.stratum, self.size)[self.stratum]
        quantile = (_totals_before(self.stratum, self.draw, self.size) + self.size / 2) / total
        slack = SLACK - 1e-9  # so that a quantile of 0.75 stays below the top fifth
        return np.where(self.pinned, self.draw, self.draw.clip(quantile - slack, quantile + slack))

    def _spread(self, side: Indices, folds: int) -> Indices:
        """Move groups until each class is on two sides, or else trains. Returns each image's side."""
        group, label = self.pairs
        needed = self.per_class[self.stratum] == 1
        side[needed] = ALWAYS_TRAINS
        counts = np.zeros((len(self.per_class), folds + 1), np.int64)
        np.add.at(counts, (label, side[group]), 1)

        def move(candidate: int, to: int, *, force: bool) -> bool:
            classes = label[slice(*np.searchsorted(group, [candidate, candidate + 1]))]
            after = counts[classes]
            after[:, side[candidate]] -= 1
            after[:, to] += 1
            if not force and (_one_sided(after) & ~_one_sided(counts[classes])).any():
                return False
            counts[classes], side[candidate] = after, to
            return True

        for stuck in np.flatnonzero(_one_sided(counts) & (self.per_class > 1)):
            if not _one_sided(counts[stuck]):
                continue
            members = group[label == stuck]
            now = int(side[members[0]])
            members = members[np.argsort(self.draw[members] * (-1 if now == ALWAYS_TRAINS else 1))]
            to = folds if now == ALWAYS_TRAINS else now - 1 or (folds if folds > 1 else ALWAYS_TRAINS)
            movable = members[~(self.pinned | needed)[members]]
            if not any(move(member, to, force=False) for member in movable) and now != ALWAYS_TRAINS:
                move(members[0], ALWAYS_TRAINS, force=True)
        return side[self.of_image]


def _one_sided(counts: Indices) -> Mask:
    return np.asarray(np.count_nonzero(counts, axis=-1) == 1)


def _totals_before(strata: Indices, draw: Floats, sizes: Indices | Floats) -> Floats:
    """For each item, the total size of those in its stratum with a lower draw."""
    order = np.lexsort((draw, strata))
    totals = np.bincount(strata, sizes)
    before = np.empty(len(order))
    before[order] = np.cumsum(sizes[order]) - sizes[order] - (np.cumsum(totals) - totals)[strata[order]]
    return before
