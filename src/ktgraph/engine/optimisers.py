"""The optimisers, and the schedule, which is written in terms of t/N so that a short run is a whole run.

An optimiser changes tensors in place and reads nothing back, so that a step can be captured.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.optim import sgd

from ktgraph.config.options import Settings

WARM_UP, MOMENTUM = 0.05, 0.9
# `--lr` and `--weight-decay` are on SGD's scale, and the other optimisers multiply them by these.
MUON_RATE, MUON_DECAY = 0.3, 100
ADAMW_RATE, ADAMW_DECAY = 0.01, 100
NEWTON_SCHULZ, NEWTON_SCHULZ_STEPS = (3.4445, -4.7750, 2.0315), 4  # the coefficients are Jordan et al.'s
SQUARES_MOMENTUM, FIRST_LAYER_RATE = 0.999, 0.05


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
    depth: float | None = None  # among published weights, from 0 at the input to 1 at the classifier


class Optimiser(NamedTuple):
    slots: tuple[str, ...]  # tensors like each parameter, which start at zero and are saved in checkpoints
    update: Callable[[Sequence[Parameter], Tensor, Moment, Settings], None]  # with the learning rate
    branch_scale: float = 1.0  # at which a residual network's branches start


def nesterov(parameters: Sequence[Parameter], lr: Any, now: Moment, settings: Settings) -> None:
    values, gradients, momenta = _columns(parameters)
    rule: dict[str, Any] = {"momentum": MOMENTUM, "nesterov": True, "dampening": 0.0, "maximize": False}
    sgd.sgd(values, gradients, momenta, fused=True, lr=lr, weight_decay=settings.weight_decay, **rule)


def muon(parameters: Sequence[Parameter], lr: Tensor, now: Moment, settings: Settings) -> None:
    """Filters that start at random move equally far in every direction of their momentum. SGD moves the rest."""
    alike: dict[tuple[int, int] | None, list[Parameter]] = defaultdict(list)
    for each in parameters:
        is_filter = each.value.ndim == 4 and each.depth is None
        alike[(len(each.value) // each.copies, each.value[0].numel()) if is_filter else None].append(each)
    lr_of_filters = lr * MUON_RATE
    for shape, group in alike.items():
        if shape is None:
            nesterov(group, lr, now, settings)
            continue
        values, gradients, momenta = _columns(group)
        torch._foreach_mul_(momenta, MOMENTUM)
        torch._foreach_add_(momenta, gradients)
        torch._foreach_add_(gradients, momenta, alpha=MOMENTUM)
        # Filters are stored with their channels last, so these permutations copy nothing.
        matrices = torch.cat([each.permute(0, 2, 3, 1).reshape(-1, *shape) for each in gradients])
        moves = orthogonalised(matrices, settings.precision) * lr_of_filters
        parts = moves.split([each.copies for each in group])
        torch._foreach_mul_(values, 1 - lr_of_filters * (MUON_DECAY * settings.weight_decay))
        values = [each.permute(0, 2, 3, 1) for each in values]
        torch._foreach_sub_(values, [part.reshape(v.shape) for part, v in zip(parts, values, strict=True)])


def orthogonalised(matrices: Tensor, precision: str) -> Tensor:
    """Each matrix with its singular values brought near 1, by Newton–Schulz iteration."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT, precision).mT
    x = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    x, (a, b, c) = x.bfloat16() if precision == "bf16" else x, NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.float()


def adamw(parameters: Sequence[Parameter], lr: Tensor, now: Moment, settings: Settings) -> None:
    """Published weights move less, the nearer they are to the input. Biases and scales do not decay."""
    values, gradients, means, squares = _columns(parameters)
    torch._foreach_lerp_(means, gradients, 1 - MOMENTUM)
    torch._foreach_mul_(squares, SQUARES_MOMENTUM)
    torch._foreach_addcmul_(squares, gradients, gradients, 1 - SQUARES_MOMENTUM)
    spreads = torch._foreach_div(squares, 1 - SQUARES_MOMENTUM ** (now.step + 1))
    torch._foreach_sqrt_(spreads)
    torch._foreach_add_(spreads, 1e-8)
    moves = torch._foreach_div(means, spreads)
    torch._foreach_div_(moves, 1 - MOMENTUM ** (now.step + 1))
    decays = [ADAMW_DECAY * settings.weight_decay * (value.ndim > 1) for value in values]
    torch._foreach_add_(moves, torch._foreach_mul(values, decays))
    depths = (1 if each.depth is None else each.depth for each in parameters)
    torch._foreach_mul_(moves, [ADAMW_RATE * FIRST_LAYER_RATE ** (1 - depth) for depth in depths])
    torch._foreach_mul_(moves, lr)
    torch._foreach_sub_(values, moves)


def _columns(parameters: Sequence[Parameter]) -> list[list[Any]]:
    """The values, the gradients, and each slot."""
    rows = ((each.value, each.value.grad, *each.state) for each in parameters)
    return list(map(list, zip(*rows, strict=True)))


OPTIMISERS = {
    "sgd": Optimiser(("momentum",), nesterov),
    "muon": Optimiser(("momentum",), muon, branch_scale=0.2),
    "adamw": Optimiser(("momentum", "squares"), adamw),
}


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
