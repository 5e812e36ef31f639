"""How long work will take: the estimates, corrected by what the jobs so far really took.

Seconds are those of one worker, unless a number of workers is given.
"""

import math
import time
import timeit
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from ktgraph.devices.limits import keep_freed_memory, using_threads
from ktgraph.engine.costs import Costs
from ktgraph.engine.plan import PlannedNode, merge, plan_of
from ktgraph.engine.teachers import teacher_plan
from ktgraph.engine.trainer import Trainer
from ktgraph.engine.trial import trial_cohort
from ktgraph.graph.graph import Graph
from ktgraph.inputs.features import extractor
from ktgraph.models.backbones import Backbone
from ktgraph.models.registry import is_solved

SECONDS_PER_GRAPH = 0.004  # for building and recording it
MEMORY = 0.7  # of earlier jobs, as the machine's load changes
SECONDS, TIMED_IMAGES = 0.25, 8
TOLERANCE = 1.6  # within this, the estimates stand, so that a command plans the same each time


class Sizes(NamedTuple):
    labelled: int  # in a fold
    pool: int
    validated: int  # in all


class Pace:
    def __init__(self, costs: Costs, folds: int, sizes: Sizes, factor: float = 1.0) -> None:
        self.costs, self.folds, self.validated = costs, folds, sizes.validated
        self._solving = lru_cache(4096)(
            lambda graph: costs.solve_seconds(plan_of(graph), sizes.labelled, sizes.pool)
        )
        self._expected, self._taken = 1.0, factor
        self._each_step = lru_cache(4096)(self._added_to_a_step)

    @classmethod
    def of(cls, trainer: Trainer, factor: float = 1.0) -> Self:
        fold = trainer.splits.folds[0]
        sizes = Sizes(len(fold.labelled), len(fold.pool), len(trainer.validation.truth))
        return cls(trainer.costs, len(trainer.folds), sizes, factor)

    @property
    def factor(self) -> float:
        return self._taken / self._expected

    def observe(self, estimate: float, seconds: float) -> None:
        uncorrected = estimate / self.factor
        self._expected, self._taken = MEMORY * self._expected + uncorrected, MEMORY * self._taken + seconds

    def cohort(
        self, graphs: Sequence[Graph], steps: int, *, folds: int | None = None, with_teachers: bool = True
    ) -> float:
        """Training these graphs together, their teachers first, and scoring them."""
        plan = merge(map(plan_of, graphs))
        teachers = plan.pretrained if with_teachers else []
        each_fold = steps * self.costs.step_seconds(plan) + SECONDS_PER_GRAPH * len(graphs)
        each_fold += sum(map(self._solving, graphs))
        each_fold = self.factor * each_fold + sum(map(self.teacher, teachers))
        return (folds or self.folds) * each_fold + self.scoring(len(graphs) * self.validated)

    def teacher(self, node: PlannedNode) -> float:
        """For one fold and one seed."""
        return self.factor * self.costs.settings.steps * self.costs.step_seconds(teacher_plan(node))

    def spread(self, graphs: Sequence[Graph], steps: int, seeds: int, workers: int) -> float:
        """Training these graphs on each seed. The workers take a seed each, and share out those that are left."""
        whole = self.cohort(graphs, steps)
        turns, left = divmod(seeds, workers)
        if not left:
            return turns * whole
        parts = min(workers // left, len(graphs))
        teachers = whole - self.cohort(graphs, steps, with_teachers=False)
        longest = max(self.cohort(graphs[i::parts], steps, with_teachers=False) for i in range(parts))
        return turns * whole + teachers / min(parts, self.folds) + longest

    def added(self, graph: Graph, steps: int) -> float:
        """What one more graph adds to a wave."""
        return self.factor * self.nominal(graph, steps)

    def nominal(self, graph: Graph, steps: int) -> float:
        """The same, uncorrected."""
        scoring = self.costs.pass_seconds(self.costs.settings.model, self.validated)
        return (
            self.folds * (steps * self._each_step(graph) + SECONDS_PER_GRAPH + self._solving(graph)) + scoring
        )

    def _added_to_a_step(self, graph: Graph) -> float:
        plan = plan_of(graph)
        stacks = all(self.costs.models.model(node.model).stacks for node in plan.nodes.values())
        alone, shared = self.costs.step_seconds(plan), self.costs.work_seconds(plan)
        return shared + (alone - shared) * (0.25 if stacks else 1)

    def scoring(self, images: int, precision: str | None = None) -> float:
        return self.factor * self.costs.pass_seconds(self.costs.settings.model, images, precision)


def backbone_slowness(backbones: Sequence[Backbone], costs: Costs) -> float:
    """Measured time over estimated time, rounded up by at most 9%. Features may take most of a budget."""
    device, count = costs.device, TIMED_IMAGES * costs.device.batch_scale
    images = device.put(np.zeros((count, *costs.models.pixels.shape), np.uint8))
    keep_freed_memory()

    def timed(extract: Callable[[Tensor], Tensor]) -> float:
        return min(timeit.repeat(lambda: extract(images).cpu(), repeat=2, number=1))

    seconds = sum(timed(extractor(each, device, costs.settings.backbone_precision)) for each in backbones)
    return 2.0 ** max(0, math.ceil(8 * math.log2(seconds / costs.feature_seconds(count))) / 8)


@using_threads(1)
def slowness(costs: Costs) -> float:
    """Measured time over estimated time, as a power of two. On one thread, a busy core does not mislead it."""
    if is_solved(costs.settings.model):
        return 1.0
    costs = Costs(costs.models, replace(costs.settings, grow_images=False))
    cohort = trial_cohort(costs.models, costs.settings, 10_000)

    def timed(steps: int) -> float:
        began, stop = time.perf_counter(), cohort.step + steps
        while cohort.step < stop:
            cohort.advance(stop)
        costs.device.synchronize()
        return (time.perf_counter() - began) / steps

    timed(1 if costs.device.is_host else 5)
    estimate = costs.step_seconds(cohort.plans[0])
    steps, repeats = max(1, int(SECONDS / 3 / estimate)), 3 if estimate < SECONDS else 1
    ratio = min(timed(steps) for _ in range(repeats)) / estimate
    return 1.0 if 1 / TOLERANCE < ratio < TOLERANCE else 2.0 ** round(math.log2(ratio))
