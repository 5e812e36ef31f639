"""The canonical form: one graph, and one key, for all the graphs that train the same thing."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from ktgraph.graph import gates, losses
from ktgraph.graph.graph import LABEL, Edge, Graph
from ktgraph.graph.nodes import BLEND, TARGET, Blend, Network, Node
from ktgraph.models.registry import is_solved
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest

# A solved node fits its source's probabilities or its likeliest class, whatever the loss is called.
SOLVED_LOSSES = {"kl": "kl", "mse": "kl", "sharpened": "kl", "pseudo": "pseudo"}
Link = tuple[str, str, tuple[Any, ...]]  # source, receiver, and all else about the dependency


def canonical(graph: Graph) -> Graph:
    """Drop what cannot affect the target, and name the rest `target`, `aux1`, …, smallest upstream first."""
    return canonical_with_names(graph)[0]


def graph_key(graph: Graph) -> str:
    return key_of_canonical(canonical(graph))


def key_of_canonical(graph: Graph) -> str:
    return digest([(n.name, *n.identity) for n in graph.nodes], [edge.identity for edge in graph.edges])


def canonical_with_names(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """The canonical form, and the new name of each node that it keeps."""
    graph = _as_received(graph)
    edges = _merged_edges(graph)
    parents = _parents(graph.nodes, edges)
    alive = upstream_of(parents, graph.target)
    nodes = [node for node in graph.nodes if node.name in alive]
    edges = [edge for edge in edges if edge.receiver in alive]

    order = _order(graph.target, nodes, edges, parents)
    names = {LABEL: LABEL} | {old: f"aux{place}" if place else TARGET for place, old in enumerate(order)}
    renamed = {node.name: node.renamed(names) for node in nodes}
    rewired = (Edge(names[edge.source], names[edge.receiver], *edge[2:]) for edge in edges)
    ordered = sorted(rewired, key=lambda edge: (edge.source != LABEL, edge))
    return Graph(tuple(renamed[name] for name in order), tuple(ordered)), names


def labels_reach_target(form: Graph) -> bool:
    """For a canonical form, in which every node has a path to the target. Embeddings carry no classes."""
    edges = [edge for edge in form.edges if not edge.compares_embeddings]
    names = {node.name for node in form.nodes}
    if len(edges) < len(form.edges):
        names = upstream_of(_parents(form.nodes, edges), TARGET)
    has_labels = any(edge.source == LABEL and edge.receiver in names for edge in edges)
    return has_labels or any(form.node(name).is_frozen for name in names)


def _target_learns(form: Graph) -> bool:
    return labels_reach_target(form) or any(
        e.compares_embeddings and e.receiver == TARGET for e in form.edges
    )


def is_trainable(form: Graph) -> bool:
    return not any(_fault(form, node) for node in form.nodes) and _target_learns(form)


def _fault(form: Graph, node: Node) -> str | None:
    """Why this node of a canonical form cannot do its part."""
    if node.follows and not form.node(node.follows).takes_steps:
        is_frozen = form.node(node.follows).is_frozen
        why = "has no incoming edge, so it is frozen" if is_frozen else "takes no steps"
        return f", {node.key()}: {{followed}} {why}. Only a trained node can be followed."
    if not form.members(node.name):
        return ": a blend needs an edge from another node, and blends may not form a circle."
    if isinstance(node, Blend) or is_solved(node.network):
        for edge in (edge for edge in form.edges if node.name in edge[:2]):
            if edge.compares_embeddings:
                return f": it has no embeddings for the loss {edge.loss!r}."
            if edge.receiver == node.name and edge.loss not in ("", *SOLVED_LOSSES):
                return f": it is solved in closed form, which cannot be done for the loss {edge.loss!r}."
    return None


def require_trainable(graph: Graph) -> None:
    form, names = canonical_with_names(graph)
    for node in graph.nodes:
        if node.name in names and (fault := _fault(form, form.node(names[node.name]))):
            raise InputError(f"node {node.name!r}" + fault.replace("{followed}", repr(node.follows)))
    if not _target_learns(form):
        raise InputError(
            f"no label information reaches the target {graph.target!r}. "
            "Add an edge from label or from a pretrained node, or a self-supervised one, that is not cut off."
        )


def inits(form: Graph) -> dict[str, int]:
    """Which initial weights each node with a model takes: 0 for the target, then 1, 2, … for each model."""
    seen: Counter[str] = Counter()
    numbers = {TARGET: 0}
    for node in form.nodes[1:]:
        if model := node.model if isinstance(node, Network) else isinstance(node, Blend) and BLEND:
            seen[model] += 1
            numbers[node.name] = seen[model]
    return numbers


def node_keys(form: Graph) -> dict[str, str]:
    """A key for each node's upstream subgraph. Nodes with equal keys end with equal weights, in any graph."""
    numbers = inits(form)
    identity = {LABEL: LABEL}
    for node in sorted(form.nodes, key=lambda node: bool(node.follows)):
        model, _, checkpoint, *_ = node.identity
        own = repr((model, numbers.get(node.name), checkpoint))
        own = f"{node.kind} of {identity[node.follows]}" if node.follows else own
        identity[node.name] = f"{own}{node.extras or ''}"
    parents = _parents(form.nodes, form.edges)
    keys = {}
    for node in form.nodes:
        upstream = upstream_of(parents, node.name)
        edges = (edge for edge in form.edges if edge.receiver in upstream)
        wiring = sorted((identity[e.source], identity[e.receiver], *e.identity[2:]) for e in edges)
        keys[node.name] = digest(identity[node.name], wiring)
    return keys


