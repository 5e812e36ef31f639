"""Choosing the winner from the finals' runs, and saying how sure that is. It sees validation images only."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.analysis.intervals import Validation, gain, interval
from ktgraph.engine.trainer import Trainer
from ktgraph.graph.methods import REFERENCE

FEWEST_VALIDATED = 25  # below this, a search could only fit noise


@dataclass(frozen=True)
class Verdict:
    best: str
    baseline: str
    reference: str | None
    sentence: str
    gain: dict[str, Any] | None


def judge(
    validation: Validation,
    predictions: Mapping[str, NDArray[np.int64]],
    known: Mapping[str, str],
    graphs: int,
    fallback: str,
) -> Verdict:
    """`predictions` are seeds × images for each finalist, and `graphs` is how many the search compared."""
    right = {key: predicted == validation.truth for key, predicted in predictions.items()}
    means = {key: round(float((each @ validation.weights).mean()), 12) for key, each in right.items()}
    by_name = {known[key]: key for key in means if key in known}
    baseline = max(by_name.values(), key=means.__getitem__)
    reference, images = by_name.get(REFERENCE), len(validation.truth)
    if too_few(validation):
        fixed = by_name.get(fallback, baseline)
        low, high = interval(validation, right[fixed])
        sentence = (
            f"There was no search, as {independent(validation)} cannot tell methods apart: it takes "
            f"{FEWEST_VALIDATED}. The model is trained with {known[fixed]}, and its true score may lie anywhere "
            f"from {low:.0%} to {high:.0%}. More labels will tell more."
        )
        return Verdict(fixed, fixed, reference, sentence, None)
    challenger = max((key for key in means if key not in known), key=means.__getitem__, default=None)
    if challenger is None:
        sentence = f"No other graph was in the finals, so the model is trained with {known[baseline]}."
        return Verdict(baseline, baseline, reference, sentence, None)

    lead, noise = gain(validation, right[challenger], right[baseline], graphs)
    claimed = lead > noise
    margin = (
        f"{100 * abs(lead):.1f} points, where the noise on {images:,} validation images is {100 * noise:.1f}"
    )
    if claimed:
        sentence = f"A searched graph beats the best known method, {known[baseline]}, by {margin}."
    else:
        sentence = (
            f"No graph beats the best known method by more than the noise, so the model is trained with "
            f"{known[baseline]}. The best searched graph {'leads' if lead >= 0 else 'trails'} it by {margin}."
        )
    found = {"graph_key": challenger, "lead": lead, "noise": noise, "claimed": bool(claimed)}
    return Verdict(challenger if claimed else baseline, baseline, reference, sentence, found)


def validation_of(trainer: Trainer) -> Validation:
    splits = trainer.splits
    return Validation(
        trainer.settings.metric, splits.labels[splits.validated], splits.groups[splits.validated]
    )


def too_few(validation: Validation) -> bool:
    return len(np.unique(validation.groups)) < FEWEST_VALIDATED


def independent(validation: Validation) -> str:
    groups, images = len(np.unique(validation.groups)), len(validation.truth)
    return f"{images} validation images" + (f" in {groups} groups" if groups < images else "")
