import itertools
import random
from xml.etree import ElementTree

import pytest

from ktgraph.graph.graph import LABEL, MAX_NODES, Graph
from ktgraph.graph.methods import METHODS, distillation, fixmatch, mean_teacher
from ktgraph.graph.nodes import TARGET, Network
from ktgraph.space.named import load_space
from ktgraph.utils.errors import InputError
from ktgraph.web.drawing import FROZEN_COLOURS, OTHER_COLOURS, TARGET_COLOURS, draw
from ktgraph.web.layout import RADIUS, Box, lay_out, place_captions


def elements(svg: str, tag: str) -> list[ElementTree.Element]:
    return list(ElementTree.fromstring(svg).iter(f"{{http://www.w3.org/2000/svg}}{tag}"))


def texts(svg: str) -> list[str]:
    return [element.text for element in elements(svg, "text")]


def full_graph(nodes: int) -> Graph:
    keep = ["node-to-node.gate=through,threshold", "label-to-node.gate=negative_linear"]
    keep += ["aux.pretrained=no"] if nodes > 1 else []
    space = load_space("semi-supervised", nodes=nodes, aux_models=["tiny"], keep=keep)
    return space.graph(space.draw(random.Random(0)))


@pytest.mark.parametrize("name", METHODS)
def test_every_node_and_edge_is_drawn(name):
    graph = METHODS[name](None)
    svg = draw(graph)
    assert len(elements(svg, "circle")) == len(graph.nodes)
    assert {str(edge) for edge in graph.edges} <= {each.text for each in elements(svg, "title")}
    assert svg.count("a moving average") == sum(bool(node.follows) for node in graph.nodes)
    assert {name for edge in graph.edges for name in edge[:2]} <= set(texts(svg))


def test_kinds_of_node_differ_in_colour_and_in_words():
    fills = [[c.get("fill") for c in elements(draw(g), "circle")] for g in (distillation(), mean_teacher())]
    assert fills == [[TARGET_COLOURS[0], FROZEN_COLOURS[0]], [TARGET_COLOURS[0], OTHER_COLOURS[0]]]
    assert "pretrained" in texts(draw(distillation()))
    assert "EMA of target" in texts(draw(mean_teacher()))


def test_one_view_names_gates_and_the_other_losses():
    assert "threshold" in texts(draw(fixmatch(), "gate"))
    assert "pseudo, strong" in texts(draw(fixmatch(), "loss"))
    with pytest.raises(InputError, match="'view' is not one of gate, loss"):
        draw(fixmatch(), "view")


def test_each_number_is_named():
    numbers = {"threshold": 0.6, "weight": 0.3, "temperature": 2}
    graph = METHODS["supervised"](None).with_edge(
        TARGET, TARGET, loss="kl", gate="threshold", view="weak", **numbers
    )
    assert "threshold; threshold 0.6, temperature 2, weight 0.3" in texts(draw(graph))


def test_a_dense_drawing_explains_its_signs():
    assert {"τ", "threshold", "↘", "negative_linear"} <= set(texts(draw(full_graph(5))))


@pytest.mark.parametrize(("nodes", "width"), [(1, 116), (2, 116), (2, 250), (3, 116), (4, 40), (5, 40)])
def test_captions_cover_neither_each_other_nor_a_node(nodes, width):
    graph = full_graph(nodes)
    layout = lay_out([node.name for node in graph.nodes], [edge[:2] for edge in graph.edges], width)
    boxes = place_captions(layout, [width + 20j] * len(graph.edges))
    assert all(a.gap(b) > 0 for a, b in itertools.combinations([*boxes, *layout.labels.values()], 2))
    assert all(box.gap(Box(centre, 0)) > 0.7 * RADIUS for box in boxes for centre in layout.nodes.values())


def test_the_most_nodes_and_many_parallel_edges_can_be_drawn():
    graph = Graph((Network(TARGET), *(Network(f"n{number}") for number in range(1, MAX_NODES))))
    for source in [LABEL, TARGET, "n1"] * 6 + [node.name for node in graph.nodes]:
        graph = graph.with_edge(source, TARGET)
    curves = lay_out([node.name for node in graph.nodes], [edge[:2] for edge in graph.edges]).curves
    assert len(set(map(tuple, curves))) == len(graph.edges)
    assert len(elements(draw(graph), "circle")) == MAX_NODES


def test_names_stay_text():
    name = "<script>"
    graph = Graph((Network(name, 'a"&\x1b'),), target=name).with_edge(LABEL, name, gate="</text>")
    svg = draw(graph)
    assert not elements(svg, "script")
    assert {name, "</text>", 'a"&�'} <= set(texts(svg))
