"""RandAugment's operations on batches of uint8 N×H×W×C images, with one strength in [0, 1) for each image."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

GREY = 128
Operation = Callable[[Tensor, Tensor], Tensor]


def to_bytes(x: Tensor) -> Tensor:
    return x.add_(0.5).clamp_(0, 255).to(torch.uint8)


def _each(values: Tensor) -> Tensor:
    return values.view(-1, 1, 1, 1)


def signed(strength: Tensor, limit: float) -> Tensor:
    return (2 * strength - 1) * limit


def _blend(base: Tensor, x: Tensor, strength: Tensor) -> Tensor:
    """From a tenth of the way from `base` to `x`, to as far beyond `x`."""
    return to_bytes((x - base).mul_(_each(1 + signed(strength, 0.9))).add_(base))


def luminance(x: Tensor) -> Tensor:
    """For images with their channels last."""
    if x.shape[-1] == 1:
        return x.float()
    red, green, blue = x.float().split(1, -1)
    return (0.299 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def _planes(x: Tensor) -> Tensor:
    """N×C×pixels, in which a channel's pixels lie together."""
    return x.flatten(1, 2).mT.contiguous()


def identity(x: Tensor, strength: Tensor) -> Tensor:
    return x


def autocontrast(x: Tensor, strength: Tensor) -> Tensor:
    planes = _planes(x).float()
    low, high = planes.amin(-1, keepdim=True), planes.amax(-1, keepdim=True)
    flat = low == high
    scale = (255 / (high - low)).masked_fill_(flat, 1)
    return to_bytes(planes.sub_(low.masked_fill_(flat, 0)).mul_(scale)).mT.reshape(x.shape)


def equalize(x: Tensor, strength: Tensor) -> Tensor:
    planes = _planes(x)
    values = planes.long()
    counts = values.new_zeros(*values.shape[:2], 256, dtype=torch.int32)
    counts.scatter_add_(-1, values, counts.new_ones(()).expand(values.shape))
    step = (values.shape[-1] - counts.gather(-1, planes.amax(-1, keepdim=True).long())) // 255
    table = ((counts.cumsum(-1) - counts + step // 2) / step.clamp(min=1)).clamp_(max=255)
    table = table.where(step > 0, torch.arange(256, device=x.device)).to(torch.uint8)
    return table.gather(-1, values).mT.reshape(x.shape)


def brightness(x: Tensor, strength: Tensor) -> Tensor:
    return _blend(strength.new_zeros(()), x, strength)


def colour(x: Tensor, strength: Tensor) -> Tensor:
    return _blend(luminance(x), x, strength)


def contrast(x: Tensor, strength: Tensor) -> Tensor:
    return _blend(luminance(x).mean((1, 2, 3), keepdim=True), x, strength)


def sharpness(x: Tensor, strength: Tensor) -> Tensor:
    smooth = x.float()
    rows = smooth[:, :-2] + smooth[:, 1:-1] + smooth[:, 2:]
    smooth[:, 1:-1, 1:-1].mul_(4).add_(rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]).div_(13)
    return _blend(smooth, x, strength)


def posterize(x: Tensor, strength: Tensor) -> Tensor:
    dropped_bits = 4 - (strength * 4).floor()
    return x & _each(256 - 2**dropped_bits).to(torch.uint8)


def solarize(x: Tensor, strength: Tensor) -> Tensor:
    return x.where(x < _each(strength * 256).to(torch.uint8), ~x)


def resample(
    x: Tensor,
    *,
    angle: Tensor | None = None,
    zoom: Tensor | None = None,
    shear: tuple[Tensor | float, Tensor | float] = (0.0, 0.0),
    move: tuple[Tensor | float, Tensor | float] = (0.0, 0.0),
    smooth: bool = False,
) -> Tensor:
    """Warp float N×H×W×C images about their centres. `move` is in sides; zeros or the border fill the gaps."""
    height, width = x.shape[1:3]
    across = (torch.arange(width, device=x.device) - (width - 1) / 2).view(1, 1, -1)
    down = (torch.arange(height, device=x.device) - (height - 1) / 2).view(1, -1, 1)
    one = x.new_ones(len(x)) if zoom is None else zoom
    cos, sin = (one, 0 * one) if angle is None else (angle.cos() * one, angle.sin() * one)

    def source(per_column: Tensor, per_row: Tensor, moved: Tensor | float, side: int) -> Tensor:
        per_column, per_row, moved = (v.view(-1, 1, 1) for v in (per_column, per_row, moved + 0 * one))
        return (per_column * across * (2 / side) + 2 * moved) + per_row * down * (2 / side)

    grid = torch.stack(
        [source(cos, shear[0] - sin, move[0], width), source(shear[1] + sin, cos, move[1], height)], 1
    )
    mode, padding = ("bilinear", "border") if smooth else ("nearest", "zeros")
    return F.grid_sample(x.permute(0, 3, 1, 2), grid.permute(0, 2, 3, 1), mode, padding, False).permute(
        0, 2, 3, 1
    )


def _geometric(settings: Callable[[Tensor], dict]) -> Operation:
    return lambda x, strength: resample(x.float().sub_(GREY), **settings(strength)).add_(GREY).to(torch.uint8)


# Shear and translate each count twice, once for each axis.
OPERATIONS: dict[str, tuple[Operation, ...]] = {
    **{
        operation.__name__: (operation,)
        for operation in (
            autocontrast,
            equalize,
            brightness,
            colour,
            contrast,
            sharpness,
            posterize,
            solarize,
        )
    },
    "rotate": (_geometric(lambda s: {"angle": signed(s, math.radians(30))}),),
    "shear": (
        _geometric(lambda s: {"shear": (signed(s, 0.3), 0.0)}),
        _geometric(lambda s: {"shear": (0.0, signed(s, 0.3))}),
    ),
    "translate": (
        _geometric(lambda s: {"move": (signed(s, 0.3), 0.0)}),
        _geometric(lambda s: {"move": (0.0, signed(s, 0.3))}),
    ),
}