@lru_cache(maxsize=4096)
def normalised(edge: Edge) -> Edge:
    """The edge with every setting that has no effect at its default."""
    from_label = edge.source == LABEL
    gate = "through" if from_label and edge.gate in gates.ALWAYS_OPEN_FOR_LABELS else edge.gate
    return edge._replace(
        loss="kl" if (edge.loss, edge.temperature) == ("sharpened", 1) else edge.loss,
        gate=gate,
        view="" if from_label else edge.view,
        weight=float(edge.weight),
        temperature=1.0 if from_label or edge.loss in losses.IGNORE_TEMPERATURE else float(edge.temperature),
        threshold=gates.DEFAULT_THRESHOLD if gate in gates.IGNORE_THRESHOLD else float(edge.threshold),
        share=gates.DEFAULT_SHARE if gate in gates.IGNORE_SHARE else float(edge.share),
    )


def _as_received(graph: Graph) -> Graph:
    """Without the differences that a blend or a solved node cannot tell."""
    nodes = tuple(_normalised_node(node) if node.extras else node for node in graph.nodes)
    blends = {node.name for node in nodes if isinstance(node, Blend)}
    solved = {node.name for node in nodes if is_solved(node.network)}
    edges = []
    for edge in (edge for edge in graph.edges if not edge.is_cut):
        if edge.receiver in blends:
            edges += [Edge(*edge[:2], weight=edge.weight)] * (edge.source not in (LABEL, edge.receiver))
        elif edge.receiver in solved and edge.loss in SOLVED_LOSSES:
            view = "labelled" if edge.view == "labelled" else "weak"  # it sees each image as it is
            edges.append(normalised(edge)._replace(loss=SOLVED_LOSSES[edge.loss], view=view))
        else:
            edges.append(edge)
    # What would be a pretrained node is solved from the labels.
    untaught = solved - {edge.receiver for edge in edges} - {graph.target}
    return Graph(nodes, (*edges, *(Edge(LABEL, name) for name in sorted(untaught))), graph.target)


@lru_cache(maxsize=1024)
def _normalised_node(node: Node) -> Node:
    return node.normalised()


