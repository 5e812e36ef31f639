from dataclasses import replace

import numpy as np
import pytest
from made_up_study import made_up_draws, with_pure_noise

from ktgraph.analysis.suggestions import MIN_TRIALS, preview, suggest
from ktgraph.graph.canonical import canonical
from ktgraph.graph.methods import mutual_learning, supervised
from ktgraph.space.named import load_space

SPACE = load_space("collaborative")


@pytest.fixture(scope="module")
def draws():
    return made_up_draws(SPACE, 3000, seed=0)


def test_planted_effects_come_in_order_of_size(draws):
    found = suggest(draws)
    assert [suggestion.keep for suggestion in found] == [
        "aux.model=wrn28_2",
        "label-to-aux.gate=through",
        "aux-to-target.gate=through,positive_linear",
    ]
    assert [suggestion.combinations for suggestion in found] == [19_683, 8_748, 34_992]


def test_the_order_follows_the_sizes_and_not_the_space():
    planted = {"target-to-aux.gate=cutoff": 0.04, "label-to-aux.gate=positive_linear": 0.02}
    assert [found.keep for found in suggest(made_up_draws(SPACE, 2000, 1, planted))] == list(planted)


@pytest.mark.parametrize(
    ("space", "count", "levels"),
    [
        (load_space("semi-supervised", nodes=5), 150, None),
        (load_space("semi-supervised"), 40, 4),
        (load_space("collaborative", nodes=2), 1500, None),
    ],
    ids=["many choices", "few draws with ties", "heavy reuse"],
)
def test_pure_noise_rarely_gets_a_suggestion(space, count, levels):
    draws = made_up_draws(space, count, seed=0)
    assert len(set(draws.trials)) >= MIN_TRIALS
    assert np.mean([bool(suggest(with_pure_noise(draws, seed, levels))) for seed in range(200)]) <= 0.05


def test_drawing_the_same_graphs_again_adds_no_confidence():
    draws = made_up_draws(SPACE, 100, seed=2)
    tiled = {name: np.concatenate([getattr(draws, name)] * 20) for name in ("choices", "errors", "trials")}
    once, again = ([(s.keep, s.confidence) for s in suggest(d)] for d in (draws, replace(draws, **tiled)))
    assert once
    assert once == again


def test_too_few_or_equal_errors_give_nothing(draws):
    assert suggest(made_up_draws(SPACE, 0, 0)) == []
    assert suggest(made_up_draws(SPACE, MIN_TRIALS - 1, 0, {"label-to-target.gate=through": 0.2})) == []
    assert suggest(replace(draws, errors=np.full(len(draws.errors), 0.3))) == []


def test_only_leaders_that_the_restriction_removes_are_named(draws):
    graphs = {"alone": supervised(), "small": mutual_learning("resnet32"), "outside": mutual_learning("tiny")}
    leaders = {key: canonical(graph.with_model("resnet32")) for key, graph in graphs.items()}
    best = suggest(draws)[0]
    seen = preview(draws, SPACE.keep(best.keep), leaders)
    assert (seen.n, seen.low_share, seen.excluded_leaders) == (best.n, best.low_share, ["small"])
