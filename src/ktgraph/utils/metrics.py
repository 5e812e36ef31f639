"""Scores of predicted classes. Each is None where there are no images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.utils.text import quoted

Classes = NDArray[np.int64]
MOST_CONFUSION_CLASSES = 100


def positions(names: Sequence[str], among: Sequence[str]) -> Classes:
    places = {name: place for place, name in enumerate(among)}
    return np.array([places[name] for name in names])


def image_weights(metric: str, truth: Classes) -> NDArray[np.float64]:
    """What each image adds to the score when it is right."""
    if metric == "accuracy":
        return np.full(len(truth), 1 / len(truth))
    counts = np.bincount(truth)
    return 1 / (counts[truth] * np.count_nonzero(counts))


def score(metric: str, truth: Classes, predicted: Classes) -> float | None:
    # Rounded, so that equal counts give equal scores whatever the order of the sum.
    return round(float(image_weights(metric, truth) @ (truth == predicted)), 12) if len(truth) else None


def accuracy(truth: Classes, predicted: Classes) -> float | None:
    return float(np.mean(truth == predicted)) if len(truth) else None


def tally(classes: Sequence[str], truth: Classes, predicted: Classes) -> dict[str, Any]:
    """Each class's recall as [right, total], what it was taken for, and the matrix of true × predicted class."""
    count = len(classes)
    right, total = (
        np.bincount(labels, minlength=count).tolist() for labels in (truth[truth == predicted], truth)
    )
    confusion = None
    if count <= MOST_CONFUSION_CLASSES:
        confusion = np.bincount(truth * count + predicted, minlength=count**2).reshape(count, count).tolist()
    pairs, times = np.unique((truth * count + predicted)[truth != predicted], return_counts=True)
    confusions: dict[str, dict[str, int]] = {}
    for place in np.argsort(-times, kind="stable").tolist():
        one, other = divmod(int(pairs[place]), count)
        confusions.setdefault(classes[one], {})[classes[other]] = int(times[place])
    return {
        "confusions": confusions,
        "recall": {name: [*pair] for name, *pair in zip(classes, right, total, strict=True)},
        "confusion": confusion,
    }


def class_notes(classes: Sequence[str], truth: Classes, predicted: Classes) -> list[str]:
    if not len(never := np.setdiff1d(truth, predicted)):
        return []
    return [
        f"The model never predicts {quoted((classes[number] for number in never.tolist()), 5)} on these images."
    ]
