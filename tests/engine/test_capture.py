"""Recording and replaying a step, with a recorder that needs no GPU."""

import pytest
import torch
from internals import Engine, assert_same_weights

from ktgraph.engine import cohort
from ktgraph.engine.capture import WARM_UP_STEPS, Replayed
from ktgraph.engine.step import Batch, Step


class Recorder:
    """As on a GPU, recording executes nothing."""

    def __init__(self, fails=False):
        self.fails, self.warm_ups, self.recordings = fails, 0, 0

    def warm_up(self, run):
        self.warm_ups += 1
        run()

    def record(self, run):
        self.recordings += 1
        if self.fails:
            raise RuntimeError("operation not permitted when stream is capturing\nand more")
        return run


@pytest.mark.parametrize("fails", [False, True])
def test_every_step_runs_once_on_its_own_values_at_fixed_addresses(fails, capsys):
    values, addresses, recorder = [], [], Recorder(fails)

    def step(batch):
        tensors = *batch.inputs.values(), batch.labels, batch.now
        values.append([tensor.item() for tensor in tensors])
        addresses.append(tuple(tensor.data_ptr() for tensor in tensors))

    replayed, rows = Replayed(step, recorder), torch.arange(40).view(10, 4)
    for weak, strong, labels, now in rows:
        replayed(Batch({("weak", "pixels"): weak, ("strong", "pixels"): strong}, labels, now))
    assert values == rows.tolist() == torch.arange(40).view(10, 4).tolist()
    assert len(set(addresses[WARM_UP_STEPS:])) == 1
    assert (recorder.warm_ups, recorder.recordings) == (WARM_UP_STEPS, 1)
    assert ("uncaptured" in capsys.readouterr().err) == fails


def test_gradients_left_by_a_failed_capture_do_not_reach_the_weights(monkeypatch):
    engine = Engine(steps=WARM_UP_STEPS + 3)
    (expected,) = engine.train("mean-teacher")

    class FailingOnce(Step):
        """A capture that fails after its backward pass leaves gradients whose memory was never written."""

        def __init__(self, stacks, *arguments):
            super().__init__(stacks, *arguments)
            self.parameters = [each.value for stack in stacks for each in stack.parameters]
            self.replayed = Replayed(super().__call__, self)

        def __call__(self, batch):
            self.replayed(batch)

        def warm_up(self, run):
            run()

        def record(self, run):
            for parameter in self.parameters:
                parameter.grad = torch.ones_like(parameter)
            raise RuntimeError("the capture failed")

    monkeypatch.setattr(cohort, "Step", FailingOnce)
    assert_same_weights(engine.train("mean-teacher")[0].weights, expected.weights, 0)
