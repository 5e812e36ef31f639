"""Several graphs merged into one, in which nodes with the same upstream subgraph stand once."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from ktgraph.graph.canonical import inits, labels_reach_target, node_keys
from ktgraph.graph.graph import LABEL, PAIR, VIEWS, Edge, Graph
from ktgraph.graph.losses import THROUGH_BOTH_DRAWS
from ktgraph.graph.nodes import TARGET, Blend, Ema, Network, Node, Pretrained
from ktgraph.models.registry import is_solved

POOL_SOURCE = "source"
TENSORS = (*VIEWS, POOL_SOURCE)
SHARED_TENSORS = ("labelled", PAIR)  # sources and receivers see the same
CLASSES, PROJECTION, PREDICTION = "classes", "projection", "prediction"  # a node's outputs


def source_tensor(view: str) -> str:
    return view if view in SHARED_TENSORS else POOL_SOURCE


def trained_output(edge: Edge) -> str:
    """The receiver's output that the edge's loss is on."""
    if not edge.compares_embeddings:
        return CLASSES
    return PROJECTION if edge.loss in THROUGH_BOTH_DRAWS else PREDICTION


class Reads(NamedTuple):
    """What a head reads, as a graph file says it."""

    backbones: str = Network.backbones
    layers: str = Network.layers


EVERY_OUTPUT = Reads()
Shares = dict[str, float]  # by key


class PlannedNode(NamedTuple):
    key: str
    node: Node
    model: str  # a follower has that of the node that it follows, and so its `init` and `learns`
    init: int = 0
    follows: str | None = None  # a key
    receives: tuple[str, ...] = ()  # the tensors of its one pass with gradients
    learns: tuple[str, ...] = ()  # the outputs that edges train
    reads: Reads = EVERY_OUTPUT

    @property
    def is_solved(self) -> bool:
        return is_solved(self.model)

    @property
    def trains_projector(self) -> bool:
        return PROJECTION in self.learns or PREDICTION in self.learns


@dataclass(frozen=True)
class Plan:
    nodes: dict[str, PlannedNode]  # all but the blends
    edges: tuple[Edge, ...]  # between keys, into the nodes that take steps
    solved_edges: tuple[Edge, ...] = ()  # those into solved nodes
    blends: dict[str, Shares] = field(default_factory=dict)
    target: str = ""  # a merged plan has none
    is_probed: bool = False  # no label information trains the target's classifier

    def members(self, key: str) -> Shares:
        """The nodes whose logits make up this one's."""
        return self.blends.get(key) or {key: 1.0}

    @cached_property
    def is_solved(self) -> bool:
        """It takes no step at all."""
        return all(node.is_solved for node in self.nodes.values())

    @property
    def pretrained(self) -> list[PlannedNode]:
        return [each for each in self.nodes.values() if type(each.node) is Pretrained]

    @cached_property
    def embedding(self) -> set[str]:
        """The nodes that need a projector. One that only teaches keeps its random one."""
        teaching = {edge.source for edge in self.edges if edge.compares_embeddings}
        return teaching | {key for key, node in self.nodes.items() if node.trains_projector}

    @cached_property
    def source_only(self) -> dict[str, tuple[str, ...]]:
        """For each node, the tensors that take a pass of their own, without gradients."""
        teaches = {
            (key, source_tensor(edge.view)) for edge in self.edges for key in self.members(edge.source)
        }
        return {
            key: tuple(name for name in TENSORS if (key, name) in teaches and name not in node.receives)
            for key, node in self.nodes.items()
        }


@lru_cache(maxsize=4096)
def plan_of(form: Graph, target_init: int = 0) -> Plan:
    """For a canonical graph. Its edges keep their order."""
    keys = node_keys(form) | {LABEL: LABEL}
    if target_init:
        keys[TARGET] += f"-{target_init}"
    numbers = inits(form) | {TARGET: target_init}
    edges, solved_edges = (
        tuple(
            e._replace(source=keys[e.source], receiver=keys[e.receiver], view=e.view or "labelled")
            for e in each
        )
        for each in learning_edges(form)
    )
    nodes, blends = {}, {}
    for node in form.nodes:
        key, owner = keys[node.name], form.node(node.follows or node.name)
        if isinstance(node, Blend):
            blends[key] = {keys[name]: share for name, share in form.members(node.name).items()}
            continue
        views = {edge.view for edge in edges if edge.receiver == key}
        nodes[key] = PlannedNode(
            key,
            form.node(node.name),
            owner.network or "",
            numbers.get(owner.name, 0),
            node.follows and keys[node.follows],
            tuple(view for view in VIEWS if view in views),
            tuple(sorted({trained_output(edge) for edge in edges if edge.receiver == keys[owner.name]})),
            Reads(owner.backbones, owner.layers) if isinstance(owner, Network) else EVERY_OUTPUT,
        )
    is_probed = keys[TARGET] in nodes and not labels_reach_target(form)
    return Plan(nodes, edges, solved_edges, blends, keys[TARGET], is_probed)


def learning_edges(form: Graph) -> tuple[list[Edge], list[Edge]]:
    """Those into the nodes that take steps, and those into solved nodes."""
    stepped = {node.name for node in form.nodes if node.takes_steps}
    solved = {node.name for node in form.nodes if is_solved(node.network)}
    return [e for e in form.edges if e.receiver in stepped], [e for e in form.edges if e.receiver in solved]


def with_average(plan: Plan) -> Plan:
    """The plan with an EMA node of its target, which it may have already."""
    if average_key(plan):
        return plan
    target = plan.nodes[plan.target]
    average = target._replace(
        key=f"{target.key}-average", node=Ema("average", TARGET), follows=target.key, receives=()
    )
    return replace(plan, nodes=plan.nodes | {average.key: average})


def average_key(plan: Plan) -> str | None:
    followers = (each for each in plan.nodes.values() if each.follows == plan.target)
    return next((each.key for each in followers if type(each.node) is Ema and not each.node.extras), None)


def merge(plans: Iterable[Plan]) -> Plan:
    plans = list(plans)
    nodes = {key: node for plan in plans for key, node in plan.nodes.items()}
    return Plan(
        nodes,
        tuple(dict.fromkeys(edge for plan in plans for edge in plan.edges)),
        tuple(dict.fromkeys(edge for plan in plans for edge in plan.solved_edges)),
        {key: shares for plan in plans for key, shares in plan.blends.items()},
    )
