"""Which augmentations would destroy the classes, judged from the labelled images alone.

A quick classifier tells each pair of classes apart, on several kinds of cheap feature. An augmentation is harmful
if, once it is applied, no kind of feature can tell a pair apart nearly as well as before.
"""

from collections.abc import Collection, Iterator
from functools import cache
from itertools import chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ktgraph.data.splits import Splits
from ktgraph.inputs.operations import OPERATIONS, luminance, signed, to_bytes
from ktgraph.utils.hashing import Indices, seed_of, uniform

CHECKED = ("flip", "autocontrast", "equalize", "brightness", "colour", "contrast", "solarize")
SIDE = 32
MOST_IMAGES, FEWEST_OF_A_CLASS, MOST_OF_A_CLASS = 600, 3, 60
DRAWS = 3
QUANTILES = (0, 0.02, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.98, 1)
ROUNDING = 2 / 255  # classes that differ by less are told apart only by how their values were rounded
RIDGE = 0.1
SEPARABLE = 0.8  # the accuracy on a pair, below which there is nothing to destroy
MOST_LOST = 0.35  # of the accuracy above chance
FALSE_ALARMS = 0.05


def harmful_augmentations(splits: Splits, names: Collection[str]) -> dict[str, tuple[str, str]]:
    """Each of `names` that is harmful, with two classes that it confuses."""
    rows = _sample(splits)
    classes, numbers = np.unique(splits.labels[rows], return_inverse=True)
    if len(classes) < 2 or not set(names) & set(CHECKED):
        return {}
    images, labels = _small(splits, rows), torch.from_numpy(numbers)
    # How far beyond a half the best of so many pairs may be told apart by chance.
    counts, pairs = labels.bincount(), len(classes) * (len(classes) - 1) / 2
    luck = ((1 / counts[:, None] + 1 / counts) / 8 * np.log(pairs / FALSE_ALARMS)).sqrt()
    by_colour = torch.stack(
        [_Judge(features, labels).accuracy() for features in _colour_features(images)]
    ).amax(0)

    found = {}
    for name in (name for name in CHECKED if name in names):
        before, is_sure = by_colour, by_colour - 0.5 > luck
        if name == "flip":  # mirrored, each class must also be taken for the other, which chance seldom gives
            judges = [_Judge(features, labels) for features in _shape_features(images)]
            each = torch.stack([judge.accuracy() for judge in judges])
            mirrored = torch.stack(list(map(_Judge.accuracy, judges, _shape_features(images.flip(2)))))
            before, is_sure = each.amax(0), (each - mirrored).amax(0) > (luck * 2**0.5).clamp(min=0.6)
        if (suspect := is_sure & (before >= SEPARABLE)).any():
            lost = ((before - _accuracy_after(name, images, labels)) / (before - 0.5)).where(suspect, 0)
            if lost.max() > MOST_LOST:
                one, other = divmod(int(lost.argmax()), len(classes))
                found[name] = splits.classes[classes[one]], splits.classes[classes[other]]
    return found


class _Judge:
    """Kernel ridge regression, in which each image is scored by a fit to all the others."""

    def __init__(self, features: Tensor, labels: Tensor) -> None:
        self._features, self._labels, self._targets = features, labels, F.one_hot(labels).float()
        distances = torch.cdist(features, features)
        self._width = distances.median().clamp(min=1e-3)
        kernel = (-distances / self._width).exp()
        self._inverse = torch.cholesky_inverse(torch.linalg.cholesky(kernel + RIDGE * torch.eye(len(labels))))

    def accuracy(self, changed: Tensor | None = None) -> Tensor:
        """For each pair of classes, on the images or on changed versions of them."""
        counts = self._targets.sum(0)
        weights = self._inverse @ (self._targets - counts / counts.sum())
        kernel = (
            -torch.cdist(self._features if changed is None else changed, self._features) / self._width
        ).exp()
        own = (kernel * self._inverse).sum(1) / self._inverse.diagonal()
        scores = kernel @ weights - own[:, None] * weights
        right = self._targets.T @ (scores.gather(1, self._labels[:, None]) > scores).float() / counts[:, None]
        return (right + right.T) / 2


