"""The optimisers, and the schedule, which is written in terms of t/N so that a short run is a whole run.

An optimiser changes tensors in place and reads nothing back, so that a step can be captured.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import sgd

from ktgraph.config.options import Settings

WARM_UP = 0.05


class Moment(NamedTuple):
    """A row of the schedule."""

    progress: Tensor  # t / N
    lr_factor: Tensor
    ema_rate: Tensor  # 1 − α
    step: Tensor


class Parameter(NamedTuple):
    value: Tensor
    state: Sequence[Tensor]  # one for each of the optimiser's slots
    copies: int  # so many nodes are stacked along its first axis


class Optimiser(NamedTuple):
    slots: tuple[str, ...]  # tensors like each parameter, which start at zero and are saved in checkpoints
    update: Callable[[Sequence[Parameter], Tensor, Moment, Settings], None]  # with the learning rate


def nesterov(parameters: Sequence[Parameter], lr: Any, now: Moment, settings: Settings) -> None:
    values: list[Any] = [each.value for each in parameters]
    gradients, momenta = [value.grad for value in values], [each.state[0] for each in parameters]
    rule: dict[str, Any] = {"momentum": 0.9, "nesterov": True, "dampening": 0.0, "maximize": False}
    sgd.sgd(values, gradients, [*momenta], fused=True, lr=lr, weight_decay=settings.weight_decay, **rule)


OPTIMISERS = {"sgd": Optimiser(("momentum",), nesterov)}


def running_momentum(steps: int) -> float:
    """Of EMA nodes and of gates' running means: they remember about a twentieth of the run."""
    return min(max(1 - 20 / steps, 0.5), 0.999)


def schedule(steps: int) -> Tensor:
    """A `Moment` for each step."""
    t = torch.arange(steps, dtype=torch.float64)
    progress = t / steps
    lr_factor = ((t + 1) / (WARM_UP * steps)).clamp(max=1) * (1 + torch.cos(torch.pi * progress)) / 2
    alpha = (t / (t + 10)).clamp(max=running_momentum(steps))
    return torch.stack([progress, lr_factor, 1 - alpha, t], 1).float()
