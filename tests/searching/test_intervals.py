"""Intervals and claims, on simulated models whose true scores are known."""

import numpy as np
import pytest
from scipy.stats import norm

from ktgraph.analysis.bets import Bet
from ktgraph.analysis.intervals import Validation, gain, interval
from ktgraph.searching.verdict import judge

REPEATS = 300


def validation(images, copies=1, rare=0.5):
    truth = (np.arange(images) < rare * images).astype(np.int64)
    return Validation("balanced-accuracy", truth.repeat(copies), np.arange(images).repeat(copies))


def simulate(generator, accuracy, images, graphs=1, seeds=3):
    """Graphs × seeds × images. An image is hard for every model, for one graph, or for one seed."""
    shapes = {
        (images,): 0.6,
        (graphs, 1, images): 0.2,
        (graphs, seeds, images): 0.19,
        (graphs, seeds, 1): 0.01,
    }
    hardness = sum(generator.normal(0, variance**0.5, shape) for shape, variance in shapes.items())
    return hardness < norm.ppf(accuracy)


@pytest.mark.parametrize(
    ("images", "copies", "rare"), [(30, 1, 0.5), (300, 1, 0.5), (300, 1, 0.02), (30, 8, 0.5)]
)
@pytest.mark.parametrize("accuracy", [0.6, 0.95])
def test_the_interval_holds_the_true_score(images, copies, rare, accuracy):
    generator, scored = np.random.default_rng(0), validation(images, copies, rare)
    runs = (simulate(generator, accuracy, images)[0].repeat(copies, 1) for _ in range(REPEATS))
    low, high = np.array([interval(scored, right) for right in runs]).T
    assert np.mean((low <= accuracy) & (accuracy <= high)) >= 0.92
    assert (
        np.mean(high - low) < 1.96 / scored.effective_size**0.5 + 0.15
    )  # the widest binomial one, and seeds


@pytest.mark.parametrize("images", [30, 300])
def test_the_best_of_many_equal_graphs_is_rarely_claimed_as_a_gain(images):
    generator, scored, claims = np.random.default_rng(0), validation(images), 0
    for _ in range(REPEATS):
        right = simulate(generator, 0.7, images, graphs=41, seeds=4)
        searched, finals = right[:, 0].mean(1), right[:, 1:]
        challenger = max(1 + searched[1:].argsort()[-3:], key=lambda graph: finals[graph].mean())
        lead, noise = gain(scored, finals[challenger], finals[0], graphs=40)
        claims += lead > noise
    assert claims <= 0.05 * REPEATS


@pytest.mark.parametrize(("accuracy", "is_claimed"), [(0.95, True), (0.71, False)])
def test_a_clear_gain_is_claimed_and_a_small_one_is_not(accuracy, is_claimed):
    right = {
        k: simulate(np.random.default_rng(0), a, 300)[0] for k, a in (("known", 0.7), ("found", accuracy))
    }
    verdict = judge(
        validation(300), right, {"known": "fixmatch"}, 40, Bet(["found", "known"], {"found": 1}, 0), "it"
    )
    assert verdict.gain["lead"] > 0
    assert verdict.gain["claimed"] == is_claimed == ("no gain is claimed" not in verdict.sentence)


def test_disagreement_between_seeds_is_not_counted_as_fitting_the_images():
    """Their means over seeds vary alike from image to image. Only the first repeats its luck on every seed."""
    scored, baseline = validation(600), np.tile(np.arange(600) % 2 == 0, (3, 1))
    steady, scattered = baseline.copy(), baseline.copy()
    steady[:, :60] ^= True
    for seed in range(3):
        scattered[seed, 180 * seed : 180 * (seed + 1)] ^= True
    assert gain(scored, scattered, baseline, 1000)[1] < 0.7 * gain(scored, steady, baseline, 1000)[1]
