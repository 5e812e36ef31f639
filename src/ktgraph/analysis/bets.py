"""The best bet among some graphs: the evidence of the validation images, weighed against a prior.

Each graph has a true lead, about which the prior is a normal distribution. Its measured lead is that plus noise,
which is large with few images, and which graphs share as far as they err on the same images.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.analysis.intervals import Validation
from ktgraph.store.manifests import Belief

Floats = NDArray[np.float64]
UNKNOWN_LEAD, UNKNOWN_SPREAD = -0.01, 0.02  # of a graph that the prior has not met
OWN_SPREAD = 0.005  # of any graph, beyond what the prior's tasks showed
LEAST_NOISE = 0.002
EVENNESS = 0.01  # a graph that is expected to trail by this has 1/e of the leader's share in a blend
SMALLEST_SHARE = 0.1  # of the leader's


@dataclass(frozen=True)
class Bet:
    ranking: list[str]  # by expected lead
    shares: dict[str, float]  # of the blend's members, the largest first
    flattery: float  # how much of their score is the luck that they were chosen for


def place_bet(
    validation: Validation,
    merits: Mapping[str, NDArray[Any]],
    right: Mapping[str, NDArray[Any]],
    belief: Belief,
    known: Collection[str],
    blendable: Collection[str],
    most: int,
) -> Bet:
    """`merits` and `right` are seeds × images for each graph. A blend has up to `most` that are `blendable`."""
    keys = list(merits)
    mean, covariance = _prior(keys, belief, known)
    _, expected = _leads(validation, np.stack([merits[key] for key in keys], 1), mean, covariance)
    ranking = [keys[place] for place in np.argsort(-expected.round(12), kind="stable")]
    worth = dict(zip(keys, np.exp((expected - expected.max()) / EVENNESS).tolist(), strict=True))
    members = [key for key in ranking if key in blendable and worth[key] >= SMALLEST_SHARE][:most]
    members = members if ranking[0] in members else ranking[:1]
    shares = {key: worth[key] / sum(map(worth.__getitem__, members)) for key in members}

    # What the members lead by in accuracy, beyond what they should be expected to, is luck. The graphs that were
    # not picked for their scores give the level.
    measured, expected = _leads(validation, np.stack([right[key] for key in keys], 1), mean, covariance)
    luck, unsearched = (
        measured - expected,
        [key in known or (key in belief.keys and not belief.rivals) for key in keys],
    )
    luck -= luck[unsearched].mean()
    return Bet(
        ranking, shares, max(0.0, float(sum(luck[keys.index(key)] * share for key, share in shares.items())))
    )


def _prior(keys: list[str], belief: Belief, known: Collection[str]) -> tuple[Floats, Floats]:
    mean = np.array([0.0 if key in known and not belief.graphs else UNKNOWN_LEAD for key in keys])
    covariance = np.diag([0.0 if key in belief.keys else UNKNOWN_SPREAD**2 for key in keys])
    if met := [place for place, key in enumerate(keys) if key in belief.keys]:
        theirs = [belief.keys.index(keys[place]) for place in met]
        mean[met] = np.array(belief.mean)[theirs]
        covariance[np.ix_(met, met)] = np.array(belief.covariance)[np.ix_(theirs, theirs)]
    return mean, covariance + OWN_SPREAD**2 * np.eye(len(keys))


def _leads(
    validation: Validation, values: NDArray[Any], mean: Floats, covariance: Floats
) -> tuple[Floats, Floats]:
    """Each graph's measured score, and its expected lead. `values` are seeds × graphs × images."""
    by_seed, by_image = values @ validation.weights, values.mean(0)
    measured = by_seed.mean(0)
    totals = np.stack([validation.by_group(each) for each in by_image - measured[:, None]])
    seeds = (
        (by_seed - by_seed.mean(1, keepdims=True)).var(0, ddof=1).mean() / len(values)
        if len(values) > 1
        else 0
    )
    # One image each way is added, as graphs that agree on a few images need not on others.
    noise = totals @ totals.T + (2 / validation.effective_size**2 + seeds + LEAST_NOISE**2) * np.eye(
        len(mean)
    )
    # The task's own level could be anything, which is the 1 that all pairs share.
    return measured, mean + covariance @ np.linalg.solve(
        covariance + noise + 1, measured - measured.mean() - mean
    )
