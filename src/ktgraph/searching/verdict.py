"""What a search may claim of its finals, in numbers and in words. It sees validation images only."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ktgraph.analysis.bets import Bet
from ktgraph.analysis.intervals import Right, Validation, gain
from ktgraph.graph.methods import REFERENCE

FEWEST_VALIDATED = 25  # below this, a search could only fit noise


@dataclass(frozen=True)
class Verdict:
    baseline: str
    reference: str | None
    sentence: str
    gain: dict[str, Any] | None


def judge(
    validation: Validation,
    right: Mapping[str, Right],
    known: Mapping[str, str],
    graphs: int,
    bet: Bet,
    delivered: str,
) -> Verdict:
    """`graphs` is how many the search compared, and `delivered` says in words what the bet is."""
    means = {key: round(float((each @ validation.weights).mean()), 12) for key, each in right.items()}
    by_name = {known[key]: key for key in means if key in known}
    baseline, reference = max(by_name.values(), key=means.__getitem__), by_name.get(REFERENCE)
    if too_few(validation):
        sentence = (
            f"There was no search, as {independent(validation)} cannot tell methods apart: it takes "
            f"{FEWEST_VALIDATED}. The model is {delivered}, which is little more than a guess at the best method. "
            "More labels will tell more."
        )
        return Verdict(baseline, reference, sentence, None)
    if not (challenger := next((key for key in bet.ranking if key not in known), None)):
        return Verdict(
            baseline, reference, f"The model is {delivered}. Only known methods were in the finals.", None
        )
    lead, noise = gain(validation, right[challenger], right[baseline], graphs)
    rival, images = (
        f"the best known method, {known[baseline]}",
        f"{len(validation.truth):,} validation images",
    )
    if lead > noise:
        claim = f"beats {rival}, by {100 * lead:.1f} points. With {images}, luck explains {100 * noise:.1f} at most."
    else:
        claim = (
            f"scores {100 * abs(lead):.1f} points {'more' if lead >= 0 else 'less'} than {rival}. With {images}, "
            f"a lead of under {100 * noise:.1f} points can be luck, so no gain is claimed."
        )
    found = {"graph_key": challenger, "lead": lead, "noise": noise, "claimed": bool(lead > noise)}
    return Verdict(
        baseline, reference, f"The model is {delivered}. The leading searched graph {claim}", found
    )


def too_few(validation: Validation) -> bool:
    return len(np.unique(validation.groups)) < FEWEST_VALIDATED


def independent(validation: Validation) -> str:
    groups, images = len(np.unique(validation.groups)), len(validation.truth)
    return f"{images} validation images" + (f" in {groups} groups" if groups < images else "")
