"""The bet among finalists, on made-up answers whose truth is known."""

import numpy as np
import pytest

from ktgraph.analysis.bets import place_bet
from ktgraph.analysis.intervals import Validation
from ktgraph.store.manifests import Belief

FAVOURS_A = Belief(keys=["a", "b"], mean=[0.02, -0.02], covariance=[[4e-4, 0], [0, 4e-4]], graphs=[{}])


def bet(right, belief=FAVOURS_A, known=("a",), blendable=(), most=5):
    images = len(next(iter(right.values())))
    validation = Validation("accuracy", np.zeros(images, int), np.arange(images))
    right = {key: np.asarray(each)[None] for key, each in right.items()}
    return place_bet(validation, right, right, belief, known, blendable, most)


@pytest.mark.parametrize(("images", "winner"), [(20, "a"), (2000, "b")])
def test_a_lead_outweighs_the_prior_only_with_enough_images(images, winner):
    place = np.arange(images) % 20
    assert bet({"a": place < 14, "b": (place > 0) & (place < 16)}).shares == {winner: 1}


def test_leaders_are_blended_and_a_clear_loser_is_not():
    place = np.arange(1000) % 100
    right = {"a": place < 80, "b": place < 81, "c": place < 80, "bad": place < 60}
    shares = bet(right, Belief(), known=right, blendable=right).shares
    assert list(shares) == ["b", "a", "c"]
    assert sum(shares.values()) == pytest.approx(1)
    assert list(bet(right, Belief(), known=right, blendable=right, most=2).shares) == ["b", "a"]
    assert list(bet(right, Belief(), known=right, blendable=["a", "c"]).shares) == ["b"]


def test_the_luck_of_being_the_best_of_many_is_given_back():
    generator, raw, corrected = np.random.default_rng(0), [], []
    for _ in range(150):
        answers = generator.random((203, 300)) < 0.7
        picked = answers[3:][np.argsort(-answers[3:].mean(1))[:4]]
        right = dict(zip("abcdefg", [*answers[:3], *picked], strict=True))
        found = bet(right, Belief(), known="abc")
        raw.append(right[found.ranking[0]].mean())
        corrected.append(raw[-1] - found.flattery)
    assert np.mean(raw) > 0.74
    assert np.mean(corrected) == pytest.approx(0.7, abs=0.025)
