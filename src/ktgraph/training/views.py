"""The tensors of each step. A view's draws depend on the seed, the step and the view alone."""

from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.data import Fold, Splits
from ktgraph.graph import PAIR
from ktgraph.settings import Settings
from ktgraph.training.augment import COLUMNS, augment
from ktgraph.training.draws import Sampler, seed_of, uniform
from ktgraph.training.features import Standardise, view_names
from ktgraph.training.hardware import to_device

Rows = NDArray[np.int64]
Need = tuple[str, str]  # a tensor, and what a model reads of it
NUMBERS = (
    "numbers"  # in place of what a model reads: each image's place among the labelled ones or in the pool
)
BLOCK_VALUES = (
    1 << 22
)  # several steps are augmented at once, which spreads the cost of launching each operation
BLOCK_STEPS = 32


@dataclass(frozen=True, eq=False)
class FoldData:
    """What one training reads. Pixels too large for a GPU stay on the host."""

    splits: Splits
    fold: Fold
    pixels: Tensor
    features: Tensor | None
    device: torch.device

    @cached_property
    def standardise(self) -> Standardise:
        assert self.features is not None
        return Standardise.of(self.features[0, to_device(self.fold.pool, self.device)])

    @cached_property
    def labelled_fingerprint(self) -> str:
        return self.splits.fingerprint(self.fold.labelled)

    @cached_property
    def pool_fingerprint(self) -> str:
        return self.splits.fingerprint(self.fold.pool)

    def drawn_by(self, tensor: str) -> Rows:
        return self.fold.labelled if tensor == "labelled" else self.fold.pool

    def width(self, reads: str) -> int:
        """The channels or the features that a model takes."""
        return (self.features if reads != "pixels" and self.features is not None else self.pixels).shape[-1]

    def read(self, rows: Rows, reads: str, views: Rows | None = None) -> Tensor:
        if reads == "pixels":
            return self.pixels.index_select(0, to_device(rows, self.pixels.device)).to(
                self.device, non_blocking=True
            )
        assert self.features is not None
        places = rows if views is None else views * self.features.shape[1] + rows
        raw = self.features.flatten(0, 1).index_select(0, to_device(places, self.device)).float()
        return self.standardise(raw) if reads == "features" else raw


class Views:
    def __init__(self, data: FoldData, settings: Settings, seed: int, needs: Collection[Need]) -> None:
        self._data, self._settings, self._seed, self._needs = data, settings, seed, needs
        labelled, pool = data.fold.labelled, data.fold.pool
        classes = data.splits.labels[labelled] * (settings.metric == "balanced-accuracy")
        self._labelled = Sampler(np.arange(len(labelled)), classes, seed_of(seed, "labelled"))
        self._pool = Sampler(np.arange(len(pool)), np.zeros_like(pool), seed_of(seed, "pool"))
        pixels = data.pixels[0].numel() * settings.batch_of("pool") * any("pixels" in need for need in needs)
        self._block_steps = min(BLOCK_STEPS, max(1, BLOCK_VALUES // max(pixels, 1)))
        self._steps = range(0)

    def at(self, step: int, stop: int) -> tuple[dict[Need, Tensor], Tensor]:
        """The step's inputs and labels. Steps from `stop` on are not prepared."""
        if step not in self._steps:
            self._prepare(range(step, min(step + self._block_steps, stop)))
        place = step - self._steps.start
        return {need: block[place] for need, block in self._blocks.items()}, self._labels[place]

    def _prepare(self, steps: range) -> None:
        def positions(tensor: str) -> Rows:
            size = self._settings.batch_of(tensor)
            return np.arange(steps.start * size, steps.stop * size)

        labelled, pool = self._labelled.at(positions("labelled")), self._pool.at(positions("pool"))
        self._steps = steps
        labels = self._data.splits.labels[self._data.fold.labelled[labelled]]
        self._labels = to_device(labels, self._data.device).view(len(steps), -1)
        paired = np.tile(pool.reshape(len(steps), -1), 2).ravel()
        numbers = {"labelled": labelled, PAIR: paired}
        self._blocks = {}
        for tensor, reads in self._needs:
            block = self._view(tensor, reads, numbers.get(tensor, pool), positions(tensor))
            self._blocks[tensor, reads] = block.unflatten(0, (len(steps), -1))

    def _view(self, tensor: str, reads: str, numbers: Rows, positions: Rows) -> Tensor:
        if reads == NUMBERS:
            return to_device(numbers, self._data.device)
        rows = self._data.drawn_by(tensor)[numbers]
        seed, strong = seed_of(self._seed, "view", tensor), tensor in ("strong", PAIR)
        if reads == "pixels":
            draws = uniform(seed, positions, COLUMNS)
            return augment(self._data.read(rows, reads), draws, self._settings.augmentations, strong=strong)
        weak_views, strong_views = map(len, view_names(self._settings.draws))
        first, count = (weak_views, strong_views) if strong else (0, weak_views)
        draws = uniform(seed, positions, 1)[:, 0]
        views = first + (draws * count).astype(np.int64)
        if tensor == PAIR:
            self._draw_apart(views, draws, first, count)
        return self._data.read(rows, reads, views)

    def _draw_apart(self, views: Rows, draws: NDArray[np.float32], first: int, count: int) -> None:
        """Make each second draw another strong view than the first or, if only one is cached, a weak one."""
        pairs, second = (each.reshape(-1, 2, self._settings.batch_of("pool")) for each in (views, draws))
        if count == 1:
            pairs[:, 1] = (second[:, 1] * first).astype(np.int64)
        else:
            offset = 1 + (second[:, 1] * (count - 1)).astype(np.int64)
            pairs[:, 1] = first + (pairs[:, 0] - first + offset) % count
