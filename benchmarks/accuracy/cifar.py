"""CIFAR-100 with 200 and 400 labels, and no others to validate on, from pretrained weights.

The search sees no test image, so scoring the test split is no part of its budget. Each study is kept in OUT.
"""

from pathlib import Path

import numpy as np

import ktgraph
from benchmarks.common import arrays, describe_machine, table


def main(out: Path, cifar100: str, budget: str = "1h", backbone: str | None = None, label_set: int = 0):
    describe_machine()
    parts = arrays(cifar100, train=500, test=100)
    images, labels = parts["train"]
    order = np.random.default_rng(label_set).permutation(len(labels))

    def row(each):
        kept = np.concatenate([order[labels[order] == label][:each] for label in np.unique(labels)])
        hidden = np.where(np.isin(np.arange(len(labels)), kept), labels, -1)
        study = ktgraph.search((images, hidden), out=out / str(each), budget=budget, backbone=backbone)
        tested, result = ktgraph.evaluate(study, parts["test"]), study.result
        about = (
            f"{result['data']['unlabelled']:,}",
            f"{result['seconds'] / 60:.0f}",
            result["model"]["backbone"],
        )
        return len(kept), *about, f"{tested['accuracy']:.1%}"

    table(("Labels", "Unlabelled", "Minutes", "Backbones", "Test accuracy"), map(row, (2, 4)))
