import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ktgraph.analysis.effects import MAX_CORNERS, edf, effects, factors, is_low, merit, within
from ktgraph.space.named import load_space
from ktgraph.space.space import Space
from ktgraph.store.records import Draws

tied_errors = st.lists(st.integers(0, 10), min_size=1, max_size=40).map(lambda tenths: np.array(tenths) / 10)


def test_the_edf_steps_up_at_each_error():
    assert edf(np.array([0.3, 0.1, 0.3, 0.2])) == [(0.1, 0.25), (0.2, 0.5), (0.3, 1.0)]
    assert edf(np.array([])) == []


def test_a_long_edf_keeps_exact_corners_and_both_ends():
    errors = np.random.default_rng(0).random(5000).round(6)
    corners = edf(errors)
    assert len(corners) <= MAX_CORNERS
    assert (corners[0][0], corners[-1]) == (errors.min(), (errors.max(), 1))
    assert all(share == pytest.approx((errors <= error).mean()) for error, share in corners)


@given(tied_errors)
def test_a_quarter_is_low_however_errors_tie(errors):
    for scores, mean in ((is_low(errors), 0.25), (merit(errors), 0.5)):
        assert scores.mean() == pytest.approx(mean)
        assert (np.diff(scores[np.argsort(errors)]) <= 1e-9).all()


def test_a_role_pools_its_nodes():
    space = Space("two", {"aux1.model": ("a", "b"), "aux2.model": ("a", "b")})
    choices = np.array([[0, 0], [0, 1], [1, 0], [1, 1]], np.uint8)
    draws = Draws(space, 10, choices, np.array([0.1, 0.2, 0.3, 0.4]), np.arange(4))
    (effect,) = effects(draws)
    assert (effect.choice, effect.size) == ("aux.model", 0.5)
    assert effect.values[0].edf == [(0.1, 0.5), (0.2, 0.75), (0.3, 1.0)]
    assert within(draws, space.keep("aux.model=b")).tolist() == [False, False, False, True]


def test_settled_roles_are_left_out_and_uneven_ones_split():
    space = load_space("collaborative", keep=["aux.model=wrn28_2", "label-to-aux1.gate=through,cutoff"])
    names = [factor.name for factor in factors(space)]
    assert {"label-to-aux1.gate", "label-to-aux2.gate", "aux-to-aux.gate"} <= set(names)
    assert not {"aux.model", "label-to-aux.gate"} & set(names)
