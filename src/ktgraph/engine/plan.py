"""Several graphs merged into one, in which nodes with the same upstream subgraph stand once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from ktgraph.graph.canonical import inits, labels_reach_target, node_keys
from ktgraph.graph.graph import LABEL, PAIR, VIEWS, Edge, Graph
from ktgraph.graph.losses import THROUGH_BOTH_DRAWS
from ktgraph.graph.nodes import TARGET, Ema, Node, Pretrained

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


class PlannedNode(NamedTuple):
    key: str
    node: Node
    model: str  # a follower has that of the node that it follows, and so its `init` and `learns`
    init: int = 0
    follows: str | None = None  # a key
    receives: tuple[str, ...] = ()  # the tensors of its one pass with gradients
    learns: tuple[str, ...] = ()  # the outputs that edges train

    @property
    def trains_projector(self) -> bool:
        return PROJECTION in self.learns or PREDICTION in self.learns


@dataclass(frozen=True)
class Plan:
    nodes: dict[str, PlannedNode]
    edges: tuple[Edge, ...]  # between keys
    is_probed: bool = False  # no label information trains the target's classifier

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
        teaches = {(edge.source, source_tensor(edge.view)) for edge in self.edges}
        return {
            key: tuple(name for name in TENSORS if (key, name) in teaches and name not in node.receives)
            for key, node in self.nodes.items()
        }


@lru_cache(maxsize=4096)
def plan_of(form: Graph, target_init: int = 0) -> Plan:
    """For a canonical graph. Its target is the plan's first node, and its edges keep their order."""
    keys = node_keys(form) | {LABEL: LABEL}
    if target_init:
        keys[TARGET] += f"-{target_init}"
    numbers = inits(form) | {TARGET: target_init}
    edges = tuple(
        edge._replace(source=keys[edge.source], receiver=keys[edge.receiver], view=edge.view or "labelled")
        for edge in form.edges
    )
    nodes = {}
    for node in form.nodes:
        key, owner = keys[node.name], form.node(node.follows or node.name)
        views = {edge.view for edge in edges if edge.receiver == key}
        nodes[key] = PlannedNode(
            key,
            form.node(node.name),
            owner.network or "",
            numbers.get(owner.name, 0),
            node.follows and keys[node.follows],
            tuple(view for view in VIEWS if view in views),
            tuple(sorted({trained_output(edge) for edge in edges if edge.receiver == keys[owner.name]})),
        )
    return Plan(nodes, edges, not labels_reach_target(form))


def target_key(plan: Plan) -> str:
    return next(iter(plan.nodes))


def with_average(plan: Plan) -> Plan:
    """The plan with an EMA node of its target, which it may have already."""
    if average_key(plan):
        return plan
    target = plan.nodes[target_key(plan)]
    average = target._replace(
        key=f"{target.key}-average", node=Ema("average", TARGET), follows=target.key, receives=()
    )
    return replace(plan, nodes=plan.nodes | {average.key: average})


def average_key(plan: Plan) -> str | None:
    followers = (each for each in plan.nodes.values() if each.follows == target_key(plan))
    return next((each.key for each in followers if type(each.node) is Ema and not each.node.extras), None)


def merge(plans: Iterable[Plan]) -> Plan:
    plans = list(plans)
    nodes = {key: node for plan in plans for key, node in plan.nodes.items()}
    return Plan(nodes, tuple(dict.fromkeys(edge for plan in plans for edge in plan.edges)))
