import collections
import itertools
import random

import pytest
from commands import answer, refusal

from ktgraph import known_methods, load_graph, load_space
from ktgraph.graph.canonical import canonical, labels_reach_target, require_trainable

NARROWINGS = ["aux.model=wrn28_2", "label-to-aux.gate=through", "aux-to-target.gate=through,positive_linear"]


@pytest.mark.parametrize(
    ("kept", "combinations", "distinct"),
    [(0, 78_732, 28_512), (1, 19_683, 7_191), (2, 2_187, 857), (3, 972, 513)],
)
def test_the_second_papers_counts(kept, combinations, distinct):
    keep = [word for restriction in NARROWINGS[:kept] for word in ("--keep", restriction)]
    space = answer("space", "collaborative", *keep, nodes=3)
    assert (space["combinations"], space["distinct"]) == (combinations, distinct)


def test_the_first_papers_choices():
    choices = {name: set(values) for name, values in load_space("semi-supervised", nodes=2).choices.items()}
    label_gates = {"through", "cutoff", "positive_linear", "negative_linear"}
    expected = {"aux1.model": {"resnet18", "wrn28_2", "wrn28_6", "ema"}, "aux1.pretrained": {"no", "yes"}}
    for source, receiver in itertools.product(("target", "aux1"), repeat=2):
        expected[f"label-to-{receiver}.gate"] = label_gates
        expected[f"{source}-to-{receiver}.gate"] = label_gates | {"threshold"}
        expected[f"{source}-to-{receiver}.loss"] = {"kl", "pseudo"}
        expected[f"{source}-to-{receiver}.view"] = {"weak", "strong"}
    assert choices == expected


def test_dcl_has_three_models_and_four_gates():
    assert load_space("dcl", nodes=3).combinations == 3**2 * 4**9


def test_listing_finds_the_graph_of_every_combination_and_no_other():
    keep = ["node-to-aux.gate=through,cutoff", "node-to-node.loss=kl", "node-to-node.view=weak"]
    space = load_space("semi-supervised", nodes=2, aux_models=["tiny", "ema"], keep=keep)
    combinations = (
        dict(zip(space.choices, v, strict=True)) for v in itertools.product(*space.choices.values())
    )
    graphs = space.graphs("tiny")
    assert len(graphs) == len(set(graphs))
    assert set(graphs) == {space.graph(each, "tiny") for each in combinations} - {None}


def test_a_large_space_is_drawn_from_uniformly_and_not_counted():
    assert answer("space", "semi-supervised", nodes=6)["distinct"] is None
    space, generator = load_space("semi-supervised", nodes=6), random.Random(0)
    counts = collections.Counter(space.draw(generator)["aux5-to-aux2.gate"] for _ in range(1000))
    assert len(counts) == 5
    assert min(counts.values()) > 160


@pytest.mark.parametrize("method", ["supervised", "fixmatch", "pi-model", "mean-teacher", "noisy-student"])
def test_the_first_papers_space_holds_the_known_methods(method):
    space = load_space("semi-supervised", aux_models=["tiny", "ema"])
    form = canonical(load_graph(method).with_model("tiny"))
    assert space.graph(space.combination(form), "tiny") == form


@pytest.mark.parametrize("nodes", [2, 4])
@pytest.mark.parametrize("method", known_methods())
def test_a_wider_space_holds_every_known_method(method, nodes):
    form = canonical(load_graph(method).with_model("tiny"))
    space = load_space(
        "self-supervised" if form.embeds else "extended", nodes=nodes, aux_models=["tiny", "ema"]
    )
    assert space.graph(space.combination(form), "tiny") == form


def test_every_draw_of_the_extended_space_is_valid_and_is_found_again():
    space, generator = load_space("extended", nodes=4, aux_models=["tiny", "ema"]), random.Random(0)
    draws = (space.draw(generator) for _ in range(240))
    # Twin EMA nodes merge, into a graph that no single node's choices give.
    forms = [form for d in draws if list(d.values()).count("ema") < 2 and (form := space.graph(d, "tiny"))]
    for form in forms:
        require_trainable(load_graph(form))
        assert space.graph(space.combination(form), "tiny") == form
    assert {node.follows for form in forms for node in form.nodes} > {None, "target"}
    edges = [edge for form in forms for edge in form.edges]
    assert {edge.weight for edge in edges if edge.loss == "mse"} == {10, 30, 100}
    assert {edge.weight for edge in edges if edge.loss == "kl"} == {0.3, 1, 3}


def test_the_self_supervised_space_has_two_edges_between_nodes_and_graphs_without_labels():
    space, generator = load_space("self-supervised", aux_models=["tiny", "ema"]), random.Random(0)
    forms = list(filter(None, (space.graph(space.draw(generator), "tiny") for _ in range(100))))
    for form in forms:
        require_trainable(load_graph(form))
        assert space.graph(space.combination(form), "tiny") == form
    assert not all(map(labels_reach_target, forms))
    assert any(sum(edge[:2] == ("target", "target") for edge in form.edges) == 2 for form in forms)
    # No edge, or three gates × (cosine, or contrastive at two temperatures); with four label gates, or none.
    keep = "node-to-node.gate=cutoff"
    assert load_space("self-supervised", nodes=1, keep=keep).distinct == (1 + 3 * 3) * 4 - 1


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ("node-to-node.embedding_loss: [contrastive]", "from a node to itself"),
        ("node-to-node.embedding_loss: [kl]", "cosine, contrastive"),
        ("node-to-node.loss: [cosine]", "kl, pseudo"),
        ("node-to-node.embedding_gate: [correct]", "'labelled'"),
        ("node-to-node.embedding_weight: [-1]", "from 0 to"),
        ("aux.ema_of: [aux2]", "target, next"),
    ],
)
def test_a_space_file_with_an_impossible_value_is_refused(tmp_path, choice, words):
    (path := tmp_path / "mine.yaml").write_text(f"base: self-supervised\nchoices:\n  {choice}")
    assert words in refusal("space", path)


def test_settings_without_effect_are_not_counted_and_numbers_match_in_any_spelling():
    keep = ["label-to-node.gate=through", "node-to-node.view=strong", "node-to-node.loss=pseudo,mse"]
    space = load_space("extended", nodes=1, keep=[*keep, "node-to-node.threshold=.95,0.80"])
    # Two losses at three weights each; five gates, and two that have two thresholds. Or no edge.
    assert space.distinct == 2 * 3 * (5 + 2 * 2) + 1


def test_a_space_file_sets_values_and_adds_numeric_choices(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "base: collaborative\nnodes: 2\n"
        "choices:\n  aux.model: [tiny]\n  aux-to-target.temperature: [1, 4]\n  aux.pretrained: [no, yes]\n"
        "keep:\n  label-to-node.gate: through\n"
    )
    space = answer("space", path)
    assert space["choices"]["aux1.pretrained"] == ["no", "yes"]
    assert space["combinations"] == 2 * 2 * 3 * 3
    # The target alone; or an edge in (2 gates × 2 temperatures) from a teacher or from one of 3 peers.
    assert space["distinct"] == 1 + 4 * (1 + 3)


def test_a_finished_run_in_a_space_file_is_found_beside_the_file(tmp_path):
    (path := tmp_path / "mine.yaml").write_text("choices: {aux.model: [ema, run:old]}")
    assert load_space(path).models == ["ema", f"run:{tmp_path / 'old'}"]
