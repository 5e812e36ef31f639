"""A node's weights depend only on its upstream subgraph, the data and the seed."""

import random

import pytest
import samples
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from internals import Engine, assert_same_weights, with_dropout
from made_up_graphs import disguises, graphs
from torch.utils._python_dispatch import TorchDispatchMode

import ktgraph

METHODS = list(ktgraph.known_methods())


def test_a_disguise_trains_to_identical_weights(tmp_path_factory):
    ktgraph.register_model(with_dropout)
    data = ktgraph.load_data(samples.splits(val=3, test=3))

    @settings(max_examples=12, derandomize=True, database=None, deadline=None)
    @given(graphs(models=("tiny", "with_dropout")), st.data())
    def check(graph, drawn):
        one, other = (
            ktgraph.train(each, data, out=tmp_path_factory.mktemp("run"), **samples.QUICK | {"steps": 3})
            for each in (graph, drawn.draw(disguises(graph)))
        )
        assert one.result["graph_key"] == other.result["graph_key"]
        assert samples.identical(samples.weights(one.folder), samples.weights(other.folder))

    check()


def assert_cohort_matches_alone(engine):
    generator = random.Random(0)
    members = list(METHODS)
    for name, count in (("extended", 6), ("self-supervised", 4)):
        space = ktgraph.load_space(name, nodes=3, aux_models=[engine.settings.model, "ema"])
        members += filter(None, (space.graph(space.draw(generator)) for _ in range(count)))
    for graph, together in zip(members, engine.train(*members), strict=True):
        (alone,) = engine.train(graph)
        assert_same_weights(together.weights, alone.weights)
        for edge, same in zip(together.history["edges"], alone.history["edges"], strict=True):
            assert edge["mean_loss"] == pytest.approx(same["mean_loss"], rel=5e-3, abs=1e-5)


def test_a_cohort_of_stacked_nodes_matches_each_graph_alone(reading):
    assert_cohort_matches_alone(Engine(**reading, steps=4, lr=0.01))


def test_a_cohort_with_dropout_matches_each_graph_alone():
    assert_cohort_matches_alone(Engine(model=with_dropout, steps=4))


def test_a_diverging_member_harms_no_other(reading):
    @ktgraph.register_loss
    def explosive(source, receiver, temperature):
        return receiver.sum(-1) * float("inf")

    engine = Engine(**reading, lr=0.01)
    wild = ktgraph.load_graph("supervised").with_edge("target", "target", loss="explosive", view="weak")
    before, diverged, after = engine.train("pi-model", wild, "pseudo-label")
    assert [each.diverged for each in (before, diverged, after)] == [False, True, False]
    assert_same_weights(before.weights, engine.train("pi-model")[0].weights)
    assert_same_weights(after.weights, engine.train("pseudo-label")[0].weights)


def test_the_seed_alone_decides_and_the_global_generator_is_left_alone(empty_cache):
    def trained(seed, global_seed):
        ktgraph.clear_cache()
        before = torch.manual_seed(global_seed).get_state()
        (outcome,) = Engine(model=with_dropout, seed=seed).train("noisy-student")
        assert torch.equal(torch.get_rng_state(), before)
        return outcome.weights

    assert samples.identical(trained(0, 1), trained(0, 2))
    assert not samples.identical(trained(0, 1), trained(1, 1))


def test_twins_start_differently():
    engine = Engine()
    assert len({next(engine.network(init).parameters()).sum().item() for init in range(3)}) == 3


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.names = set()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.names.add(func.overloadpacket.__name__)
        return func(*args, **kwargs or {})


def test_a_step_reads_nothing_back(reading, monkeypatch):
    step = Engine(**reading, ema=True).stepper(*set(METHODS) - {"distillation", "noisy-student"})
    for name in ("tolist", "numpy", "cpu"):
        monkeypatch.setattr(torch.Tensor, name, lambda *_, name=name: pytest.fail(f"a step called {name}"))
    with Operators() as used:
        step()
        step()
    assert any("backward" in name for name in used.names)
    assert not used.names & {
        "_local_scalar_dense",
        "nonzero",
        "masked_select",
        "_unique2",
        "bincount",
        "equal",
    }
