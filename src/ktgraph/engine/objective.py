"""The loss of a merged graph. Edges with the same view and loss are computed together."""

import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ktgraph.config import plugins
from ktgraph.engine.plan import PREDICTION, PROJECTION, source_tensor, trained_output
from ktgraph.graph import gates, losses
from ktgraph.graph.graph import LABEL, Edge
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest

Rows = Mapping[str, dict[str, int]]  # tensor → node → its row among that tensor's outputs


class RunContext(NamedTuple):
    """What gates know of the whole run."""

    classes: int
    examples: Mapping[str, int]  # in a step, by view
    images: Mapping[str, int]  # that each view draws from
    momentum: float
    device: torch.device


class StepContext(NamedTuple):
    """What gates know of this step, apart from the source's outputs."""

    labels: Tensor
    images: Mapping[str, Tensor]  # by view
    progress: Tensor


def has_own_code(edge: Edge) -> bool:
    own_loss = plugins.is_plugin("embedding loss" if edge.compares_embeddings else "loss", edge.loss)
    return own_loss or plugins.is_plugin("gate", edge.gate)


def other_draw(outputs: Tensor) -> Tensor:
    """The last axis is a pair view's examples: all first draws, then all second ones."""
    return outputs.roll(outputs.shape[-1] // 2, -1)


class GateGroup:
    """One gate for several edges of a view, and all that it keeps for them. A user's serves one edge."""

    def __init__(self, edges: Sequence[Edge], run: RunContext) -> None:
        self.edges, self._run, self.memory = edges, run, gates.Memory()
        view = edges[0].view
        if edges[0].gate not in gates.IGNORE_SOURCE:
            blank = torch.zeros(len(edges), run.examples[view], run.classes, device=run.device)
            zeros = blank[0, :, 0].long()
            self(blank.log_softmax(-1), StepContext(zeros, {view: zeros}, blank.new_zeros(())))
        self.memory.end_rehearsal()

    def __call__(self, source: Tensor, now: StepContext) -> Tensor:
        """From edges × examples × classes to edges × examples."""
        edge, run = self.edges[0], self._run
        signal = gates.Signal(
            source[0] if len(self.edges) == 1 else source,
            now.labels if edge.view == "labelled" else None,
            now.progress,
            edge.threshold,
            now.images.get(edge.view),
            run.images[edge.view],
            run.momentum,
            self.memory,
            edge.share,
        )
        return gates.GATES[edge.gate](signal).float().expand(source.shape[:2])

    def state(self, edge: Edge) -> dict[str, Tensor]:
        row = ... if len(self.edges) == 1 else self.edges.index(edge)
        return {
            f"{digest(edge.identity)}/gate:{name}": kept[row] for name, kept in self.memory.tensors.items()
        }


class EdgeGroup:
    def __init__(self, edges: Sequence[Edge], taught: Rows, received: Rows, run: RunContext) -> None:
        first = self._first = edges[0]
        # The labels are a source that is certain, whose pseudo-label is the true class.
        self._loss = losses.pseudo if first.source == LABEL else losses.ALL_LOSSES[first.loss]
        self._tensor = source_tensor(first.view)
        self._output = trained_output(first) if first.compares_embeddings else first.view

        def rows(found: Mapping[str, int], keys: Iterable[str]) -> Tensor:
            return torch.tensor([found[key] for key in keys], device=run.device)

        self._sources = rows(taught[self._tensor], (edge.source for edge in edges))
        self._receivers = rows(received[self._output], (edge.receiver for edge in edges))
        if self._output == PREDICTION:
            self._projections = rows(taught[PROJECTION], (edge.source for edge in edges))
        alike = itertools.groupby(edges, lambda edge: (edge.gate, edge.threshold, edge.share))
        self.gates = [GateGroup(list(each), run) for _, each in alike]
        self._sizes = [len(gate.edges) for gate in self.gates]

    def __call__(
        self, taught: Mapping[str, Tensor], received: Mapping[str, Tensor], now: StepContext
    ) -> tuple[Tensor, Tensor]:
        """Each edge's gated loss and pass rate, as means over the whole batch."""
        source = taught[self._tensor].index_select(0, self._sources).mT
        receiver = received[self._output].index_select(0, self._receivers).mT
        parts = source.split_with_sizes(self._sizes) if len(self.gates) > 1 else [source]
        passed = torch.cat([gate(part, now) for gate, part in zip(self.gates, parts, strict=True)])
        # Gates always see classes, even where the loss is on embeddings.
        if self._output == PREDICTION:
            source = taught[PROJECTION].index_select(0, self._projections).mT
        elif self._output == PROJECTION:
            source = other_draw(receiver.mT).mT
        if len(source) == 1:  # a user's function sees examples × classes
            source, receiver = source[0], receiver[0]
        return (passed * self._loss(source, receiver, self._first.temperature)).mean(1), passed.mean(1)


class Objective:
    def __init__(self, edges: Sequence[Edge], taught: Rows, received: Rows, run: RunContext) -> None:
        def kind(edge: Edge) -> tuple:
            return edge.view, edge.loss, edge.temperature, edge if has_own_code(edge) else ()

        self.edges = sorted(edges, key=lambda edge: (kind(edge), edge.gate, edge.threshold, edge.share))
        self._weights = torch.tensor([edge.weight for edge in self.edges], device=run.device)
        self._groups = [
            EdgeGroup(list(alike), taught, received, run) for _, alike in itertools.groupby(self.edges, kind)
        ]
        self._gates = {edge: gate for group in self._groups for gate in group.gates for edge in gate.edges}

    def __call__(
        self, taught: Mapping[str, Tensor], received: Mapping[str, Tensor], now: StepContext
    ) -> tuple[Tensor, Tensor]:
        """The sum of all nodes' losses, and each edge's loss and pass rate as edges × 2."""
        results = [group(taught, received, now) for group in self._groups]
        each_loss, pass_rate = (torch.cat(column) for column in zip(*results, strict=True))
        return each_loss @ self._weights, torch.stack([each_loss.detach(), pass_rate], 1)

    def changing(self) -> list[Tensor]:
        gates = (gate for group in self._groups for gate in group.gates)
        return [tensor for gate in gates for tensor in gate.memory.tensors.values()]

    def state(self, edge: Edge) -> dict[str, Tensor]:
        """Live views of what the edge's gate keeps."""
        return self._gates[edge].state(edge)


def check_parts(names: Collection[str], classes: int) -> None:
    """Try each named loss and gate once, so that a mistake in a user's shows before any training."""
    examples = 3 if classes == 2 else 2  # so that a value for each class cannot pass for one for each example
    outputs = torch.arange(examples * classes).view(examples, classes).sin().log_softmax(1)
    signal = gates.Signal(
        outputs,
        outputs.argmax(1),
        torch.tensor(0.5),
        gates.DEFAULT_THRESHOLD,
        torch.arange(examples),
        examples,
    )
    for name in sorted(losses.ALL_LOSSES.keys() & set(names)):
        value = losses.ALL_LOSSES[name](outputs, outputs.clone().requires_grad_(), 1.0)
        _require_shape(f"the loss {name!r} must return one value for each example", value, (examples,))
        if not value.requires_grad:
            raise InputError(f"the loss {name!r} gives the receiver no gradient, so it would teach nothing.")
    for name in sorted(gates.GATES.keys() & set(names)):
        rule = f"the gate {name!r} must return one value for each example, or one for all"
        value = gates.GATES[name](replace(signal, memory=gates.Memory()))
        _require_shape(rule, value, (examples,), (1,), ())


def _require_shape(rule: str, value: object, *shapes: tuple[int, ...]) -> None:
    if not (isinstance(value, Tensor) and value.shape in shapes):
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise InputError(f"{rule}, as a tensor. For {shapes[0][0]} examples it returned {found}.")
