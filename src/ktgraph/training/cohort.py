"""Several graphs trained as one merged graph, on one fold. One graph is a cohort of one."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from ktgraph.gates import IGNORE_SOURCE
from ktgraph.graph import VIEWS
from ktgraph.settings import Settings
from ktgraph.training.bank import PROJECTOR, Bank, State
from ktgraph.training.capture import CudaRecorder, Replayed
from ktgraph.training.history import History
from ktgraph.training.objective import Course, has_own_code
from ktgraph.training.plan import Plan, average_key, merge, target_key, with_average
from ktgraph.training.schedule import momentum, schedule
from ktgraph.training.scoring import classify
from ktgraph.training.step import Batch, Step
from ktgraph.training.views import NUMBERS, FoldData, Need, Views

PROBED = "probed:"  # among a target's weights, it says that a probe stands in for the classifier


def is_averaged(plan: Plan, settings: Settings) -> bool:
    """A pretrained node, which has an init of its own, is the same with and without `--ema`."""
    return settings.ema and not plan.nodes[target_key(plan)].init


def as_trained(plan: Plan, settings: Settings) -> Plan:
    return with_average(plan) if is_averaged(plan, settings) else plan


class Cohort:
    def __init__(
        self,
        plans: Sequence[Plan],
        banks: Sequence[Bank],
        data: FoldData,
        settings: Settings,
        seed: int,
        steps: int,
        points: int,
    ) -> None:
        self.plans, self.data, self.step = plans, data, 0
        self._settings = settings
        self._places = {node.key: (bank, place) for bank in banks for place, node in enumerate(bank.nodes)}
        edges = merge(plans).edges
        examples = {view: settings.batch_of(view) for view in VIEWS}
        images = {view: len(data.drawn_by(view)) for view in VIEWS}
        course = Course(len(data.splits.classes), examples, images, momentum(steps), data.device)
        self._step = Step(banks, edges, settings, course, seed)
        needs: set[Need] = {
            (name, bank.model.reads) for bank in banks for name in (*bank.receives, *bank.source_only)
        }
        needs |= {(edge.view, NUMBERS) for edge in edges if edge.gate not in IGNORE_SOURCE}
        self.views = Views(data, settings, seed, sorted(needs))
        self._schedule = schedule(steps).to(data.device)
        self.history = History(self._step.objective.edges, self._step.totals, plans, steps, points)

        self._run: Callable[[Batch], None] = self._step
        own_code = any(map(has_own_code, edges))
        if data.device.type == "cuda" and all(bank.model.plain for bank in banks) and not own_code:
            self._run = Replayed(self._step, CudaRecorder(data.device))

    def advance(self, stop: int) -> None:
        """Take one step of a stretch that ends at `stop`."""
        self._step.lanes.step = self.step
        self._run(Batch(*self.views.at(self.step, stop), self._schedule[self.step]))
        self.step += 1

    def predict(self, rows: NDArray[np.int64]) -> NDArray[np.int64]:
        """Each target's class for each image, as graphs × images; −1 where its output is not finite."""
        places = [(*self._scored(plan), plan.is_probed) for plan in self.plans]
        classes = {
            (bank, probed): classify(bank, self.data, rows, self._settings, self._settings.precision, probed)
            for bank, probed in dict.fromkeys((bank, probed) for bank, _, probed in places)
        }
        return np.stack([classes[bank, probed][place] for bank, place, probed in places])

    def target_weights(self, plan: Plan) -> State:
        """The weights that are scored and delivered. The projector is no part of them."""
        bank, place = self._scored(plan)
        weights = {
            name: v for name, v in bank.state(place, momentum=False).items() if not name.startswith(PROJECTOR)
        }
        return weights | ({PROBED: torch.ones(1)} if plan.is_probed else {})

    def _scored(self, plan: Plan) -> tuple[Bank, int]:
        average = is_averaged(plan, self._settings) and average_key(with_average(plan))
        return self._places[average or target_key(plan)]

    def state(self, plan: Plan) -> State:
        """Live views of all that one graph needs to go on, in this cohort or in another."""
        state = self.history.state(plan)
        for edge in plan.edges:
            state |= self._step.objective.state(edge)
        for key, node in as_trained(plan, self._settings).nodes.items():
            if node.kind in ("trained", "ema"):
                bank, place = self._places[key]
                state |= {f"{key}/{name}": value for name, value in bank.state(place).items()}
        return state
