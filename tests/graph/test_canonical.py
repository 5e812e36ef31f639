import itertools
import random

from hypothesis import given, settings
from hypothesis import strategies as st
from made_up_graphs import disguises, graphs

from ktgraph import Edge, Graph, Network, graph_key, load_graph
from ktgraph.graph.canonical import canonical


@settings(max_examples=150, derandomize=True, database=None, deadline=None)
@given(graphs(most=6, models=("tiny", "resnet32")), st.data())
def test_a_disguise_has_the_same_key_and_canonical_form(graph, data):
    disguised = load_graph(data.draw(disguises(graph)))
    assert graph_key(disguised) == graph_key(graph)
    assert canonical(disguised) == canonical(graph) == canonical(canonical(graph))


def wired(count, pairs):
    """Node 0 is the target."""
    edges = [Edge(str(a), str(b), "kl", view="weak") for a, b in pairs]
    edges += [Edge("label", str(number)) for number in range(count)]
    return Graph(tuple(Network(str(number), "tiny") for number in range(count)), tuple(edges), "0")


def brute_force_key(count, pairs):
    alive = {0}
    for _ in range(count):
        alive |= {a for a, b in pairs if b in alive}
    others = sorted(alive - {0})
    numberings = (
        {0: 0} | dict(zip(order, itertools.count(1), strict=False))
        for order in itertools.permutations(others)
    )
    return min(tuple(sorted((new[a], new[b]) for a, b in pairs if b in alive)) for new in numberings)


def test_keys_are_equal_exactly_when_graphs_are_isomorphic():
    possible = list(itertools.permutations(range(4), 2))
    wirings = [list(itertools.compress(possible, bits)) for bits in itertools.product((0, 1), repeat=12)]
    both = {(graph_key(wired(4, pairs)), brute_force_key(4, pairs)) for pairs in wirings}
    assert len(both) == len({ours for ours, _ in both}) == len({theirs for _, theirs in both}) > 400


def test_rings_that_look_alike_from_every_node_are_told_apart():
    def key(*rings, seed):
        new = [0, *random.Random(seed).sample(range(1, 7), 6)]
        pairs = [(new[a], new[b]) for ring in rings for a, b in itertools.pairwise([*ring, ring[0]])]
        return graph_key(wired(7, [*pairs, *((number, 0) for number in range(1, 7))]))

    shapes = [[(1, 2, 3, 4, 5, 6)], [(1, 2, 3), (4, 5, 6)], [(1, 2), (3, 4, 5, 6)], [(1, 2), (3, 4), (5, 6)]]
    keys = [{key(*rings, seed=seed) for seed in range(8)} for rings in shapes]
    assert [len(each) for each in keys] == [1] * 4
    assert len(set.union(*keys)) == 4


def test_every_setting_with_an_effect_changes_the_key():
    edge = {"loss": "kl", "gate": "threshold", "view": "weak"}
    changes = [{}, {"loss": "mse"}, {"gate": "through"}, {"view": "strong"}]
    changes += [{"weight": 2}, {"temperature": 2}, {"threshold": 0.5}]
    each = [load_graph("supervised").with_edge("target", "target", **edge | change) for change in changes]
    assert len({graph_key(graph.with_model(m)) for graph in each for m in ("tiny", "resnet32")}) == 14


def test_identical_ema_nodes_merge():
    def taught_by(one, other):
        graph = load_graph("supervised").with_node("a", ema_of="target").with_node("b", ema_of="target")
        graph = graph.with_edge(one, "target", loss="kl", view="weak")
        return graph.with_edge(other, "target", loss="pseudo", view="strong")

    assert graph_key(taught_by("a", "b")) == graph_key(taught_by("a", "a"))


def test_an_ema_node_keeps_the_node_that_it_follows_alive():
    graph = (
        load_graph("supervised").with_node("peer").with_edge("label", "peer").with_node("a", ema_of="peer")
    )
    assert len(canonical(graph).nodes) == 1
    assert len(canonical(graph.with_edge("a", "target", loss="kl", view="weak")).nodes) == 3
