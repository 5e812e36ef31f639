"""Several graphs trained as one merged graph, on one fold. One graph is a cohort of one."""

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from ktgraph.config.options import Settings
from ktgraph.engine.capture import Replayed, can_be_captured
from ktgraph.engine.growth import grows, scale_at
from ktgraph.engine.objective import RunContext
from ktgraph.engine.optimisers import running_momentum, schedule
from ktgraph.engine.plan import Plan, average_key, learning_edges, merge, with_average
from ktgraph.engine.scoring import Answers, logits_of
from ktgraph.engine.solving.refits import Refits
from ktgraph.engine.solving.solver import Solver
from ktgraph.engine.stack import PROJECTOR, NodeStack
from ktgraph.engine.step import Batch, Step
from ktgraph.engine.targets import PROBED, joined_weights
from ktgraph.graph.gates import IGNORE_SOURCE
from ktgraph.graph.graph import VIEWS, Edge, Graph
from ktgraph.inputs.batches import Batches, Need
from ktgraph.inputs.kinds import FoldData
from ktgraph.models.weights import State
from ktgraph.utils.files import digest
from ktgraph.utils.hashing import Indices

MOST_LOGITS = 1 << 26  # that are held at once


def is_averaged(plan: Plan, settings: Settings) -> bool:
    """A pretrained node, which has an init of its own, is the same with and without `--ema`."""
    target = plan.nodes.get(plan.target)
    return bool(settings.ema and target and target.node.takes_steps and not target.init)


def as_trained(plan: Plan, settings: Settings) -> Plan:
    return with_average(plan) if is_averaged(plan, settings) else plan


