"""A Gaussian process over graphs, run lengths and seeds, which tells real differences from luck.

A score is the sum of what its graph is worth at its length, of that seed's luck with graphs like it, of a level
that the seed gives every run of that length, and of noise.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, optimize

Array = NDArray[np.float64]
Vectors = NDArray[np.float32]
NEW_SEED = math.nan  # equal to no seed, not even to itself
LINEAR = 0.1  # the share of a graph's worth that is a plain sum over its traits
LEVEL = 0.3  # the variance of a seed's level
WARP = 0.03  # scores this close to the top keep their spacing
FLOOR = 0.3  # this share of the scores, the worst, count as equal
LEAST_NOISE = 0.002  # keeps the covariance positive in single precision
TUNING_STEPS = 25


class Shape(NamedTuple):
    """The natural logarithms of the kernel's settings. Variances are beside that of a graph's worth."""

    reach: float = math.log(20.0)  # the squared distance between traits over which scores stay alike
    length_reach: float = math.log(5.0)  # the same, for the logarithm of a run's length
    luck: float = math.log(0.45)
    noise: float = math.log(0.1)


DOUBTS = np.array([0.7, 0.7, 0.7, 1.0])  # the standard deviation of the prior around each default


@dataclass(frozen=True, eq=False)
class Runs:
    traits: Vectors
    shortness: Array  # the logarithm of how many times shorter than a full run each is
    seeds: Array

    def __getitem__(self, places: NDArray[np.int64]) -> "Runs":
        return Runs(self.traits[places], self.shortness[places], self.seeds[places])


@dataclass(frozen=True, eq=False)
class Belief:
    runs: Runs
    mean: Array
    deviation: Array  # of a graph's worth
    explained: Array

    def __getitem__(self, places: NDArray[np.int64]) -> "Belief":
        return Belief(self.runs[places], self.mean[places], self.deviation[places], self.explained[:, places])


class _Pairs:
    """What the kernel needs to know of each pair of runs, whatever its shape."""

    def __init__(self, one: Runs, other: Runs) -> None:
        width = min(one.traits.shape[1], other.traits.shape[1])  # newer traits add to the distance only
        self.inner = one.traits[:, :width] @ other.traits[:, :width].T
        self.distance = (
            np.square(one.traits).sum(1)[:, None] + np.square(other.traits).sum(1) - 2 * self.inner
        )
        self.apart = np.abs(one.shortness[:, None] - other.shortness).astype(np.float32)
        self.same_seed = one.seeds[:, None] == other.seeds
        self.level = np.float32(LEVEL) * (self.same_seed & (self.apart == 0))

    def kernel(self, shape: Shape) -> Array:
        reach, length_reach, luck, _ = map(math.exp, shape)
        alike = np.exp(self.distance / -reach) + 2 * LINEAR / reach * self.inner
        alike *= np.exp(self.apart / -length_reach) * (1 + np.float32(luck) * self.same_seed)
        return (alike + self.level).astype(float)


class Surrogate:
    def __init__(self, runs: Runs, scores: Array, shape: Shape) -> None:
        self._runs, self._pairs, self._values = runs, _Pairs(runs, runs), _evened(scores, runs.shortness)
        self._fit(shape)

    @property
    def noise(self) -> float:
        return max(math.exp(self.shape.noise), LEAST_NOISE)

    def likeliest_shape(self) -> Shape:
        """A few steps towards the shape under which the scores are most likely."""

        def surprise(settings: Array) -> float:
            return self._fit(Shape(*settings)) + float(np.square((settings - Shape()) / DOUBTS).sum()) / 2

        start = np.array(self.shape)
        options = {"maxfev": TUNING_STEPS, "initial_simplex": np.vstack([start, start + np.diag(DOUBTS)])}
        return Shape(*optimize.minimize(surprise, start, method="Nelder-Mead", options=options).x)

    def belief(self, traits: Vectors, shortness: float = 0.0, seed: float = NEW_SEED) -> Belief:
        """By default, about what a full run scores on average over seeds."""
        runs = Runs(traits, np.full(len(traits), shortness), np.full(len(traits), seed))
        explained = self._whiten(_Pairs(self._runs, runs).kernel(self.shape))
        prior = 1 + 2 * LINEAR / math.exp(self.shape.reach) * np.square(traits).sum(1)
        deviation = np.sqrt((prior - np.square(explained).sum(0)).clip(min=1e-6))
        return Belief(runs, explained.T @ self._residuals, deviation, explained)

    def covariance(self, one: Belief, other: Belief) -> Array:
        return _Pairs(one.runs, other.runs).kernel(self.shape) - one.explained.T @ other.explained

    def _fit(self, shape: Shape) -> float:
        """Returns the negative log-likelihood, with the overall variance at its best."""
        self.shape, covariance = shape, self._pairs.kernel(shape)
        covariance[np.diag_indices_from(covariance)] += self.noise
        self._factor = linalg.cholesky(covariance, lower=True, check_finite=False)
        residuals = self._whiten(self._values)
        scale = math.sqrt(np.square(residuals).mean() + 1e-9)
        self._residuals = residuals / scale
        return len(residuals) * math.log(scale) + float(np.log(self._factor.diagonal()).sum())

    def _whiten(self, values: Array) -> Array:
        return linalg.solve_triangular(self._factor, values, lower=True, check_finite=False)


def _evened(scores: Array, shortness: Array) -> Array:
    """The distance from the top, on a log scale: how badly a poor graph fails says little about the good ones."""
    values = np.empty(len(scores))
    for length in np.unique(shortness):
        at = shortness == length
        kept = scores[at].clip(min=np.quantile(scores[at], FLOOR))
        values[at] = -np.log(kept.max() - kept + WARP)
        values[at] -= values[at].mean()
    return values
