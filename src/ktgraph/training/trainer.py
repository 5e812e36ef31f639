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
from ktgraph.training.cohort import Cohort, as_trained
from ktgraph.training.hardware import keep_freed_memory, memory_bytes, to_device
from ktgraph.training.networks import placed
from ktgraph.training.plan import POOL_SOURCE, Plan, PlannedNode, merge
from ktgraph.training.scoring import classify, rare_class_offsets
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
        return classify(self._target(weights), self.data[fold], rows, self.settings, precision)[0]

    def classifier(self, weights: Mapping[str, Tensor], fold: int) -> Classifier:
        bank = self._target(weights)
        offsets = rare_class_offsets(bank, self.data[fold], self.settings)
        if bank.model.reads == "pixels":
            return Classifier(bank.module, None, None, offsets)
        return Classifier(bank.module, self.workshop.backbone, self.data[fold].standardise, offsets)

    def _target(self, weights: Mapping[str, Tensor]) -> Bank:
        bank = self._bank(
            [PlannedNode("", "pretrained", self.settings.model, 0, None, ())], (), self.settings.seed
        )
        bank.load(0, weights)
        return bank

    def _bank(self, nodes: Sequence[PlannedNode], source_only: tuple[str, ...], seed: int) -> Bank:
        module = self.workshop.build(nodes[0].model, seed, [node.init for node in nodes])
        model = self.workshop.model(nodes[0].model)
        return Bank(nodes, source_only, model, placed(module, self.device), self._in_train_mode(nodes[0]))

    def _in_train_mode(self, node: PlannedNode) -> bool:
        return node.kind == "trained" or (node.kind == "ema" and self.settings.ema_on_batch_statistics)

    def _banks(self, plan: Plan, seed: int) -> Iterator[Bank]:
        def role(node: PlannedNode) -> tuple[str, tuple[str, ...], bool, bool]:
            is_idle = not (node.receives or plan.source_only[node.key])  # an average that is only scored
            return node.model, node.receives, is_idle, self._in_train_mode(node)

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
                yield self._bank(stack, tuple(sorted(teaches)), seed)
