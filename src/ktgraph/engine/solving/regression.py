"""Ridge regression on a weighted set of layers, for the images of one fold."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ktgraph.inputs.kinds import FoldData
from ktgraph.models.layout import OUTPUT, Layer
from ktgraph.utils.hashing import Indices, each_class_in_turn, hash_bytes

# Before any label is seen. Inner layers know texture, and most tasks are about more than that.
USUAL_SHARES = {OUTPUT: 1.0, "1": 0.1, "2": 0.3, "3": 0.5}  # by depth
MOST_ALIGNED = 600  # labelled images, that a layer's fit is measured on
# Similarities of pairs of images are kept up to the first size, and each layer's own up to the second.
LARGEST_KERNEL, LARGEST_LAYER_KERNEL = 1e8, 7e6


class Fit(NamedTuple):
    outputs: Tensor  # images × classes
    weights: Callable[[], list[Tensor]]  # each layer's, as width × classes; few fits are asked for them


class Images:
    """Those that a fold's solved nodes work on, in one order: first any that a fold may train on, then the rest."""

    def __init__(self, data: FoldData) -> None:
        splits, fold = data.splits, data.fold
        trained = np.unique(np.concatenate([fold.pool, splits.labelled, splits.unlabelled]))
        self.data, self.trained = data, len(trained)
        self.rows = np.concatenate([trained, np.setdiff1d(fold.val, trained)])
        self.key = data.whitening, hash_bytes(self.rows.tobytes()), self.trained
        self._places = np.zeros(len(splits.images), np.int64)
        self._places[self.rows] = np.arange(len(self.rows))

    def places(self, rows: Indices) -> Tensor:
        return self.data.device.put(self._places[rows])

    def features(self, layer: Layer) -> Tensor:
        return self.data.memo(("whitened", self.key, layer), lambda: self.data.whitened(layer, self.rows))

    def similarities(self, layer: Layer) -> Tensor:
        """Of each image that may be trained on to every image."""
        return (features := self.features(layer))[: self.trained] @ features.T


class Regression:
    def __init__(self, images: Images, layers: Sequence[Layer], focus: float) -> None:
        self._images, self._data, self.layers = images, images.data, tuple(layers)
        usual = [USUAL_SHARES[layer.name if layer.name == OUTPUT else layer.name[-1]] for layer in layers]
        fits = [focus * alignment(images, layer) if focus and len(layers) > 1 else 0 for layer in layers]
        shares = np.array(usual) * np.exp(np.array(fits) - max(fits))
        self.shares: tuple[float, ...] = tuple((shares / shares.sum()).tolist())

    def fit(self, places: Tensor, targets: Tensor, importance: Tensor, penalty: float) -> Fit:
        """Minimise Σ importance · |output − target|² + penalty · |weights|², over the images at `places`."""
        images, width = self._images, sum(layer.width for layer in self.layers)
        if is_quicker_by_features(len(places), width, len(images.rows) * images.trained):
            weighted = (x := self._features[places]) * importance[:, None]
            solution = _solve(weighted.T @ x, importance.new_full((width,), penalty), weighted.T @ targets)
            return self._of_features(solution)
        if len(images.rows) * images.trained > LARGEST_KERNEL:
            x = self._features[places]
            return self._of_features(x.T @ _solve(x @ x.T, penalty / importance, targets))
        kernel = self._data.memo.brief(("kernel", images.key, self.layers, self.shares), self._kernel)
        rows = kernel.index_select(0, places)
        dual = _solve(rows.gather(1, places.expand(len(places), -1)), penalty / importance, targets)

        def weights() -> list[Tensor]:
            spread = dual.new_zeros(len(images.rows), dual.shape[1]).index_copy_(0, places, dual)
            pairs = zip(self.layers, self.shares, strict=True)
            return [share * (spread.T @ images.features(layer)).T for layer, share in pairs]

        return Fit((dual.T @ rows).T.contiguous(), weights)

    @property
    def _features(self) -> Tensor:
        def joined() -> Tensor:
            pairs = zip(self.layers, self.shares, strict=True)
            return torch.cat([self._images.features(layer) * share**0.5 for layer, share in pairs], 1)

        return self._data.memo.brief(("features", self._images.key, self.layers, self.shares), joined)

    def _of_features(self, solution: Tensor) -> Fit:
        parts = solution.split([layer.width for layer in self.layers])
        pairs = list(zip(parts, self.shares, strict=True))
        return Fit(self._features @ solution, lambda: [part * share**0.5 for part, share in pairs])

    def _kernel(self) -> Tensor:
        images = self._images
        kernel = torch.zeros(images.trained, len(images.rows), device=self._data.device.torch)
        for layer, share in zip(self.layers, self.shares, strict=True):
            compute = partial(images.similarities, layer)
            is_kept = kernel.numel() <= LARGEST_LAYER_KERNEL
            kernel.add_(
                self._data.memo(("kernel", images.key, layer), compute) if is_kept else compute(), alpha=share
            )
        return kernel


def is_quicker_by_features(rows: float, width: int, pairs: int) -> bool:
    """Where the similarities of all `pairs` are kept, they spare the product of the features with themselves."""
    return rows > width * (1 if pairs > LARGEST_KERNEL else 2.5)


def alignment(images: Images, layer: Layer) -> float:
    """The correlation, over pairs of labelled images, of how alike the layer finds them with their sharing a class."""
    data = images.data

    def measure() -> float:
        splits, labelled = data.splits, data.fold.labelled
        # A few images of each class, even where there are many classes, as only pairs within one say anything.
        turns = np.argsort(each_class_in_turn(splits.labels[labelled], splits.digests[labelled]))
        per_class = max(2, MOST_ALIGNED // len(splits.classes))
        rows = labelled[turns < per_class * len(splits.classes)]
        rows = rows[np.argsort(splits.labels[rows], kind="stable")][: 2 * MOST_ALIGNED]
        labels, groups = data.device.put(splits.labels[rows]), data.device.put(splits.groups[rows])
        features, evening = images.features(layer)[images.places(rows)], 1 / labels.bincount()[labels]
        counts = evening[:, None] * evening * (groups[:, None] != groups)  # one object's photos prove nothing
        counts /= counts.sum().clamp(min=1e-12)
        alike, same = (
            each - (each * counts).sum()
            for each in (features @ features.T, (labels[:, None] == labels).float())
        )
        spread = ((counts * alike**2).sum() * (counts * same**2).sum()).sqrt()
        return float((counts * alike * same).sum() / spread.clamp(min=1e-12))

    return data.memo(("alignment", data.whitening, data.fingerprints[0], layer), measure)


def _solve(gram: Tensor, ridge: Tensor, right: Tensor) -> Tensor:
    gram.diagonal().add_(ridge)
    return torch.cholesky_solve(right, torch.linalg.cholesky_ex(gram).L)
