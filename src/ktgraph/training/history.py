"""Each edge's loss and pass rate, and each target's learning curve, at a few points of a run."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ktgraph.graph import Edge, Graph
from ktgraph.storage import digest
from ktgraph.training.plan import Plan, target_key


class History:
    def __init__(
        self, edges: Sequence[Edge], totals: Tensor, plans: Sequence[Plan], steps: int, points: int
    ) -> None:
        self.steps = sorted({math.ceil(steps * point / points) for point in range(1, points + 1)})
        self._rows = {edge: row for row, edge in enumerate(edges)}
        self._totals = totals  # since the last point, on the device
        self._means = torch.zeros(len(edges), len(self.steps), 2)
        self._curves = {target_key(plan): torch.full((len(self.steps),), math.nan) for plan in plans}

    def log(self, step: int) -> None:
        point = self.steps.index(step)
        self._means[:, point] = self._totals.cpu() / (step - (self.steps[point - 1] if point else 0))
        self._totals.zero_()

    def log_accuracy(self, step: int, plan: Plan, accuracy: float) -> None:
        self._curves[target_key(plan)][self.steps.index(step)] = accuracy

    def diverged(self, plan: Plan) -> bool:
        return not self._means[[self._rows[edge] for edge in plan.edges]].isfinite().all()

    def state(self, plan: Plan) -> dict[str, Tensor]:
        state = {f"{target_key(plan)}/curve:": self._curves[target_key(plan)]}
        for edge in plan.edges:
            row, name = self._rows[edge], digest(edge)
            state |= {f"{name}/totals": self._totals[row], f"{name}/means": self._means[row]}
        return state

    def to_dict(self, plan: Plan, form: Graph, step: int) -> dict[str, Any]:
        count = sum(logged <= step for logged in self.steps)

        def listed(values: Tensor) -> list[float | None]:
            return [
                float(f"{value:.4g}") if math.isfinite(value) else None for value in values[:count].tolist()
            ]

        edges = [
            {
                **{key: getattr(named, key) for key in ("source", "receiver", "loss", "view", "gate")},
                "mean_loss": listed(self._means[self._rows[edge], :, 0]),
                "pass_rate": listed(self._means[self._rows[edge], :, 1]),
            }
            for named, edge in zip(form.edges, plan.edges, strict=True)
        ]
        return {
            "step": self.steps[:count],
            "val_accuracy": listed(self._curves[target_key(plan)]),
            "edges": edges,
        }
