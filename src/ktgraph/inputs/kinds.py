"""The kinds of input that a node can read, and the data of one fold that they read it from."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ktgraph.config.options import Settings
from ktgraph.data.splits import Fold, Splits
from ktgraph.devices.kinds import Device, to_device
from ktgraph.graph.graph import PAIR
from ktgraph.inputs.augment import COLUMNS, augment
from ktgraph.inputs.features import view_names
from ktgraph.models.classifier import Standardise
from ktgraph.utils.hashing import Indices, uniform


@dataclass(frozen=True, eq=False)
class FoldData:
    """Pixels too large for an accelerator stay on the host."""

    splits: Splits
    fold: Fold
    pixels: Tensor
    features: Mapping[str, Tensor]  # views × images × width, by backbone key
    device: Device

    @cached_property
    def standardise(self) -> dict[str, Standardise]:
        pool = self.device.put(self.fold.pool)
        return {key: Standardise.of(table[0, pool]) for key, table in self.features.items()}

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
        pixels = data.pixels.index_select(0, to_device(rows, data.pixels.device))
        return pixels.to(data.device.torch, non_blocking=True)

    def view(self, data: FoldData, chosen: Selection, settings: Settings) -> Tensor:
        pixels = self.read(data, data.drawn_by(chosen.tensor)[chosen.numbers])
        chances = uniform(chosen.seed, chosen.positions, COLUMNS)
        return augment(pixels, chances, settings.augmentations, strong=chosen.is_strong)


@dataclass(frozen=True)
class FeatureInput(Input):
    """A view is a look-up among those that were cached."""

    backbone: str
    is_standardised: bool = True  # a finished head standardises them in its own way

    def read(self, data: FoldData, rows: Indices, views: Indices | int = 0) -> Tensor:
        table = data.features[self.backbone]
        raw = table.flatten(0, 1).index_select(0, data.device.put(views * table.shape[1] + rows)).float()
        return data.standardise[self.backbone](raw) if self.is_standardised else raw

    def view(self, data: FoldData, chosen: Selection, settings: Settings) -> Tensor:
        weak, strong = map(len, view_names(settings.draws))
        first, count = (weak, strong) if chosen.is_strong else (0, weak)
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
