"""Work leaves other programs the cores that they use."""

import pytest
import torch
from internals import Engine

from ktgraph.devices import limits
from ktgraph.engine.cohort import Cohort


@pytest.fixture
def free_cores(monkeypatch):
    """A machine with four threads, on which each look finds the next of these numbers of cores free."""
    found, now = [], [0.0, 0.0]

    def times():
        now[:] = (
            now[0] - 1,
            now[1] - (found.pop(0) if found else 4),
        )  # backwards, so that a look is always due
        return now[0] - 1, now[1]

    monkeypatch.setattr(limits, "_times", times)
    monkeypatch.setattr(limits, "cpu_count", lambda: 4)
    monkeypatch.delenv("OMP_NUM_THREADS")
    with limits.using_threads(4):
        yield found


@pytest.fixture
def threads_of_steps(monkeypatch):
    seen = []
    monkeypatch.setattr(
        Cohort,
        "advance",
        lambda self, _: [seen.append(torch.get_num_threads()), setattr(self, "step", self.step + 1)],
    )
    return seen


def test_steps_follow_the_free_cores(free_cores, threads_of_steps):
    engine = Engine(model="resnet32", image_size=32, batch_size=64)
    free_cores += [4, 3.9, 2.4, 0.2, 16, 1]
    engine.train("supervised")
    assert threads_of_steps == [4, 4, 2, 1, 4, 1]
    assert torch.get_num_threads() == 4


def test_a_number_that_the_user_set_holds(free_cores, threads_of_steps, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    engine = Engine(model="resnet32", image_size=32, batch_size=64)
    free_cores += [1] * 7
    engine.train("supervised")
    assert set(threads_of_steps) == {4}


def test_small_steps_take_one_thread(free_cores, threads_of_steps):
    Engine().train("fixmatch")
    assert set(threads_of_steps) == {1}
