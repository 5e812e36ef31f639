"""A canonical graph as a vector, in which graphs that train alike lie close together."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.graph.graph import LABEL, Edge, Graph
from ktgraph.graph.nodes import TARGET

Trait = tuple[object, ...]
AUXILIARY = 0.5  # how much an edge into an auxiliary node counts, beside one into the target
# Beside one setting of an edge between nodes: a label edge's gate, two settings together, how the edge's ends
# learn from the labels, and a doubling of a weight.
LABELS, PAIRS, CONTEXT, NUMBERS = 1.5, 0.9, 0.6, 0.5


class Traits:
    """Columns are added as new traits are met, so any space, and any user's gate, has them."""

    def __init__(self) -> None:
        self._columns: dict[Trait, int] = {}
        self._edges: dict[Any, tuple[list[int], list[float]]] = {}

    def matrix(self, graphs: Sequence[Graph]) -> NDArray[np.float32]:
        rows, columns, values = [], [], []
        for row, graph in enumerate(graphs):
            settings = [(node.name == TARGET, *each) for node in graph.nodes for each in node.extras]
            parts: list[Any] = [*_edges_in_context(graph), *settings]
            for edge in parts:
                if edge not in self._edges:
                    found = _traits(*edge) if isinstance(edge[0], Edge) else _setting(*edge)
                    places = [self._columns.setdefault(trait, len(self._columns)) for trait in found]
                    self._edges[edge] = places, list(found.values())
                places, sizes = self._edges[edge]
                rows += [row] * len(places)
                columns += places
                values += sizes
        matrix = np.zeros((len(graphs), len(self._columns)), np.float32)
        np.add.at(matrix, (rows, columns), values)
        return matrix


@lru_cache(maxsize=8192)
def _edges_in_context(graph: Graph) -> list[tuple[Edge, str | None, str | None, str | None]]:
    """Each edge with its ends named by their roles, its source's model, and both ends' gates from the labels."""
    label_gates = {edge.receiver: edge.gate for edge in graph.edges if edge.source == LABEL}
    nodes = {node.name: node for node in graph.nodes}

    def in_context(edge: Edge) -> tuple[Edge, str | None, str | None, str | None]:
        receiver = TARGET if edge.receiver == TARGET else "auxiliary"
        if edge.source == LABEL:
            return edge._replace(receiver=receiver), nodes[edge.receiver].network, None, None
        node = nodes[edge.source]
        if edge.receiver in (node.name, node.follows):
            source = "own average" if node.follows else "itself"
        else:
            source = TARGET if node.name == TARGET else graph.node(node.name).kind
        named = edge._replace(source=source, receiver=receiver)
        model = None if source in ("itself", "own average", TARGET) else node.network
        return named, model, label_gates.get(node.follows or node.name), label_gates.get(edge.receiver)

    return list(map(in_context, graph.edges))


def _setting(is_target: bool, key: str, value: str | float) -> dict[Trait, float]:
    """One that a node has away from its default."""
    share = 1.0 if is_target else AUXILIARY
    if key in ("lr", "decay") and isinstance(value, float) and value:
        return {(is_target, key): share * math.log2(value)}
    return {(is_target, key, value): share * LABELS}


def _traits(
    edge: Edge, model: str | None, source_labels: str | None, receiver_labels: str | None
) -> dict[Trait, float]:
    if edge.source == LABEL:
        found: dict[Trait, float] = {(LABEL,): LABELS, (LABEL, edge.gate): LABELS, (LABEL, model): PAIRS}
    else:
        parts = [("from", edge.source), ("loss", edge.loss), ("gate", edge.gate), ("view", edge.view)]
        found = {(): 1.0} | dict.fromkeys(parts, 1.0) | dict.fromkeys(itertools.combinations(parts, 2), PAIRS)
        found |= {
            ("source's labels", edge.source, source_labels): CONTEXT,
            ("receiver's labels", edge.source, receiver_labels): CONTEXT,
            ("receiver's labels and gate", edge.gate, receiver_labels): CONTEXT,
        }
        if model:
            found["model", model] = 1.0
    # Numbers count by how far they are from their defaults, so that a weight of 2 lies between 1 and 4.
    usual = Edge(edge.source, edge.receiver)
    numbers = {
        "weight": math.log2(edge.weight),
        "temperature": math.log2(edge.temperature),
        "threshold": 5 * (usual.threshold - edge.threshold),
        "share": 5 * (usual.share - edge.share),
    }
    for name, value in numbers.items():
        if value:
            found[name, edge.loss] = NUMBERS * value
    share = 1.0 if edge.receiver == TARGET else AUXILIARY
    return {(edge.receiver, *trait): share * value for trait, value in found.items()}
