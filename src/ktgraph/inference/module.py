"""A finished run for a user's own code: as a torch module, and as features."""

import copy
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import PIL
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ktgraph.config.images import PADDING, Preparation, Size
from ktgraph.config.options import Reading
from ktgraph.data.images.arrays import Pixels
from ktgraph.inference.loading import classifier_of
from ktgraph.inference.predict import decoded_images
from ktgraph.inference.predictor import Predictor
from ktgraph.models.classifier import Answer
from ktgraph.models.networks import as_input, profile
from ktgraph.models.projector import logits_and_features
from ktgraph.store.results import RunFolder, RunLike, open_run
from ktgraph.utils.errors import InputError

HALF_BITS = 2**11  # Pillow's weights have 22 bits, which are applied in two halves
TO_GREY = (19595, 38470, 7471)  # in 65,536ths


def module(run: RunLike) -> nn.Module:
    """A copy of the model, on the CPU, from uint8 RGB images of any size, N×H×W×3, to the logits of `run.classes`."""
    return WholeModel(open_run(run)).eval()


def features(
    run: RunLike, images: Any, *, device: str | None = None
) -> tuple[list[str | None], NDArray[np.float32]]:
    """The paths of the images that `predict` would label, and a row for each of what the model classifies it by.

    That is what its head reads of the backbones or, for a network that reads pixels, the input of its last layer.
    """
    run = open_run(run)
    decoded, predictor = decoded_images(run, images, Reading()), Predictor(run, device)
    read, width = feature_reader(run, predictor)
    paths, rows = [], [np.empty((0, width), np.float32)]
    while batch := list(itertools.islice(decoded, predictor.batch)):
        paths += [path for path, _ in batch]
        rows.append(read(np.stack([pixels for _, pixels in batch])).numpy())
    return paths, np.concatenate(rows)


def feature_reader(run: RunFolder, predictor: Predictor) -> tuple[Callable[[Pixels], Tensor], int]:
    """A function from a batch of decoded images to their rows of `features`, and the rows' width."""
    member, shape = predictor.model.members[0], (*run.settings.decoded_size, run.layout.channels)
    layer = None
    if not member.layout.layers and not (
        layer := profile(member.network, shape, "the model", len(run.classes)).feature_layer
    ):
        raise InputError(
            f"the model {member.layout.model!r} has no features: it does not end in a torch.nn.Linear."
        )

    @torch.no_grad()
    def read(images: Pixels) -> Tensor:
        x = as_input(predictor.device.put(images))
        if layer:
            return logits_and_features(member.network, layer.name, x)[1].flatten(1).cpu()
        return member.read(predictor.model.features(x)).cpu()

    return read, layer.width if layer else member.layout.inputs


class WholeModel(nn.Module):
    def __init__(self, run: RunFolder) -> None:
        super().__init__()
        self.fit = Fit(run.settings.decoded_size, run.layout.channels, run.settings.preparation)
        self.model = copy.deepcopy(classifier_of(run)).cpu()

    def forward(self, image: Tensor) -> Tensor:
        return self.answer(image).logits

    def answer(self, image: Tensor) -> Answer:
        pixels = as_input(self.fit(image))
        return self.model.answer(pixels, self.model.features(pixels))


class Fit(nn.Module):
    """Decoding's last steps, level for level as Pillow does: from uint8 N×H×W×3 to floats N×H×W×C at `size`.

    A head on a backbone can move ten points of probability when a sixth of the pixels differ by one level. So every
    number here is a whole one that float32 holds exactly.
    """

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
