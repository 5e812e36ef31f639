"""Fits the pool, the cached views and the length of a run to the time that there is."""

import math
import shutil
from collections.abc import Sequence

from ktgraph.config.options import FEWEST_CACHED_VIEWS, NO_BACKBONE, RecipeOptions, Settings
from ktgraph.data.dataset import Dataset
from ktgraph.devices.limits import host_memory, usable_cores
from ktgraph.graph.graph import Graph
from ktgraph.models.registry import find_model
from ktgraph.store.cache import cache_folder
from ktgraph.training.defaults import DEFAULT_HEAD, Setup, backbone_and_sizes, full_length, resolve, rounded

MOST_CACHED_VIEWS = 8
FEWEST_UNLABELLED, FEWEST_STEPS = 100, 200
DECODED_PER_SECOND = 1.5e8  # pixels of the originals, on one core
PREPARING_SECONDS, TRAINING_SECONDS = 300, 600  # for work that has no budget


def setup_for(
    forms: Sequence[Graph], given: RecipeOptions, data: Dataset, *, has_aux: bool, embeds: bool
) -> Setup:
    """For graphs outside a search. The pool and the length do not depend on them, so methods can be compared."""
    models = [node.network for form in forms for node in form.nodes[1:] if node.network]
    # Where a method leaves its auxiliary model open and there is a backbone, a head is the strongest cheap one.
    takes_head = has_aux and backbone_and_sizes(given, data, models)[0] != NO_BACKBONE
    aux = given.get("aux_models", (DEFAULT_HEAD,) if takes_head else ())
    setup = fit_pool(resolve({**given, "aux_models": aux}, data, models, embeds=embeds), data, given)
    settings = setup.settings
    step = setup.costs.pass_seconds(settings.model, settings.batch_size * (3 + 4 * settings.pool_ratio))
    steps = min(full_length(settings, data), rounded(max(FEWEST_STEPS, TRAINING_SECONDS / step)))
    return setup.changed(steps=given.get("steps", steps))


def fit_pool(setup: Setup, data: Dataset, given: RecipeOptions, seconds: float = PREPARING_SECONDS) -> Setup:
    """Choose the number of unlabelled images and of cached views, within `seconds`, the memory and the disk."""
    pixels, wanted = math.prod(setup.models.pixels.shape), pool_size(setup.settings, data)
    view = 2 * backbone.outputs if (backbone := setup.models.backbone_profile) else 0
    disk, memory = shutil.disk_usage(cache_folder("images")).free / 2, host_memory() / 4

    def room(views: int) -> int:
        fixed, with_one = (preparing_seconds(setup.changed(draws=views), data, pool) for pool in (0, 1))
        by_bytes = (
            min(disk / (pixels + views * view), memory / max(views * view, 1)) - data.counts["labelled"]
        )
        return int(min((seconds - fixed) / (with_one - fixed), by_bytes))

    counts = range(MOST_CACHED_VIEWS, FEWEST_CACHED_VIEWS, -1) if backbone else ()
    views = given.get("draws", next((each for each in counts if room(each) >= wanted), FEWEST_CACHED_VIEWS))
    most = max(room(views), FEWEST_UNLABELLED)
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
    training = counts["labelled"] + counts["val"] * data.validates_on_labels
    training += pool_size(settings, data) if pool is None else pool
    scored = counts["val"] * (not data.validates_on_labels) + counts["test"]
    decoding = (training + scored) * math.prod(data.native_size) / DECODED_PER_SECOND / usable_cores()
    passes = training * settings.draws + scored * find_model(settings.model).is_head
    return decoding + setup.feature_seconds(passes)
