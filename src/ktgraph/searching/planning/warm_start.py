"""The leaders of an earlier study, as graphs that a new search tries first. Their scores are not used."""

from dataclasses import replace

from ktgraph.config.options import SearchOptions, Settings
from ktgraph.graph.canonical import canonical, is_trainable
from ktgraph.graph.files import parse, to_dict
from ktgraph.graph.graph import Graph, validate
from ktgraph.graph.nodes import ALL, EMA, NOT_MODELS, RUN_PREFIX, Checkpoint, Network, Node, joined
from ktgraph.models.layout import OUTPUT
from ktgraph.space.space import Space
from ktgraph.store.manifests import Belief, Inherited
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
    forms = [for_search(graph, settings, space, given) for graph in leaders]
    kept = list(
        dict.fromkeys(
            canonical(form.with_target_reading(settings.target_backbones)) for form in forms if form
        )
    )
    outside = f"; {forms.count(None)} lie outside this space" * (None in forms)
    say(f"Start     {len(kept)} leaders of {given['start_from']}{outside}")
    return Inherited(graphs=list(map(to_dict, kept)), rivals=rivals)


def for_search(graph: Graph, settings: Settings, space: Space, given: SearchOptions) -> Graph | None:
    """Its canonical form here. An auxiliary model that the space lacks gives way to one that it has."""
    models = [name for name in space.models if name not in NOT_MODELS]
    spare = next((name for name in models if not name.startswith(RUN_PREFIX)), settings.model)

    def fitted(node: Node) -> Node:
        if isinstance(node, Checkpoint):
            return node if node.network in models else Network(node.name, spare)
        if not isinstance(node, Network):
            return node
        by_name = any(name != ALL and not name.isdecimal() for name in joined(node.backbones))
        return replace(
            node,
            model=node.model if node.model in models else spare,
            backbones=ALL if by_name and node.backbones not in space.values("backbones") else node.backbones,
            layers=node.layers if len(settings.layers) > 1 else OUTPUT,
        )

    form = canonical(replace(graph, nodes=tuple(map(fitted, graph.nodes))).with_target_model(settings.model))
    is_restricted = given.keys() & {"space", "nodes", "keep"}
    is_barred = any(node.follows for node in form.nodes) and EMA not in space.models and "aux_models" in given
    return (
        form
        if is_trainable(form) and not is_barred and (not is_restricted or space.combination(form))
        else None
    )


def inherited_graphs(inherited: Inherited | Belief) -> list[Graph]:
    return [canonical(parse(graph)) for graph in inherited.graphs]
