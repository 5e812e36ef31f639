"""Decides which images train, validate and test, from their labels, content and groups alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ktgraph.data.groups import NO_COPIES, Copies, group_keys
from ktgraph.data.listing import Listing
from ktgraph.data.names import TEST, TRAIN, VAL
from ktgraph.data.splits import UNLABELLED
from ktgraph.data.stratify import ALWAYS_TRAINS, Floats, Groups, Mask, stratified_subset
from ktgraph.utils.errors import InputError
from ktgraph.utils.hashing import Hashes, Indices, look_up, lottery
from ktgraph.utils.text import quoted

VAL_SHARE = 0.2
MAX_VAL = 10_000
FOLDS = 5
# Cross-validate below FEW_LABELS, and up to MANY_LABELS if some class has under FEW_IN_CLASS.
FEW_LABELS, MANY_LABELS, FEW_IN_CLASS = 1_000, 10_000, 25


@dataclass(frozen=True)
class SplitRequest:
    labels: int | None
    val: int | None
    split_seed: int
    copies: str
    cross_validate: bool = False
    validate: bool = True
    even_labels: bool | None = None
    previous: Mapping[str, Any] = field(default_factory=dict)


class Roles:
    """The role of each of some rows of a listing. Every mask has one entry for each of `rows`."""

    labelled: Mask

    def __init__(
        self,
        listing: Listing,
        rows: Indices,
        digests: Hashes,
        request: SplitRequest,
        copies: Copies = NO_COPIES,
    ) -> None:
        self.listing, self.rows, self.digests, self.request = listing, rows, digests, request
        self.labels = listing.class_numbers[rows]
        self.dropped: dict[int, str] = {}  # by row of the listing
        self.notes: list[str] = []
        self.fold = np.full(len(rows), ALWAYS_TRAINS)
        self.val_took_labels = False

        self.train, self.val, self.test = (listing.parts[rows] == part for part in (TRAIN, VAL, TEST))
        # Only decoded images are known to be copies. So that `val` is the same whatever else is decoded, it is
        # chosen first. But a scene may have many photos, and all but one would then be lost.
        related = copies.of(digests)
        self._separate(related if copies.has_scenes else NO_COPIES.of(digests))
        self.class_sizes = np.bincount(self.labels[self.labelled], minlength=len(listing.classes))
        self._check()
        self._choose_validation()
        self.offered = self.train & ~self.val & (look_up(self.keys, self.keys[self.val]) < 0)
        if (related.scene != digests).any():
            self.train &= ~self.val
            self._separate(related)
            self._require_every_class()
        if request.labels is not None:
            sizes = np.ones_like(self.class_sizes) if request.even_labels else self.class_sizes
            self.labelled = self._subset(self.labelled, request.labels, sizes, "labelled")
        if not self.val.any() and request.validate:
            self._validate_on_labels()
        self.train &= ~self.val
        self.train &= ~self._leaks(self.train, self.val, "validation")
        self._note_unvalidated()

    def _separate(self, related: Copies) -> None:
        named = [self.listing.groups[row] for row in self.rows.tolist()] if any(self.listing.groups) else []
        self.related, self.keys = related, group_keys(related.scene, named, self.labels != UNLABELLED)
        self.val &= ~self._leaks(self.val, self.test, "test")
        self.train &= ~self._leaks(self.train, self.test, "test")
        self.train &= ~self._leaks(self.train, self.val, "validation")
        self.train &= ~self._conflicts(related.same)
        self.labelled = self.train & (self.labels != UNLABELLED)

    def _leaks(self, among: Mask, held_out: Mask, part: str) -> Mask:
        """Drop the images that would give the held-out ones away."""
        leaks = among & (look_up(self.keys, self.keys[held_out]) >= 0)
        rows, held_rows = self.rows[leaks].tolist(), self.rows[held_out]
        self.dropped |= dict.fromkeys(rows, f"in the same group as a {part} image")
        for keys, kind in ((self.related.scene, "same scene as"), (self.related.alike, "copy of")):
            for row, twin in zip(rows, look_up(keys[leaks], keys[held_out]).tolist(), strict=True):
                if twin >= 0:
                    self.dropped[row] = f"{kind} the {part} image {self.listing.names[held_rows[twin]]}"
        return leaks

    def _conflicts(self, same: Hashes) -> Mask:
        """Drop identical images with different labels: one is wrong, and nothing says which."""
        places = np.flatnonzero(self.train & (self.labels != UNLABELLED))
        places = places[np.argsort(same[places], kind="stable")]
        digests, labels = same[places], self.labels[places]
        differ = np.flatnonzero((digests[1:] == digests[:-1]) & (labels[1:] != labels[:-1]))
        conflicts = np.zeros(len(self.rows), bool)
        for place, pair in zip(places, look_up(digests, digests[differ]).tolist(), strict=True):
            if pair >= 0:
                first, second = (self.listing.classes[label] for label in sorted(labels[differ[pair] :][:2]))
                self.dropped[int(self.rows[place])] = f"copies are labelled both {first!r} and {second!r}"
                conflicts[place] = True
        return conflicts

    def _check(self) -> None:
        classes, request = self.listing.classes, self.request
        self._require_every_class()
        total = int(self.labelled.sum())
        if request.even_labels and request.labels is None:
            raise InputError("--even-labels shares out --labels, so it needs that too.")
        if request.labels is not None and not len(classes) <= request.labels <= total:
            raise InputError(
                f"--labels: {request.labels:,} must be from {len(classes):,}, one for each class, "
                f"to {total:,}, the number of labelled training images."
            )
        if request.val is None:
            return
        kept = request.labels or len(classes)
        most = int(self.val.sum()) or total - kept
        if not len(classes) <= request.val <= most:
            why = "the validation split's size" if self.val.any() else f"which leaves {kept:,} to train on"
            raise InputError(
                f"--val: {request.val:,} must be at least {len(classes):,}, one for each class, "
                f"and at most {most:,}, {why}."
            )

    def _require_every_class(self) -> None:
        classes = self.listing.classes
        sizes = np.bincount(self.labels[self.labelled], minlength=len(classes))
        if missing := [classes[number] for number in np.flatnonzero(sizes == 0)]:
            raise InputError(self._no_training_images(missing))

    def _no_training_images(self, missing: list[str]) -> str:
        listing, message = self.listing, f"No training image is labelled {quoted(missing)}."
        listed = np.flatnonzero(listing.class_numbers == listing.classes.index(missing[0]))
        listed = listed[listing.parts[listed] == TRAIN]
        if not len(listed):
            others = quoted([name for name in listing.classes if name not in missing]) or "no class"
            return f"{message} Training has {others}. Add some, or remove the class from val and test."
        row = next((row for row in listed.tolist() if row in self.dropped), int(listed[0]))
        reason = self.dropped.get(row, "unreadable")
        is_copy = reason.startswith("cop") and self.request.copies != "bytes"
        advice = " If they are different shots, add --copies bytes." * is_copy
        advice += " If they show different things, add --copies pixels." * reason.startswith("same scene")
        return f"{message} All were left out, like {listing.path(row)} ({reason}).{advice}"

    def _choose_validation(self) -> None:
        """From the data's own split, or from labels that will be hidden."""
        if self.val.any() and self.request.val is not None:
            self.val = self._subset(self.val, self.request.val, np.bincount(self.labels[self.val]), "val")
        if self.request.labels is not None and not self.val.any():
            self._validate_on_hidden(self.request.labels)

    def _validate_on_hidden(self, kept: int) -> None:
        """Take validation from the images whose labels will be hidden, if there are enough."""
        total = int(self.labelled.sum())
        # The share is of all the labels, so that runs with different --labels validate on the same images.
        listed = int(np.sum((self.listing.class_numbers != UNLABELLED) & (self.listing.parts == TRAIN)))
        default = min(round(listed * VAL_SHARE), MAX_VAL, (total - kept) // 2)
        count = self.request.val or max(default, len(self.listing.classes))
        chosen = self._groups(self._holdout_pins()).holdout_count(count)
        left = total - int(chosen.sum())
        if left >= kept:
            self._hold_out(chosen)
        elif self.request.val is not None:
            raise InputError(f"--labels: whole groups go to --val, which leaves {left:,} of the {kept:,}.")

    def _validate_on_labels(self) -> None:
        groups = self._groups(self._holdout_pins())
        total, val_count = len(groups.of_image), self.request.val
        smallest = np.bincount(self.labels[self.labelled])[groups.per_class > 1].min(initial=total)
        few = total < FEW_LABELS or (total < MANY_LABELS and smallest < FEW_IN_CLASS)
        if self.request.cross_validate and val_count is None and few and groups.per_class.max() > 1:
            count = min(FOLDS, int(groups.per_class.max()))
            self.fold[self.labelled] = self._groups(self._fold_pins()).folds(count)
            if np.count_nonzero(np.bincount(self.fold)[1:]) == 1:  # one fold is a holdout
                self._hold_out(self.fold[self.labelled] != ALWAYS_TRAINS)
                self.fold[:] = ALWAYS_TRAINS
        elif val_count is not None:
            self._hold_out(groups.holdout_count(val_count))
        else:
            share = groups.holdout_share(VAL_SHARE)
            self._hold_out(share if share.sum() <= MAX_VAL else groups.holdout_count(MAX_VAL))
        self.val_took_labels = bool(self.val.any() or self.fold.any())

    def _groups(self, pins: Floats) -> Groups:
        rows = self.labelled
        return Groups.of(self.keys[rows], self.labels[rows], pins[rows], self.request.split_seed)

    def _hold_out(self, chosen: Mask) -> None:
        self.val[self.labelled] = chosen
        self.labelled &= ~self.val

    def _subset(self, among: Mask, count: int, class_sizes: Indices, part: str) -> Mask:
        draw = lottery(self.digests, self.request.split_seed) - self._named(self.request.previous.get(part))
        chosen = stratified_subset(self.labels[among], draw[among], count, class_sizes)
        subset = np.zeros_like(among)
        subset[np.flatnonzero(among)[chosen]] = True
        return subset

    def _named(self, names: Sequence[str] | None) -> Mask:
        if not names:
            return np.zeros(len(self.rows), bool)
        wanted = set(names)
        return np.array([self.listing.names[row] in wanted for row in self.rows.tolist()], bool)

    def _holdout_pins(self) -> Floats:
        previous = self.request.previous
        pins = np.where(self._named(previous.get("labelled")), 0.0, np.nan)
        pins[self._named(previous["folds"][-1] if previous.get("folds") else previous.get("val"))] = 1.0
        return pins

    def _fold_pins(self) -> Floats:
        folds = self.request.previous.get("folds", [])
        pins = np.full(len(self.rows), np.nan)
        for number, names in enumerate(folds):
            pins[self._named(names)] = (number + 0.5) / len(folds)
        return pins

    def _note_unvalidated(self) -> None:
        classes = self.listing.classes
        counts = np.bincount(self.labels[self.val | (self.fold != ALWAYS_TRAINS)], minlength=len(classes))
        missing = [classes[number] for number in np.flatnonzero(counts == 0)]
        if missing and (self.request.validate or counts.any()):
            given = (self.listing.parts[self.rows[self.val]] == VAL).any()
            why = "the validation split has none" if given else "a class's only label or group always trains"
            self.notes.append(f"No image validates {quoted(missing)}, so the score leaves it out: {why}.")
