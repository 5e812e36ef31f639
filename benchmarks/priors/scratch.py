"""Search the space `tuned` with `tiny` over tasks cut from three data sets, and write the prior that it gives.

Only training splits are used, with images shrunk to half their side. OUT gets `prior.json`.
"""

from pathlib import Path

import numpy as np

import ktgraph
from benchmarks.common import arrays
from ktgraph.analysis.priors import prior_of


def shrunk(source, path, classes, each):
    images, labels = arrays(source, train=each)["train"]
    images, labels = images[labels < classes], labels[labels < classes]
    count, side, _, channels = images.shape
    halved = images.reshape(count, side // 2, 2, side // 2, 2, channels).mean((2, 4)).round().astype(np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, train_images=halved, train_labels=labels)
    return str(path)


def main(out: Path, cifar100: str, fashion: str, budget: str = "10m", steps: int = 450):
    tasks = [
        {"data": "digits", "labels": [30], "label_sets": 2},
        {"data": shrunk(fashion, out / "fashion.npz", 10, 500), "labels": [100, 500]},
        {"data": shrunk(cifar100, out / "cifar100.npz", 10, 500), "labels": [250]},
    ]
    options = {"model": "tiny", "aux_models": "tiny,ema", "space": "tuned", "steps": steps, "finals": 1}
    study = ktgraph.search(out=out / "study", tasks=tasks, budget=budget, **options)
    prior_of(study).write(out / "prior.json")
    print(study.result["verdict"])
