"""Steps on made-up images, to time a device or to check it."""

from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.config.images import Preparation, choose_augmentations
from ktgraph.config.options import NO_BACKBONE, Settings
from ktgraph.data.splits import Fold, Splits
from ktgraph.engine.cohort import Cohort
from ktgraph.engine.factory import ModelFactory
from ktgraph.engine.plan import plan_of
from ktgraph.engine.trainer import Trainer
from ktgraph.graph.canonical import canonical
from ktgraph.graph.methods import supervised
from ktgraph.graph.nodes import TARGET
from ktgraph.models.weights import copied

IMAGES, SIDE, STEPS = 8, 16, 3


def trial_cohort(models: ModelFactory, settings: Settings, steps: int) -> Cohort:
    """A target that learns from labels, and from itself on strong views."""
    rows, random = np.arange(IMAGES), np.random.default_rng(0)
    images, none = random.integers(0, 256, (IMAGES, *models.pixels.shape), np.uint8), rows[:0]
    roles: dict[str, Any] = {"labelled": rows, "unlabelled": none, "val": none, "test": none}
    about = images, images[:0], rows.astype(np.uint64), rows % 2, rows
    splits = Splits(tuple(models.classes), *about, **roles, folds=(Fold(rows, rows, none),))
    features: dict[str, NDArray[Any]] = {
        spec.key: np.ones((settings.draws, IMAGES, profile.outputs), np.float32)
        for spec, profile in zip(models.backbones, models.backbone_profiles, strict=True)
    }
    graph = supervised().with_edge(TARGET, TARGET, loss="kl", view="strong").with_model(settings.model)
    plans = [plan_of(canonical(graph))]
    return Trainer(models, settings, splits, features).cohort(plans, 0, settings.seed, steps, 1, {})


@cache
def trial_steps(device: str) -> Tensor:
    """How far a few steps move each weight of a small network."""
    augmentations = choose_augmentations(3, 2 * SIDE, {}, reframes=True)
    images = SIDE, (SIDE, SIDE), Preparation(), augmentations
    settings = Settings("tiny", NO_BACKBONE, *images, 0.01, 5e-4, "fp32", "fp32", device, optimiser="muon")
    cohort = trial_cohort(ModelFactory("ab", (SIDE, SIDE, 3)), settings, STEPS)

    def weights() -> Tensor:
        state = copied(cohort.target_weights(cohort.plans[0]))
        return torch.cat([value.flatten() for name, value in state.items() if "running" not in name])

    before = weights()
    for _ in range(STEPS):
        cohort.advance(STEPS)
    return weights() - before