def _accuracy_after(name: str, images: Tensor, labels: Tensor) -> Tensor:
    each_draw = []
    for draw in range(DRAWS):
        strengths = torch.from_numpy(uniform(seed_of(name, draw), np.arange(len(images)), 1)[:, 0])
        if name == "flip":
            changed = images.where(strengths.view(-1, 1, 1, 1) < 0.5, images.flip(2))
        else:
            changed = OPERATIONS[name][0](images, strengths)
        kinds = chain(_shape_features(changed), _colour_features(changed))
        each_draw.append(torch.stack([_Judge(features, labels).accuracy() for features in kinds]))
    return torch.stack(each_draw).mean(0).amax(0)


def _sample(splits: Splits) -> Indices:
    """As many of each class as fit, and one of each group."""
    rows = splits.labelled
    group_and_class = splits.groups[rows] * len(splits.classes) + splits.labels[rows]
    rows = rows[np.sort(np.unique(group_and_class, return_index=True)[1])]
    rows = rows[np.argsort(splits.labels[rows], kind="stable")]
    labels = splits.labels[rows]
    turn, sizes = np.arange(len(rows)) - np.searchsorted(labels, labels), np.bincount(labels)[labels]
    each = np.clip(MOST_IMAGES // len(splits.classes), 2 * FEWEST_OF_A_CLASS, MOST_OF_A_CLASS)
    return rows[(turn < each) & (sizes >= FEWEST_OF_A_CLASS)][: 2 * MOST_IMAGES]


def _small(splits: Splits, rows: Indices) -> Tensor:
    size = [min(side, SIDE) for side in splits.images.shape[1:3]]
    each = (torch.tensor(splits.images[row]).permute(2, 0, 1)[None].float() for row in rows)
    small = torch.cat([F.interpolate(image, size, mode="bilinear", antialias=True) for image in each])
    return to_bytes(small.permute(0, 2, 3, 1).contiguous())


def _colour_features(images: Tensor) -> Iterator[Tensor]:
    """Which colours there are, wherever they are."""
    x = _planes(images)

    def quantiles(planes: Tensor) -> Tensor:
        ordered = torch.from_numpy(np.sort(planes.flatten(2).numpy()))
        found = ordered[..., torch.tensor(QUANTILES).mul(ordered.shape[2] - 1).long()].flatten(1)
        noise = torch.from_numpy(uniform(seed_of("rounding"), np.arange(len(found)), found.shape[1]))
        return found + signed(noise, ROUNDING)

    yield quantiles(x)
    if x.shape[1] == 3:
        yield (chroma := quantiles(x - _planes(luminance(images))))
        yield F.normalize(chroma, eps=0.02)


def _shape_features(images: Tensor) -> Iterator[Tensor]:
    """What is where; and which local shapes there are, anywhere and by region."""
    grey = _planes(luminance(images))
    yield F.adaptive_avg_pool2d(_planes(images), 8).flatten(1)
    yield F.normalize(F.adaptive_avg_pool2d(grey - grey.mean((2, 3), keepdim=True), 16).flatten(1))
    edges = F.conv2d(F.pad(grey, (2, 2, 2, 2), "replicate"), _filters()).relu_()
    yield F.normalize(edges.amax((2, 3)))
    yield F.normalize(
        F.avg_pool2d(edges, [-(-side // 3) for side in grey.shape[2:]], ceil_mode=True).flatten(1)
    )


def _planes(images: Tensor) -> Tensor:
    return images.permute(0, 3, 1, 2) / 255


@cache
def _filters() -> Tensor:
    noise = torch.from_numpy(uniform(seed_of("filters"), np.arange(32), 9)).view(-1, 1, 3, 3)
    smooth = F.interpolate(noise, 5, mode="bilinear")
    return smooth - smooth.mean((2, 3), keepdim=True)
