"""The tensors of each step. A tensor's images and augmentation depend on the seed, the step and its name alone."""

import math
from collections.abc import Collection

import numpy as np
from torch import Tensor

from ktgraph.config.options import Settings
from ktgraph.graph.graph import PAIR
from ktgraph.inputs.kinds import FoldData, Input, PixelInput, Selection
from ktgraph.utils.hashing import Indices, seed_of, uniform

Need = tuple[str, Input | None]  # a tensor, and what is read of it; None for the numbers of its images
# Several steps are augmented at once, which spreads the cost of launching each operation.
BLOCK_VALUES, BLOCK_STEPS = 1 << 22, 32
# Each exceeds any count of images, so multiplying by one permutes the positions.
_PRIMES = np.array(
    [2147483647, 1999999973, 1500000001, 1234567891, 1000000007, 1610612741, 1073741827, 805306457]
)


class Batches:
    def __init__(self, data: FoldData, settings: Settings, seed: int, needs: Collection[Need]) -> None:
        self._data, self._settings, self._seed, self._needs = data, settings, seed, needs
        labelled, pool = data.fold.labelled, data.fold.pool
        classes = data.splits.labels[labelled] * (settings.metric == "balanced-accuracy")
        self._labelled = Sampler(np.arange(len(labelled)), classes, seed_of(seed, "labelled"))
        self._pool = Sampler(np.arange(len(pool)), np.zeros_like(pool), seed_of(seed, "pool"))
        values = max(
            (math.prod(source.shape) for _, source in needs if isinstance(source, PixelInput)), default=1
        )
        most = BLOCK_VALUES * data.device.batch_scale
        self._block_steps = min(BLOCK_STEPS, max(1, most // (values * settings.batch_of("pool"))))
        self._steps = range(0)

    def at(self, step: int, stop: int) -> tuple[dict[Need, Tensor], Tensor]:
        """The step's inputs and labels. Steps from `stop` on are not prepared."""
        if step not in self._steps:
            self._prepare(range(step, min(step + self._block_steps, stop)))
        place = step - self._steps.start
        return {need: block[place] for need, block in self._blocks.items()}, self._labels[place]

    def _prepare(self, steps: range) -> None:
        def positions(tensor: str) -> Indices:
            size = self._settings.batch_of(tensor)
            return np.arange(steps.start * size, steps.stop * size)

        data, self._steps, self._blocks = self._data, steps, {}
        labelled, pool = self._labelled.at(positions("labelled")), self._pool.at(positions("pool"))
        self._labels = data.device.put(data.splits.labels[data.fold.labelled[labelled]]).view(len(steps), -1)
        numbers = {"labelled": labelled, PAIR: np.tile(pool.reshape(len(steps), -1), 2).ravel()}
        for tensor, source in self._needs:
            seed = seed_of(self._seed, "view", tensor)
            chosen = Selection(tensor, numbers.get(tensor, pool), positions(tensor), seed)
            block = source.view(data, chosen, self._settings) if source else data.device.put(chosen.numbers)
            self._blocks[tensor, source] = block.unflatten(0, (len(steps), -1))


class Sampler:
    """An endless stream of images. Every pass visits each stratum once, and each stratum cycles its images."""

    def __init__(self, rows: Indices, strata: Indices, seed: int) -> None:
        self._seed = seed
        self._rows = rows[np.lexsort((uniform(seed, np.arange(len(rows)), 1)[:, 0], strata))]
        self._sizes = np.unique(strata, return_counts=True)[1]
        self._starts = self._sizes.cumsum() - self._sizes

    def at(self, positions: Indices) -> Indices:
        count = len(self._sizes)
        passes, places = np.divmod(positions, count)
        first = passes.min()
        orders = uniform(self._seed + 1, np.arange(first, passes.max() + 1), count).argsort(1, kind="stable")
        strata = orders[passes - first, places]
        sizes = self._sizes[strata]
        cycles, turns = np.divmod(passes, sizes)
        stride, offset = uniform(self._seed + 2, cycles * count + strata, 2).T.astype(np.float64)
        shuffled = turns * _PRIMES[(stride * len(_PRIMES)).astype(int)] + (offset * sizes).astype(int)
        return self._rows[self._starts[strata] + shuffled % sizes]
