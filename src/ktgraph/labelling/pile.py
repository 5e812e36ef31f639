"""Images to choose among, with their groups and with how alike they are."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ktgraph.config.checks import NO_BACKBONE
from ktgraph.config.options import COPIES, RecipeOptions, Settings
from ktgraph.data.dataset import Dataset
from ktgraph.data.decoding import as_skipped, read_digests, read_pixels, require_mostly_readable
from ktgraph.data.groups import group_keys
from ktgraph.data.images.arrays import Pixels
from ktgraph.data.listing import Listing
from ktgraph.data.names import TRAIN
from ktgraph.data.related import find_related
from ktgraph.data.stratify import Mask
from ktgraph.inference.loading import has_seen
from ktgraph.inference.module import feature_reader
from ktgraph.inference.predictor import Predictor
from ktgraph.inputs.features import FeatureCache
from ktgraph.models.backbones import Backbone
from ktgraph.models.classifier import Features
from ktgraph.models.networks import as_input
from ktgraph.models.registry import RIDGE
from ktgraph.models.standardise import Standardise
from ktgraph.store.results import RunFolder
from ktgraph.training.defaults import PHOTO_SIDE, SMALLEST_FOR_BACKBONES, Setup, available_backbones, resolve
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.hashing import Hashes, Indices, each_class_in_turn, hash_texts, lottery

CANDIDATES, MOST_CANDIDATES, MOST_LABELLED = 2000, 10_000, 2000  # all pairs of them are compared
THUMBNAIL = 16  # pixels on a side, by which images are compared where there is no backbone


@dataclass(frozen=True, eq=False)
class Pile:
    """A sample of a listing's images. Each array has a row for each."""

    listing: Listing
    settings: Settings
    rows: Indices  # of the listing
    images: Pixels
    digests: Hashes
    groups: Hashes
    is_labelled: Mask
    is_free: Mask  # no image of its group has a label

    @classmethod
    def of(
        cls,
        listing: Listing,
        settings: Settings,
        channels: int,
        labelled: Indices,
        candidates: Indices,
        copies: str = COPIES[0],
        run: RunFolder | None = None,
    ) -> Self:
        """An image whose label the `run` saw counts as labelled."""
        listing, asked = listing.scaled(settings.preparation), np.union1d(labelled, candidates)
        rows, digests, failures = read_digests(listing, asked)
        shape, name = (*settings.decoded_size, channels), f"pile {listing.path(0)}"
        images, signatures, undecoded = read_pixels(listing, rows, digests, shape, settings.preparation, name)
        require_mostly_readable(listing, asked, failures := failures | undecoded)
        for each in as_skipped(listing, failures):
            say(f"Skipped {each.path}: {each.reason}")
        rows, digests = rows[readable := ~np.isin(rows, list(failures))], digests[readable]
        related = find_related(listing, rows, digests, (images, signatures), settings.preparation, copies)
        is_labelled, named = np.isin(rows, labelled), [listing.groups[row] for row in rows.tolist()]
        groups = group_keys(related.of(digests).scene, named, is_labelled)
        is_seen = run is not None and has_seen(run, digests, signatures, by_pixels=copies != "bytes")
        is_free = ~np.isin(groups, groups[is_labelled | is_seen])
        kept: Indices | slice = slice(None)  # which leaves the images on the disk
        if len(places := np.flatnonzero(is_labelled)) > MOST_LABELLED:
            turns = each_class_in_turn(listing.class_numbers[rows[places]], digests[places])
            kept = np.setdiff1d(np.arange(len(rows)), places[turns[MOST_LABELLED:]])
        arrays: list[Any] = [rows, images, digests, groups, is_labelled, is_free]
        return cls(listing, settings, *(each[kept] for each in arrays))

    def cache(self, backbone: Backbone) -> FeatureCache:
        """It is the one that a search with these settings uses."""
        rows = np.arange(len(self.rows))
        return FeatureCache(backbone, self, replace(self.settings, draws=1), rows[:0], rows)

    def likenesses(self, backbones: Sequence[Backbone], tell: Callable[[int], None]) -> Iterator[Tensor]:
        """Of all pairs of images, by one more backbone each time. `tell` hears how many images that one has left."""
        if not backbones:
            yield likeness([pixel_rows(self.images)])
        outputs = []
        for backbone in backbones:
            cache = self.cache(backbone)
            table = cache.fill(lambda cache=cache: tell(cache.missing))[0]  # type: ignore[misc]
            outputs.append(torch.from_numpy(table[:, backbone.columns[0].columns].copy()))
            yield likeness(outputs)

    def as_seen_by(self, run: RunFolder, predictor: Predictor) -> tuple[list[Tensor], Tensor]:
        """What `describer` gives, from cached features; and the model's probabilities."""
        tables = {each.spec.key: self.cache(each).fill(lambda: None)[0] for each in predictor.model.backbones}
        describe, rows, probabilities = describer(run, predictor), [], []
        for part in (slice(n, n + predictor.batch) for n in range(0, len(self.rows), predictor.batch)):
            features = {key: table[part] for key, table in tables.items()}
            rows.append(describe(self.images[part], {k: torch.from_numpy(v) for k, v in features.items()}))
            probabilities.append(torch.from_numpy(predictor(self.images[part], features)[0]).float())
        return list(map(torch.cat, zip(*rows, strict=True))), torch.cat(probabilities)


