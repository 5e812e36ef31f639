"""The index of cells, against comparing every pair."""

import numpy as np
import pytest

from ktgraph.data.images.alignment import unit
from ktgraph.data.images.cells import CellIndex


def random_rows(count, seed=0):
    return unit(np.random.default_rng(seed).standard_normal((count, 16), np.float32))


@pytest.mark.parametrize("count", [3, 1500])
def test_few_rows_give_the_exact_neighbours(count):
    rows, queries = random_rows(count), random_rows(700, 1)
    keys, cosines = CellIndex(rows).nearest(3 * queries, 3)
    np.testing.assert_array_equal(keys, np.argsort(-queries @ rows.T)[:, :3])
    np.testing.assert_allclose(cosines, (queries[:, None] * rows[keys]).sum(2), atol=1e-5)


def test_a_near_copy_is_found_among_many():
    rows = random_rows(30_000)
    keys, _ = CellIndex(rows).nearest(rows[:1000] + 0.2 * random_rows(1000, 1), 1)
    assert (keys[:, 0] == np.arange(1000)).mean() > 0.98


def test_a_crowd_of_equal_rows_hides_no_other_and_missing_neighbours_are_marked():
    rows = np.concatenate([random_rows(1).repeat(20_000, 0), np.zeros((50, 16), "f4"), random_rows(500, 1)])
    index = CellIndex(rows)
    assert (index.nearest(rows[[0, *range(-500, 0)]], 1)[1] > 0.999).all()
    assert CellIndex(rows[-2:]).nearest(rows[-1:], 3)[1][0, 2] == -1
