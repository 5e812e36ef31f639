"""Holds the decoded data on the device, and makes cohorts from plans."""

import copy
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from cachetools import LRUCache

from ktgraph.analysis.intervals import Validation
from ktgraph.config.options import Settings
from ktgraph.data.splits import Fold, Splits
from ktgraph.devices.kinds import device_named
from ktgraph.devices.limits import keep_freed_memory
from ktgraph.engine.cohort import Cohort, as_trained
from ktgraph.engine.costs import Costs
from ktgraph.engine.factory import ModelFactory
from ktgraph.engine.optimisers import OPTIMISERS
from ktgraph.engine.plan import POOL_SOURCE, PREDICTION, Plan, PlannedNode, merge
from ktgraph.engine.solving.solver import Solver
from ktgraph.engine.stack import NodeStack
from ktgraph.graph.nodes import RUN_PREFIX
from ktgraph.inputs.kinds import FoldData, Table
from ktgraph.models.networks import placed
from ktgraph.models.projector import build_projector
from ktgraph.models.resnets import damp_branches
from ktgraph.models.weights import State
from ktgraph.utils.memo import Memo
from ktgraph.utils.metrics import image_weights

ALL_LABELS = -1  # in place of a fold's number
REDRAWN = 1 << 20  # plus a seed, the same: the one fold, with other images labelled
MOST_MEMO_BYTES, MOST_SOLVED_BYTES = 2.5e9, 300_000_000

LabelSet = tuple[int, int]  # a seed and a count


class Trainer:
    """It is one **task**: a data set with one set of labels. A study of many has the others beside its first."""

    def __init__(
        self,
        models: ModelFactory,
        settings: Settings,
        splits: Splits,
        features: Mapping[str, Any],
        label_sets: Sequence[LabelSet] = (),
        others: Sequence["Trainer"] = (),
    ) -> None:
        """`features` has an array of views × images × width for each backbone's key.

        Each of the `label_sets` is a further task on this data, and the `others` have other data.
        """
        self.models, self.settings, self.features = models, settings, features
        self.label_sets, self.others = label_sets, others
        self.costs, self.device = Costs(models, settings), device_named(settings.device)
        keep_freed_memory()
        self._pixels = Table(splits.images, self.device)
        self._tables = {key: Table(table, self.device) for key, table in features.items()}
        self._memo: Memo = Memo(min(MOST_MEMO_BYTES, self.device.memory() / 10))
        self._take(splits)
        self.tasks = [self, *(self._with_labels(*each) for each in label_sets)]
        self.tasks += [task for other in others for task in other.tasks]
        for task in self.tasks[1:]:
            task._memo = self._memo
            task._take(task.splits)
        self.folds = [(task, number) for task in self.tasks for number in range(len(task.splits.folds))]
        self._redrawn: dict[int, Trainer] = {}
        each = 4 * len(splits.classes) * (sum(layer.width for layer in models.layers) + len(splits.images))
        self.solved: LRUCache[Any, Any] = LRUCache(1 + MOST_SOLVED_BYTES // each)  # graphs' outcomes

    def at(self, fold: int) -> tuple["Trainer", int]:
        """The task that a job's fold belongs to, and the fold's number there."""
        if fold >= REDRAWN and fold not in self._redrawn:
            self._redrawn[fold] = self._with_labels(fold)
        return (
            (self, fold)
            if fold == ALL_LABELS
            else (self._redrawn[fold], 0)
            if fold >= REDRAWN
            else self.folds[fold]
        )

    @cached_property
    def validation(self) -> Validation:
        """Of all tasks, which count equally. An image that validates in several is one group."""
        truth, groups, tasks, left_out = [], [], [], []
        data_sets = list(dict.fromkeys(id(task.features) for task in self.tasks))
        for number, task in enumerate(self.tasks):
            splits = task.splits
            truth.append(splits.labels[splits.validated])
            groups.append(
                splits.groups[splits.validated] * len(data_sets) + data_sets.index(id(task.features))
            )
            tasks.append(np.full(len(splits.validated), number))
            labels = splits.labels[splits.labelled]
            left_out.append(image_weights(self.settings.metric, labels) @ ~np.isin(labels, truth[-1]))
        joined = [np.concatenate(each) for each in (truth, groups, tasks)]
        return Validation(self.settings.metric, joined[0], joined[1], joined[2], float(np.mean(left_out)))

    def _take(self, splits: Splits) -> None:
        folds: dict[int, Fold | None] = {**dict(enumerate(splits.folds)), ALL_LABELS: splits.all_labels}
        shared = self._pixels, self._tables, self.device, self._memo
        self.splits, self.data = (
            splits,
            {n: FoldData(splits, fold, *shared) for n, fold in folds.items() if fold},
        )

    def _with_labels(self, seed: int, count: int | None = None) -> "Trainer":
        (task := copy.copy(self))._take(self.splits.redrawn(seed, count))
        return task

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
        solves = any(stack.model.is_solved for stack in stacks)
        solver = Solver(self.models, self.data[fold], self.settings) if solves else None
        return Cohort(plans, stacks, self.data[fold], solver, self.settings, seed, steps, points)

    def stack(
        self, nodes: Sequence[PlannedNode], source_only: tuple[str, ...], embeds: bool, seed: int
    ) -> NodeStack:
        first, inits, projector = nodes[0], [node.init for node in nodes], None
        module = placed(self.models.build(first.model, seed, inits, first.reads), self.device.torch)
        if embeds:
            layer = self.models.feature_layer(first.model, learns=first.trains_projector)
            predicts = first.node.takes_steps and PREDICTION in first.learns
            name = "" if first.model.startswith(RUN_PREFIX) else first.model  # a run's folder may move
            projector = build_projector(layer, predicts, name, seed, inits).to(self.device.torch)
        model, source = self.models.model(first.model), self.models.input(first.model, first.reads)
        optimiser = OPTIMISERS[self.settings.optimiser]
        if model.is_residual:
            damp_branches(module, optimiser.branch_scale)
        return NodeStack(nodes, source_only, model, source, module, projector, optimiser)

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
                each.reads,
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
                yield self.stack(stack, tuple(sorted(teaches)), embeds, seed)
