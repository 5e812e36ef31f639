"""A method as its graph file, its key and its description."""

from collections.abc import Iterable
from typing import Any

from ktgraph.config.checks import ModelLike
from ktgraph.config.options import RecipeOptions, checked
from ktgraph.graph.canonical import graph_key
from ktgraph.graph.describe import describe
from ktgraph.graph.files import to_dict
from ktgraph.graph.methods import GraphLike, trainable_graph


def show(
    method: GraphLike, *, model: ModelLike | None = None, aux_models: str | Iterable[ModelLike] | None = None
) -> dict[str, Any]:
    given = checked(RecipeOptions, {"model": model, "aux_models": aux_models})
    graph = trainable_graph(method, given.get("model"), given.get("aux_models", ()))
    # As in training, a node with no model takes the target's.
    target_model = graph.target_model
    key = graph_key(graph.with_model(target_model) if target_model else graph)
    return {"graph_key": key, "graph": to_dict(graph), "description": describe(graph)}