def _merged_edges(graph: Graph) -> list[Edge]:
    """The edges that carry something. Twin nodes with no init become one, and twin edges add up."""
    first: dict[tuple[Any, ...], str] = {}
    twin = {n.name: first.setdefault(n.identity, n.name) for n in graph.nodes if not n.takes_edges}
    weights = defaultdict(list)
    for edge in graph.edges:
        if not edge.is_cut:
            edge = normalised(edge)
            weights[twin.get(edge.source, edge.source), edge[1:5], edge[6:]].append(edge.weight)
    return [Edge(source, *head, math.fsum(each), *tail) for (source, head, tail), each in weights.items()]


def _parents(nodes: tuple[Node, ...], edges: list[Edge] | tuple[Edge, ...]) -> dict[str, set[str]]:
    parents = {node.name: {node.follows} if node.follows else set() for node in nodes}
    for edge in edges:
        if edge.source != LABEL:
            parents[edge.receiver].add(edge.source)
    return parents


def upstream_of(parents: dict[str, set[str]], name: str) -> set[str]:
    found, frontier = {name}, {name}
    while frontier:
        frontier = {parent for child in frontier for parent in parents[child]} - found
        found |= frontier
    return found


def _order(target: str, nodes: list[Node], edges: list[Edge], parents: dict[str, set[str]]) -> list[str]:
    if len(nodes) <= 2:
        return sorted((node.name for node in nodes), key=lambda name: name != target)
    links: list[Link] = [(edge.source, edge.receiver, edge[2:]) for edge in edges]
    links += [(node.follows, node.name, (f"~{node.kind}",)) for node in nodes if node.follows]
    # What flows into a node is compared before what flows out, so that its place rarely depends on its
    # receivers, and more nodes are shared between the graphs of a cohort.
    colours = {
        node.name: (
            node.name != target,
            len(upstream_of(parents, node.name)),
            [value or "" for value in node.identity[:3:2]],  # its model and its checkpoint
            sorted((source == target, rest) for source, receiver, rest in links if receiver == node.name),
            repr(node.extras),
        )
        for node in nodes
    }
    return _smallest_order(_ranks(colours), links)[1]


def _ranks(colours: Mapping[str, Any]) -> dict[str, int]:
    ordered = sorted(colours.values())
    return {name: ordered.index(colour) for name, colour in colours.items()}


def _smallest_order(ranks: dict[str, int], links: list[Link]) -> tuple[list[Any], list[str]]:
    """Break ties by each node's neighbours, then by trying each tied node first (individualise and refine)."""
    while len(set(ranks.values())) < len(ranks):
        refined = _ranks({name: (rank, *_neighbourhood(name, ranks, links)) for name, rank in ranks.items()})
        if refined != ranks:
            ranks = refined
            continue
        tied_rank = min(rank for rank, count in Counter(ranks.values()).items() if count > 1)
        candidates: list[str] = []
        for name in (name for name, rank in ranks.items() if rank == tied_rank):
            if not any(_interchangeable(name, other, links) for other in candidates):
                candidates.append(name)
        return min(
            _smallest_order(_ranks({name: (rank, name != first) for name, rank in ranks.items()}), links)
            for first in candidates
        )
    wiring = sorted((ranks.get(source, -1), ranks[receiver], rest) for source, receiver, rest in links)
    return wiring, sorted(ranks, key=ranks.__getitem__)


def _neighbourhood(name: str, ranks: dict[str, int], links: list[Link]) -> tuple[list[Any], list[Any]]:
    incoming = sorted((ranks.get(source, -1), rest) for source, receiver, rest in links if receiver == name)
    outgoing = sorted((ranks[receiver], rest) for source, receiver, rest in links if source == name)
    return incoming, outgoing


def _interchangeable(one: str, other: str, links: list[Link]) -> bool:
    swap = {one: other, other: one}
    return {(swap.get(a, a), swap.get(b, b), rest) for a, b, rest in links} == set(links)
