"""Holds the decoded data on the device, and makes cohorts from plans."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ktgraph.config.options import Settings
from ktgraph.data.splits import Fold, Splits
from ktgraph.devices.kinds import CPU, device_named
from ktgraph.devices.limits import keep_freed_memory
from ktgraph.engine.cohort import PROBED, Cohort, as_trained
from ktgraph.engine.costs import Costs
from ktgraph.engine.factory import ModelFactory
from ktgraph.engine.optimisers import OPTIMISERS
from ktgraph.engine.plan import POOL_SOURCE, PREDICTION, Plan, PlannedNode, merge
from ktgraph.engine.scoring import classify, fit_probes, rare_class_offsets
from ktgraph.engine.stack import NodeStack
from ktgraph.graph.nodes import RUN_PREFIX, TARGET, Pretrained
from ktgraph.inputs.kinds import FeatureInput, FoldData
from ktgraph.models.classifier import Classifier
from ktgraph.models.networks import placed
from ktgraph.models.projector import build_projector
from ktgraph.models.timm_models import Backbone
from ktgraph.models.weights import State
from ktgraph.utils.hashing import Indices
from ktgraph.utils.metrics import accuracy, score

ALL_LABELS = -1  # in place of a fold's number


class Trainer:
    def __init__(
        self, models: ModelFactory, settings: Settings, splits: Splits, features: Mapping[str, Any]
    ) -> None:
        """`features` has an array of views × images × width for each backbone's key."""
        self.models, self.settings, self.splits, self.features = models, settings, splits, features
        self.costs, self.device = Costs(models, settings), device_named(settings.device)
        keep_freed_memory()
        pixels = (self.device if splits.images.nbytes < self.device.memory() / 4 else CPU).put(splits.images)
        tables = {key: self.device.put(table) for key, table in features.items()}
        folds: dict[int, Fold | None] = {**dict(enumerate(splits.folds)), ALL_LABELS: splits.all_labels}
        self.data = {
            n: FoldData(splits, fold, pixels, tables, self.device) for n, fold in folds.items() if fold
        }

    def cohort(
        self,
        plans: Sequence[Plan],
        fold: int,
        seed: int,
        steps: int,
        points: int,
        pretrained: Mapping[str, State],
    ) -> Cohort:
        """`pretrained` has the weights of each pretrained node, by key."""
        stacks = list(self._stacks(merge(as_trained(plan, self.settings) for plan in plans), seed))
        for stack in stacks:
            for place, node in enumerate(stack.nodes):
                if node.key in pretrained:
                    stack.load(place, pretrained[node.key])
        return Cohort(plans, stacks, self.data[fold], self.settings, seed, steps, points)

    def validation_score(self, predictions: Indices) -> float | None:
        return score(self.settings.metric, self.splits.labels[self.splits.validated], predictions)

    def test_accuracy(self, weights: State, fold: int = 0) -> float | None:
        """In fp32, as `evaluate` and `predict` would."""
        stack, test = self._target(weights), self.splits.test
        classes = classify(stack, self.data[fold], test, self.settings, "fp32", PROBED in weights)[0]
        return accuracy(self.splits.labels[test], classes)

    def classifier(self, weights: State, fold: int, backbone: Backbone | None) -> Classifier:
        stack, data = self._target(weights), self.data[fold]
        probe = fit_probes(stack, data, self.settings)[0] if PROBED in weights else None
        offsets = None if probe else rare_class_offsets(stack, data, self.settings)
        if isinstance(stack.input, FeatureInput):
            return Classifier(stack.module, backbone, data.standardise[stack.input.backbone], offsets, probe)
        return Classifier(stack.module, None, None, offsets, probe)

    def _target(self, weights: State) -> NodeStack:
        node = PlannedNode("", Pretrained(TARGET), self.settings.model)
        stack = self._stack([node], (), PROBED in weights, self.settings.seed)
        stack.load(0, weights)
        return stack

    def _stack(
        self, nodes: Sequence[PlannedNode], source_only: tuple[str, ...], embeds: bool, seed: int
    ) -> NodeStack:
        first, inits, projector = nodes[0], [node.init for node in nodes], None
        module = placed(self.models.build(first.model, seed, inits), self.device.torch)
        if embeds:
            layer = self.models.feature_layer(first.model, learns=first.trains_projector)
            predicts = first.node.takes_edges and PREDICTION in first.learns
            name = "" if first.model.startswith(RUN_PREFIX) else first.model  # a run's folder may move
            projector = build_projector(layer, predicts, name, seed, inits).to(self.device.torch)
        model, source = self.models.model(first.model), self.models.input(first.model)
        return NodeStack(
            nodes, source_only, model, source, module, projector, OPTIMISERS[self.settings.optimiser]
        )

    def _stacks(self, plan: Plan, seed: int) -> Iterator[NodeStack]:
        def role(each: PlannedNode) -> tuple:
            is_idle = not (each.receives or plan.source_only[each.key])  # an average that is only scored
            return (
                each.model,
                each.receives,
                each.learns,
                is_idle,
                not each.node.is_frozen,
                repr(each.node.extras),
            )

        ordered = sorted(plan.nodes.values(), key=lambda node: (role(node), plan.source_only[node.key]))
        for (model, receives, *_), alike in itertools.groupby(ordered, role):
            nodes, most = list(alike), 1
            if self.models.model(model).stacks:
                images = sum(map(self.settings.batch_of, receives or [POOL_SOURCE]))
                most = max(
                    1, self.device.stack_activations // self.models.profile(model).activations // images
                )
            size = math.ceil(len(nodes) / math.ceil(len(nodes) / most))
            for stack in (nodes[first : first + size] for first in range(0, len(nodes), size)):
                teaches = {name for node in stack for name in plan.source_only[node.key]}
                embeds = any(node.key in plan.embedding for node in stack)
                yield self._stack(stack, tuple(sorted(teaches)), embeds, seed)
