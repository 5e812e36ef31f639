"""A data set that has been listed and checked, and not yet decoded."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Unpack

import numpy as np

from ktgraph.config.images import Preparation, Size
from ktgraph.config.options import COPIES, DataOptions, Reading, checked, only
from ktgraph.data.decoding import read_pixels
from ktgraph.data.groups import grouped
from ktgraph.data.images.arrays import Pixels
from ktgraph.data.listing import Listing, join
from ktgraph.data.names import TRAIN
from ktgraph.data.readers import origin_of, read, read_unlabelled
from ktgraph.data.roles import Roles, SplitRequest
from ktgraph.data.sources import FileSource
from ktgraph.data.splits import UNLABELLED, Splits
from ktgraph.data.splitting import make_splits
from ktgraph.data.stratify import ALWAYS_TRAINS
from ktgraph.data.survey import looks_grey, measure, survey
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError, at

MAX_CLASSES = 25_000
DEFAULT_SIDE = 64
NO_UNLABELLED = "none"  # for --unlabelled: every folder is a class, however large
NO_COLOUR = "The images have no colour, so they are read as grey and flip is off. --literal reads colour."
DEFAULTS = dict.fromkeys(DataOptions.__annotations__) | {"split_seed": 0, "copies": COPIES[0]}
SPLITTING_OPTIONS = ("labels", "even_labels", "val", "split_seed", "copies")


def load_data(source: Any, **options: Unpack[DataOptions]) -> "Dataset":
    """List a data set, and refuse whatever is already known to be wrong with it.

    `source` is "digits", "hf:OWNER/NAME", a path, an (images, labels) pair, a dict of pairs by split, or
    a torch Dataset. The `options` are those of `ktgraph data`.
    """
    origin, given = origin_of(source), checked(DataOptions, options)
    unlabelled = given.get("unlabelled")
    adds_images = unlabelled is not None and not (isinstance(unlabelled, str) and unlabelled == NO_UNLABELLED)
    if adds_images:
        unlabelled = given["unlabelled"] = origin_of(unlabelled) or unlabelled
    apart = unlabelled if adds_images and isinstance(unlabelled, str) else None
    reading = Reading(**only(Reading, given), apart=apart, doubts_large_classes=unlabelled is None)
    with at("--data"):
        listing = read(source, reading)
        _check_classes(listing, origin)
    if adds_images:
        with at("--unlabelled"):
            listing = join([listing, read_unlabelled(unlabelled, reading)])
    return Dataset(origin or source, grouped(listing, given.get("group_by")), given)


class Dataset:
    """Made by `load_data`. `split` decodes it."""

    def __init__(self, source: Any, listing: Listing, given: DataOptions) -> None:
        arguments: dict[str, Any] = {**DEFAULTS, **given}
        self._source, self.listing, self._arguments = source, listing, arguments
        self._request = SplitRequest(**only(SplitRequest, arguments))
        self._said: set[str] = set()

        pool_in_memory = not isinstance(arguments["unlabelled"], str | None)
        self.origin: str | None = source if isinstance(source, str) and not pool_in_memory else None
        self.options: dict[str, Any] = arguments | ({"unlabelled": None} if pool_in_memory else {})
        self.classes = listing.classes
        self.is_files = isinstance(listing.sources[0], FileSource)
        try:
            self._survey = survey(listing)
            roles = self._expected_roles(self._request)
        except InputError as error:  # how it was read may be the cause
            raise InputError(" ".join([str(error), *listing.notes])) from None
        self.native_size, self.channels = self._survey.size, self._survey.channels
        self.has_many_shapes = self._survey.has_many_shapes
        if self.channels == 3 and self.is_files and not arguments["literal"] and looks_grey(listing):
            self.channels, self.listing = 1, listing.noting(NO_COLOUR)
        self.counts = self._expected_counts(roles)
        self.validates_on_labels = roles.val_took_labels

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {part}" for part, count in self.counts.items())
        return f"<Dataset {self.origin or 'in memory'}: {len(self.classes):,} classes, {counts}>"

    @property
    def default_size(self) -> Size:
        return self.native_size if max(self.native_size) <= DEFAULT_SIDE else (DEFAULT_SIDE, DEFAULT_SIDE)

    @property
    def own_labels(self) -> int:
        """Those that a delivered model may learn from."""
        return self.counts["labelled"] + self.counts["val"] * self.validates_on_labels

    @cached_property
    def preparation(self) -> Preparation:
        """What suits these images."""
        return measure(self.listing, self._survey)

    def with_options(self, **changes: Any) -> "Dataset":
        """The same data with other keyword arguments of `load_data`."""
        arguments = checked(DataOptions, self._arguments | changes)
        if changes.keys() - SPLITTING_OPTIONS:
            return load_data(self._source, **arguments)
        changed = Dataset(self._source, self.listing, arguments)
        changed._said = self._said
        return changed

    def tell(self, *notes: str) -> None:
        """Say each note once."""
        for note in notes:
            if note not in self._said:
                self._said.add(note)
                say(note)

    def split(
        self,
        image_size: Size | None = None,
        *,
        preparation: Preparation | None = None,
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
        request = replace(
            self._request, cross_validate=cross_validate, validate=validate, previous=previous or {}
        )
        shape = height, width, self.channels
        preparation = preparation or self.preparation
        self.tell(*self.listing.notes, *preparation.describe())
        splits = make_splits(self.listing, request, shape, preparation, max_unlabelled, self.origin)
        self.tell(*splits.notes)
        return splits

    def decoded_again(self, splits: Splits, size: Size, preparation: Preparation) -> Pixels:
        """The images of `splits` at another size."""
        assert splits.listed is not None
        listing, shape = self.listing.scaled(preparation), (*size, self.channels)
        images, _, failures = read_pixels(
            listing, splits.listed, splits.digests, shape, preparation, self.origin
        )
        for row, reason in failures.items():
            raise InputError(f"{self.listing.path(row)} could not be read a second time: {reason}.")
        return images

    def summary(self) -> dict[str, Any]:
        """The classes, the counts, the skipped images and the groups that were found. It decodes the images."""
        splits = self.split()
        groups = [[splits.paths[row] for row in rows] for rows in splits.found_groups]
        return splits.summary() | {"by_class": splits.class_counts(), "groups": groups}

    @cached_property
    def possible_folds(self) -> int:
        """How many folds `split` gives if it may cross-validate."""
        roles = self._expected_roles(replace(self._request, cross_validate=True))
        return max(1, len(np.setdiff1d(roles.fold, [ALWAYS_TRAINS])))

    def _expected_roles(self, request: SplitRequest) -> Roles:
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
            + "".join(f" {note}" for note in listing.notes)
        )
