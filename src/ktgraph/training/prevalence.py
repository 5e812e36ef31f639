"""How common each class is in the pool. People label classes evenly, but a factory's photos are mostly sound."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ktgraph.engine.trainer import Trainer
from ktgraph.models.layout import OUTPUT
from ktgraph.utils.hashing import each_class_in_turn

FEWEST_UNLABELLED, MOST_LABELLED = 50, 2000
LEAST_VARIANCE, EVEN_PART = 0.003, 0.15


def pool_shares(trainer: Trainer) -> Tensor | None:
    """None without a backbone, without a pool, or with too many classes."""
    splits, data, classes = trainer.splits, trainer.data[0], len(trainer.splits.classes)
    if not trainer.features or len(splits.unlabelled) < FEWEST_UNLABELLED or 2 * classes > MOST_LABELLED:
        return None
    rows = splits.labelled
    rows = rows[each_class_in_turn(splits.labels[rows], splits.digests[rows])[:MOST_LABELLED]]
    parts = [data.whitened(layer, rows) for layer in trainer.models.layers if layer.name == OUTPUT]
    labels, groups = (torch.from_numpy(each[rows]) for each in (splits.labels, splits.groups))
    return mixture(F.normalize(torch.cat(parts, 1)).cpu(), labels, groups, classes)


def mixture(features: Tensor, labels: Tensor, groups: Tensor, classes: int) -> Tensor:
    """The shares in which the classes' means add up to the pool's, which the `features` are centred on."""
    from scipy.optimize import nnls

    # Products of two means are taken over pairs from different groups, which leaves out the means' own noise.
    belongs, apart = F.one_hot(labels, classes).float(), (groups[:, None] != groups).float()
    pairs = belongs.T @ apart @ belongs
    products = belongs.T @ (features @ features.T * apart) @ belongs / pairs.clamp(min=1)
    products.diagonal().masked_fill_(pairs.diagonal() == 0, float(products.diagonal().max()))
    variances, directions = torch.linalg.eigh(products)
    root = (directions * variances.clamp(min=LEAST_VARIANCE).sqrt()).T.numpy()
    shares = nnls(np.vstack([root, np.ones(classes)]), np.eye(classes + 1)[-1], maxiter=100 * classes)[0]
    return torch.from_numpy((1 - EVEN_PART) * shares / shares.sum() + EVEN_PART / classes).float()
