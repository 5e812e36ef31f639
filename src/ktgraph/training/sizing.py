"""Fits the backbones, the pool, the cached views and the length of a run to the time that there is."""

import math
import shutil
from collections.abc import Sequence
from typing import Any

from ktgraph.config.options import NO_BACKBONE, RecipeOptions, Settings
from ktgraph.data.dataset import Dataset
from ktgraph.data.related import SMALLEST_PHOTO, seeks_scenes
from ktgraph.devices.limits import host_memory, usable_cores
from ktgraph.graph.graph import Graph
from ktgraph.graph.nodes import Blend
from ktgraph.models.backbones import is_to_be_had
from ktgraph.models.registry import RIDGE, is_head, is_solved
from ktgraph.store.cache import cache_folder
from ktgraph.training.defaults import (
    DEFAULT_HEAD,
    Needs,
    Setup,
    backbone_and_sizes,
    full_length,
    resolve,
    rounded,
)
from ktgraph.training.limits import SMALL_BACKBONE, within_limits

MOST_CACHED_VIEWS = 8
FEWEST_UNLABELLED, FEWEST_STEPS = 100, 200
USEFUL_IMAGES, LOW_SIDE = 300, 128
MOST_SOLVED, SOLVED_PER_CLASS = 2000, 60  # unlabelled images; solving takes the cube of their number
DECODED_PER_SECOND = 1.5e8  # pixels of the originals, on one core
WITH_THUMBNAILS, SCENE_SECONDS = 1.3, 0.002  # times the decoding, and for each photo
PREPARING_SECONDS, TRAINING_SECONDS = 300, 600  # for work that has no budget


def setup_for(
    forms: Sequence[Graph], given: RecipeOptions, data: Dataset, *, has_aux: bool, embeds: bool
) -> Setup:
    """For graphs outside a search. The pool and the length do not depend on them, so methods can be compared."""
    models = [node.network for form in forms for node in form.nodes[1:] if node.network]
    # Where a method leaves its auxiliary model open and there is a backbone, a head is the strongest cheap one.
    takes_head = has_aux and backbone_and_sizes(given, data, models)[0] != NO_BACKBONE
    target = given.get("model", DEFAULT_HEAD)
    head = RIDGE if is_solved(target) or not (is_head(target) or embeds) else DEFAULT_HEAD
    aux = given.get("aux_models", (head,) if takes_head else ())
    setup = resolve({**given, "aux_models": aux}, data, Needs.of(forms, models, embeds=embeds))
    if any(isinstance(form.node(form.target), Blend) for form in forms):
        setup = setup.changed(has_blended_target=True, teaching_size=None)
    setup = fit_pool(within_limits(fit_backbones(setup, data, given), data), data, given)
    settings = setup.settings
    step = setup.costs.pass_seconds(settings.model, settings.batch_size * (3 + 4 * settings.pool_ratio))
    steps = min(full_length(setup, data), rounded(max(FEWEST_STEPS, TRAINING_SECONDS / step)))
    return setup.changed(steps=given.get("steps", steps))


def fit_backbones(setup: Setup, data: Dataset, given: RecipeOptions, seconds: float | None = None) -> Setup:
    """As many of the default backbones as leave time for a useful pool. Only a budget goes below one of them."""
    if not setup.may_change_backbones:
        return setup
    # The more labels there are, the less the pool adds, and a backbone adds as much as ever.
    useful = max(USEFUL_IMAGES - data.own_labels, FEWEST_UNLABELLED)
    names, pool = setup.settings.backbones, min(pool_size(setup.settings, data), useful)
    choices: list[tuple[list[str], dict[str, Any]]] = [
        (names[:count], {}) for count in range(len(names), 0, -1)
    ]
    if seconds and "image_size" not in given and is_head(setup.settings.model):
        size = setup.settings.decoded_size
        choices += [(names[:1], {"image_size": LOW_SIDE, "decoded_size": min(size, (LOW_SIDE, LOW_SIDE))})]
    for chosen, changes in choices:
        fitted = setup.with_backbones(chosen, data, **changes) if chosen != names or changes else setup
        if preparing_seconds(fitted, data, pool) <= (seconds or PREPARING_SECONDS):
            return fitted
    return (
        setup.with_backbones([SMALL_BACKBONE], data) if seconds and is_to_be_had(SMALL_BACKBONE) else fitted
    )


def fit_pool(setup: Setup, data: Dataset, given: RecipeOptions, seconds: float = PREPARING_SECONDS) -> Setup:
    """Choose the number of unlabelled images and of cached views, within `seconds`, the memory and the disk."""
    pixels, wanted = math.prod(setup.models.pixels.shape), pool_size(setup.settings, data)
    view = 2 * sum(each.outputs for each in setup.models.backbone_profiles)
    disk, memory = shutil.disk_usage(cache_folder("images")).free / 2, host_memory() / 4

    def room(views: int) -> int:
        fixed, with_one = (preparing_seconds(setup.changed(draws=views), data, pool) for pool in (0, 1))
        by_bytes = (
            min(disk / (pixels + views * view), memory / max(views * view, 1)) - data.counts["labelled"]
        )
        return int(min((seconds - fixed) / (with_one - fixed), by_bytes))

    fewest = setup.settings.draws
    counts = range(MOST_CACHED_VIEWS, fewest, -1) if view and fewest > 1 else ()
    views = given.get("draws", next((each for each in counts if room(each) >= wanted), fewest))
    most = max(room(views), FEWEST_UNLABELLED)
    if not setup.takes_steps:
        most = min(most, max(MOST_SOLVED, SOLVED_PER_CLASS * len(data.classes)))
    return setup.changed(
        draws=views, pool_size=given.get("pool_size", None if most >= wanted else rounded(most))
    )


def pool_size(settings: Settings, data: Dataset) -> int:
    unlabelled = data.counts["unlabelled"]
    return unlabelled if settings.pool_size is None else min(settings.pool_size, unlabelled)


def preparing_seconds(setup: Setup, data: Dataset, pool: int | None = None) -> float:
    """For decoding and the backbone's features, with nothing cached."""
    counts, settings = data.counts, setup.settings
    # Validation images that are the user's own labels train too, in the end or in other folds.
    training = data.own_labels
    training += pool_size(settings, data) if pool is None else pool
    scored = counts["val"] * (not data.validates_on_labels) + counts["test"]
    decoding = (training + scored) * math.prod(data.native_size) / DECODED_PER_SECOND / usable_cores()
    if seeks_scenes(data.listing, data.options["copies"]) and min(data.native_size) >= SMALLEST_PHOTO:
        decoding = WITH_THUMBNAILS * decoding + (training + scored) * SCENE_SECONDS
    passes = training * settings.draws + scored * settings.scores_features
    return decoding + setup.feature_seconds(passes)
