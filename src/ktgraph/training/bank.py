"""A bank is one module that stands for one node, or for several equal small nodes stacked together."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from ktgraph.models import Model
from ktgraph.training.embedding import Projector, tapped
from ktgraph.training.plan import PlannedNode

State = dict[str, Tensor]
MOMENTUM, PROJECTOR = "momentum:", "projector:"


class Bank:
    def __init__(
        self,
        nodes: Sequence[PlannedNode],
        source_only: tuple[str, ...],
        model: Model,
        module: nn.Module,
        projector: Projector | None,
        train_mode: bool,
    ) -> None:
        self.nodes, self.source_only, self.model = nodes, source_only, model
        self.module, self.projector = module.train(train_mode), projector
        self.receives = nodes[0].receives
        self.is_trained = nodes[0].kind == "trained"
        self.learns = nodes[0].learns if self.is_trained else ()
        parts = {"": module}
        if projector and nodes[0].trains_projector:
            parts[PROJECTOR] = projector
        elif projector:
            projector.requires_grad_(False)
        self.weights: State = {}
        learning: State = {}
        for prefix, part in parts.items():
            if not self.is_trained:
                part.requires_grad_(False)
            self.weights |= part.state_dict(prefix=prefix)
            learning |= {
                prefix + name: value for name, value in part.named_parameters() if value.requires_grad
            }
        self.parameters = list(learning.values())
        self.momenta = [torch.zeros_like(value) for value in self.parameters]
        self._all = self.weights | {
            MOMENTUM + name: m for name, m in zip(learning, self.momenta, strict=True)
        }
        self._statistics = list(module.buffers()) if train_mode else []
        self._kept_statistics = [torch.empty_like(value) for value in self._statistics]

    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        """Logits, as nodes × examples × classes; and with a projector, features as examples × nodes × width."""
        logits, features = (
            tapped(self.module, self.projector.layer, x) if self.projector else (self.module(x), None)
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

    def state(self, position: int, *, momentum: bool = True) -> State:
        """Live views of one node's tensors."""
        tensors = self._all if momentum else self.weights
        if len(self.nodes) == 1:
            return dict(tensors)
        return {name: value.unflatten(0, (len(self.nodes), -1))[position] for name, value in tensors.items()}

    def load(self, position: int, weights: Mapping[str, Tensor]) -> None:
        for name, value in self.state(position, momentum=False).items():
            value.copy_(weights[name])
