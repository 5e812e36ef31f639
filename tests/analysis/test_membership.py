import random

import pytest

from ktgraph.analysis.membership import holds
from ktgraph.canonical import canonical
from ktgraph.methods import fixmatch
from ktgraph.space import Space
from ktgraph.spaces import load_space

SPACES = {
    "paper 2": load_space("collaborative", keep="node-to-node.gate=through,cutoff"),
    "paper 1": load_space("semi-supervised", aux_models=["tiny", "ema"], keep="node-to-node.view=weak"),
    "twins": load_space(
        "semi-supervised",
        nodes=3,
        aux_models=["tiny", "ema", "run:earlier"],
        keep=["node-to-node.view=weak", "node-to-node.gate=through,cutoff", "node-to-node.loss=kl"],
    ),
}


def random_part(space: Space, generator: random.Random, size: int) -> Space:
    while space.combinations > size:
        name, values = generator.choice(list(space.choices.items()))
        space = space.keep({name: generator.sample(values, max(1, len(values) - 1))})
    return space


@pytest.mark.parametrize("name", SPACES)
def test_it_agrees_with_listing_the_space(name):
    generator, answers = random.Random(0), []
    for _ in range(12):
        wide = random_part(SPACES[name], generator, 300)
        narrow = random_part(wide, generator, 40)
        inside, graphs = set(narrow.graphs("tiny")), wide.graphs("tiny")
        for graph in [*inside, *generator.sample(graphs, min(30, len(graphs)))]:
            answers.append(holds(narrow, graph))
            assert answers[-1] == (graph in inside)
    assert set(answers) == {True, False}


def test_a_graph_without_auxiliary_nodes_survives_any_choice_of_their_model():
    graph, space = canonical(fixmatch().with_model("tiny")), load_space("semi-supervised", nodes=5)
    assert holds(space.keep("aux.model=wrn28_6"), graph)
    assert not holds(space.keep("aux-to-target.gate=through"), graph)
