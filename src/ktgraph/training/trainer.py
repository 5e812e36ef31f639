"""Holds the decoded data, and makes cohorts from plans."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.data import Fold, Splits
from ktgraph.training.bank import Bank
from ktgraph.training.classifier import Classifier
from ktgraph.training.cohort import PROBED, Cohort, as_trained
from ktgraph.training.embedding import build_projector
from ktgraph.training.hardware import keep_freed_memory, memory_bytes, to_device
from ktgraph.training.networks import placed
from ktgraph.training.plan import POOL_SOURCE, PREDICTION, Plan, PlannedNode, merge
from ktgraph.training.scoring import classify, fit_probes, rare_class_offsets
from ktgraph.training.views import FoldData
from ktgraph.training.workshop import Workshop

ALL_LABELS = -1  # in place of a fold's number
STACK_ACTIVATIONS = {
    "cpu": 6_000_000,
    "cuda": 400_000_000,
}  # beyond this, a stack outgrows the cache or memory


class Trainer:
    def __init__(self, workshop: Workshop, splits: Splits, features: Tensor | None = None) -> None:
        self.workshop, self.splits, self.settings = workshop, splits, workshop.settings
        self.device = torch.device(self.settings.device)
        keep_freed_memory()
        fits = splits.images.nbytes < memory_bytes(self.device) / 4
        pixels = to_device(splits.images, self.device if fits else torch.device("cpu"))
        folds: dict[int, Fold | None] = {**dict(enumerate(splits.folds)), ALL_LABELS: splits.all_labels}
        self.data = {
            n: FoldData(splits, fold, pixels, features, self.device) for n, fold in folds.items() if fold
        }

    def cohort(
        self,
        plans: Sequence[Plan],
        fold: int,
        seed: int,
        steps: int,
        points: int,
        pretrained: Mapping[str, Mapping[str, Tensor]],
    ) -> Cohort:
        """`pretrained` has the weights of each pretrained node, by key."""
        banks = list(self._banks(merge(as_trained(plan, self.settings) for plan in plans), seed))
        for bank in banks:
            for place, node in enumerate(bank.nodes):
                if node.kind == "pretrained":
                    bank.load(place, pretrained[node.key])
        return Cohort(plans, banks, self.data[fold], self.settings, seed, steps, points)

    def predict(
        self, weights: Mapping[str, Tensor], fold: int, rows: NDArray[np.int64], precision: str
    ) -> NDArray[np.int64]:
        """The classes that a target with these weights gives."""
        bank = self._target(weights)
        return classify(bank, self.data[fold], rows, self.settings, precision, PROBED in weights)[0]

    def classifier(self, weights: Mapping[str, Tensor], fold: int) -> Classifier:
        bank, data = self._target(weights), self.data[fold]
        probe = fit_probes(bank, data, self.settings)[0] if PROBED in weights else None
        offsets = None if probe else rare_class_offsets(bank, data, self.settings)
        if bank.model.reads == "pixels":
            return Classifier(bank.module, None, None, offsets, probe)
        return Classifier(bank.module, self.workshop.backbone, data.standardise, offsets, probe)

    def _target(self, weights: Mapping[str, Tensor]) -> Bank:
        node = PlannedNode("", "pretrained", self.settings.model, 0, None, ())
        bank = self._bank([node], (), PROBED in weights, self.settings.seed)
        bank.load(0, weights)
        return bank

    def _bank(
        self, nodes: Sequence[PlannedNode], source_only: tuple[str, ...], embeds: bool, seed: int
    ) -> Bank:
        first, inits, projector = nodes[0], [node.init for node in nodes], None
        module = placed(self.workshop.build(first.model, seed, inits), self.device)
        if embeds:
            tap = self.workshop.tap(first.model, learns=first.trains_projector)
            predicts = first.kind == "trained" and PREDICTION in first.learns
            # A finished run's name is its folder, which may move.
            name = "" if first.kind == "checkpoint" else first.model
            projector = build_projector(tap, predicts, name, seed, inits).to(self.device)
        return Bank(
            nodes,
            source_only,
            self.workshop.model(first.model),
            module,
            projector,
            self._in_train_mode(first),
        )

    def _in_train_mode(self, node: PlannedNode) -> bool:
        return node.kind == "trained" or (node.kind == "ema" and self.settings.ema_on_batch_statistics)

    def _banks(self, plan: Plan, seed: int) -> Iterator[Bank]:
        def role(node: PlannedNode) -> tuple:
            is_idle = not (node.receives or plan.source_only[node.key])  # an average that is only scored
            return node.model, node.receives, node.learns, is_idle, self._in_train_mode(node)

        ordered = sorted(plan.nodes.values(), key=lambda node: (role(node), plan.source_only[node.key]))
        for (model, receives, *_), alike in itertools.groupby(ordered, role):
            nodes, most = list(alike), 1
            if self.workshop.model(model).stacks:
                images = sum(map(self.settings.batch_of, receives or [POOL_SOURCE]))
                most = max(
                    1,
                    STACK_ACTIVATIONS[self.device.type] // self.workshop.profile(model).activations // images,
                )
            size = math.ceil(len(nodes) / math.ceil(len(nodes) / most))
            for stack in (nodes[first : first + size] for first in range(0, len(nodes), size)):
                teaches = {name for node in stack for name in plan.source_only[node.key]}
                embeds = any(node.key in plan.embedding for node in stack)
                yield self._bank(stack, tuple(sorted(teaches)), embeds, seed)
