"""Whether a space holds a graph, without listing the space."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ktgraph.canonical import normalised
from ktgraph.graph import LABEL, NUMBER_RANGES, TARGET, Edge, Graph, Node
from ktgraph.methods import EMA
from ktgraph.space import Space

Options = list[dict[str, str]]  # the ways to fill in a few choices


class Part(NamedTuple):
    """What one of the space's nodes is in the graph."""

    node: str | None  # None: it has no path to the target
    takes_edges: bool = False
    has_twins: bool = False  # EMA or checkpoint nodes that are alike merge, and pool their edges


def holds(space: Space, graph: Graph) -> bool:
    """Whether some combination stands for this canonical graph.

    The graph's own draws cannot tell: other combinations give it too, by way of nodes that do not matter.
    """
    model = graph.node(TARGET).model
    anything = {name: values[0] for name, values in space.choices.items()}
    cast = {LABEL: Part(LABEL), TARGET: Part(TARGET, takes_edges=True)}
    return any(
        space.graph(anything | {name: v for some in filled for name, v in some.items()}, model) == graph
        for options in _castings(space, graph, cast, _edge_options(space, graph, cast, TARGET))
        for filled in itertools.product(*options)
    )


def _castings(
    space: Space, graph: Graph, cast: dict[str, Part], options: list[Options]
) -> Iterator[list[Options]]:
    """Give each auxiliary node a part in turn, and give up as soon as some choice has no option left."""
    waiting = [name for name in space.auxiliaries if name not in cast]
    unplayed = {node.name for node in graph.nodes} - {part.node for part in cast.values()}
    if not all(options) or len(unplayed) > len(waiting):
        return
    if not waiting:
        yield options
        return
    for part, choices in _parts(space, graph, waiting[0]):
        if part.node is None or part.node in unplayed or part.has_twins:
            wider = cast | {waiting[0]: part}
            edges = _edge_options(space, graph, wider, waiting[0])
            yield from _castings(space, graph, wider, [*options, [choices], *edges])


def _parts(space: Space, graph: Graph, slot: str) -> Iterator[tuple[Part, dict[str, str]]]:
    """The parts that a node of the space can play, each with the choices that make it so."""
    yield Part(None), {}
    for model in space.choices[f"{slot}.model"]:
        drawn = Node(slot, ema_of=TARGET) if model == EMA else Node.of(slot, model)
        for node in (node for node in graph.nodes[1:] if node[1:] == drawn[1:]):
            for pretrained in space.choices.get(f"{slot}.pretrained", ("no",)):
                takes_edges = bool(node.model) and pretrained == "no"
                if takes_edges or graph.kind(node.name) != "trained":
                    choices = {f"{slot}.model": model, f"{slot}.pretrained": pretrained}
                    yield Part(node.name, takes_edges, has_twins=not node.model), choices


def _edge_options(space: Space, graph: Graph, cast: dict[str, Part], slot: str) -> list[Options]:
    """The options of each edge that matters between `slot` and the nodes that have their parts."""
    return [
        _options(space, graph, f"{source}-to-{receiver}.", cast[source], cast[receiver])
        for source, receiver in itertools.product(cast, repeat=2)
        if slot in (source, receiver)
        and cast[receiver].takes_edges
        and f"{source}-to-{receiver}.gate" in space.choices
    ]


def _options(space: Space, graph: Graph, prefix: str, source: Part, receiver: Part) -> Options:
    wanted = [edge for edge in graph.edges if edge[:2] == (source.node, receiver.node)]
    keys = [key for key in Edge._fields[2:] if prefix + key in space.choices]
    found: dict[Edge | None, dict[str, str]] = {}
    for values in itertools.product(*(space.choices[prefix + key] for key in keys)):
        chosen = dict(zip(keys, values, strict=True))
        settings: dict[str, Any] = {key: float(v) if key in NUMBER_RANGES else v for key, v in chosen.items()}
        edge = normalised(Edge(source.node or "", receiver.node or "", **settings))
        if edge.is_cut:
            fits = source.has_twins or not wanted
        elif source.has_twins:
            fits = any(edge._replace(weight=other.weight) == other for other in wanted)
        else:
            fits = edge in wanted
        if fits:
            found.setdefault(None if edge.is_cut else edge, {prefix + key: v for key, v in chosen.items()})
    return list(found.values())
