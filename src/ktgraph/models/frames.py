"""The grey bars beside an image that has another shape than its frame. As a network's input, their grey is zero."""

import torch
from torch import Tensor


def used_lines(pixels: Tensor) -> tuple[Tensor, Tensor]:
    """For N×C×H×W, which rows and which columns are not all grey, as ones."""
    differs = (pixels != 0).float().amax(1)
    return differs.amax(2), differs.amax(1)


def covered(lines: tuple[Tensor, Tensor], height: int, width: int) -> Tensor:
    """The share of each position of a map that the image covers, as N×1×height×width."""

    def shares(used: Tensor, count: int) -> Tensor:
        places = torch.arange(used.shape[1], device=used.device) * count // used.shape[1]
        belongs = (places[:, None] == torch.arange(count, device=used.device)).float()
        return (used[:, :, None] * belongs).sum(1) / belongs.sum(0).clamp(min=1) + 1e-6

    return (shares(lines[0], height)[:, :, None] * shares(lines[1], width)[:, None])[:, None]


def filled(pixels: Tensor, side: int) -> Tensor:
    """Each image without its bars, stretched to a square by antialiased bilinear resampling."""

    def resampling(used: Tensor) -> Tensor:
        places = torch.arange(length := used.shape[1], device=used.device) + 0.5
        ends = length - (used * (length - places + 0.5)).amax(1), (used * (places + 0.5)).amax(1)
        # An image that is all grey has its ends the wrong way round.
        first, last = (each[:, None, None] for each in (torch.minimum(*ends), torch.maximum(*ends)))
        scale = (last - first) / side
        centres = first + (torch.arange(side, device=used.device)[:, None] + 0.5) * scale
        weights = (1 - (places - centres).abs() / scale.clamp(min=1)).clamp(min=0)
        weights = weights * ((places > first) & (places < last))
        return (weights / weights.sum(2, keepdim=True))[:, None]

    down, across = map(resampling, used_lines(pixels))
    return down @ pixels @ across.mT
