"""The time to the accuracy that the plain loop reaches in 3,000 steps: a ResNet32 on CIFAR-100 with 10,000 labels.

The plain loop's accuracy is that of `--optimiser sgd`, which the tests hold to the same arithmetic, at the rate that
validation prefers. Accuracies gather in a JSON file, so the work can be stopped and taken up again.
"""

from pathlib import Path

import numpy as np

import ktgraph
from benchmarks.common import open_trainer, record, recorded, tested, train_all
from ktgraph.graph.canonical import canonical

RESULTS = Path(__file__).with_suffix(".json")


def trainer_for(cifar100, steps, **options):
    data = ktgraph.load_data(cifar100, labels=10_000, val=5000, copies="bytes")
    return open_trainer(data, model="resnet32", steps=steps, **options)


def accuracy(cifar100, results, method, optimiser, steps, lr=None):
    name = f"{method} {optimiser} {steps} {lr or 'default'}"
    if name not in recorded(results):
        trainer = trainer_for(cifar100, steps, optimiser=optimiser, lr=lr)
        graph = canonical(ktgraph.load_graph(method).with_model("resnet32"))
        (outcome,) = train_all(trainer, [graph], steps)
        scores = (
            trainer.validation.score(outcome.answers.predictions),
            tested(trainer, graph, outcome.weights),
        )
        record(results, name, dict(zip(("val", "test"), np.round(scores, 4).tolist(), strict=True)))
    return recorded(results)[name]
