"""Losses between two nodes: one value for each example.

Both arguments are log-probabilities with the classes last, or else embeddings, and the source's is detached.
"""

from __future__ import annotations

import math
from collections import ChainMap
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


def cosine(source: Tensor, receiver: Tensor, temperature: float) -> Tensor:
    return 1 - (_unit(source) * _unit(receiver)).sum(-1)


def contrastive(source: Tensor, receiver: Tensor, temperature: float) -> Tensor:
    """Each draw must pick out its image's other draw, which is the source, from the rest of the batch."""
    source, receiver = _unit(source), _unit(receiver)
    similarity = receiver @ receiver.mT / temperature
    similarity.diagonal(dim1=-2, dim2=-1).fill_(-math.inf)
    return similarity.logsumexp(-1) - (source * receiver).sum(-1) / temperature


def _unit(embeddings: Tensor) -> Tensor:
    return embeddings * embeddings.square().sum(-1, keepdim=True).clamp(min=1e-16).rsqrt()


Loss = Callable[["Tensor", "Tensor", float], "Tensor"]
LOSSES: dict[str, Loss] = {loss.__name__: loss for loss in (kl, pseudo, mse, sharpened)}
EMBEDDING_LOSSES: dict[str, Loss] = {loss.__name__: loss for loss in (cosine, contrastive)}
ALL_LOSSES = ChainMap(EMBEDDING_LOSSES, LOSSES)
IGNORE_TEMPERATURE = frozenset({"pseudo", "mse", "cosine"})
# Gradients flow through the source too, so it must be the receiver itself. They need no predictor.
THROUGH_BOTH_DRAWS = frozenset({"contrastive"})
