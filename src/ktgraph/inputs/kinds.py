"""The kinds of input that a node can read, and the data of one fold that they read it from."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.config.options import Settings
from ktgraph.data.splits import Fold, Splits
from ktgraph.devices.kinds import CPU, Device, to_device
from ktgraph.graph.graph import PAIR
from ktgraph.inputs.augment import COLUMNS, augment
from ktgraph.inputs.features import view_names
from ktgraph.models.layout import Layer
from ktgraph.models.standardise import Standardise
from ktgraph.utils.hashing import Indices, hash_bytes, uniform
from ktgraph.utils.memo import Memo


class Table:
    """Pixels or features. They go to the device when they are first read, if they leave room there."""

    def __init__(self, array: NDArray[Any], device: Device) -> None:
        self._array, self._device = array, device

    @cached_property
    def _tensor(self) -> Tensor:
        fits = self._array.nbytes < self._device.free_memory() / 4
        return (self._device if fits else CPU).put(self._array)

    def pixels(self, rows: Indices) -> Tensor:
        return self._taken(self._tensor, rows)

    def features(self, rows: Indices, columns: slice) -> Tensor:
        """The rows count through all images of one view, and then those of the next."""
        return self._taken(self._tensor.flatten(0, 1)[:, columns], rows)

    def _taken(self, tensor: Tensor, rows: Indices) -> Tensor:
        return tensor.index_select(0, to_device(rows, tensor.device)).to(self._device.torch)


@dataclass(frozen=True, eq=False)
class FoldData:
    splits: Splits
    fold: Fold
    pixels: Table
    features: Mapping[str, Table]  # views × images × width, by backbone key
    device: Device
    memo: Memo

    def standardise(self, layer: Layer, *, whitens: bool, layers: int = 1) -> Standardise:
        def fit() -> Standardise:
            rows = self._whitened_on if whitens else self.fold.pool
            features = self.features[layer.backbone].features(rows, layer.columns)
            return Standardise.of(features, whitens=whitens, layers=layers)

        pool = self.whitening if whitens else (id(self.features), self.fingerprints[1])
        return self.memo.always(("standardise", pool, layer, whitens, layers), fit)

    def whitened(self, layer: Layer, rows: Indices | slice) -> Tensor:
        """These images' features of one layer, as solved nodes read them."""
        chosen = np.arange(len(self.splits.images))[rows]
        with self.device.autocast("fp32"):
            return self.standardise(layer, whitens=True)(
                self.features[layer.backbone].features(chosen, layer.columns)
            )

    @cached_property
    def whitening(self) -> Hashable:
        """Equal for the folds whose whitened features are."""
        return id(self.features), hash_bytes(self._whitened_on.tobytes())

    @cached_property
    def _whitened_on(self) -> Indices:
        """Where most of the pool is in every fold, that part serves them all."""
        common = reduce(np.intersect1d, (fold.pool for fold in self.splits.folds))
        return common if 2 * len(common) > len(self.fold.pool) else self.fold.pool

    @cached_property
    def fingerprints(self) -> tuple[str, str]:
        """Of the labelled images and of the pool."""
        return self.splits.fingerprint(self.fold.labelled), self.splits.fingerprint(self.fold.pool)

    def drawn_by(self, tensor: str) -> Indices:
        return self.fold.labelled if tensor == "labelled" else self.fold.pool


class Selection(NamedTuple):
    """The images of one tensor, over some steps."""

    tensor: str
    numbers: Indices  # their places among the labelled images, or in the pool
    positions: Indices  # in the tensor's endless stream
    seed: int

    @property
    def is_strong(self) -> bool:
        return self.tensor in ("strong", PAIR)


@dataclass(frozen=True)
class Input(ABC):
    shape: tuple[int, ...]  # of one example

    @abstractmethod
    def read(self, data: FoldData, rows: Indices) -> Tensor:
        """The images as they are, for scoring."""

    @abstractmethod
    def view(self, data: FoldData, chosen: Selection, settings: Settings) -> Tensor:
        """The images as a step sees them."""


class PixelInput(Input):
    def read(self, data: FoldData, rows: Indices) -> Tensor:
        return data.pixels.pixels(rows)

    def view(self, data: FoldData, chosen: Selection, settings: Settings) -> Tensor:
        pixels = self.read(data, data.drawn_by(chosen.tensor)[chosen.numbers])
        chances = uniform(chosen.seed, chosen.positions, COLUMNS)
        return augment(pixels, chances, settings.augmentations, strong=chosen.is_strong)


@dataclass(frozen=True)
class FeatureInput(Input):
    """A view is a look-up among those that were cached."""

    layers: tuple[Layer, ...]
    form: Literal["raw", "standardised", "whitened"]  # a finished head standardises them in its own way

    def standardise(self, data: FoldData) -> list[Standardise]:
        return [data.standardise(layer, whitens=False, layers=len(self.layers)) for layer in self.layers]

    def read(self, data: FoldData, rows: Indices, views: Indices | int = 0) -> Tensor:
        if self.form == "whitened":  # a solved head knows each image as it is, and no other view
            if 4 * len(data.splits.images) * self.shape[0] > data.memo.room / 2:
                return self._whitened(data, rows)
            table = data.memo(("whitened", data.whitening), lambda: self._whitened(data, slice(None)))
            return table.index_select(0, data.device.put(rows))
        places = views * len(data.splits.images) + rows
        parts = [
            data.features[layer.backbone].features(places, layer.columns).float() for layer in self.layers
        ]
        if self.form == "standardised":
            parts = [module(part) for module, part in zip(self.standardise(data), parts, strict=True)]
        return torch.cat(parts, 1)

    def view(self, data: FoldData, chosen: Selection, settings: Settings) -> Tensor:
        weak, strong = map(len, view_names(settings.draws))
        first, count = (weak, strong) if chosen.is_strong and strong else (0, weak)
        chances = uniform(chosen.seed, chosen.positions, 1)[:, 0]
        views = first + (chances * count).astype(np.int64)
        if chosen.tensor == PAIR:  # the second is another strong view or, if only one is cached, a weak one
            pairs, second = (each.reshape(-1, 2, settings.batch_of("pool")) for each in (views, chances))
            if count == 1:
                pairs[:, 1] = (second[:, 1] * first).astype(np.int64)
            else:
                offset = 1 + (second[:, 1] * (count - 1)).astype(np.int64)
                pairs[:, 1] = first + (pairs[:, 0] - first + offset) % count
        return self.read(data, data.drawn_by(chosen.tensor)[chosen.numbers], views)

    def _whitened(self, data: FoldData, rows: Indices | slice) -> Tensor:
        return torch.cat([data.whitened(layer, rows) for layer in self.layers], 1)
