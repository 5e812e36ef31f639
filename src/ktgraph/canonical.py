"""The canonical form: one graph, and one key, for all the graphs that train the same thing."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any

from ktgraph import gates, losses
from ktgraph.errors import InputError
from ktgraph.graph import LABEL, TARGET, Edge, Graph, Node
from ktgraph.storage import digest

Link = tuple[str, str, tuple[Any, ...]]  # source, receiver, and all else about the dependency
FOLLOWS = ("~ema",)


def canonical(graph: Graph) -> Graph:
    """Drop what cannot affect the target, and name the rest `target`, `aux1`, …, smallest upstream first."""
    return canonical_with_names(graph)[0]


def graph_key(graph: Graph) -> str:
    return key_of_canonical(canonical(graph))


def key_of_canonical(graph: Graph) -> str:
    return digest(graph.nodes, graph.edges)


def canonical_with_names(graph: Graph) -> tuple[Graph, dict[str, str]]:
    """The canonical form, and the new name of each node that it keeps."""
    edges = _merged_edges(graph)
    parents = _parents(graph.nodes, edges)
    alive = _upstream(parents, graph.target)
    nodes = [node for node in graph.nodes if node.name in alive]
    edges = [edge for edge in edges if edge.receiver in alive]

    order = _order(graph.target, nodes, edges, parents)
    names = {LABEL: LABEL} | {old: f"aux{place}" if place else TARGET for place, old in enumerate(order)}
    renamed = {
        node.name: Node(names[node.name], node.model, node.ema_of and names[node.ema_of], node.checkpoint)
        for node in nodes
    }
    rewired = (Edge(names[edge.source], names[edge.receiver], *edge[2:]) for edge in edges)
    ordered = sorted(rewired, key=lambda edge: (edge.source != LABEL, edge))
    return Graph(tuple(renamed[name] for name in order), tuple(ordered)), names


def labels_reach_target(form: Graph) -> bool:
    """For a canonical form, in which every node has a path to the target. Embeddings carry no classes."""
    edges = [edge for edge in form.edges if not edge.compares_embeddings]
    names = {node.name for node in form.nodes}
    if len(edges) < len(form.edges):
        names = _upstream(_parents(form.nodes, edges), TARGET)
    return any(edge.source == LABEL and edge.receiver in names for edge in edges) or any(
        form.kind(name) in ("pretrained", "checkpoint") for name in names
    )


def _target_learns(form: Graph) -> bool:
    return labels_reach_target(form) or any(
        e.compares_embeddings and e.receiver == TARGET for e in form.edges
    )


def is_trainable(form: Graph) -> bool:
    follow_trained = all(form.kind(node.ema_of) == "trained" for node in form.nodes if node.ema_of)
    return follow_trained and _target_learns(form)


def require_trainable(graph: Graph) -> None:
    form, names = canonical_with_names(graph)
    if not _target_learns(form):
        raise InputError(
            f"no label information reaches the target {graph.target!r}. "
            "Add an edge from label or from a pretrained node, or a self-supervised one, that is not cut off."
        )
    for node in graph.nodes:
        if node.ema_of and node.name in names and graph.kind(node.ema_of) != "trained":
            raise InputError(
                f"node {node.name!r}, ema_of: {node.ema_of!r} has no incoming edge, so it is frozen. "
                "An EMA node follows a trained node."
            )


def inits(form: Graph) -> dict[str, int]:
    """Which initial weights each node with a model takes: 0 for the target, then 1, 2, … for each model."""
    seen: Counter[str] = Counter()
    numbers = {TARGET: 0}
    for node in form.nodes[1:]:
        if node.model:
            seen[node.model] += 1
            numbers[node.name] = seen[node.model]
    return numbers


def node_keys(form: Graph) -> dict[str, str]:
    """A key for each node's upstream subgraph. Nodes with equal keys end with equal weights, in any graph."""
    numbers = inits(form)
    identity = {LABEL: LABEL}
    for node in sorted(form.nodes, key=lambda node: bool(node.ema_of)):
        own = (node.model, numbers.get(node.name), node.checkpoint)
        identity[node.name] = f"ema of {identity[node.ema_of]}" if node.ema_of else repr(own)
    parents = _parents(form.nodes, form.edges)
    keys = {}
    for node in form.nodes:
        upstream = _upstream(parents, node.name)
        edges = [
            (identity[e.source], identity[e.receiver], *e[2:]) for e in form.edges if e.receiver in upstream
        ]
        keys[node.name] = digest(identity[node.name], sorted(edges))
    return keys


def normalised(edge: Edge) -> Edge:
    """The edge with every setting that has no effect at its default."""
    from_label = edge.source == LABEL
    gate = "through" if from_label and edge.gate in gates.ALWAYS_OPEN_FOR_LABELS else edge.gate
    return Edge(
        edge.source,
        edge.receiver,
        "kl" if (edge.loss, edge.temperature) == ("sharpened", 1) else edge.loss,
        gate,
        "" if from_label else edge.view,
        float(edge.weight),
        1.0 if from_label or edge.loss in losses.IGNORE_TEMPERATURE else float(edge.temperature),
        gates.DEFAULT_THRESHOLD if gate in gates.IGNORE_THRESHOLD else float(edge.threshold),
    )


def _merged_edges(graph: Graph) -> list[Edge]:
    """The edges that carry something. Twin EMA or checkpoint nodes become one, and twin edges add up."""
    first: dict[tuple[str | None, ...], str] = {}
    twin = {n.name: first.setdefault(n[1:], n.name) for n in graph.nodes if n.ema_of or n.checkpoint}
    weights = defaultdict(list)
    for edge in graph.edges:
        if not edge.is_cut:
            edge = normalised(edge)
            weights[twin.get(edge.source, edge.source), edge[1:5], edge[6:]].append(edge.weight)
    return [Edge(source, *head, math.fsum(each), *tail) for (source, head, tail), each in weights.items()]


def _parents(nodes: tuple[Node, ...], edges: list[Edge] | tuple[Edge, ...]) -> dict[str, set[str]]:
    parents = {node.name: {node.ema_of} if node.ema_of else set() for node in nodes}
    for edge in edges:
        if edge.source != LABEL:
            parents[edge.receiver].add(edge.source)
    return parents


def _upstream(parents: dict[str, set[str]], name: str) -> set[str]:
    found, frontier = {name}, {name}
    while frontier:
        frontier = {parent for child in frontier for parent in parents[child]} - found
        found |= frontier
    return found


def _order(target: str, nodes: list[Node], edges: list[Edge], parents: dict[str, set[str]]) -> list[str]:
    if len(nodes) <= 2:
        return sorted((node.name for node in nodes), key=lambda name: name != target)
    links: list[Link] = [(edge.source, edge.receiver, edge[2:]) for edge in edges]
    links += [(node.ema_of, node.name, FOLLOWS) for node in nodes if node.ema_of]
    # What flows into a node is compared before what flows out, so that its place rarely depends on its
    # receivers, and more nodes are shared between the graphs of a cohort.
    colours = {
        node.name: (
            node.name != target,
            len(_upstream(parents, node.name)),
            node.model or "",
            node.checkpoint or "",
            sorted((source == target, rest) for source, receiver, rest in links if receiver == node.name),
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
