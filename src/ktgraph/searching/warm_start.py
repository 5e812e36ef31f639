"""The leaders of an earlier study, as graphs that a new search tries first. Their scores are not used."""

from dataclasses import replace

from ktgraph.config.options import SearchOptions, Settings
from ktgraph.graph.canonical import canonical, is_trainable
from ktgraph.graph.files import parse, to_dict
from ktgraph.graph.graph import Graph, validate
from ktgraph.graph.nodes import EMA, RUN_PREFIX, Network, Node
from ktgraph.space.space import Space
from ktgraph.store.manifests import Inherited
from ktgraph.store.results import StudyFolder
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError, at

LEADERS = 6


def earlier_leaders(folder: str) -> tuple[list[Graph], int]:
    """Its finalists and then its best other graphs; and how many graphs they were chosen from."""
    with at("--start-from"), (study := StudyFolder(folder)).records() as records:
        known = study.known_methods
        keys = [entry["graph_key"] for entry in (study.result or {}).get("finalists", ())]
        keys += [trial.graph_key for trial in records.leaders(LEADERS + len(known))]
        if not (searched := [key for key in dict.fromkeys(keys) if key not in known][:LEADERS]):
            raise InputError(f"{folder} has scored no graph but the known methods, so it has no leaders.")
        tried = {trial.graph_key for trial in records.trials()} - known.keys()
        rivals = len(tried) + study.manifest.search.inherited.rivals
        return [validate(records.graph(key)) for key in searched], rivals


def adapted(
    leaders: list[Graph], rivals: int, settings: Settings, space: Space, given: SearchOptions
) -> Inherited:
    """An auxiliary model that the new space lacks gives way to one that it has."""
    models = [name for name in space.models if name != EMA]
    spare = next((name for name in models if not name.startswith(RUN_PREFIX)), settings.model)

    def fitted(node: Node) -> Node:
        return node if node.follows or node.network in models else Network(node.name, spare)

    graphs = (replace(graph, nodes=tuple(map(fitted, graph.nodes))) for graph in leaders)
    forms = dict.fromkeys(canonical(graph.with_target_model(settings.model)) for graph in graphs)
    is_restricted = given.keys() & {"space", "nodes", "keep"}
    kept = [form for form in forms if is_trainable(form) and (not is_restricted or space.combination(form))]
    outside = f"; {len(forms) - len(kept)} lie outside this space" * (len(kept) < len(forms))
    say(f"Start     {len(kept)} leaders of {given['start_from']}{outside}")
    return Inherited(graphs=list(map(to_dict, kept)), rivals=rivals)


def inherited_graphs(inherited: Inherited) -> list[Graph]:
    return [canonical(parse(graph)) for graph in inherited.graphs]
