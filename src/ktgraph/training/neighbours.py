"""The probe: it classifies by the nearest labelled images, for a target whose classifier learns nothing."""

from collections.abc import Mapping

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.data import Splits

NEIGHBOURS, TEMPERATURE = 20, 0.07
MOST_REMEMBERED, FEWEST_OF_A_CLASS = 5000, 20
NO_VOTES = 1e-20  # keeps the logits finite


class NearestNeighbours(nn.Module):
    """Maps features to logits. The most similar images vote, each with exp(cosine / temperature)."""

    def __init__(self, layer: str, centre: Tensor, features: Tensor, labels: Tensor, worth: Tensor) -> None:
        super().__init__()
        self.layer = layer  # whose input the features are
        self.centre, self.features = nn.Buffer(centre), nn.Buffer(features)
        self.labels, self.worth = nn.Buffer(labels), nn.Buffer(worth)  # of a vote, by class

    @classmethod
    def fit(
        cls, layer: str, features: Tensor, labels: Tensor, classes: int, balanced: bool
    ) -> "NearestNeighbours":
        # After a ReLU all features point much the same way, so they are centred first.
        centre = features.float().mean(0)
        counts = labels.bincount(minlength=classes).clamp(min=1)
        worth = 1 / counts if balanced else torch.ones_like(counts).float()
        return cls(layer, centre, F.normalize(features.float() - centre), labels, worth)

    @classmethod
    def restore(cls, layer: str, weights: Mapping[str, Tensor], prefix: str) -> "NearestNeighbours":
        return cls(layer, *(weights[prefix + name] for name in ("centre", "features", "labels", "worth")))

    def forward(self, features: Tensor) -> Tensor:
        cosines = F.normalize(features.float() - self.centre) @ self.features.T
        nearest, which = cosines.topk(min(NEIGHBOURS, len(self.labels)))
        is_of_class = self.labels[which][:, :, None] == torch.arange(len(self.worth), device=which.device)
        votes = (((nearest - 1) / TEMPERATURE).exp()[:, :, None] * is_of_class).sum(1)
        return (votes * self.worth + NO_VOTES).log()


def remembered(splits: Splits, labelled: NDArray[np.int64]) -> NDArray[np.int64]:
    """The labelled images that the probe holds. Of very many, it takes from the classes in turn."""
    rows = labelled[np.lexsort((splits.digests[labelled], splits.labels[labelled]))]
    labels = splits.labels[rows]
    turn = np.arange(len(rows)) - np.searchsorted(labels, labels)
    return rows[turn.argsort(kind="stable")[: max(MOST_REMEMBERED, FEWEST_OF_A_CLASS * len(splits.classes))]]
