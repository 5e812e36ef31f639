"""Muon and AdamW against PyTorch's own, and in stacks and resumed runs."""

from types import SimpleNamespace

import pytest
import torch
from internals import Engine, assert_same_weights

from ktgraph.engine import optimisers
from ktgraph.engine.optimisers import OPTIMISERS, Moment, Parameter

LR, DECAY = 0.1, 5e-4
SETTINGS = SimpleNamespace(weight_decay=DECAY, precision="fp32")


def after_steps(name, shape, reference, depth=None):
    """Our weights, and those of the optimiser that `reference` makes, on the same gradients."""
    random = torch.Generator().manual_seed(0)
    ours = torch.randn(shape, generator=random)
    theirs, state = ours.clone().flatten(min(1, ours.ndim - 1)), [ours * 0 for _ in OPTIMISERS[name].slots]
    optimiser = reference([theirs])
    for step in range(4):
        ours.grad = torch.randn(shape, generator=random)
        theirs.grad = ours.grad.clone().view_as(theirs)
        now = Moment(*torch.tensor([0.0, 1.0, 0.0, step]))
        OPTIMISERS[name].update([Parameter(ours, state, 1, depth)], torch.tensor(LR), now, SETTINGS)
        optimiser.step()
    return ours.view_as(theirs), theirs


@pytest.mark.parametrize(
    ("shape", "depth", "share"), [((6, 5), None, 1), ((6, 5), 0.0, 0.05), ((6,), 1.0, 1)]
)
def test_adamw_is_torchs_with_a_rate_for_each_depth(shape, depth, share):
    rates = {"lr": 0.01 * LR * share, "weight_decay": 100 * DECAY * (len(shape) > 1)}
    torch.testing.assert_close(
        *after_steps("adamw", shape, lambda each: torch.optim.AdamW(each, **rates), depth)
    )


def test_muon_moves_filters_as_torchs_does():
    rule = {"lr": LR * optimisers.MUON_RATE, "weight_decay": optimisers.MUON_DECAY * DECAY, "momentum": 0.9}
    found = after_steps("muon", (8, 4, 3, 3), lambda each: torch.optim.Muon(each, ns_steps=4, **rule))
    torch.testing.assert_close(*found, atol=2e-3, rtol=0)  # torch's iterates in bf16


@pytest.mark.parametrize("name", ["muon", "adamw"])
def test_a_graph_trains_alike_alone_in_a_stack_and_resumed(name):
    engine, methods = Engine(optimiser=name, lr=0.01), ("supervised", "mutual-learning", "distillation")
    together, resumed = engine.train(*methods), engine.train_apart_from(3, *methods)
    for method, *outcomes in zip(methods, together, resumed, strict=True):
        for outcome in outcomes:
            assert_same_weights(outcome.weights, engine.train(method)[0].weights, 2e-3)
