"""How long decoding and the backbone's features will take, and how many images and views fit a given time."""

import shutil
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from ktgraph.data import Dataset
from ktgraph.storage import cache_folder
from ktgraph.training.defaults import FEWEST_DRAWS, full_length, rounded
from ktgraph.training.hardware import memory_bytes, usable_cores
from ktgraph.training.workshop import Workshop

MOST_DRAWS = 8
FEWEST_UNLABELLED = 100
DECODED_PER_SECOND = 1.5e8  # pixels of the originals, on one core
PREPARING_SECONDS, TRAINING_SECONDS = 300, 600  # for work that has no budget
FEWEST_STEPS = 200


def fit_to_time(workshop: Workshop, data: Dataset, given: Mapping[str, Any]) -> None:
    """The pool and the length of a run outside a search. Neither depends on the graph, so methods can be compared."""
    fit_pool(workshop, data, given, PREPARING_SECONDS)
    if "steps" not in given:
        settings = workshop.settings
        step = workshop.pass_seconds(settings.model, settings.batch_size * (3 + 4 * settings.pool_ratio))
        steps = min(full_length(workshop, data), rounded(max(FEWEST_STEPS, TRAINING_SECONDS / step)))
        workshop.settings = replace(settings, steps=steps)


def pool_size(workshop: Workshop, data: Dataset) -> int:
    most, unlabelled = workshop.settings.pool_size, data.counts["unlabelled"]
    return unlabelled if most is None else min(most, unlabelled)


def preparing_seconds(workshop: Workshop, data: Dataset) -> float:
    """With nothing cached."""
    return _seconds(workshop, data, pool_size(workshop, data), workshop.settings.draws)


def fit_pool(workshop: Workshop, data: Dataset, given: Mapping[str, Any], seconds: float) -> None:
    """Choose the number of unlabelled images and of cached views, within `seconds`, the memory and the disk."""
    settings, counts = workshop.settings, data.counts
    pixels = settings.decoded_size[0] * settings.decoded_size[1] * data.channels
    view = 2 * workshop.backbone_profile.outputs if workshop.backbone else 0
    disk, memory = shutil.disk_usage(cache_folder("images")).free / 2, memory_bytes(torch.device("cpu")) / 4

    def room(draws: int) -> int:
        fixed = _seconds(workshop, data, 0, draws)
        by_time = (seconds - fixed) / (_seconds(workshop, data, 1, draws) - fixed)
        by_bytes = min(disk / (pixels + draws * view), memory / max(draws * view, 1)) - counts["labelled"]
        return int(min(by_time, by_bytes))

    wanted = pool_size(workshop, data)
    fitting = (
        draws for draws in range(MOST_DRAWS, FEWEST_DRAWS, -1) if workshop.backbone and room(draws) >= wanted
    )
    draws = given.get("draws", next(fitting, FEWEST_DRAWS))
    most = max(room(draws), FEWEST_UNLABELLED)
    size = given.get("pool_size", None if most >= wanted else rounded(most))
    workshop.settings = replace(settings, draws=draws, pool_size=size)


def _seconds(workshop: Workshop, data: Dataset, pool: int, draws: int) -> float:
    counts, (height, width) = data.counts, data.native_size
    # Validation images that are the user's own labels train too, in the end or in other folds.
    training = counts["labelled"] + counts["val"] * data.validates_on_labels + pool
    scored = counts["val"] * (not data.validates_on_labels) + counts["test"]
    decoding = (training + scored) * height * width / DECODED_PER_SECOND / usable_cores()
    if not workshop.backbone:
        return decoding
    is_head = workshop.model(workshop.settings.model).reads != "pixels"
    return decoding + workshop.feature_seconds(training * draws + scored * is_head)
