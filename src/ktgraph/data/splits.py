"""Decoded images, and which of them train, validate and test."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from ktgraph.data.stratify import stratified_subset
from ktgraph.utils.files import digest
from ktgraph.utils.hashing import Indices, lottery, seed_of

UNLABELLED = -1
LABELLED_PARTS = ("labelled", "val", "test")


@dataclass(frozen=True)
class Skipped:
    path: str
    reason: str


@dataclass(frozen=True, eq=False)
class Fold:
    """The images of one training: those whose labels it sees, its pool, and those that score it."""

    labelled: Indices
    pool: Indices
    val: Indices


@dataclass(frozen=True, eq=False)
class Splits:
    """Every array has one row an image, and every index array points into them. A row may have no role."""

    classes: tuple[str, ...]
    images: NDArray[np.uint8]  # N×H×W×C with C of 1 or 3; may be memory-mapped
    signatures: NDArray[np.uint8]  # by which copies are found
    digests: NDArray[np.uint64]  # of each image's content, whatever its name or the size decoded
    labels: Indices  # UNLABELLED where there is no label or it is hidden
    groups: Indices
    labelled: Indices
    unlabelled: Indices
    val: Indices  # empty under cross-validation, where each labelled image validates in one fold
    test: Indices
    folds: tuple[Fold, ...]  # one, or several under cross-validation
    all_labels: Fold | None = None  # a training on every label, where validation took some of the user's
    skipped: tuple[Skipped, ...] = ()
    names: tuple[str, ...] = ()  # the same wherever the data is kept
    paths: tuple[str, ...] = ()  # where a user finds each
    found_groups: tuple[list[int], ...] = ()  # of copies, and of photos of one scene
    notes: tuple[str, ...] = ()  # what the user should know about the data and this split
    listed: Indices | None = None  # each one's row in the listing
    for_backbones: NDArray[np.uint8] | None = None  # the same images, if backbones read another size
    hidden: Indices | None = None  # the pool's true labels, where --labels hid them. Only `redrawn` reads it.

    @cached_property
    def validated(self) -> Indices:
        """The images that a score is measured on, in the order of the folds."""
        return np.concatenate([fold.val for fold in self.folds])

    def redrawn(self, seed: int, count: int | None = None) -> Self:
        """With other images of the pool labelled, in the same proportions of the classes."""
        assert self.hidden is not None
        (fold,), known = self.folds, np.flatnonzero(self.hidden != UNLABELLED)
        sizes = np.bincount(self.labels[self.labelled], minlength=len(self.classes))
        draw = lottery(self.digests[known], seed_of("labels", seed))
        labelled = known[stratified_subset(self.hidden[known], draw, count or len(self.labelled), sizes)]
        labels = self.labels.copy()
        labels[self.labelled] = UNLABELLED
        labels[labelled] = self.hidden[labelled]
        unlabelled, folds = np.setdiff1d(fold.pool, labelled), (replace(fold, labelled=labelled),)
        return replace(self, labels=labels, labelled=labelled, unlabelled=unlabelled, folds=folds)

    def without(self, rows: Indices, reason: str) -> Self:
        """With these unlabelled images out of every pool."""

        def rest(fold: Fold) -> Fold:
            return replace(fold, pool=np.setdiff1d(fold.pool, rows))

        kept = ~np.isin(np.arange(len(self.images)), rows)
        return replace(
            self,
            unlabelled=np.setdiff1d(self.unlabelled, rows),
            folds=tuple(map(rest, self.folds)),
            all_labels=self.all_labels and rest(self.all_labels),
            skipped=(*self.skipped, *(Skipped(self.paths[row], reason) for row in rows.tolist())),
            hidden=None if self.hidden is None else np.where(kept, self.hidden, UNLABELLED),
        )

    def fingerprint(self, rows: Indices) -> str:
        """Names these images and their labels by content."""
        return digest(self.classes, self.digests[rows].tobytes().hex(), self.labels[rows].tobytes().hex())

    @property
    def key(self) -> str:
        """Names the whole split."""
        parts = self.labelled, self.unlabelled, self.test, *(fold.val for fold in self.folds)
        return digest(list(map(self.fingerprint, parts)))

    @property
    def sizes(self) -> dict[str, int]:
        return {name: len(getattr(self, name)) for name in ("labelled", "unlabelled", "val", "test")}

    def summary(self) -> dict[str, Any]:
        more = {"found_groups": len(self.found_groups), "skipped": [vars(item) for item in self.skipped]}
        return {"classes": list(self.classes), **self.sizes, **more}

    def class_counts(self) -> dict[str, dict[str, int]]:
        """Each class's labelled, val and test images. Hidden labels are not counted."""
        counts = {
            part: np.bincount(self.labels[getattr(self, part)], minlength=len(self.classes))
            for part in LABELLED_PARTS
        }
        return {
            name: {part: int(counts[part][number]) for part in counts}
            for number, name in enumerate(self.classes)
        }

    def assignment(self) -> dict[str, Any]:
        """The names of the labelled, val and test images, and under cross-validation of each fold's."""

        def named(rows: Indices) -> list[str]:
            return sorted(self.names[row] for row in rows.tolist())

        folds = [named(fold.val) for fold in self.folds] if len(self.folds) > 1 else []
        return {**{part: named(getattr(self, part)) for part in LABELLED_PARTS}, "folds": folds}
