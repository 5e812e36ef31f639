"""The loss of a merged graph. Edges with the same view and loss are computed together."""

import itertools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ktgraph import gates, losses, plugins
from ktgraph.errors import InputError
from ktgraph.graph import LABEL, Edge
from ktgraph.training.plan import source_tensor

Rows = Mapping[str, Mapping[str, int]]  # tensor → node → its row among that tensor's outputs


@dataclass(frozen=True)
class EdgeGroup:
    edges: list[Edge]
    sources: Tensor
    receivers: Tensor

    def __call__(
        self, taught: Mapping[str, Tensor], received: Mapping[str, Tensor], labels: Tensor, progress: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each edge's gated loss and pass rate, as means over the whole batch."""
        first = self.edges[0]
        source = taught[source_tensor(first.view)].index_select(0, self.sources).mT
        receiver = received[first.view].index_select(0, self.receivers).mT
        shape = receiver.shape[:2]
        if len(self.edges) == 1:  # a user's function sees examples × classes
            source, receiver = source[0], receiver[0]
        # The labels are a source that is certain, whose pseudo-label is the true class.
        loss = losses.pseudo if first.source == LABEL else losses.LOSSES[first.loss]
        per_example = loss(source, receiver, first.temperature).view(shape)

        opened, start = [], 0
        for (gate, threshold), alike in itertools.groupby(
            self.edges, lambda edge: (edge.gate, edge.threshold)
        ):
            count = len(list(alike))
            seen = source if source.ndim == 2 else source[start : start + count]
            signal = gates.Signal(seen, labels if first.view == "labelled" else None, progress, threshold)
            opened.append(gates.GATES[gate](signal).float().expand(count, shape[1]))
            start += count
        passed = torch.cat(opened)
        return (passed * per_example).mean(1), passed.mean(1)


class Objective:
    def __init__(self, edges: Sequence[Edge], taught: Rows, received: Rows, device: torch.device) -> None:
        def kind(edge: Edge) -> tuple:
            alone = plugins.is_plugin("gate", edge.gate) or plugins.is_plugin("loss", edge.loss)
            return edge.view, edge.loss, edge.temperature, edge if alone else ()

        self.edges = sorted(edges, key=lambda edge: (kind(edge), edge.gate, edge.threshold))
        self._weights = torch.tensor([edge.weight for edge in self.edges], device=device)
        self._groups = []
        for _, alike in itertools.groupby(self.edges, kind):
            group = list(alike)
            sources = [taught[source_tensor(edge.view)][edge.source] for edge in group]
            receivers = [received[edge.view][edge.receiver] for edge in group]
            self._groups.append(EdgeGroup(group, *torch.tensor([sources, receivers], device=device)))

    def __call__(
        self, taught: Mapping[str, Tensor], received: Mapping[str, Tensor], labels: Tensor, progress: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The sum of all nodes' losses, and each edge's loss and pass rate as edges × 2."""
        results = [group(taught, received, labels, progress) for group in self._groups]
        each_loss, pass_rate = (torch.cat(column) for column in zip(*results, strict=True))
        return each_loss @ self._weights, torch.stack([each_loss.detach(), pass_rate], 1)


def check_parts(names: Collection[str], classes: int) -> None:
    """Try each named loss and gate once, so that a mistake in a user's shows before any training."""
    examples = 3 if classes == 2 else 2  # so that a value for each class cannot pass for one for each example
    outputs = torch.arange(examples * classes).view(examples, classes).sin().log_softmax(1)
    signal = gates.Signal(outputs, outputs.argmax(1), torch.tensor(0.5), gates.DEFAULT_THRESHOLD)
    for name in sorted(losses.LOSSES.keys() & set(names)):
        value = losses.LOSSES[name](outputs, outputs.clone().requires_grad_(), 1.0)
        _require_shape(f"the loss {name!r} must return one value for each example", value, (examples,))
        if not value.requires_grad:
            raise InputError(f"the loss {name!r} gives the receiver no gradient, so it would teach nothing.")
    for name in sorted(gates.GATES.keys() & set(names)):
        rule = f"the gate {name!r} must return one value for each example, or one for all"
        _require_shape(rule, gates.GATES[name](signal), (examples,), (1,), ())


def _require_shape(rule: str, value: object, *shapes: tuple[int, ...]) -> None:
    if not (isinstance(value, Tensor) and value.shape in shapes):
        found = f"shape {tuple(value.shape)}" if isinstance(value, Tensor) else type(value).__name__
        raise InputError(f"{rule}, as a tensor. For {shapes[0][0]} examples it returned {found}.")
