"""What a comparison's table should hold: its methods, label counts and seeds, and the options of its searches."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ktgraph.config.checks import absolute, flag, listed
from ktgraph.config.options import CompareOptions, StrategyOptions, only
from ktgraph.data.dataset import Dataset
from ktgraph.graph.canonical import graph_key
from ktgraph.graph.files import to_dict
from ktgraph.graph.graph import MAX_NODES
from ktgraph.graph.methods import METHODS, GraphLike, load_graph
from ktgraph.searching.planning.plan import sorted_keep
from ktgraph.space.space import Space
from ktgraph.store.manifests import ComparisonManifest
from ktgraph.utils.errors import InputError, in_range

SEARCHED = re.compile(r"searched(?:-(\d+))?")
DEFAULT_SEEDS = 3
LIMITS = {"budget", "trials"}


@dataclass(frozen=True)
class TableRow:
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
    def from_dict(cls, content: Mapping[str, Any]) -> TableRow:
        """A file is read again, as it may have been edited. If it is gone, its last content stands."""
        if "graph" not in content:
            return cls(content["name"], None, content["nodes"])
        source = content["source"]
        exists = source and (source in METHODS or Path(source).is_file())
        return cls(content["name"], source if exists else content["graph"])


def _rows(methods: Any) -> list[TableRow]:
    named = methods if isinstance(methods, Mapping) else {_name(method): method for method in listed(methods)}
    if not named:
        raise InputError("--methods names no method. Give a list such as supervised,fixmatch,searched.")
    return [_method(str(name), source) for name, source in named.items()]


def _name(method: GraphLike) -> str:
    return str(method) if isinstance(method, str | Path) else f"graph {graph_key(load_graph(method))}"


def _method(name: str, source: GraphLike) -> TableRow:
    if not (isinstance(source, str) and (searched := SEARCHED.fullmatch(source))):
        return TableRow(name, source)
    if searched[1] is None:
        return TableRow(name, None)
    in_range(f"--methods: the nodes of {source}", int(searched[1]), 1, MAX_NODES, whole=True)
    return TableRow(name, None, int(searched[1]))


@dataclass(frozen=True)
class TableSpec:
    methods: list[TableRow]
    labels: list[int | None]  # None stands for the data's own
    seeds: int
    search: dict[str, Any]  # keyword arguments of `search`, as they are stored

    @property
    def searched(self) -> list[TableRow]:
        return [method for method in self.methods if method.source is None]

    def to_dict(self, aux_models: Sequence[str]) -> dict[str, Any]:
        return vars(self) | {"methods": [method.to_dict(aux_models) for method in self.methods]}


def table_spec(given: CompareOptions, data: Any, earlier: ComparisonManifest | None) -> TableSpec:
    """Whatever is left unsaid is as it was the last time. A new limit replaces both old ones, as in a study."""
    own_count = data.options["labels"] if isinstance(data, Dataset) else None
    first: Any = {"labels": [own_count], "seeds": DEFAULT_SEEDS, "search": {}}
    stored = earlier.request if earlier else first
    if "methods" in given:
        rows = _rows(given["methods"])
    elif earlier:
        rows = list(map(TableRow.from_dict, stored["methods"]))
    else:
        rows = [TableRow(name, name, is_default=True) for name in METHODS]
    said = only(StrategyOptions, {**given, "keep": sorted_keep(given)} if "keep" in given else given)
    if isinstance(space := said.get("space"), Space):
        said["space"] = space.to_dict()
    elif space and Path(space).is_file():
        said["space"] = absolute("--space", space)
    if said and all(row.source for row in rows):
        raise InputError(f"{flag(next(iter(said)))} is an option of searches. Add searched to --methods.")
    dropped = LIMITS if LIMITS & said.keys() else ()
    search = {name: value for name, value in stored["search"].items() if name not in dropped}
    labels = sorted(set(given["labels"])) if "labels" in given else stored["labels"]
    return TableSpec(rows, labels, given.get("seeds", stored["seeds"]), search | said)
