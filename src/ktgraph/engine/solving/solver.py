"""Fits solved nodes to their incoming edges. An edge's gated loss becomes a weighted squared error on its images."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ktgraph.config.options import Settings
from ktgraph.engine.factory import ModelFactory
from ktgraph.engine.plan import Plan, PlannedNode, Reads
from ktgraph.engine.solving.regression import Images, Regression
from ktgraph.graph import gates
from ktgraph.graph.canonical import upstream_of
from ktgraph.graph.graph import LABEL, Edge
from ktgraph.graph.nodes import Network
from ktgraph.inputs.kinds import FoldData
from ktgraph.models.layout import Layer
from ktgraph.models.weights import State

ROUNDS = 3  # for nodes that teach each other, or themselves
PENALTY = 0.3  # beside the importance of one label
LEAST_PENALTY = 1e-3  # keeps the system solvable in single precision
USUAL_ODDS = 1.5  # their logarithm, for the likeliest class of a typical image against all others

Logits = Callable[
    [str], Tensor | None
]  # of a node, by key, on the solver's images; None if it knows nothing yet


class Solution(NamedTuple):
    logits: Tensor | None
    weights: Callable[[], State]
    passed: dict[Edge, float]  # the share of each edge's images


class Stage(NamedTuple):
    """Solved nodes that are all upstream of each other, or one alone."""

    keys: list[str]
    is_cycle: bool
    follows_steps: bool  # a node upstream of it is not solved


def stages(plan: Plan) -> list[Stage]:
    """Each comes after those that teach it."""
    parents: dict[str, set[str]] = {
        key: {node.follows} if node.follows else set() for key, node in plan.nodes.items()
    }
    for edge in (*plan.edges, *plan.solved_edges):
        parents[edge.receiver] |= plan.members(edge.source).keys() - {LABEL}
    found: dict[frozenset[str], list[str]] = {}
    for key in (key for key, node in plan.nodes.items() if node.is_solved):
        found.setdefault(frozenset(upstream_of(parents, key)), []).append(key)
    return [
        Stage(
            keys,
            len(keys) > 1 or keys[0] in parents[keys[0]],
            not all(plan.nodes[k].is_solved for k in above),
        )
        for above, keys in sorted(found.items(), key=lambda item: len(item[0]))
    ]


class Solver:
    """For one fold. It solves each node that only solved nodes teach once, however many graphs have it."""

    def __init__(self, models: ModelFactory, data: FoldData, settings: Settings) -> None:
        self._models, self._data, self.images = models, data, Images(data)
        self._evens, self._classes = settings.metric == "balanced-accuracy", len(data.splits.classes)
        self.settled: dict[str, Solution] = {}
        self._regression = cache(self._new_regression)
        self._labelled, self._pool = (
            self.images.places(data.fold.labelled),
            self.images.places(data.fold.pool),
        )
        self._unlabelled = self.images.places(np.setdiff1d(data.fold.pool, data.fold.labelled))
        self._labels = data.device.put(data.splits.labels[data.fold.labelled])

    def settle(self, plan: Plan) -> None:
        for stage in stages(plan):
            if not (stage.follows_steps or stage.keys[0] in self.settled):
                rounds = ROUNDS if stage.is_cycle else 1
                for number in range(rounds):
                    self.settled |= self.round(plan, stage.keys, (number + 0.5) / rounds, self.logits)

    def logits(self, key: str) -> Tensor | None:
        """Of a settled node."""
        return self.settled[key].logits if key in self.settled else None

    def round(self, plan: Plan, keys: Iterable[str], progress: float, logits: Logits) -> dict[str, Solution]:
        """Solve these nodes side by side, from what their sources say now."""
        edges = {key: [edge for edge in plan.solved_edges if edge.receiver == key] for key in keys}
        sources = {edge.source for each in edges.values() for edge in each} - {LABEL}
        said = {source: blended(plan.members(source), logits) for source in sources}
        return {key: self._solve(plan.nodes[key], each, said, progress) for key, each in edges.items()}

    def _solve(
        self, node: PlannedNode, edges: Sequence[Edge], said: Mapping[str, Tensor | None], progress: float
    ) -> Solution:
        assert isinstance(node.node, Network)
        device, has_labels = self._data.device.torch, any(edge.source == LABEL for edge in edges)
        importance = torch.zeros(len(self.images.rows), device=device)
        totals, passed = torch.zeros(len(importance), self._classes, device=device), dict.fromkeys(edges, 0.0)
        for edge in sorted(edges, key=lambda edge: edge[2:]):
            # Where a node has an image's label, no guess at it should water that down.
            places = (
                self._labelled if edge.view == "labelled" else self._unlabelled if has_labels else self._pool
            )
            if edge.source == LABEL:
                source = F.one_hot(self._labels, self._classes).float().log()
            elif (logits := said[edge.source]) is None or not len(places):
                continue
            else:
                source = logits[places].log_softmax(1)
            gate, predicted = self._gate(edge, source, progress), source.max(1).indices
            passed[edge] = float(gate.mean())
            counts = edge.weight * len(self._labelled) / len(places) * self._evened(gate, predicted)
            is_soft = edge.loss == "kl"
            targets = (
                (source / edge.temperature).softmax(1) if is_soft else F.one_hot(predicted, self._classes)
            )
            importance.index_add_(0, places, counts)
            totals.index_add_(0, places, counts[:, None] * (targets - 1 / self._classes))
        regression, taught = (
            self._regression(node.reads, node.node.focus),
            (importance > 1e-8).nonzero()[:, 0],
        )
        if not len(taught):
            return Solution(None, lambda: self._state({}), passed)
        penalty = max(PENALTY * node.node.decay, LEAST_PENALTY * float(importance.max()))
        fit = regression.fit(taught, totals[taught] / importance[taught, None], importance[taught], penalty)
        # Outputs of a regression have no scale that a softmax or a gate could rely on, so all get the same.
        lead = fit.outputs[self._pool].amax(1).mean() * self._classes / (self._classes - 1)
        scale = (math.log(self._classes - 1) + USUAL_ODDS) / lead.clamp(min=1e-12)

        def weights() -> State:
            return self._state({k: scale * v for k, v in zip(regression.layers, fit.weights(), strict=True)})

        return Solution(scale * fit.outputs, weights, passed)

    def _gate(self, edge: Edge, source: Tensor, progress: float) -> Tensor:
        """All the edge's images are one batch. A gate that keeps statistics sees them twice, to gather those."""
        labels = self._labels if edge.view == "labelled" else None
        numbers = torch.arange(len(source), device=source.device)
        signal = gates.Signal(
            source,
            labels,
            source.new_tensor(progress),
            edge.threshold,
            numbers,
            len(source),
            0.0,
            share=edge.share,
        )
        value = gates.GATES[edge.gate](signal)
        value = gates.GATES[edge.gate](signal) if signal.memory.tensors else value
        return value.float().nan_to_num(0.0).expand(len(source))

    def _evened(self, gate: Tensor, predicted: Tensor) -> Tensor:
        """Under balanced accuracy, each class has an equal part of all that passed."""
        if not self._evens:
            return gate
        by_class = gate.new_zeros(self._classes).index_add_(0, predicted, gate)
        return gate * gate.sum() / (by_class[predicted] * by_class.count_nonzero()).clamp(min=1e-12)

    def _new_regression(self, reads: Reads, focus: float) -> Regression:
        return Regression(self.images, self._models.read_by(reads), focus)

    def _state(self, weights: Mapping[Layer, Tensor]) -> State:
        blank = torch.zeros(1, self._classes, device=self._data.device.torch)
        return {
            "weight": torch.cat(
                [weights.get(each, blank.expand(each.width, -1)) for each in self._models.layers]
            ).T
        }


def blended(members: Mapping[str, float], logits: Logits) -> Tensor | None:
    """The weighted mean of those that have any."""
    known = [(share, value) for key, share in members.items() if (value := logits(key)) is not None]
    total = sum(share for share, _ in known)
    return torch.stack([share / total * value for share, value in known]).sum(0) if known else None
