"""Solved nodes in a graph that also takes steps. Those that a stepped node teaches are solved again as it learns."""

import math
from collections.abc import Callable, Mapping
from functools import cache

from torch import Tensor

from ktgraph.engine.plan import Plan
from ktgraph.engine.solving.solver import Solver, stages
from ktgraph.engine.stack import NodeStack
from ktgraph.utils.hashing import Indices

REFITS = 3  # after equal parts of the run, the last at its end


class Refits:
    def __init__(
        self,
        plan: Plan,
        solver: Solver,
        places: Mapping[str, tuple[NodeStack, int]],
        steps: int,
        run: Callable[[NodeStack, Indices], Tensor],
    ) -> None:
        """`run` gives a stack's logits for some images. Every solved node gets its first weights here."""
        self._plan, self._solver, self._places, self._steps, self._run = plan, solver, places, steps, run
        self._stages = [stage for stage in stages(plan) if stage.follows_steps]
        self._due = {math.ceil(steps * number / REFITS) for number in range(1, REFITS + 1)}
        solver.settle(plan)
        for key, solution in solver.settled.items():
            places[key][0].load(places[key][1], solution.weights())
        self._refit(0)

    def after(self, step: int) -> None:
        if step in self._due:
            self._refit(step)

    def _refit(self, step: int) -> None:
        outputs = cache(lambda stack: self._run(stack, self._solver.images.rows))

        def logits(key: str) -> Tensor | None:
            stack, place = self._places[key]
            node = stack.nodes[place]
            if node.is_solved:  # its stack's other nodes may have changed since the stack last ran
                value = self._run(stack, self._solver.images.rows)[place]
                return value if value.any() else None
            return outputs(stack)[place] if step or node.node.is_frozen else None

        progress = (REFITS * step / self._steps + 0.5) / (REFITS + 1)
        for stage in self._stages:
            for key, solution in self._solver.round(self._plan, stage.keys, progress, logits).items():
                self._places[key][0].load(self._places[key][1], solution.weights())