def describer(run: RunFolder, predictor: Predictor) -> Callable[[Pixels, Features], list[Tensor]]:
    """What a model's images are compared by: its backbones' outputs, or else its own features, or else pixels."""
    if backbones := predictor.model.backbones:
        layers = [each.columns[0] for each in backbones]
        return lambda _, features: [features[each.backbone][:, each.columns].cpu() for each in layers]
    read: Callable[[Pixels], Tensor] = pixel_rows
    with suppress(InputError):  # a user's network may have no features
        read = feature_reader(run, predictor)[0]
    return lambda images, _: [read(images)]


def likeness(parts: Sequence[Tensor], others: Sequence[Tensor] | None = None) -> Tensor:
    """The cosine of each row to each of the `others`, as a mean over kinds of features that are partly whitened."""
    total = torch.zeros(len(parts[0]), len((others or parts)[0]))
    for rows, theirs in zip(parts, others or parts, strict=True):
        whiten = Standardise.of(rows, whitens=True)
        total.addmm_(whiten(rows), whiten(theirs).T, alpha=1 / len(parts))
    return total


def pixel_rows(images: Pixels) -> Tensor:
    side = min(THUMBNAIL, *images.shape[1:3])
    batches = (as_input(torch.tensor(images[start : start + 64])) for start in range(0, len(images), 64))
    return torch.cat([F.adaptive_avg_pool2d(x, side).flatten(1) for x in batches])


def sampled(listing: Listing, rows: Indices, most: int) -> Indices:
    """By name, so that the same images are drawn as more are labelled."""
    draw = lottery(hash_texts(listing.names[row] for row in rows.tolist()), 0)
    return np.sort(rows[np.argsort(draw, kind="stable")[:most]])


def default_setup(listing: Listing, given: RecipeOptions) -> tuple[Setup, int]:
    """With the channels. It is what a search will use once there are labels, so that it finds the features ready."""
    labels: list[str | None] = [None] * len(listing)
    for turn, row in enumerate(sampled(listing, np.flatnonzero(listing.parts == TRAIN), 200).tolist()):
        labels[row] = "ab"[turn % 2]
    if sum(map(bool, labels)) < 2:
        raise InputError("there is only one image to choose from.")
    data = Dataset(None, replace(listing, labels=labels, notes=(), groups=[None] * len(listing)), {})
    side = max(data.native_size)
    has_backbones = given.get("backbone") != NO_BACKBONE and (
        "backbone" in given or side > PHOTO_SIDE or (side >= SMALLEST_FOR_BACKBONES and available_backbones())
    )
    model: RecipeOptions = {"model": RIDGE} if has_backbones else {"model": "tiny", "backbone": NO_BACKBONE}
    return resolve(given | model, data), data.channels
