"""A new kind of node and a new optimiser, each added in one place, work from a graph file to a resumed run."""

from dataclasses import dataclass

import pytest
import torch
from commands import answer, refusal
from internals import Engine, assert_same_weights
from torch.nn import functional as F

import ktgraph
from ktgraph.engine.optimisers import OPTIMISERS, Optimiser
from ktgraph.graph import files, nodes

GRAPH = """
nodes: {{target: {{}}, old: {{copy_of: target, every: {every}}}}}
edges:
  - {{from: label, to: target}}
  - {{from: old, to: target, loss: kl, view: weak}}
"""


@dataclass(frozen=True)
class Snapshot(nodes.Follower):
    copy_of: str
    every: int = 100
    kind, title, phrase = "snapshot", "snapshot", "a recent copy of"

    def rate(self, step, ema_rate):
        return ((step + 1) % self.every == 0).float()


@pytest.fixture
def graph_file(tmp_path, monkeypatch):
    for module in (nodes, files):
        monkeypatch.setattr(module, "NODE_KINDS", (*module.NODE_KINDS, Snapshot))

    def write(every):
        (path := tmp_path / f"{every}.yaml").write_text(GRAPH.format(every=every))
        return path

    return write


def test_a_new_kind_of_node_is_read_keyed_described_and_drawn(graph_file):
    one, other = (answer("show", graph_file(every)) for every in (2, 3))
    assert len({one["graph_key"], other["graph_key"], ktgraph.show("mean-teacher")["graph_key"]}) == 3
    assert "a recent copy of the target" in " ".join(one["description"]).lower()
    assert "snapshot" in ktgraph.draw(ktgraph.load_graph(graph_file(2)))


def test_a_new_kind_of_node_trains_in_a_cohort_and_resumes(graph_file):
    engine, graphs = Engine(lr=0.02), (graph_file(1), graph_file(4), "pi-model")
    fresh, stale, itself = engine.train(*graphs)
    assert_same_weights(fresh.weights, itself.weights)  # a copy made at every step is the node itself
    with pytest.raises(AssertionError):
        assert_same_weights(stale.weights, itself.weights)
    assert_same_weights(engine.train_apart_from(3, *graphs)[1].weights, stale.weights)


def adagrad(parameters, lr, now, settings):
    for value, (squares,), *_ in parameters:
        value -= lr * value.grad / (squares.addcmul_(value.grad, value.grad).sqrt() + 1e-3)


def test_a_new_optimiser_matches_pytorchs_and_resumes(monkeypatch, data, tmp_path):
    monkeypatch.setitem(OPTIMISERS, "adagrad", Optimiser(("squares",), adagrad))
    engine = Engine(optimiser="adagrad", lr=0.01)
    network = engine.network()
    optimiser = torch.optim.Adagrad(network.parameters(), eps=1e-3)
    for batch, lr in zip(engine.batches(), engine.learning_rates(), strict=True):
        optimiser.param_groups[0]["lr"] = lr
        optimiser.zero_grad()
        F.cross_entropy(network(batch["labelled"]), batch["labels"]).backward()
        optimiser.step()
    assert_same_weights(engine.train_apart_from(3, "supervised", "fixmatch")[0].weights, network.state_dict())

    answer("train", "supervised", data=data, out=tmp_path, steps=2, optimiser="adagrad")
    assert "--optimiser was 'adagrad'" in refusal("train", "supervised", out=tmp_path, optimiser="sgd")
