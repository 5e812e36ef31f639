"""What is done to one layer's features before a head reads them."""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

STEPPED_LENGTH = 14.0  # of all that a stepped head reads, so that one step size suits every backbone
WHITENING = 0.25  # the power of a direction's variance that divides it; 0.5 would leave all directions equal
MOST_IMAGES = 4000  # that the directions are measured on


class Standardise(nn.Module):
    """Centres the features on the pool's mean, partly whitens them for a solved head, and scales them to `length`."""

    def __init__(self, width: int, *, whitens: bool, layers: int = 1) -> None:
        """`layers` is how many the head reads."""
        super().__init__()
        self.length = 1.0 if whitens else STEPPED_LENGTH / layers**0.5
        self.centre = nn.Buffer(torch.zeros(width))
        self.rotation: Tensor | None
        self.register_buffer("rotation", torch.zeros(width, width) if whitens else None)

    @classmethod
    def of(cls, features: Tensor, *, whitens: bool, layers: int = 1) -> Self:
        module = cls(features.shape[1], whitens=whitens, layers=layers).to(features.device)
        module.centre.copy_(features.mean(0, dtype=torch.float32))
        if module.rotation is not None:
            centred = features[:: -(-len(features) // MOST_IMAGES)].float() - module.centre
            variances, directions = torch.linalg.eigh((centred.T @ centred).cpu().double())
            # The mean variance is added to each, so that faint directions, which are mostly noise, stay faint.
            relative = variances.clamp(min=0) / variances.mean().clamp(min=1e-30)
            module.rotation.copy_((directions * (relative + 1) ** -WHITENING).float())
        return module

    def forward(self, features: Tensor) -> Tensor:
        centred = features.float() - self.centre
        return F.normalize(centred if self.rotation is None else centred @ self.rotation) * self.length
