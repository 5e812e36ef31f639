"""The one step function. It reads nothing back from the device, so it can be captured and replayed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.optim.sgd import sgd

from ktgraph.graph import LABEL, PAIR, VIEWS, Edge
from ktgraph.settings import Settings
from ktgraph.training.bank import Bank
from ktgraph.training.hardware import autocast
from ktgraph.training.lanes import Lanes
from ktgraph.training.networks import as_input
from ktgraph.training.objective import Course, Moment, Objective, Rows, other_draw
from ktgraph.training.plan import CLASSES, PREDICTION, PROJECTION, TENSORS
from ktgraph.training.views import NUMBERS

SGD_MOMENTUM = 0.9
Inputs = dict[tuple[tuple[str, ...], str, bool], Tensor]
Outputs = dict[str, list[Tensor]]  # one for each bank


class Batch(NamedTuple):
    inputs: Mapping[tuple[str, str], Tensor]  # by tensor and by "pixels", "features" or NUMBERS
    labels: Tensor
    now: Tensor  # this step's row of the schedule


class Step:
    def __init__(
        self, banks: Sequence[Bank], edges: Sequence[Edge], settings: Settings, course: Course, seed: int
    ) -> None:
        self._banks, self._settings = banks, settings
        self._device = torch.device(settings.device)
        self.lanes = Lanes(banks, self._device, seed)
        self._classes = torch.arange(course.classes, device=self._device)
        self._parameters = [parameter for bank in banks for parameter in bank.parameters]

        self.objective = Objective(edges, *_rows(banks), course)
        self.totals = torch.zeros(len(edges), 2, device=self._device)  # of each edge's loss and pass rate

        self._by_lr: dict[float, list[Bank]] = {}
        for bank in banks:
            if bank.is_trained:
                self._by_lr.setdefault(settings.lr_of(bank.model), []).append(bank)
        self._averages, self._followed = _ema_pairs(banks)

    def __call__(self, batch: Batch) -> None:
        progress, lr_factor, ema_rate = batch.now
        for parameter in self._parameters:
            parameter.grad = None
        inputs = self._inputs(batch)  # held until the step ends, as other streams read them
        taught, received = self._forward(inputs, batch)
        images = {view: numbers for (view, reads), numbers in batch.inputs.items() if reads == NUMBERS}
        total, each_edge = self.objective(taught, received, Moment(batch.labels, images, progress))
        total.backward()
        with torch.no_grad():
            self.totals += each_edge
            self._descend(lr_factor)
            if self._averages:
                moves = torch._foreach_sub(self._followed, self._averages)
                torch._foreach_mul_(moves, ema_rate)
                torch._foreach_add_(self._averages, moves)

    def _inputs(self, batch: Batch) -> Inputs:
        """The input of each pass. Banks that see the same tensors share one."""
        inputs: Inputs = {}
        for bank in self._banks:
            for names in filter(None, [bank.receives, *((name,) for name in bank.source_only)]):
                if (key := (names, bank.model.reads, bank.model.plain)) not in inputs:
                    joined = as_input(torch.cat([batch.inputs[name, bank.model.reads] for name in names]))
                    # Our own models begin with a layer that would make this conversion, once for each bank.
                    converts = bank.model.plain and self._settings.precision == "bf16"
                    inputs[key] = joined.bfloat16() if converts else joined
        return inputs

    def _forward(self, inputs: Inputs, batch: Batch) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """The sources' and the receivers' log-probabilities by tensor, and their embeddings by output.

        They are nodes × classes × examples, so that sums over a few classes still fill a processor's vectors.
        """
        as_source: Outputs = defaultdict(list)
        as_receiver: Outputs = defaultdict(list)
        with autocast(self._device, self._settings.precision), self.lanes.open():
            for bank in self._banks:
                reads, plain = bank.model.reads, bank.model.plain
                for name in bank.source_only:
                    with self.lanes.of(bank, name):
                        logits, features = bank.teach(inputs[(name,), reads, plain])
                        as_source[name].append(logits.mT)
                        if name == PAIR:
                            _embed(bank, features, as_source, as_receiver)
                if bank.receives:
                    sizes = [len(batch.inputs[name, reads]) for name in bank.receives]
                    with self.lanes.of(bank, "receiver"):
                        logits, features = bank(inputs[bank.receives, reads, plain])
                        if features is not None and PAIR in bank.receives:  # it is the last tensor
                            _embed(bank, features[-sizes[-1] :], as_source, as_receiver)
                    # A gradient of zeros would let weight decay shrink a classifier that no edge trains.
                    logits = logits if CLASSES in bank.learns else logits.detach()
                    for name, part in zip(bank.receives, logits.mT.split(sizes, 2), strict=True):
                        as_receiver[name].append(part)
        taught, received = _joined(as_source), _joined(as_receiver)
        certain = torch.where(self._classes[:, None] == batch.labels, 0.0, -torch.inf)
        taught["labelled"] = torch.cat([certain[None], *_as_sources("labelled", received, taught)])
        if sources := _as_sources(PAIR, received, taught):
            taught[PAIR] = other_draw(torch.cat(sources))
        if PROJECTION in taught:
            taught[PROJECTION] = other_draw(taught[PROJECTION])
        return taught, received

    def _descend(self, lr_factor: Tensor) -> None:
        for lr, banks in self._by_lr.items():
            used = [
                (parameter, parameter.grad, momentum)
                for bank in banks
                for parameter, momentum in zip(bank.parameters, bank.momenta, strict=True)
                if parameter.grad is not None
            ]
            parameters, gradients, momenta = map(list, zip(*used, strict=True))
            sgd(
                parameters,
                gradients,
                momenta,
                fused=True,
                lr=lr * lr_factor,
                momentum=SGD_MOMENTUM,
                weight_decay=self._settings.weight_decay,
                nesterov=True,
                dampening=0.0,
                maximize=False,
            )


def _embed(bank: Bank, features: Tensor | None, as_source: Outputs, as_receiver: Outputs) -> None:
    if bank.projector:
        projection = bank.projector.project(features)
        as_source[PROJECTION].append(projection.detach().permute(1, 2, 0))
        if PROJECTION in bank.learns:
            as_receiver[PROJECTION].append(projection.permute(1, 2, 0))
        if PREDICTION in bank.learns:
            as_receiver[PREDICTION].append(bank.projector.predict(projection).permute(1, 2, 0))


def _joined(outputs: Outputs) -> dict[str, Tensor]:
    joined = {name: torch.cat(parts) for name, parts in outputs.items()}
    return {
        name: x.log_softmax(1, dtype=torch.float32) if name in TENSORS else x.float()
        for name, x in joined.items()
    }


def _as_sources(name: str, received: Mapping[str, Tensor], taught: Mapping[str, Tensor]) -> list[Tensor]:
    """A node that receives on a shared tensor teaches from that same pass."""
    return [outputs[name].detach() for outputs in (received, taught) if name in outputs]


def _rows(banks: Sequence[Bank]) -> tuple[Rows, Rows]:
    """Where `_forward` puts each node among the sources, and among the receivers."""

    def keys(chosen: Iterable[Bank]) -> list[str]:
        return [node.key for bank in chosen for node in bank.nodes]

    received = {
        name: keys(b for b in banks if name in (*b.receives, *b.learns))
        for name in (*VIEWS, PROJECTION, PREDICTION)
    }
    taught = {name: keys(bank for bank in banks if name in bank.source_only) for name in TENSORS}
    taught["labelled"] = [LABEL, *received["labelled"], *taught["labelled"]]
    taught[PAIR] = [*received[PAIR], *taught[PAIR]]
    taught[PROJECTION] = keys(b for b in banks if b.projector and PAIR in (*b.receives, *b.source_only))
    sources, receivers = (
        {name: {key: row for row, key in enumerate(each)} for name, each in found.items()}
        for found in (taught, received)
    )
    return sources, receivers


def _ema_pairs(banks: Sequence[Bank]) -> tuple[list[Tensor], list[Tensor]]:
    """Every tensor of every EMA node, and the tensor that it follows."""
    states = {n.key: bank.state(i, momentum=False) for bank in banks for i, n in enumerate(bank.nodes)}
    pairs = [
        (average, states[node.follows][name])
        for bank in banks
        for node in bank.nodes
        if node.follows
        for name, average in states[node.key].items()
        if average.is_floating_point()
    ]
    return [average for average, _ in pairs], [followed for _, followed in pairs]
