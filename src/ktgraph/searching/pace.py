"""How long work will take: the workshop's estimates, corrected by what the jobs so far really took.

Seconds are those of one worker, unless a number of workers is given.
"""

from collections.abc import Sequence
from functools import lru_cache

from ktgraph.graph import Graph
from ktgraph.training.plan import PlannedNode, merge, plan_of
from ktgraph.training.teachers import teacher_plan
from ktgraph.training.workshop import Workshop

SECONDS_PER_GRAPH = 0.004  # for building and recording it
MEMORY = 0.7  # of earlier jobs, as the machine's load changes


class Pace:
    def __init__(self, workshop: Workshop, folds: int, validated: int, factor: float = 1.0) -> None:
        self.workshop, self.folds, self.validated = workshop, folds, validated
        self._expected, self._taken = 1.0, factor
        self._each_step = lru_cache(4096)(self._added_to_a_step)

    @property
    def factor(self) -> float:
        return self._taken / self._expected

    def observe(self, estimate: float, seconds: float) -> None:
        uncorrected = estimate / self.factor
        self._expected, self._taken = MEMORY * self._expected + uncorrected, MEMORY * self._taken + seconds

    def cohort(
        self,
        graphs: Sequence[Graph],
        steps: int,
        *,
        folds: int | None = None,
        with_teachers: bool = True,
    ) -> float:
        """Training these graphs together, their teachers first, and scoring them."""
        workshop, plan = self.workshop, merge(map(plan_of, graphs))
        teachers = [node for node in plan.nodes.values() if node.kind == "pretrained" and with_teachers]
        each_fold = steps * workshop.step_seconds(plan) + SECONDS_PER_GRAPH * len(graphs)
        each_fold = self.factor * each_fold + sum(map(self.teacher, teachers))
        return (folds or self.folds) * each_fold + self.scoring(len(graphs) * self.validated)

    def teacher(self, node: PlannedNode) -> float:
        """For one fold and one seed."""
        return self.factor * self.workshop.settings.steps * self.workshop.step_seconds(teacher_plan(node))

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
        scoring = self.workshop.pass_seconds(self.workshop.settings.model, self.validated)
        return self.folds * (steps * self._each_step(graph) + SECONDS_PER_GRAPH) + scoring

    def _added_to_a_step(self, graph: Graph) -> float:
        plan = plan_of(graph)
        stacks = all(self.workshop.model(node.model).stacks for node in plan.nodes.values())
        alone, shared = self.workshop.step_seconds(plan), self.workshop.work_seconds(plan)
        return shared + (alone - shared) * (0.25 if stacks else 1)

    def scoring(self, images: int) -> float:
        return self.factor * self.workshop.pass_seconds(self.workshop.settings.model, images)
