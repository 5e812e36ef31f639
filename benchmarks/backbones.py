"""Candidates for the default backbone: a linear head's validation accuracy with few labels, and their speed.

python -m benchmarks.backbones CIFAR100_FOLDER FASHION_MNIST_FOLDER
"""

import sys

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.common import arrays, describe_machine, table, timed
from ktgraph.training.features import Standardise
from ktgraph.training.hardware import autocast, keep_freed_memory
from ktgraph.training.networks import as_input, placed
from ktgraph.training.published import load_backbone

CANDIDATES = [
    ("vit_small_patch14_dinov2.lvd142m", 154),
    ("vit_small_patch14_dinov2.lvd142m", 196),
    ("vit_small_patch16_224.augreg_in21k", 160),
    ("vit_small_patch16_224.augreg_in21k", 192),
    ("mobilenetv3_large_100.ra_in1k", 192),
]
SPLITS = 10


@torch.no_grad()
def row(name, side, sets):
    backbone, cells, seconds = placed(load_backbone(name, side), torch.device("cpu")), [], 0
    for images, labels, each in sets:
        parts = []
        with autocast(torch.device("cpu"), "bf16"):
            batches = torch.from_numpy(images).split(32)
            seconds += timed(lambda b=batches, p=parts: p.extend(backbone(as_input(x)).float() for x in b))
        features = Standardise.of(torch.cat(parts))(torch.cat(parts)).numpy()
        scores = []
        for seed in range(SPLITS):
            order = np.random.default_rng(seed).permutation(len(labels))
            taught = np.concatenate([order[labels[order] == label][:each] for label in np.unique(labels)])
            head = LogisticRegression(max_iter=300).fit(features[taught], labels[taught])
            scores.append(head.score(np.delete(features, taught, 0), np.delete(labels, taught)))
        cells.append(f"{100 * np.mean(scores):.1f}")
    return name, side, *cells, f"{sum(len(labels) for _, labels, _ in sets) / seconds:.0f}"


if __name__ == "__main__":
    describe_machine()
    keep_freed_memory()
    sets = [(*arrays(sys.argv[1], train=15)["train"], 5), (*arrays(sys.argv[2], train=60)["train"], 10)]
    header = "Backbone", "px", "CIFAR-100, 5 labels a class", "Fashion-MNIST, 10 a class", "Images a second"
    table(header, (row(name, side, sets) for name, side in CANDIDATES))
