"""What a model's answers on some images come to: its mistakes, its coverage, and whether the images have changed."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.models.familiarity import MOST, USUAL
from ktgraph.utils.hashing import Indices

THRESHOLDS = (0.0, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.85, 0.9, 0.95, 0.98, 0.99)
# A change is reported above these shares, if chance does not explain them.
MANY_UNKNOWN, MANY_UNUSUAL, STANDARD_ERRORS = 0.1, 0.35, 3.0
FEWEST_COMPARED = 30  # images, for the slighter sign

Floats = NDArray[np.floating[Any]]


def mistakes(
    paths: Sequence[str], classes: Sequence[str], truth: Indices, predicted: Indices, confidence: Floats
) -> list[dict[str, Any]]:
    """The most confident first."""
    wrong = np.flatnonzero(truth != predicted)
    return [
        {
            "path": paths[row],
            "truth": classes[truth[row]],
            "label": classes[predicted[row]],
            "confidence": round(float(confidence[row]), 7),
        }
        for row in wrong[np.argsort(-confidence[wrong], kind="stable")].tolist()
    ]


def coverage(right: NDArray[np.bool_], confidence: Floats) -> list[dict[str, float]]:
    """For each threshold that some images reach: their share, and how many of them are right."""
    return [
        {"threshold": threshold, "share": float(kept.mean()), "accuracy": float(right[kept].mean())}
        for threshold in THRESHOLDS
        if (kept := confidence >= threshold).any()
    ]


def change_notes(images: int, unusual: int, unknown: int, kind: str = "images") -> list[str]:
    def is_many(count: int, many: float, usual: float) -> bool:
        chance = usual * images + STANDARD_ERRORS * math.sqrt(usual * (1 - usual) * images)
        return count > max(many * images, chance, 2)

    if is_many(unknown, MANY_UNKNOWN, 1 - MOST):
        sign = f"{unknown:,} of the {images:,} {kind} are unknown: they are like none that the model learned from"
    elif images >= FEWEST_COMPARED and is_many(unusual, MANY_UNUSUAL, 1 - USUAL):
        sign = (
            f"{unusual / images:.0%} of the {images:,} {kind} are unusual for this model, where at most "
            f"{1 - USUAL:.0%} should be"
        )
    else:
        return []
    return [f"{sign}. The images have changed, so its score and its confidences may not hold on them."]
