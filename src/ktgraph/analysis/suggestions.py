"""What a restriction would do, and which restrictions the draws clearly support."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktgraph.analysis.effects import LOW_SHARE, Edf, Factor, Floats, edf, factors, is_low, merit, within
from ktgraph.graph.graph import Graph
from ktgraph.space.space import Space
from ktgraph.store.records import Draws

CONFIDENCE = 0.975  # so pure noise gets a suggestion in about 2.5% of studies, well inside 5%
RESAMPLES = 1000
MIN_TRIALS = 20  # behind a round's draws
ENOUGH_TRIALS = 160  # which usually show the largest effect of a real study
MIN_TRIALS_KEPT = 5  # behind the draws that a restriction keeps
MIN_GAIN = 0.02  # in the share of low-error draws; less is not worth a round
MAX_VALUES_FOR_ALL_SUBSETS = 6
CHUNK = 2_000_000  # resampled scores in memory at once


@dataclass(frozen=True)
class Preview:
    """The draws that a narrower space keeps. If they chose it, they flatter it."""

    combinations: int
    n: int
    low_share: float | None
    edf: Edf
    excluded_leaders: list[str]  # graph keys


@dataclass(frozen=True)
class Suggestion:
    keep: str
    confidence: float
    low_share: float  # of the draws that it keeps; of all draws it is `LOW_SHARE`
    n: int
    combinations: int
    excluded_leaders: list[str] = field(default_factory=list)  # `analyze` fills it in


class Candidate(NamedTuple):
    keep: str
    factor: int
    low_share: float
    contrast: Floats  # over the factor's values: 1 where kept


def preview(draws: Draws, narrower: Space, leaders: Mapping[str, Graph]) -> Preview:
    """`leaders` are graphs by key. One that is outside the space already is not counted as excluded."""
    kept = within(draws, narrower)
    return Preview(
        narrower.combinations,
        int(kept.sum()),
        float(is_low(draws.errors)[kept].mean()) if kept.any() else None,
        edf(draws.errors[kept]),
        excluded(leaders, draws.space, narrower),
    )


def excluded(leaders: Mapping[str, Graph], space: Space, narrower: Space) -> list[str]:
    return [
        key for key, graph in leaders.items() if not narrower.combination(graph) and space.combination(graph)
    ]


def suggest(draws: Draws) -> list[Suggestion]:
    """At most one restriction for each role, the one that most raises the share of low-error draws first.

    Each candidate's evidence is the correlation between its values and low errors. Its confidence is the
    share of bootstrap studies, made with no effects, in which no candidate at all has as much evidence
    (Westfall and Young's maximum statistic). So the number of candidates does not raise the false alarms.
    """
    if not (tested := _tested(draws)):
        return []
    candidates, evidence, chance = tested
    chosen: dict[int, Suggestion] = {}
    for place in np.argsort(-evidence, kind="stable"):
        keep, factor, low_share, _ = candidates[place]
        confidence = float((chance < evidence[place]).sum() / (RESAMPLES + 1))
        if confidence >= CONFIDENCE and low_share >= LOW_SHARE + MIN_GAIN and factor not in chosen:
            narrower = draws.space.keep(keep)
            n = int(within(draws, narrower).sum())
            chosen[factor] = Suggestion(keep, confidence, low_share, n, narrower.combinations)
    return sorted(chosen.values(), key=lambda suggestion: -suggestion.low_share)


def trials_needed(draws: Draws) -> int:
    """About how many graphs a round must draw before its strongest sign, if it is real, gives a suggestion."""
    count, growth = len(np.unique(draws.trials)), 2.0
    if tested := _tested(draws):
        _, evidence, chance = tested
        growth = (np.quantile(chance, CONFIDENCE) / max(evidence.max(), 0.1)) ** 2  # it grows as the root
    return max(ENOUGH_TRIALS, 10 * math.ceil(count * np.clip(growth, 1.5, 4) / 10))


def _tested(draws: Draws) -> tuple[list[Candidate], Floats, Floats] | None:
    trials, first, trial_of = np.unique(draws.trials, return_index=True, return_inverse=True)
    found = factors(draws.space)
    if len(trials) < MIN_TRIALS or not found:
        return None
    counts, low, merits = (
        [each.counts(draws) for each in found],
        is_low(draws.errors),
        merit(draws.errors[first]),
    )
    candidates = [
        candidate
        for place, factor in enumerate(found)
        for candidate in _candidates(factor, place, counts[place], low, trial_of)
    ]
    if not candidates or np.ptp(merits) == 0:
        return None
    return candidates, *_evidence(_design(counts, trial_of), _contrasts(found, candidates), merits)


def _candidates(
    factor: Factor, place: int, counts: NDArray[np.int64], low: Floats, trial_of: NDArray[np.intp]
) -> list[Candidate]:
    """The subsets of the values that keep enough trials to judge. The errors play no part in that."""
    total = len(factor.values)
    sizes = range(1, total) if total <= MAX_VALUES_FOR_ALL_SUBSETS else (1, total - 1)
    drawn = np.ascontiguousarray(counts.T > 0)
    found = []
    for subset in (s for size in sizes for s in itertools.combinations(range(total), size)):
        contrast = np.isin(range(total), subset)
        kept = np.flatnonzero(~drawn[~contrast].any(0))
        if np.count_nonzero(np.bincount(trial_of[kept])) >= MIN_TRIALS_KEPT:
            keep = f"{factor.name}={','.join(factor.values[value] for value in subset)}"
            found.append(Candidate(keep, place, float(low[kept].mean()), contrast.astype(float)))
    return found


def _design(counts: list[NDArray[np.int64]], trial_of: NDArray[np.intp]) -> Floats:
    """Trials × values: how much more than usual each trial's draws took each value.

    A trial is one observation however many draws share it, as they share its noise. It weighs the root of
    their number: at full weight the few small graphs, which take most of the reuse, would drown the rest.
    """
    draws = np.bincount(trial_of)[:, None]
    means = np.stack([np.bincount(trial_of, column) for block in counts for column in block.T], 1) / draws
    weights = np.sqrt(draws)
    return weights * (means - np.average(means, axis=0, weights=weights[:, 0]))


def _contrasts(found: list[Factor], candidates: list[Candidate]) -> Floats:
    """Values × candidates."""
    starts = np.cumsum([0, *(len(factor.values) for factor in found)])
    matrix = np.zeros((starts[-1], len(candidates)))
    for column, candidate in enumerate(candidates):
        matrix[starts[candidate.factor] : starts[candidate.factor + 1], column] = candidate.contrast
    return matrix


def _evidence(design: Floats, contrasts: Floats, merits: Floats) -> tuple[Floats, Floats]:
    """Each candidate's z-score, and the largest z-score of each resample of the trials' merits."""
    variances = np.einsum("vc,vc->c", contrasts, design.T @ design @ contrasts)
    # A choice that changes no graph has no variance between trials, and so no evidence.
    scaled = contrasts / np.sqrt(np.where(variances > 1e-6, variances, np.inf))
    narrow_design, narrow_merits = design.astype(np.float32), merits.astype(np.float32)
    generator = np.random.default_rng(0)
    chance = []
    rows = max(1, CHUNK // len(merits))
    for done in range(0, RESAMPLES, rows):
        shape = min(rows, RESAMPLES - done), len(merits)
        resampled = narrow_merits.take(generator.integers(len(merits), size=shape))
        spread = np.maximum(resampled.std(1), 1e-3 * merits.std())
        chance.append((resampled @ narrow_design @ scaled).max(1) / spread)
    # The margin keeps rounding from breaking ties in a candidate's favour.
    return merits @ design @ scaled / merits.std(), np.concatenate(chance) + 1e-4
