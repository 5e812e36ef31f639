"""A training method as an immutable value: networks are nodes, and gated losses are edges."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ktgraph import gates, losses
from ktgraph.errors import InputError, in_range, one_of

LABEL = "label"
TARGET = "target"
PAIR = (
    "pair"  # two strong draws of each image; the source sees one and the receiver the other, both ways round
)
VIEWS = ("labelled", "weak", "strong", PAIR)
MAX_NODES = 12
RUN_PREFIX = "run:"  # a finished run, where a list of models is expected

Kind = Literal["trained", "ema", "pretrained", "checkpoint"]


def located(model: str, folder: Path = Path()) -> str:
    """An entry of a list of models, with a finished run's path made absolute."""
    if not model.startswith(RUN_PREFIX):
        return model
    return RUN_PREFIX + str((folder / Path(model.removeprefix(RUN_PREFIX)).expanduser()).resolve())


class Node(NamedTuple):
    """At most one of `model`, `ema_of` and `checkpoint` is set. With none, the node takes `--model`."""

    name: str
    model: str | None = None
    ema_of: str | None = None
    checkpoint: str | None = None

    @classmethod
    def of(cls, name: str, model: str | None) -> Node:
        if model and model.startswith(RUN_PREFIX):
            return cls(name, checkpoint=model.removeprefix(RUN_PREFIX))
        return cls(name, model)


class Edge(NamedTuple):
    """An edge from `label` has no loss or view: it is the cross-entropy on the labelled batch."""

    source: str
    receiver: str
    loss: str = ""
    gate: str = "through"
    view: str = ""
    weight: float = 1.0
    temperature: float = 1.0
    threshold: float = gates.DEFAULT_THRESHOLD

    @property
    def is_cut(self) -> bool:
        return self.gate == "cutoff" or self.weight == 0

    @property
    def compares_embeddings(self) -> bool:
        return self.loss in losses.EMBEDDING_LOSSES

    def __str__(self) -> str:
        return f"{self.source} → {self.receiver} ({', '.join(filter(None, self[2:5]))})"


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    edges: tuple[Edge, ...] = ()
    target: str = TARGET

    def node(self, name: str) -> Node:
        return next(node for node in self.nodes if node.name == name)

    def kind(self, name: str) -> Kind:
        node = self.node(name)
        if node.ema_of:
            return "ema"
        if node.checkpoint:
            return "checkpoint"
        learns = any(edge.receiver == name and not edge.is_cut for edge in self.edges)
        return "trained" if learns or name == self.target else "pretrained"

    def with_node(self, name: str, model: str | None = None, *, ema_of: str | None = None) -> Graph:
        return replace(self, nodes=(*self.nodes, Node.of(name, model)._replace(ema_of=ema_of)))

    def with_edge(self, source: str, receiver: str, **settings: Any) -> Graph:
        return replace(self, edges=(*self.edges, Edge(source, receiver, **settings)))

    def with_model(self, model: str) -> Graph:
        """Give `model` to every node that needs one and has none."""
        nodes = (node if any(node[1:]) else node._replace(model=model) for node in self.nodes)
        return replace(self, nodes=tuple(nodes))

    def with_target_model(self, model: str) -> Graph:
        nodes = (node._replace(model=model) if node.name == self.target else node for node in self.nodes)
        return replace(self, nodes=tuple(nodes))

    @property
    def models(self) -> set[str]:
        return {node.model for node in self.nodes if node.model}

    @property
    def embeds(self) -> bool:
        return any(edge.compares_embeddings and not edge.is_cut for edge in self.edges)

    @property
    def parts(self) -> set[str]:
        """The names of its models, losses and gates."""
        return self.models | {name for edge in self.edges for name in (edge.loss, edge.gate) if name}


def validate(graph: Graph) -> Graph:
    """Return the graph if it is well formed, and otherwise say where it is not."""
    names = [node.name for node in graph.nodes]
    in_range("the number of nodes", len(names), 1, MAX_NODES)
    one_of("target", graph.target, names)
    for node in graph.nodes:
        _validate_node(graph, node, names)
    for number, edge in enumerate(graph.edges, 1):
        _validate_edge(graph, edge, f"edge {number} ({edge.source} → {edge.receiver})", names)
    return graph


def _validate_node(graph: Graph, node: Node, names: list[str]) -> None:
    place = f"node {node.name!r}"
    if node.name in (LABEL, "") or names.count(node.name) > 1:
        raise InputError(f"{place}: each node needs a name of its own, and {LABEL!r} stands for the labels.")
    if sum(map(bool, node[1:])) > 1:
        raise InputError(f"{place}: give only one of model, ema_of and checkpoint.")
    if node.name == graph.target and (node.ema_of or node.checkpoint):
        raise InputError(f"{place}: the target is trained, so it takes a model, not ema_of or checkpoint.")
    if node.ema_of:
        trainable = [other.name for other in graph.nodes if not (other.ema_of or other.checkpoint)]
        one_of(f"{place}, ema_of", node.ema_of, trainable)


def _validate_edge(graph: Graph, edge: Edge, place: str, names: list[str]) -> None:
    one_of(f"{place}, from", edge.source, [LABEL, *names])
    one_of(f"{place}, to", edge.receiver, names)
    one_of(f"{place}, gate", edge.gate, gates.GATES)
    for key in NUMBER_RANGES:
        in_range(f"{place}, {key}", getattr(edge, key), *NUMBER_RANGES[key])
    if not edge.is_cut and (kind := graph.kind(edge.receiver)) != "trained":
        raise InputError(f"{place}, to: {edge.receiver!r} takes no edges in, as its kind is {kind}.")
    if edge.source == LABEL:
        if edge.loss or edge.view not in ("", "labelled"):
            raise InputError(
                f"{place}: an edge from label is the cross-entropy on the labelled view, "
                f"so it takes no {'loss' if edge.loss else 'view'} ({edge.loss or edge.view!r})."
            )
        return
    for key, value, allowed in (("loss", edge.loss, losses.ALL_LOSSES), ("view", edge.view, VIEWS)):
        if not value:
            raise InputError(f"{place}: an edge between nodes needs a {key}: one of {', '.join(allowed)}.")
        one_of(f"{place}, {key}", value, allowed)
    if edge.compares_embeddings and edge.view != PAIR:
        raise InputError(f"{place}: the loss {edge.loss!r} needs the view {PAIR!r}, not {edge.view!r}.")
    if edge.loss in losses.THROUGH_BOTH_DRAWS and edge.source != edge.receiver:
        raise InputError(
            f"{place}: the loss {edge.loss!r} sends gradients through both draws, so it must go from a node "
            "to itself. Between two nodes, use 'cosine'."
        )
    if edge.gate in gates.NEED_LABELS and edge.view != "labelled":
        raise InputError(f"{place}: the gate {edge.gate!r} needs the view 'labelled', not {edge.view!r}.")


NUMBER_RANGES = {"weight": (0, 10_000), "temperature": (0.01, 1_000), "threshold": (0, 1)}
