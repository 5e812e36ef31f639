"""Estimates of time and memory from the models' arithmetic. They need no stopwatch, so plans repeat."""

import math
import statistics
from collections.abc import Iterable

import torch

from ktgraph.config.options import Settings
from ktgraph.devices.kinds import device_named
from ktgraph.engine.capture import can_be_captured
from ktgraph.engine.factory import ModelFactory
from ktgraph.engine.growth import MEAN_AREA, grows
from ktgraph.engine.plan import Plan, PlannedNode
from ktgraph.engine.solving.refits import REFITS
from ktgraph.engine.solving.regression import LARGEST_KERNEL, is_quicker_by_features
from ktgraph.engine.solving.solver import ROUNDS, stages
from ktgraph.graph.graph import PAIR
from ktgraph.models.projector import projector_work

SECONDS_PER_CALL = 30e-6  # Python's share of one pass through one layer
SECONDS_PER_REPLAYED_CALL = 3e-6
SECONDS_PER_AUGMENTED_VALUE, SECONDS_PER_LOGIT = (
    2e-9,
    5e-9,
)  # on a CPU; the second for a loss and its gradient
SMALL_STEP_SECONDS = 0.01  # of arithmetic, on one core
BYTES_PER_ACTIVATION = 12  # kept for the backward pass
BACKBONE_EFFICIENCY, SOLVING_EFFICIENCY = 0.85, 0.4
SECONDS_PER_SOLVE, WORK_PER_SIMILARITY = 1e-3, 100  # the second is for gathering it


class Costs:
    def __init__(self, models: ModelFactory, settings: Settings) -> None:
        self.models, self.settings, self.device = models, settings, device_named(settings.device)

    def feature_seconds(self, passes: int) -> float:
        rate = self.device.work_rate(self.settings.backbone_precision) * BACKBONE_EFFICIENCY
        return passes * sum(each.work for each in self.models.backbone_profiles) / rate

    def pass_seconds(self, name: str, images: int, precision: str | None = None) -> float:
        """Of a forward pass."""
        return (
            images
            * self.models.profile(name).work
            / self.device.work_rate(precision or self.settings.precision)
        )

    def work_seconds(self, plan: Plan) -> float:
        """The arithmetic of one step, which is all that a graph adds to a large cohort of small models."""
        total = SECONDS_PER_CALL * (not plan.edges)
        for key, node in plan.nodes.items():
            images = 3 * self._images(node.receives) + self._images(plan.source_only[key])
            shrinks = grows(self.models.model(node.model), self.settings) and not node.node.is_frozen
            total += self.pass_seconds(node.model, images) * (MEAN_AREA if shrinks else 1)
        for node in map(plan.nodes.__getitem__, plan.embedding):
            images = self._images([PAIR]) * (3 if node.receives else 1)
            work = projector_work(self.models.feature_layer(node.model)) * images
            total += work / self.device.work_rate(self.settings.precision)
        each_logit = SECONDS_PER_LOGIT / self.device.elementwise_speed
        return total + each_logit * len(self.models.classes) * self._images(edge.view for edge in plan.edges)

    def step_seconds(self, plan: Plan) -> float:
        """One step of a merged graph, with Python's share and the augmentation."""
        stacks, tensors = {}, set()
        for key, node in plan.nodes.items():
            model, source_only = self.models.model(node.model), plan.source_only[key]
            layers = self.models.profile(node.model).layers + 1 + 4 * (key in plan.embedding)
            stack = (node.model, node.receives, node.learns) if model.stacks else key
            stacks[stack] = (3 * bool(node.receives) + len(source_only)) * layers
            tensors |= set() if model.is_head else {*node.receives, *source_only}
        calls = sum(stacks.values()) + 6 * len({edge[2:5] for edge in plan.edges}) + 8
        images = self._images(tensors) + 3 * self._images(tensors & {"strong", PAIR})
        each_value = SECONDS_PER_AUGMENTED_VALUE / self.device.elementwise_speed
        each_call = SECONDS_PER_REPLAYED_CALL if self.is_captured(plan) else SECONDS_PER_CALL
        overhead = each_call * calls + each_value * (math.prod(self.models.pixels.shape) * images)
        return self.work_seconds(plan) + overhead

    def threads(self, plan: Plan) -> int:
        """For its steps. Small operations gain nothing from a second thread."""
        threads = torch.get_num_threads()
        is_small = self.device.is_host and threads * self.work_seconds(plan) < SMALL_STEP_SECONDS
        return 1 if is_small else threads

    def is_captured(self, plan: Plan) -> bool:
        models = (self.models.model(node.model) for node in plan.nodes.values())
        return self.device.can_capture and can_be_captured(plan, models)

    def solve_seconds(self, plan: Plan, labelled: int, pool: int) -> float:
        """Of its solved nodes on one fold, once the similarities of the images are known."""
        total, rate = 0.0, self.device.work_rate("fp32") * SOLVING_EFFICIENCY
        for stage in stages(plan) if plan.solved_edges else ():
            edges = [
                edge for edge in plan.solved_edges if edge.receiver in stage.keys and edge.view != "labelled"
            ]
            rows = min(
                pool, labelled + max((pool * e.share ** (e.gate == "surer") for e in edges), default=0)
            )
            widths = (
                sum(each.width for each in self.models.read_by(plan.nodes[key].reads)) for key in stage.keys
            )
            work = statistics.mean(
                _solving_work(rows, pool, width, len(self.models.classes)) for width in widths
            )
            rounds = REFITS + 1 if stage.follows_steps else ROUNDS - 1 if stage.is_cycle else 1
            total += rounds * len(stage.keys) * (work / rate + SECONDS_PER_SOLVE)
        return total

    def whitening_seconds(self, pool: int) -> float:
        """For the first solved node of a fold, with the similarities."""
        pairs = pool**2 * (pool**2 <= LARGEST_KERNEL)
        work = sum(
            each.width * (40 * each.width**2 + 2 * pool * each.width + pairs) for each in self.models.layers
        )
        return work / (self.device.work_rate("fp32") * SOLVING_EFFICIENCY)

    def bytes_of(self, node: PlannedNode) -> int:
        size = self.models.profile(node.model)
        return 12 * size.parameters + BYTES_PER_ACTIVATION * size.activations * self._images(node.receives)

    def _images(self, tensors: Iterable[str]) -> int:
        return sum(map(self.settings.batch_of, tensors))


def _solving_work(rows: float, pool: int, width: int, classes: int) -> float:
    """In whichever way `Regression.fit` takes."""
    side = width if (by_features := is_quicker_by_features(rows, width, pool**2)) else rows
    if by_features or pool**2 > LARGEST_KERNEL:
        return side**3 / 6 + rows * width * side + pool * width * classes
    return side**3 / 6 + rows * pool * (classes + WORK_PER_SIMILARITY)
