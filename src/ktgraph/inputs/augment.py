"""Weak and strong augmentation of whole batches, on any device, from one row of chances for each image."""

import math
from collections.abc import Collection
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.config.images import PADDING
from ktgraph.devices.kinds import to_device
from ktgraph.inputs.operations import GREY, OPERATIONS, identity, resample, signed, to_bytes

# What each column of the chances decides.
SHIFT, FLIP, WARP, NOISE = slice(0, 2), 2, slice(3, 8), 8
OPERATION, STRENGTH, CUTOUT = (9, 10), (11, 12), slice(13, 16)
COLUMNS = 16
NOISE_STARTS = 1 << 16
REFRAME, ASPECT, UPRIGHT = 3, 4, 5  # the warp's columns, as the two do not go together
REFRAMED_SHARE = 0.08  # more costs accuracy on images of the usual shape


def augment(images: Tensor, chances: NDArray[np.float32], names: Collection[str], *, strong: bool) -> Tensor:
    """`images` are uint8 N×H×W×C. The chances come from the host, so nothing is read back from the device."""
    on_device = to_device(chances, images.device)
    if "reframe" in names:
        images = _reframe(images, chances, on_device)
    if "shift" in names or "flip" in names:
        images = _shift_and_flip(images, on_device, "shift" in names, "flip" in names)
    if "warp" in names or "noise" in names:
        images = _warp_and_noise(images, on_device, names, scale=1.5 if strong else 1.0)
    if strong:
        images = _randaugment(images, chances, on_device, names)
        if "cutout" in names:
            images = _cutout(images, on_device[:, CUTOUT], fill=None if "warp" in names else GREY)
    return images


def _shift_and_flip(images: Tensor, on_device: Tensor, shift: bool, flip: bool) -> Tensor:
    count, height, width, channels = images.shape

    def reflected(side: int, draw: Tensor) -> Tensor:
        reach = side // 8 if shift else 0
        moved = torch.arange(side, device=images.device) + ((draw * (2 * reach + 1)).long() - reach)[:, None]
        return side - 1 - (side - 1 - moved.abs()).abs()

    rows, columns = map(reflected, (height, width), on_device[:, SHIFT].T)
    if flip:
        columns = columns.where(on_device[:, FLIP, None] < 0.5, columns.flip(1))
    rows += torch.arange(count, device=images.device)[:, None] * height
    lines = images.reshape(count * height, -1).index_select(0, rows.flatten()).view(count, height, -1)
    places = (columns[:, :, None] * channels + torch.arange(channels, device=images.device)).view(
        count, 1, -1
    )
    return lines.gather(2, places.expand(lines.shape)).view(images.shape)


def _reframe(images: Tensor, chances: NDArray[np.float32], on_device: Tensor) -> Tensor:
    """Some images, as decoding would show them in a frame up to twice as wide or tall: smaller, between bars."""
    rows = to_device(np.flatnonzero(chances[:, REFRAME] < REFRAMED_SHARE), images.device)
    if not len(rows):
        return images
    aspect, upright = 1 + on_device[rows, ASPECT], (on_device[rows, UPRIGHT] < 0.5).view(-1, 1, 1)
    down, across = (
        (torch.arange(side, device=images.device) + 0.5 - side / 2).abs() * aspect[:, None] > side / 2
        for side in images.shape[1:3]
    )
    bars = across[:, None].where(upright, down[:, :, None])
    smaller = to_bytes(resample(images[rows].float(), zoom=aspect, smooth=True))
    return images.index_copy(0, rows, smaller.masked_fill(bars[..., None], PADDING))


def _warp_and_noise(images: Tensor, on_device: Tensor, names: Collection[str], scale: float) -> Tensor:
    x = images.float()
    if "warp" in names:
        angle, zoom, shear, across, down = signed(on_device[:, WARP], scale).T
        move = (0.07 * across, 0.07 * down)
        x = resample(
            x,
            angle=math.radians(12) * angle,
            zoom=1 + 0.1 * zoom,
            shear=(0.1 * shear, 0.0),
            move=move,
            smooth=True,
        )
    if "noise" in names:
        windows = _noise(x[0].numel(), x.device)
        x = x.add(windows[(on_device[:, NOISE] * NOISE_STARTS).long()].view(x.shape), alpha=20 * scale)
    return to_bytes(x).contiguous()


@cache
def _noise(values: int, device: torch.device) -> Tensor:
    """Overlapping windows on one fixed stretch of Gaussian noise: a look-up is far cheaper than fresh noise."""
    stretch = np.random.RandomState(0).standard_normal(NOISE_STARTS + values).astype(np.float32)
    return to_device(stretch, device).unfold(0, values, 1)


def _randaugment(
    images: Tensor, chances: NDArray[np.float32], on_device: Tensor, names: Collection[str]
) -> Tensor:
    operations = [identity, *(each for name in OPERATIONS if name in names for each in OPERATIONS[name])]
    if len(operations) == 1:
        return images
    images = images.clone()
    for which, strength in zip(OPERATION, STRENGTH, strict=True):
        chosen = (chances[:, which] * len(operations)).astype(np.int64)
        counts = np.bincount(chosen, minlength=len(operations)).tolist()
        takers = to_device(chosen.argsort(kind="stable"), images.device).split(counts)
        for operation, rows in zip(operations[1:], takers[1:], strict=True):
            if len(rows):
                changed = operation(images.index_select(0, rows), on_device[:, strength][rows])
                images.index_copy_(0, rows, changed.contiguous())
    return images


def _cutout(images: Tensor, on_device: Tensor, fill: int | None) -> Tensor:
    """With no `fill`, an image's corner stands for its background, as grey would be ink in a digit."""
    _, height, width, channels = images.shape
    size, down, across = on_device.T[:, :, None]

    def covered(side: int, centre: Tensor) -> Tensor:
        distance = torch.arange(side, device=images.device) + 0.5 - centre * side
        return (distance.abs() < size * side / 4).to(torch.uint8)

    rows, columns = covered(height, down) * 255, covered(width, across).repeat_interleave(channels, 1) * 255
    mask = (rows[:, :, None] & columns[:, None, :]).view(images.shape)
    return (images & ~mask) | (mask & (images[:, :1, :1] if fill is None else fill))
