"""Graphs as YAML files, and as the plain dictionaries that those hold."""

import reprlib
from dataclasses import fields
from pathlib import Path
from typing import Any

import yaml

from ktgraph.graph.graph import NUMBER_RANGES, Edge, Graph, validate
from ktgraph.graph.nodes import NODE_KINDS, TARGET, Node, kind_with
from ktgraph.utils.errors import InputError, at
from ktgraph.utils.yaml_file import EMPTY, mapping, number, read_yaml, text

EDGE_KEYS = ("from", "to", *Edge._fields[2:])


def read_graph(path: Path) -> Graph:
    with at(path):
        return from_dict(read_yaml(path), folder=path.parent)


def from_dict(content: Any, folder: Path = Path()) -> Graph:
    """Checkpoints' paths are relative to `folder`."""
    return validate(parse(content, folder))


def parse(content: Any, folder: Path = Path()) -> Graph:
    """Read the layout only. A stored graph stays readable without the plugin that its gates come from."""
    content = mapping("the graph", content, ("target", "nodes", "edges"))
    nodes = tuple(_node(name, node, folder) for name, node in mapping("nodes", content.get("nodes")).items())
    if not nodes:
        raise InputError("nodes: a graph needs at least one, as in `nodes: {target: {model: resnet32}}`.")
    edges = [] if content.get("edges") in EMPTY else content["edges"]
    if not isinstance(edges, list):
        raise InputError(f"edges: {reprlib.repr(edges)} must be a list, with `- ` before each edge.")
    return Graph(
        nodes,
        tuple(_edge(f"edge {position}", edge) for position, edge in enumerate(edges, 1)),
        text("target", content.get("target", TARGET)),
    )


def _node(name: str, content: Any, folder: Path) -> Node:
    place = f"node {name!r}"
    types = {each.name: each.type for kind in NODE_KINDS for each in fields(kind)[1:]}
    given: dict[str, Any] = {
        key: (text if "str" in str(types[key]) else number)(f"{place}, {key}", value)
        for key, value in mapping(place, content, types).items()
        if value not in EMPTY
    }
    with at(place):
        return kind_with(given)(name, **given).located(folder)


def _edge(place: str, content: Any) -> Edge:
    given: dict[str, Any] = {
        key: (number if key in NUMBER_RANGES else text)(f"{place}, {key}", value)
        for key, value in mapping(place, content, EDGE_KEYS).items()
    }
    for key in ("from", "to"):
        if key not in given:
            raise InputError(f"{place}: {key!r} is missing. An edge needs both 'from' and 'to'.")
    return Edge(given.pop("from"), given.pop("to"), **given)


def to_dict(graph: Graph) -> dict[str, Any]:
    return {
        "target": graph.target,
        "nodes": {node.name: node.settings for node in graph.nodes},
        "edges": [
            {
                key: value
                for key, value in zip(EDGE_KEYS, edge, strict=True)
                if key == "gate" or value != Edge._field_defaults.get(key)
            }
            for edge in graph.edges
        ],
    }


def to_yaml(graph: Graph) -> str:
    return yaml.safe_dump(
        to_dict(graph), sort_keys=False, default_flow_style=None, width=200, allow_unicode=True
    )
