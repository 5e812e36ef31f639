"""Tells whether an image is like those that a model learned from, by its distance from the nearest of them."""

from collections.abc import Mapping, Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.models.frames import covered, used_lines
from ktgraph.models.layout import Layer

NEIGHBOURS = 3
USUAL, MOST, BEYOND = 0.8, 0.95, 1.4  # shares of the training images, and times the distance of most
FAINTEST, FAINTER = 0.01, 4.0  # a blank frame has so many times less contrast than that share of them
LEAST_SPREAD = 0.05  # of a statistic of the pixels
CHUNK = 2048


class Familiarity(nn.Module):
    """It describes an image by the backbones' `layers` or, with none, by statistics of its pixels."""

    def __init__(self, layers: Sequence[Layer], references: Tensor, scale: Tensor, limits: Tensor) -> None:
        super().__init__()
        self.layers, self.references, self.scale = tuple(layers), nn.Buffer(references), nn.Buffer(scale)
        self.limits = nn.Buffer(limits)  # of a usual and of a known image's distance, and of its contrast

    @classmethod
    def fit(cls, layers: Sequence[Layer], rows: Tensor, contrasts: Tensor, groups: Tensor, kept: int) -> Self:
        """`rows` describe training images, of which it remembers the first `kept`."""
        scale = torch.ones_like(rows[0]) if layers else 1 / (rows.std(0, correction=0) + LEAST_SPREAD)
        rows = rows * scale
        found = distances(rows, rows[:kept], groups, groups[:kept])
        # The fewer groups there are, the less sure their shares are.
        usual = found.quantile(min(USUAL + len(groups.unique()) ** -0.5, 1), interpolation="higher")
        limits = torch.stack([usual, farthest_known(found), contrasts.quantile(FAINTEST) / FAINTER])
        return cls(layers, rows[:kept].clone(), scale, limits.nan_to_num())

    def forward(self, pixels: Tensor, features: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Which images are unusual, as a fifth of the training images are, and which are unknown."""
        rows = (outputs(features, self.layers) if self.layers else statistics(pixels)) * self.scale
        distance = _nearest(_squared(rows, self.references), min(NEIGHBOURS, len(self.references)))
        unknown = (distance > self.limits[1]) | (contrast(pixels) < self.limits[2])
        return unknown | (distance > self.limits[0]), unknown


def outputs(features: Mapping[str, Tensor], layers: Sequence[Layer]) -> Tensor:
    """They are not centred, as what all of a data set's images share is what other images lack."""
    parts = [F.normalize(features[layer.backbone][:, layer.columns].float()) for layer in layers]
    return torch.cat(parts, 1) / len(parts) ** 0.5


def statistics(pixels: Tensor) -> Tensor:
    """Each channel's level and spread, the strength of colour, and that of edges each way at up to three scales."""
    lines = used_lines(pixels)

    def mean(values: Tensor) -> Tensor:
        shares = covered(lines, *values.shape[2:]) ** 4  # an edge at a bar is not the image's
        return (values * shares).sum((2, 3)) / shares.sum((2, 3)).clamp(min=1e-12)

    levels, grey = mean(pixels), pixels.mean(1, keepdim=True)
    strengths = [pixels - levels[:, :, None, None], (pixels - grey).abs().mean(1, keepdim=True)]
    for _ in range(3):
        if min(grey.shape[2:]) > 1:
            down, across = grey[:, :, 1:] - grey[:, :, :-1], grey[..., 1:] - grey[..., :-1]
            strengths += [down, across, down[..., 1:] - down[..., :-1]]
            grey = F.avg_pool2d(grey, 2)
    return torch.cat([levels, *((mean(each.abs()) + 0.01).log() for each in strengths)], 1)


def contrast(pixels: Tensor) -> Tensor:
    """Of a blurred image, less its rows' and columns' means. So grey bars and a sensor's noise have next to none."""
    x = F.avg_pool2d(pixels, max(1, min(pixels.shape[2:]) // 16))
    x = x - x.mean(2, keepdim=True)
    return (x - x.mean(3, keepdim=True)).abs().mean((1, 2, 3))


def distances(
    rows: Tensor, references: Tensor, groups: Tensor, theirs: Tensor, count: int = NEIGHBOURS
) -> Tensor:
    """Of each row from the nearest references of other groups, as a new image's would be. Infinite with too few."""
    parts = zip(rows.split(CHUNK), groups.split(CHUNK), strict=True)
    apart = (_squared(some, references).masked_fill(own[:, None] == theirs, torch.inf) for some, own in parts)
    return torch.cat([_nearest(each, min(count, len(references))) for each in apart])


def farthest_known(found: Tensor) -> Tensor:
    return BEYOND * found.quantile(MOST, interpolation="higher")


def _squared(rows: Tensor, references: Tensor) -> Tensor:
    return (rows**2).sum(1, keepdim=True) - 2 * rows @ references.T + (references**2).sum(1)


def _nearest(squared: Tensor, count: int) -> Tensor:
    return squared.topk(count, largest=False).values.mean(1).clamp(min=0)
