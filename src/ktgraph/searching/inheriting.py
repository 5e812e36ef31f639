"""The leaders of an earlier study, as graphs that a new search tries first."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from ktgraph.canonical import canonical, is_trainable
from ktgraph.console import say
from ktgraph.errors import InputError, at
from ktgraph.graph import RUN_PREFIX, Graph, Node, validate
from ktgraph.graph_file import parse, to_dict
from ktgraph.methods import EMA
from ktgraph.settings import Settings
from ktgraph.space import Space
from ktgraph.study import Study

LEADERS = 6


class Elder:
    """Its finalists come first, and then its best other graphs. Its scores are not used."""

    def __init__(self, folder: str | Path) -> None:
        self._folder = Path(folder).resolve()
        with at("--start-from"):
            study = Study(folder)
            known = study.known_methods
            with study.records() as records:
                keys = [entry["graph_key"] for entry in (study.result or {}).get("finalists", ())]
                keys += [trial.graph_key for trial in records.leaders(LEADERS + len(known))]
                searched = [key for key in dict.fromkeys(keys) if key not in known][:LEADERS]
                self._leaders = [validate(records.graph(key)) for key in searched]
                tried = {trial.graph_key for trial in records.trials()} - known.keys()
            if not self._leaders:
                raise InputError(f"{folder} has scored no graph but the known methods, so it has no leaders.")
        self._rivals = len(tried) + inherited_rivals(study.manifest["search"])

    def bequest(self, settings: Settings, space: Space, *, within: bool) -> dict[str, Any]:
        """What the new study stores. An auxiliary model that its space lacks gives way to one that it has.

        With `within`, graphs that the space lacks are left out.
        """
        models = [name for name in space.models if name != EMA]
        spare = next((name for name in models if not name.startswith(RUN_PREFIX)), settings.model)

        def fitted(node: Node) -> Node:
            is_there = (node.model or f"{RUN_PREFIX}{node.checkpoint}") in models
            return node if node.ema_of or is_there else Node(node.name, spare)

        graphs = (replace(graph, nodes=tuple(map(fitted, graph.nodes))) for graph in self._leaders)
        forms = dict.fromkeys(canonical(graph.with_target_model(settings.model)) for graph in graphs)
        kept = [form for form in forms if is_trainable(form) and (not within or space.combination(form))]
        outside = f"; {len(forms) - len(kept)} lie outside this space" * (len(kept) < len(forms))
        say(f"Start     {len(kept)} leaders of {self._folder}{outside}")
        inherited = {"graphs": list(map(to_dict, kept)), "rivals": self._rivals}
        return {"start_from": str(self._folder), "inherited": inherited}


def inherited_graphs(search: Mapping[str, Any]) -> list[Graph]:
    return [canonical(parse(graph)) for graph in search.get("inherited", {}).get("graphs", ())]


def inherited_rivals(search: Mapping[str, Any]) -> int:
    """The graphs that they were chosen from, perhaps on the same validation images. A claimed gain allows for them."""
    return search.get("inherited", {}).get("rivals", 0)
