"""A data set that has been listed and checked, and not yet decoded."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ktgraph.console import say
from ktgraph.data.groups import grouped
from ktgraph.data.images import Shape
from ktgraph.data.listing import TRAIN, Listing, join
from ktgraph.data.pixels import Size
from ktgraph.data.readers import origin_of, read, read_unlabelled
from ktgraph.data.readers.folders import check_for_unsorted
from ktgraph.data.roles import Request, Roles
from ktgraph.data.splits import UNLABELLED, Splits
from ktgraph.data.splitting import make_splits
from ktgraph.data.stratify import ALWAYS_TRAINS
from ktgraph.errors import InputError, at, in_range, one_of

MAX_CLASSES = 25_000
MAX_SIDE = 2048
DEFAULT_SIDE = 64
HEADERS_SAMPLED = 128
NO_UNLABELLED = "none"  # for --unlabelled: every folder is a class, however large


def load_data(
    source: Any,
    *,
    unlabelled: Any = None,
    labels: int | None = None,
    val: int | None = None,
    split_seed: int = 0,
    group_by: str | None = None,
) -> "Dataset":
    """List a data set, and refuse whatever is already known to be wrong with it.

    `source` is "digits", "hf:OWNER/NAME", a path, an (images, labels) pair, a dict of pairs by split, or
    a torch Dataset. All the images of `unlabelled` join the pool. `labels` keeps that many labels and
    hides the rest, `val` is the number of validation images, and `group_by` is "folder" or a pattern.
    """
    origin = origin_of(source)
    adds_images = unlabelled is not None and not (isinstance(unlabelled, str) and unlabelled == NO_UNLABELLED)
    if adds_images:
        unlabelled = origin_of(unlabelled) or unlabelled
    with at("--data"):
        listing = read(source, apart=unlabelled if isinstance(unlabelled, str) else None)
        _check_classes(listing, origin)
        if unlabelled is None and origin is not None and os.path.isdir(origin):  # noqa: PTH112
            listing = check_for_unsorted(listing, origin)
    if adds_images:
        with at("--unlabelled"):
            listing = join([listing, read_unlabelled(unlabelled)])
    if group_by is not None:
        listing = grouped(listing, group_by)
    options = {"labels": labels, "val": val, "split_seed": split_seed, "group_by": group_by}
    return Dataset(origin or source, listing, {"unlabelled": unlabelled, **options})


class Dataset:
    """Made by `load_data`. `split` decodes it."""

    def __init__(self, source: Any, listing: Listing, arguments: dict[str, Any]) -> None:
        for name, low in (("labels", 1), ("val", 1), ("split_seed", 0)):
            if arguments[name] is not None or name == "split_seed":
                in_range(f"--{name.replace('_', '-')}", arguments[name], low, whole=True)
        self._source, self.listing, self._arguments = source, listing, arguments
        self._request = Request(arguments["labels"], arguments["val"], arguments["split_seed"])
        self._said: set[str] = set()

        pool_in_memory = not isinstance(arguments["unlabelled"], str | None)
        self.origin: str | None = source if isinstance(source, str) and not pool_in_memory else None
        self.options = arguments | ({"unlabelled": None} if pool_in_memory else {})
        self.classes = listing.classes
        height, width, self.channels = _typical_shape(listing)
        self.native_size: Size = height, width
        roles = self._expected_roles(self._request)
        self.counts = self._expected_counts(roles)
        self.validates_on_labels = roles.val_took_labels

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {part}" for part, count in self.counts.items())
        return f"<Dataset {self.origin or 'in memory'}: {len(self.classes):,} classes, {counts}>"

    @property
    def default_size(self) -> Size:
        return self.native_size if max(self.native_size) <= DEFAULT_SIDE else (DEFAULT_SIDE, DEFAULT_SIDE)

    def with_options(self, **changes: Any) -> "Dataset":
        """The same data with other keyword arguments of `load_data`."""
        for name in changes:
            one_of("data option", name, self._arguments)
        arguments = self._arguments | changes
        if changes.keys() & {"unlabelled", "group_by"}:
            return load_data(self._source, **arguments)
        changed = Dataset(self._source, self.listing, arguments)
        changed._said = self._said
        return changed

    def split(
        self,
        image_size: Size | None = None,
        *,
        max_unlabelled: int | None = None,
        cross_validate: bool = False,
        validate: bool = True,
        previous: Mapping[str, Any] | None = None,
    ) -> Splits:
        """Decode the images and split them.

        Unlabelled images past `max_unlabelled` are never decoded. `cross_validate` allows folds where
        labels are few, and without `validate` no label is given up for validation. The images named in
        `previous`, an earlier `Splits.assignment()`, keep their places.
        """
        height, width = image_size or self.default_size
        for side in (height, width):
            in_range("--image-size", side, 1, MAX_SIDE, whole=True)
        if max_unlabelled is not None:
            in_range("max_unlabelled", max_unlabelled, 0, whole=True)
        request = replace(
            self._request, cross_validate=cross_validate, validate=validate, previous=previous or {}
        )
        shape = height, width, self.channels
        splits = make_splits(self.listing, request, shape, max_unlabelled, self.origin)
        for note in splits.notes:
            if note not in self._said:
                self._said.add(note)
                say(note)
        return splits

    def summary(self) -> dict[str, Any]:
        """The classes, counts and skipped images. Only decoding finds the last, so this decodes."""
        return self.split().summary()

    @cached_property
    def possible_folds(self) -> int:
        """How many folds `split` gives if it may cross-validate."""
        roles = self._expected_roles(replace(self._request, cross_validate=True))
        return max(1, len(np.setdiff1d(roles.fold, [ALWAYS_TRAINS])))

    def _expected_roles(self, request: Request) -> Roles:
        """The roles if every image is readable and none is a copy."""
        rows = np.flatnonzero(self.listing.class_numbers != UNLABELLED)
        return Roles(self.listing, rows, rows.astype(np.uint64), request)

    def _expected_counts(self, roles: Roles) -> dict[str, int]:
        listing = self.listing
        has_label = listing.class_numbers != UNLABELLED
        offered = np.sum(~has_label & (listing.parts == TRAIN))
        return {
            "labelled": int(roles.labelled.sum()),
            "unlabelled": int(offered + np.sum(roles.train & ~roles.labelled)),
            "val": int(roles.val.sum()),
            "test": int(roles.test.sum()),
        }


def _check_classes(listing: Listing, origin: str | None) -> None:
    classes, place = listing.classes, origin or "the data"
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{place} has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. "
            "Check that the labels are classes rather than names or measurements."
        )
    if len(classes) < 2:
        found = f"only the class {classes[0]!r}" if classes else "no labelled images"
        raise InputError(
            f"{place} has {found}. Training needs labelled images of at least two classes: "
            "a folder for each class, or a CSV file with the columns path and label."
        )


def _typical_shape(listing: Listing) -> Shape:
    """The median size in a sample of the labelled images, in colour if any of them is."""
    labels = listing.class_numbers
    rows = np.flatnonzero(labels != UNLABELLED)
    spread = rows[:: -(-len(rows) // HEADERS_SAMPLED)]
    one_a_class = rows[np.unique(labels[rows], return_index=True)[1][:HEADERS_SAMPLED]]
    sample = np.union1d(spread, one_a_class)
    results = [
        result for source, own_rows, _ in listing.by_source(sample) for result in source.shapes(own_rows)
    ]
    shapes = np.array([result for result in results if not isinstance(result, str)])
    if not len(shapes):
        raise InputError(
            f"--data: the images are unreadable, like {listing.path(int(sample[0]))} ({results[0]})."
        )
    height, width = np.sort(shapes[:, :2], axis=0)[len(shapes) // 2].tolist()
    return height, width, int(shapes[:, 2].max())
