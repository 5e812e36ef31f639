"""From a setup to a trainer: the splits, the augmentations that suit them, and the backbone's features."""

import itertools
import json
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ktgraph.config.images import asked_for
from ktgraph.data.dataset import Dataset
from ktgraph.data.splits import Splits
from ktgraph.engine.clock import Clock
from ktgraph.engine.trainer import LabelSet, Trainer
from ktgraph.graph.nodes import ALL, joined
from ktgraph.inference.loading import has_seen
from ktgraph.inputs.features import FeatureCache
from ktgraph.inputs.invariance import harmful_augmentations
from ktgraph.models.backbones import Backbone
from ktgraph.store.cache import cache_entries
from ktgraph.store.folders import SPLITS
from ktgraph.training.defaults import Setup
from ktgraph.training.screening import without_unrelated
from ktgraph.training.sizing import pool_size, preparing_seconds
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import elapsed


def split(data: Dataset, setup: Setup, splits_of: str | Path | None = None) -> Splits:
    """`splits_of` is a run or study whose images keep their places."""
    if splits_of and not Path(splits_of, SPLITS).is_file():
        raise InputError(f"--keep-splits: {splits_of} is not a run or a study: it has no {SPLITS}.")
    splits = data.split(
        setup.settings.decoded_size,
        preparation=setup.settings.preparation,
        max_unlabelled=setup.settings.pool_size,
        cross_validate=setup.settings.cross_validate,
        previous=json.loads(Path(splits_of, SPLITS).read_bytes()) if splits_of else None,
    )
    by_pixels, scored = (
        data.options["copies"] != "bytes",
        {"validation": splits.validated, "test": splits.test},
    )
    for run, (part, rows) in itertools.product(setup.models.teachers.values(), scored.items()):
        if len(
            leaked := rows[has_seen(run, splits.digests[rows], splits.signatures[rows], by_pixels=by_pixels)]
        ):
            raise InputError(
                f"the teacher {run.folder} was trained on the labels of {len(leaked):,} of this data's {part} "
                f"images, such as {splits.names[leaked[0]]}, so the score would be too high. "
                f"Give the data a {part} split of images that the teacher never saw, or use another teacher."
            )
    if size := setup.settings.teaching_size:
        return replace(splits, for_backbones=data.decoded_again(splits, size, setup.settings.preparation))
    return splits


def harmless(names: Sequence[str], splits: Splits, given: Mapping[str, Any]) -> tuple[str, ...]:
    """The augmentations that keep the classes apart, and those that the user asked for."""
    harmful = harmful_augmentations(splits, set(names) - asked_for(given))
    for name, (one, other) in harmful.items():
        say(
            f"The augmentation {name} is off, as it makes {one!r} and {other!r} alike. To keep it: --augment {name}"
        )
    return tuple(name for name in names if name not in harmful)


def open_trainer(
    setup: Setup,
    splits: Splits,
    clock: Clock,
    label_sets: Sequence[LabelSet] = (),
    others: Sequence[Trainer] = (),
) -> Trainer:
    features = {each.spec.key: _cache(each, setup, splits).fill(clock.tick) for each in setup.backbones}
    if setup.settings.screen_pool and features:
        splits = without_unrelated(splits, features, setup.models.layers)
    return Trainer(setup.models, setup.settings, splits, features, label_sets, others)


def uncached_seconds(setup: Setup, data: Dataset) -> float:
    """What preparing really takes. Only the images can say what is cached, so they are read if anything is."""
    if not cache_entries("features" if setup.backbones else "images"):
        return preparing_seconds(setup, data)
    began, splits = time.monotonic(), split(data, setup)
    missing = max((_cache(each, setup, splits).missing for each in setup.backbones), default=0)
    return time.monotonic() - began + setup.feature_seconds(missing)


def _cache(backbone: Backbone, setup: Setup, splits: Splits) -> FeatureCache:
    training = splits.all_labels.pool if splits.all_labels else np.union1d(splits.labelled, splits.unlabelled)
    scored = np.concatenate([splits.val, splits.test]) if setup.settings.scores_features else training[:0]
    seen = splits if splits.for_backbones is None else replace(splits, images=splits.for_backbones)
    return FeatureCache(backbone, seen, setup.settings, training, scored)


def announce(setup: Setup, data: Dataset) -> None:
    """Print the plan, before any slow work."""
    settings, counts = setup.settings, data.counts
    unlabelled = f"{counts['unlabelled']:,}"
    if pool_size(settings, data) < counts["unlabelled"]:
        unlabelled = f"{settings.pool_size:,} of {unlabelled}"
    labels = f"{counts['labelled']:,} labelled, {counts['val']:,} validation"
    if settings.cross_validate and data.possible_folds > 1:
        labels = f"{counts['labelled'] + counts['val']:,} labelled in {data.possible_folds} folds"
    classes = "{:,} classes at {}×{}".format(len(data.classes), *settings.decoded_size)
    say(f"Data      {classes}: {labels}, {unlabelled} unlabelled, {counts['test']:,} test")
    if setup.backbones:
        views = f", {settings.draws} views of each training image" * (settings.draws > 1)
        say(
            f"Backbone  {', '.join(settings.backbones)} (pretrained) at {settings.image_size} px in "
            f"{settings.backbone_precision}{views}: about {elapsed(preparing_seconds(setup, data))} unless cached"
        )
    if settings.target_backbones != ALL:
        kept = (settings.backbones[int(number) - 1] for number in joined(settings.target_backbones))
        say(f"Limits    the model has {', '.join(kept)} alone, and the other backbones teach it")
    if settings.is_solved:
        say(f"Training  {settings.model}, solved in closed form, {settings.metric}, on {settings.device}")
        return
    say(
        f"Training  {settings.model}, {settings.steps:,} steps, batch {settings.batch_size}, "
        f"pool ratio {settings.pool_ratio}, {settings.optimiser}, lr {settings.lr:g}, "
        f"weight decay {settings.weight_decay:g}, {settings.metric}, seed {settings.seed}, "
        f"{settings.precision} on {settings.device}"
        + ", on growing images" * settings.grow_images
        + (", scored through an EMA" if settings.ema else "")
    )
