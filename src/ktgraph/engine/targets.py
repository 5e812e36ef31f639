"""Trained targets, as their weights are kept until a model is made of them."""

from collections.abc import Sequence
from typing import NamedTuple

from ktgraph.engine.plan import PlannedNode, plan_of
from ktgraph.graph.graph import Graph
from ktgraph.models.weights import State

PROBED = "probed:"  # among a target's weights, it says that a probe stands in for the classifier


class Target(NamedTuple):
    """One network of a model."""

    node: PlannedNode
    weights: State
    share: float


def joined_weights(members: Sequence[State]) -> State:
    if len(members) == 1:
        return members[0]
    return {f"{number}/{name}": value for number, each in enumerate(members) for name, value in each.items()}


def targets_of(form: Graph, weights: State, share: float = 1.0) -> list[Target]:
    """The graph's target or, if that is a blend, its members."""
    plan = plan_of(form)
    members = plan.members(plan.target)

    def own(number: int) -> State:
        start = f"{number}/" * (len(members) > 1)
        return {name.removeprefix(start): value for name, value in weights.items() if name.startswith(start)}

    return [Target(plan.nodes[key], own(n), share * part) for n, (key, part) in enumerate(members.items())]
