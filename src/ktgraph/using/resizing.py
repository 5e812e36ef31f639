"""Decoding's last steps as a network, for exports: to grey, then to the model's size, level for level as Pillow does.

A head on a backbone can move ten points of probability when a sixth of the pixels differ by one level. So every
number here is a whole one that float32 holds exactly.
"""

import PIL
import torch
from torch import Tensor, nn

from ktgraph.preparation import PADDING, Preparation, Size

HALF_BITS = 2**11  # Pillow's weights have 22 bits, which are applied in two halves
TO_GREY = (19595, 38470, 7471)  # in 65,536ths


class Fit(nn.Module):
    """From uint8 N×H×W×3 of any size to floats N×H×W×C at `size`."""

    def __init__(self, size: Size, channels: int, preparation: Preparation) -> None:
        super().__init__()
        self.size, self.channels, self.pads = size, channels, preparation.frame == "pad"
        # From version 13, Pillow does so where the height shrinks by over twice as much as the width.
        self.may_go_down_first = preparation.resizing == "pillow" and int(PIL.__version__.split(".")[0]) >= 13

    def forward(self, image: Tensor) -> Tensor:
        x = image.permute(0, 3, 1, 2).float()
        if self.channels == 1:
            red, green, blue = (plane * share for plane, share in zip(x.split(1, 1), TO_GREY, strict=True))
            x = ((red + green + blue + 2**15) / 2**16).floor()
        height, width = (torch.scalar_tensor(side, dtype=torch.int64) for side in image.shape[1:3])
        rows, columns = map(torch.tensor, self.size)
        if self.pads:  # as Preparation.inner_size
            rows, columns = (
                ((2 * height * columns + width) // (2 * width)).clamp(1, self.size[0]),
                ((2 * width * rows + height) // (2 * height)).clamp(1, self.size[1]),
            )
        fitted = _across(_across(x, columns, self.size[1]).mT, rows, self.size[0]).mT
        if self.may_go_down_first:
            other = _across(_across(x.mT, rows, self.size[0]).mT, columns, self.size[1])
            fitted = other.where(height - rows > (2 * (width - columns)).clamp(min=0), fitted)
        return fitted.permute(0, 2, 3, 1)


def _across(x: Tensor, inner: Tensor, side: int) -> Tensor:
    """Resize the last axis to `inner`, and pad it to `side`."""
    before = torch.scalar_tensor(x.shape[-1], dtype=torch.int64)
    places = torch.arange(side) - (side - inner) // 2
    outputs = places.clamp(min=0).minimum(inner - 1)
    distances = ((2 * torch.arange(x.shape[-1])[:, None] + 1) * inner - (2 * outputs + 1) * before).abs()
    triangle = (2 * before.maximum(inner) - distances).clamp(min=0)
    total = triangle.sum(0)
    weights = (2 * HALF_BITS**2 * triangle + total) // (2 * total)
    high, low = x @ (weights // HALF_BITS).float(), x @ (weights % HALF_BITS).float()
    levels = ((high + (low / HALF_BITS).floor() + HALF_BITS / 2) / HALF_BITS).floor()
    return levels.where(places == outputs, PADDING)
