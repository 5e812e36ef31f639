"""A training method as an immutable value: networks are nodes, and gated losses are edges."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ktgraph.graph import gates, losses
from ktgraph.graph.nodes import ALL, TARGET, Blend, Network, Node, Pretrained, kind_with, node_of
from ktgraph.utils.errors import InputError, in_range, one_of

LABEL = "label"
# Two strong draws of each image. The source sees one and the receiver the other, both ways round.
PAIR = "pair"
VIEWS = ("labelled", "weak", "strong", PAIR)
MAX_NODES = 12
NUMBER_RANGES = {"weight": (0, 10_000), "temperature": (0.01, 1_000), "threshold": (0, 1), "share": (0, 1)}
FIRST_EDGE_FIELDS = 8  # keys hash these by position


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
    share: float = gates.DEFAULT_SHARE

    @property
    def identity(self) -> tuple[Any, ...]:
        """What a key hashes. A later field counts by name, and only away from its default, so old keys hold."""
        later = list(self._asdict().items())[FIRST_EDGE_FIELDS:]
        return *self[:FIRST_EDGE_FIELDS], *(it for it in later if it not in self._field_defaults.items())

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
        """A network that nothing teaches is given as `Pretrained`."""
        node = next(node for node in self.nodes if node.name == name)
        learns = name == self.target or any(edge.receiver == name and not edge.is_cut for edge in self.edges)
        return Pretrained(**vars(node)) if type(node) is Network and not learns else node

    def with_node(self, name: str, model: str | None = None, **keys: Any) -> Graph:
        """The `keys` are those of a graph file, such as `ema_of`."""
        keys |= {"model": model} if keys and model else {}
        node = kind_with(keys)(name, **keys) if keys else node_of(name, model)
        return replace(self, nodes=(*self.nodes, node))

    def with_edge(self, source: str, receiver: str, **settings: Any) -> Graph:
        return replace(self, edges=(*self.edges, Edge(source, receiver, **settings)))

    def with_model(self, model: str) -> Graph:
        """Give `model` to every node that needs one and has none."""
        nodes = (replace(n, model=n.model or model) if isinstance(n, Network) else n for n in self.nodes)
        return replace(self, nodes=tuple(nodes))

    def with_target_model(self, model: str) -> Graph:
        """A blend has none of its own."""
        nodes = (
            replace(Network(**vars(n)), model=model)
            if n.name == self.target and isinstance(n, Network)
            else n
            for n in self.nodes
        )
        return replace(self, nodes=tuple(nodes))

    def with_target_reading(self, backbones: str) -> Graph:
        """The heads that would be delivered read no other backbones than these."""
        if backbones == ALL:
            return self
        delivered = {self.node(name).follows or name for name in self.members(self.target)}
        nodes = (
            replace(n, backbones=backbones) if n.name in delivered and isinstance(n, Network) else n
            for n in self.nodes
        )
        return replace(self, nodes=tuple(nodes))

    def members(self, name: str, inside: tuple[str, ...] = ()) -> dict[str, float]:
        """The nodes whose logits this one's are made of, with their shares. Blends in a circle have none."""
        if not isinstance(self.node(name), Blend):
            return {name: 1.0}
        edges = [
            e for e in self.edges if e.receiver == name and e.source not in (LABEL, name) and not e.is_cut
        ]
        found: dict[str, float] = {}
        for edge in edges:
            if edge.source in inside or not (parts := self.members(edge.source, (*inside, name))):
                return {}
            for part, share in parts.items():
                found[part] = found.get(part, 0.0) + share * edge.weight / sum(each.weight for each in edges)
        return found

    @property
    def target_model(self) -> str | None:
        """For a blend, that of its first member."""
        names = (self.node(name).follows or name for name in self.members(self.target))
        return next((node.model for node in map(self.node, names) if isinstance(node, Network)), None)

    @property
    def models(self) -> list[str]:
        """In the order of the nodes, and as `--aux-models` names them."""
        return [node.network for node in self.nodes if node.network]

    def values(self, key: str) -> list[str]:
        """Of one setting of its nodes, where it is given."""
        return [node.settings[key] for node in self.nodes if key in node.settings]

    @property
    def embeds(self) -> bool:
        return any(edge.compares_embeddings and not edge.is_cut for edge in self.edges)

    @property
    def parts(self) -> set[str]:
        """The names of its models, losses and gates."""
        return {*self.models, *(name for edge in self.edges for name in (edge.loss, edge.gate) if name)}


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
    node.validate(place)
    if node.name == graph.target and not node.takes_edges:
        raise InputError(f"{place}: the target is trained, so it takes a model, not {node.key()}.")
    if node.follows:
        one_of(
            f"{place}, {node.key()}", node.follows, [each.name for each in graph.nodes if each.takes_edges]
        )


def _validate_edge(graph: Graph, edge: Edge, place: str, names: list[str]) -> None:
    one_of(f"{place}, from", edge.source, [LABEL, *names])
    one_of(f"{place}, to", edge.receiver, names)
    one_of(f"{place}, gate", edge.gate, gates.GATES)
    for key in NUMBER_RANGES:
        in_range(f"{place}, {key}", getattr(edge, key), *NUMBER_RANGES[key])
    if not edge.is_cut and not (receiver := graph.node(edge.receiver)).takes_edges:
        raise InputError(f"{place}, to: {edge.receiver!r} takes no edges in, as its kind is {receiver.kind}.")
    if isinstance(graph.node(edge.receiver), Blend) and not edge.is_cut:
        if edge.source in (LABEL, edge.receiver) or edge != Edge(*edge[:2], weight=edge.weight):
            raise InputError(f"{place}: an edge into a blend comes from another node, and has only a weight.")
        return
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
