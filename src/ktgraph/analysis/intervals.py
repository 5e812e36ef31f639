"""How far a validation score can be trusted, given which images each seed's model got right."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.utils.metrics import image_weights

Right = NDArray[np.bool_]  # seeds × images
SHARPNESS = 3.0
FALSE_CLAIMS = 0.05
FINALISTS = 6  # the most that the fresh seeds choose among


@dataclass(frozen=True, eq=False)
class Validation:
    metric: str
    truth: NDArray[np.int64]
    groups: NDArray[np.int64]
    tasks: NDArray[np.int64] | None = None  # in order; each counts equally
    left_out: float = 0.0  # the share of the metric that belongs to classes with no image here

    @cached_property
    def parts(self) -> list[slice]:
        """Each task's images."""
        ends = (
            [len(self.truth)]
            if self.tasks is None
            else np.bincount(self.tasks, minlength=1).cumsum().tolist()
        )
        return [slice(start, end) for start, end in itertools.pairwise([0, *ends])]

    @cached_property
    def weights(self) -> NDArray[np.float64]:
        return np.concatenate([image_weights(self.metric, self.truth[part]) for part in self.parts]) / len(
            self.parts
        )

    def score(self, predictions: NDArray[np.int64]) -> float | None:
        # Rounded, so that equal counts give equal scores whatever the order of the sum.
        return round(float(self.weights @ (predictions == self.truth)), 12) if len(self.truth) else None

    def by_task(self, values: NDArray[Any]) -> list[float]:
        return [float(self.weights[part] @ values[part]) * len(self.parts) for part in self.parts]

    def merits(self, margins: NDArray[np.float32]) -> NDArray[np.float64]:
        """Smoother than being right: a near miss counts for almost a half, and a narrow hit for little more."""
        scaled = [margins[part] / (np.abs(margins[part]).mean() + 1e-12) for part in self.parts]
        return (1 + np.tanh(SHARPNESS * np.concatenate(scaled).astype(float))) / 2

    def squares(self, values: NDArray[np.float64]) -> float:
        """The images of a group stand or fall together."""
        return float(np.square(self.by_group(values)).sum())

    def by_group(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        """What each group adds to the weighted mean."""
        return np.bincount(self._group_numbers, self.weights * values).astype(float)

    @cached_property
    def _group_numbers(self) -> NDArray[np.intp]:
        return np.unique(self.groups, return_inverse=True)[1]

    @property
    def effective_size(self) -> float:
        """Kish's: how many independent, equally weighted images would tell as much."""
        return 1 / self.squares(np.ones(len(self.truth)))


def interval(validation: Validation, right: Right) -> tuple[float, float]:
    """95%: Wilson's interval for the images, widened by Student's for the seeds.

    A class that no image validates could have any recall.
    """
    scores = right @ validation.weights
    mean, z = min(float(scores.mean()), 1.0), NormalDist().inv_cdf(0.975)
    pull = z**2 / validation.effective_size
    centre = (mean + pull / 2) / (1 + pull)
    half = math.sqrt(pull * mean * (1 - mean) + pull**2 / 4) / (1 + pull)
    seeds = _seed_margin(scores, 0.975)
    low, high = (
        mean - math.hypot(mean - (centre - half), seeds),
        mean + math.hypot(centre + half - mean, seeds),
    )
    return max(0.0, low) * (1 - validation.left_out), 1 - max(0.0, 1 - high) * (1 - validation.left_out)


def gain(validation: Validation, right: Right, baseline: Right, graphs: int) -> tuple[float, float]:
    """The lead over the baseline, and the noise that it must exceed to count.

    Fresh seeds undo a lucky seed, but not a graph that was picked because it suits these very images. So the
    share of the noise that every seed repeats is corrected for all the `graphs` that competed (Bonferroni).
    """
    difference = right.astype(float) - baseline
    leads = difference @ validation.weights
    lead = float(leads.mean())
    seeds, by_image = len(leads), difference.mean(0) - lead
    # Where seeds disagree about an image, the search cannot have fitted it.
    scatter = sum(
        validation.squares(row - own - by_image) for row, own in zip(difference, leads, strict=True)
    )
    fresh = min(scatter / max(seeds * (seeds - 1), 1), validation.squares(by_image))
    # One image each way is added, as a few images on which two models agree do not prove that they always do.
    repeated = validation.squares(by_image) - fresh + 2 / validation.effective_size**2
    images = NormalDist().inv_cdf(1 - FALSE_CLAIMS / max(graphs, 1)) * math.sqrt(repeated)
    chance = NormalDist().inv_cdf(1 - FALSE_CLAIMS / min(max(graphs, 1), FINALISTS)) * math.sqrt(fresh)
    return lead, math.hypot(images, max(chance, _seed_margin(leads, 1 - FALSE_CLAIMS)))


def _seed_margin(values: NDArray[np.float64], level: float) -> float:
    if len(values) < 2:
        return 0.0
    from scipy.special import stdtrit

    return float(stdtrit(len(values) - 1, level) * values.std(ddof=1) / math.sqrt(len(values)))
