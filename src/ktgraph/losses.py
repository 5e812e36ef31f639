"""Losses between two nodes: one value for each example.

Both arguments are log-probabilities with the classes last, and the source's is detached.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def kl(source: Tensor, receiver: Tensor, temperature: float) -> Tensor:
    if temperature != 1:
        source, receiver = (source / temperature).log_softmax(-1), (receiver / temperature).log_softmax(-1)
    return (source.exp() * (source - receiver)).sum(-1) * temperature**2


def sharpened(source: Tensor, receiver: Tensor, temperature: float) -> Tensor:
    """The temperature changes the source alone."""
    return kl((source / temperature).log_softmax(-1), receiver, 1)


def pseudo(source: Tensor, receiver: Tensor, temperature: float) -> Tensor:
    # On a CPU, `max` finds the position many times faster than `argmax` does.
    return -receiver.gather(-1, source.max(-1, keepdim=True).indices).squeeze(-1)


def mse(source: Tensor, receiver: Tensor, temperature: float) -> Tensor:
    return (source.exp() - receiver.exp()).square().mean(-1)


Loss = Callable[["Tensor", "Tensor", float], "Tensor"]
LOSSES: dict[str, Loss] = {loss.__name__: loss for loss in (kl, pseudo, mse, sharpened)}
IGNORE_TEMPERATURE = frozenset({"pseudo", "mse"})