class Cohort:
    def __init__(
        self,
        plans: Sequence[Plan],
        stacks: Sequence[NodeStack],
        data: FoldData,
        solver: Solver | None,
        settings: Settings,
        seed: int,
        steps: int,
        points: int,
    ) -> None:
        self.plans, self.data, self.step = plans, data, 0
        self._settings = settings
        self._places = {
            node.key: (stack, place) for stack in stacks for place, node in enumerate(stack.nodes)
        }
        edges = (merged := merge(plans)).edges
        examples = {view: settings.batch_of(view) for view in VIEWS}
        images = {view: len(data.drawn_by(view)) for view in VIEWS}
        run = RunContext(
            len(data.splits.classes), examples, images, running_momentum(steps), data.device.torch
        )
        self._step = Step(stacks, merged, settings, run, seed)
        needs: set[Need] = {
            (name, each.input) for each in stacks for name in (*each.receives, *each.source_only)
        }
        needs |= {(edge.view, None) for edge in edges if edge.gate not in IGNORE_SOURCE}
        self.batches = Batches(data, settings, seed, needs)
        self._schedule = schedule(steps).to(data.device.torch)
        self.history = History(self._step.objective.edges, self._step.totals, plans, steps, points)

        self._refits = solver and Refits(
            merged, solver, self._places, steps, lambda stack, rows: logits_of(stack, data, rows, settings)
        )
        self._growing = [
            each for each in stacks if grows(each.model, settings) and not each.nodes[0].node.is_frozen
        ]
        self._stacks, self._captures = len(stacks), can_be_captured(merged, (each.model for each in stacks))
        self._start_recording()

    @property
    def is_captured(self) -> bool:
        return isinstance(self._run, Replayed) and self._run.is_captured

    def _start_recording(self) -> None:
        recorder = self.data.device.recorder(self._stacks) if self._captures else None
        self._run: Callable[[Batch], None] = Replayed(self._step, recorder) if recorder else self._step

    def _fit_images_to(self, step: int) -> None:
        if self._growing and self._growing[0].scale != (scale := scale_at(step, len(self._schedule))):
            for stack in self._growing:
                stack.scale = scale
            self._start_recording()

    def advance(self, stop: int) -> None:
        """Take one step of a stretch that ends at `stop`."""
        self._step.number = self.step
        self._fit_images_to(self.step)
        if self._step.objective.edges:  # there are none if solved and frozen nodes are all
            self._run(Batch(*self.batches.at(self.step, stop), self._schedule[self.step]))
        self.step += 1
        if self._refits:
            self._refits.after(self.step)

    def answers(self, rows: Indices, *, keeps: bool = False) -> list[Answers]:
        """Each target's. With `keeps`, they have its logits. The images have the size that it last learnt from."""
        self._fit_images_to(self.step - 1)
        size = max(1, MOST_LOGITS // len(self._places) // len(self.data.splits.classes))
        parts: list[list[Answers]] = [[] for _ in self.plans]
        for chunk in (rows[start : start + size] for start in range(0, len(rows), size)):
            run = cache(partial(logits_of, data=self.data, rows=chunk, settings=self._settings))
            for plan, own in zip(self.plans, parts, strict=True):
                each = [
                    share * run(stack, probed=plan.is_probed)[place]
                    for stack, place, share in self._scored(plan)
                ]
                own.append(Answers.of(torch.stack(each).sum(0), self.data.splits.labels[chunk], keeps=keeps))
        return list(map(Answers.joined, parts))

    def target_weights(self, plan: Plan) -> State:
        """The weights that are scored and delivered. The projector is no part of them."""
        states = [stack.state(place, with_slots=False) for stack, place, _ in self._scored(plan)]
        weights = joined_weights(
            [{k: v for k, v in state.items() if not k.startswith(PROJECTOR)} for state in states]
        )
        return weights | ({PROBED: torch.ones(1)} if plan.is_probed else {})

    def _scored(self, plan: Plan) -> list[tuple[NodeStack, int, float]]:
        """The stack, the place and the share of each member of the target."""
        average = is_averaged(plan, self._settings) and average_key(with_average(plan))
        return [(*self._places[key], share) for key, share in plan.members(average or plan.target).items()]

    def state(self, plan: Plan) -> State:
        """Live views of all that one graph needs to go on, in this cohort or in another."""
        state = self.history.state(plan)
        for edge in plan.edges:
            state |= self._step.objective.state(edge)
        for key, node in as_trained(plan, self._settings).nodes.items():
            if not node.node.is_frozen:
                stack, place = self._places[key]
                state |= {f"{key}/{name}": value for name, value in stack.state(place).items()}
        return state


def about_edge(edge: Edge) -> dict[str, Any]:
    return {key: getattr(edge, key) for key in ("source", "receiver", "loss", "view", "gate")}


class History:
    """Each edge's loss and pass rate, and each target's learning curve, at a few points of a run."""

    def __init__(
        self, edges: Sequence[Edge], totals: Tensor, plans: Sequence[Plan], steps: int, points: int
    ) -> None:
        self.steps = sorted({math.ceil(steps * point / points) for point in range(1, points + 1)})
        self._rows = {edge: row for row, edge in enumerate(edges)}
        self._totals = totals  # since the last point, on the device
        self._means = torch.zeros(len(edges), len(self.steps), 2)
        self._curves = {plan.target: torch.full((len(self.steps),), math.nan) for plan in plans}

    def log(self, step: int) -> None:
        point = self.steps.index(step)
        self._means[:, point] = self._totals.cpu() / (step - (self.steps[point - 1] if point else 0))
        self._totals.zero_()

    def log_accuracy(self, step: int, plan: Plan, accuracy: float) -> None:
        self._curves[plan.target][self.steps.index(step)] = accuracy

    def diverged(self, plan: Plan) -> bool:
        return not self._means[[self._rows[edge] for edge in plan.edges]].isfinite().all()

    def state(self, plan: Plan) -> dict[str, Tensor]:
        state = {f"{plan.target}/curve:": self._curves[plan.target]}
        for edge in plan.edges:
            row, name = self._rows[edge], digest(edge.identity)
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
                **about_edge(named),
                "mean_loss": listed(self._means[self._rows[edge], :, 0]),
                "pass_rate": listed(self._means[self._rows[edge], :, 1]),
            }
            for named, edge in zip(learning_edges(form)[0], plan.edges, strict=True)
        ]
        return {
            "step": self.steps[:count],
            "val_accuracy": listed(self._curves[plan.target]),
            "edges": edges,
        }
