"""What a comparison's table should hold: its methods, label counts and seeds, and the options of its searches."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ktgraph.canonical import graph_key
from ktgraph.errors import InputError, in_range
from ktgraph.graph import MAX_NODES, Graph
from ktgraph.graph_file import to_dict
from ktgraph.methods import METHODS, GraphLike, load_graph

SEARCHED = re.compile(r"searched(?:-(\d+))?")
MOST_SEEDS = 1_000
Methods = str | Path | Graph | Iterable[GraphLike] | Mapping[str, GraphLike]
Labels = int | str | Iterable[int]


@dataclass(frozen=True)
class Method:
    """A row of the table. With no `source`, its graph comes from a search."""

    name: str
    source: GraphLike | None
    nodes: int | None = None  # of its search
    is_default: bool = False  # the user did not name it

    def to_dict(self, aux_models: Sequence[str]) -> dict[str, Any]:
        if self.source is None:
            return {"name": self.name, "nodes": self.nodes}
        is_named = isinstance(self.source, str) and self.source in METHODS
        is_file = not is_named and isinstance(self.source, str | Path)
        return {
            "name": self.name,
            "source": self.source if is_named else str(Path(str(self.source)).resolve()) if is_file else None,
            "graph": to_dict(load_graph(self.source, aux_models)),
        }

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Method:
        """A file is read again, as it may have been edited. If it is gone, its last content stands."""
        if "graph" not in content:
            return cls(content["name"], None, content["nodes"])
        source = content["source"]
        exists = source and (source in METHODS or Path(source).is_file())
        return cls(content["name"], source if exists else content["graph"])


def parse_methods(methods: Methods) -> list[Method]:
    if isinstance(methods, str):
        methods = [name.strip() for name in methods.split(",") if name.strip()]
    elif isinstance(methods, Path | Graph):
        methods = [methods]
    named = methods if isinstance(methods, Mapping) else {_name(method): method for method in methods}
    if not named:
        raise InputError("--methods names no method. Give a list such as supervised,fixmatch,searched.")
    return [_method(str(name), source) for name, source in named.items()]


def _name(method: GraphLike) -> str:
    return str(method) if isinstance(method, str | Path) else f"graph {graph_key(load_graph(method))}"


def _method(name: str, source: GraphLike) -> Method:
    if not (isinstance(source, str) and (searched := SEARCHED.fullmatch(source))):
        return Method(name, source)
    if searched[1] is None:
        return Method(name, None)
    in_range(f"--methods: the nodes of {source}", int(searched[1]), 1, MAX_NODES, whole=True)
    return Method(name, None, int(searched[1]))


def parse_labels(labels: Labels) -> list[int | None]:
    """The label counts, in rising order."""
    listed: list[Any]
    if isinstance(labels, str):
        listed = [
            int(each) if each.strip().isdecimal() else each for each in labels.split(",") if each.strip()
        ]
    else:
        listed = list(labels) if isinstance(labels, Iterable) else [labels]
    if not listed:
        raise InputError("--labels names no count. Give a list such as 2000,4000.")
    for count in listed:
        in_range("--labels", count, 1, whole=True)
    return sorted(set(listed))


@dataclass(frozen=True)
class Request:
    methods: list[Method]
    labels: list[int | None]  # None stands for the data's own
    seeds: int
    search: dict[str, Any]  # keyword arguments of `search`, as they are stored

    @property
    def searched(self) -> list[Method]:
        return [method for method in self.methods if method.source is None]

    def to_dict(self, aux_models: Sequence[str]) -> dict[str, Any]:
        return vars(self) | {"methods": [method.to_dict(aux_models) for method in self.methods]}
