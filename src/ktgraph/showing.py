"""A method as its graph file, its key and its description."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ktgraph.canonical import graph_key, require_trainable
from ktgraph.errors import at
from ktgraph.graph import Graph
from ktgraph.graph_file import to_dict
from ktgraph.methods import GraphLike, load_graph
from ktgraph.models import find_model
from ktgraph.settings import ModelLike, checked
from ktgraph.wording import describe


def trainable_graph(method: GraphLike, model: str | None, aux_models: Iterable[str]) -> Graph:
    """The graph, refused unless it can be trained, with `model` as the target and wherever none is named."""
    graph = load_graph(method, tuple(aux_models))
    with at(method if isinstance(method, str | Path) else "the graph"):
        require_trainable(graph)
        for node in graph.nodes:
            if node.model:
                find_model(node.model, f"node {node.name!r}, model")
    return graph.with_target_model(model).with_model(model) if model else graph


def show(
    method: GraphLike, *, model: ModelLike | None = None, aux_models: str | Iterable[ModelLike] | None = None
) -> dict[str, Any]:
    given = checked({"model": model, "aux_models": aux_models})
    graph = trainable_graph(method, given.get("model"), given.get("aux_models", ()))
    # As in training, a node with no model takes the target's.
    target_model = graph.node(graph.target).model
    key = graph_key(graph.with_model(target_model) if target_model else graph)
    return {"graph_key": key, "graph": to_dict(graph), "description": describe(graph)}
