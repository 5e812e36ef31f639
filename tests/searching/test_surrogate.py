"""The surrogate against a Gaussian process written out from its formula, and the traits that it reads."""

import math

import numpy as np
import pytest

import ktgraph
from ktgraph.graph.canonical import canonical
from ktgraph.searching.strategies import surrogate
from ktgraph.searching.strategies.encoding import Traits
from ktgraph.searching.strategies.surrogate import Runs, Shape, Surrogate


def kernel(one, other):
    reach, length_reach, luck, _ = np.exp(Shape())
    (x, short, seed), (y, other_short, other_seed) = one, other
    alike = math.exp(-((x - y) ** 2).sum() / reach) + 2 * surrogate.LINEAR / reach * (x @ y)
    alike *= math.exp(-abs(short - other_short) / length_reach) * (1 + luck * (seed == other_seed))
    return alike + surrogate.LEVEL * (seed == other_seed and short == other_short)


def made_up_runs(generator, count):
    traits = generator.integers(0, 3, (count, 8)).astype(np.float32)
    return Runs(
        traits, np.log(generator.choice([1, 3], count)), generator.integers(0, 3, count).astype(float)
    )


def test_a_belief_is_the_posterior_of_the_plain_formula():
    generator = np.random.default_rng(0)
    runs, asked, scores = made_up_runs(generator, 30), made_up_runs(generator, 5).traits, generator.random(30)
    model = Surrogate(runs, scores, Shape())
    belief = model.belief(asked)

    heard = list(zip(runs.traits, runs.shortness, runs.seeds, strict=True))
    new = [(each, 0.0, math.nan) for each in asked]
    values = np.zeros(30)
    for at in (runs.shortness == 0, runs.shortness > 0):
        floored = np.maximum(scores[at], np.quantile(scores[at], surrogate.FLOOR))
        logs = -np.log(floored.max() - floored + surrogate.WARP)
        values[at] = logs - logs.mean()
    inverse = np.linalg.inv([[kernel(a, b) + model.noise * (a is b) for b in heard] for a in heard])
    across = np.array([[kernel(a, b) for b in heard] for a in new])
    covariance = np.array([[kernel(a, b) for b in new] for a in new]) - across @ inverse @ across.T
    scale = math.sqrt(values @ inverse @ values / 30)

    assert belief.mean == pytest.approx(across @ inverse @ values / scale, abs=1e-4)
    assert model.covariance(belief, belief) == pytest.approx(covariance, abs=1e-4)
    assert belief.deviation**2 == pytest.approx(covariance.diagonal(), abs=1e-4)


def test_one_lucky_score_counts_for_less_than_a_good_neighbourhood():
    generator = np.random.default_rng(1)
    runs = made_up_runs(generator, 200)
    worth = runs.traits[:, :3].sum(1)
    scores = 0.7 + 0.01 * worth + generator.normal(0, 0.01, 200)
    lucky = int(np.flatnonzero((worth == 2) & (runs.shortness == 0))[0])
    scores[lucky] = scores.max() + 0.005
    model = Surrogate(runs, scores, Surrogate(runs, scores, Shape()).likeliest_shape())
    assert worth[model.belief(runs.traits).mean.argmax()] >= 5


def test_graphs_that_train_alike_have_traits_that_lie_close():
    def with_edge(**settings):
        edge = {"loss": "pseudo", "gate": "threshold", "view": "strong"} | settings
        return ktgraph.load_graph("supervised").with_edge("target", "target", **edge)

    graphs = [with_edge(), with_edge(weight=2), with_edge(weight=8), ktgraph.load_graph("distillation")]
    first, *others = Traits().matrix([canonical(graph.with_model("tiny")) for graph in graphs])
    distances = [np.linalg.norm(first - other) for other in others]
    assert 0 < distances[0] < distances[1] < distances[2]
