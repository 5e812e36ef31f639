"""Solved nodes and blends in graph files, keys, words and spaces."""

import random

import pytest
import yaml
from commands import answer, printed, refusal

import ktgraph

FILE = """
nodes:
  target: {model: ridge, layers: all, decay: 3}
  left: {model: ridge, backbones: 1, layers: output+mean2}
  right: {model: ridge, backbones: 2}
  mix: {blend: mean}
edges:
  - {from: label, to: target}
  - {from: left, to: mix, weight: 3}
  - {from: right, to: mix}
  - {from: mix, to: target, loss: pseudo, gate: surer, share: 0.3, view: weak}
"""


def key(text):
    return ktgraph.graph_key(ktgraph.load_graph(yaml.load(text, yaml.BaseLoader)))


def test_a_file_is_shown_drawn_and_read_back(tmp_path):
    (path := tmp_path / "graph.yaml").write_text(FILE)
    shown = printed("show", path, out=tmp_path / "graph.svg")
    words = " ".join(answer("show", path)["description"])
    assert key(shown) == key(FILE)
    assert "the surer 30% of each class" in words
    assert "(75%)" in words
    assert "backbone 2" in (tmp_path / "graph.svg").read_text()


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("output+mean2", "mean2 + output", True),
        ("view: weak", "view: strong", True),
        ("decay: 3", "decay: 3.0, lr: 5", True),
        ("- {from: label, to: target}", "- {from: label, to: target}\n  - {from: label, to: left}", True),
        ("decay: 3", "decay: 2", False),
        ("decay: 3", "decay: 3, focus: 0", False),
        ("layers: all", "layers: output", False),
        ("share: 0.3", "share: 0.4", False),
        ("weight: 3", "weight: 2", False),
        ("backbones: 2", "backbones: 3", False),
    ],
)
def test_a_key_changes_with_what_is_computed_and_with_nothing_else(old, new, is_same):
    assert (key(FILE.replace(old, new)) == key(FILE)) == is_same


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("layers: all", "layers: middle", "'middle' is not one of all, output"),
        ("decay: 3", "decay: -1", "decay: -1.0 must be a number"),
        ("blend: mean", "blend: median", "'median' is not one of mean"),
        ("to: mix, weight: 3", "to: mix, loss: kl", "has only a weight"),
        ("from: right, to: mix", "from: label, to: mix", "comes from another node"),
        ("right: {model: ridge, backbones: 2}", "right: {ema_of: left}", "takes no steps"),
        ("right: {model: ridge, backbones: 2}", "right: {blend: mean}", "a blend needs an edge"),
        ("loss: pseudo, gate: surer, share: 0.3, view: weak", "loss: cosine, view: pair", "no embeddings"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, old, new, message):
    (path := tmp_path / "graph.yaml").write_text(FILE.replace(old, new))
    assert message in refusal("show", path)


@pytest.mark.parametrize(("name", "nodes", "model"), [("solved", 2, "ridge"), ("tuned", 2, "resnet18")])
def test_a_spaces_graphs_are_found_in_it_again(name, nodes, model):
    space, generator = ktgraph.load_space(name, nodes=nodes), random.Random(0)
    for form in filter(None, (space.graph(space.draw(generator), model) for _ in range(60))):
        assert space.graph(space.combination(form), model) == form


def test_a_space_file_makes_a_nodes_settings_choices(tmp_path):
    (path := tmp_path / "space.yaml").write_text(
        "choices: {node.lr: [1, 0.1], aux.layers: [all, mean1+max1]}"
    )
    choices = answer("space", path)["choices"]
    assert choices["target.lr"] == choices["aux1.lr"] == ["1", "0.1"]
    assert choices["aux1.layers"] == ["all", "mean1+max1"]
    assert "target.layers" not in choices
