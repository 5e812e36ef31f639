"""One module that stands for one node, or for several equal small nodes stacked together."""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.engine.optimisers import Optimiser, Parameter
from ktgraph.engine.plan import PlannedNode
from ktgraph.inputs.kinds import Input
from ktgraph.models.projector import Projector, logits_and_features
from ktgraph.models.registry import Model, is_published
from ktgraph.models.weights import State

PROJECTOR = "projector:"


class NodeStack:
    def __init__(
        self,
        nodes: Sequence[PlannedNode],
        source_only: tuple[str, ...],
        model: Model,
        source: Input,
        module: nn.Module,
        projector: Projector | None,
        optimiser: Optimiser,
    ) -> None:
        self.nodes, self.source_only, self.model, self.input = nodes, source_only, model, source
        # A follower teaches on the batch's statistics too: averaged ones do not fit averaged weights.
        train_mode = not nodes[0].node.is_frozen
        self.module, self.projector = module.train(train_mode), projector
        self.receives, self.scale = nodes[0].receives, 1.0  # the second is for the sides of its images
        self.is_trained = nodes[0].node.takes_steps
        self.learns = nodes[0].learns if self.is_trained else ()
        parts = {"": module}
        if projector and nodes[0].trains_projector:
            parts[PROJECTOR] = projector
        elif projector:
            projector.requires_grad_(False)
        self.weights: State = {}
        self.parameters: list[Parameter] = []
        slots: State = {}
        for prefix, part in parts.items():
            if not self.is_trained:
                part.requires_grad_(False)
            self.weights |= part.state_dict(prefix=prefix)
            named = list(part.named_parameters())
            for place, (name, value) in enumerate(named, 1):
                if value.requires_grad:
                    own = {f"{slot}:{prefix}{name}": torch.zeros_like(value) for slot in optimiser.slots}
                    depth = place / len(named) if is_published(nodes[0].model) and part is module else None
                    self.parameters.append(Parameter(value, list(own.values()), len(nodes), depth))
                    slots |= own
        self._all = self.weights | slots
        self._statistics = list(module.buffers()) if train_mode else []
        self._kept_statistics = [torch.empty_like(value) for value in self._statistics]

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Logits, as nodes × examples × classes; and with a projector, features as examples × nodes × width."""
        if self.scale < 1:
            sides = [math.ceil(self.scale * side) for side in x.shape[2:]]
            x = F.interpolate(x.float(), sides, mode="bilinear").contiguous(memory_format=torch.channels_last)
        logits, features = (
            logits_and_features(self.module, self.projector.layer, x)
            if self.projector
            else (self.module(x), None)
        )
        by_node = logits.unflatten(1, (len(self.nodes), -1)).transpose(0, 1)
        return by_node, None if features is None else features.expand(-1, len(self.nodes), -1)

    @torch.no_grad()
    def teach(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """A pass that leaves no trace, so that a node does not depend on who learns from it."""
        if not self._statistics:
            return self(x)
        torch._foreach_copy_(self._kept_statistics, self._statistics)
        outputs = self(x)
        torch._foreach_copy_(self._statistics, self._kept_statistics)
        return outputs

    def state(self, position: int, *, with_slots: bool = True) -> State:
        """Live views of one node's tensors."""
        tensors = self._all if with_slots else self.weights
        if len(self.nodes) == 1:
            return dict(tensors)
        return {name: value.unflatten(0, (len(self.nodes), -1))[position] for name, value in tensors.items()}

    def changing(self) -> list[list[Tensor]]:
        """All that a step changes, in groups that change at a like pace."""
        if self.nodes[0].node.is_frozen:
            return []
        statistics = dict(self.module.named_buffers())
        weights = [value for name, value in self.weights.items() if name not in statistics]
        return [weights, self._statistics, [slot for each in self.parameters for slot in each.state]]

    def load(self, position: int, weights: Mapping[str, Tensor]) -> None:
        for name, value in self.state(position, with_slots=False).items():
            value.copy_(weights[name])
