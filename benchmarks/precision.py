"""Accuracy in bf16 against fp32, over seeds.

python -m benchmarks.precision CIFAR100_FOLDER
"""

import sys

import ktgraph
from benchmarks.common import describe_machine, mean_and_spread, open_trainer, side_by_side, table, train_all
from ktgraph.canonical import canonical

SEEDS = 4


def accuracy(source, model, method, steps, precision, seed):
    trainer = open_trainer(
        ktgraph.load_data(**source), model=model, steps=steps, precision=precision, batch_size=32
    )
    (outcome,) = train_all(trainer, [canonical(ktgraph.load_graph(method).with_model(model))], steps, seed)
    return (outcome.predictions == trainer.splits.labels[trainer.splits.val]).mean()


def row(title, *case):
    found = side_by_side(
        accuracy, [(*case, precision, seed) for precision in ("fp32", "bf16") for seed in range(SEEDS)]
    )
    return title, *case[1:], mean_and_spread(found[:SEEDS]), mean_and_spread(found[SEEDS:])


if __name__ == "__main__":
    describe_machine()
    cifar = {"source": sys.argv[1], "labels": 4000, "val": 2000}
    cases = [
        ("Digits, 30 labels", {"source": "digits", "labels": 30, "val": 500}, "tiny", "fixmatch", 800),
        ("CIFAR-100, 4,000 labels", cifar, "tiny", "pi-model", 500),
        ("CIFAR-100, 4,000 labels", cifar, "resnet32", "supervised", 300),
    ]
    table(("Validation accuracy", "Model", "Method", "Steps", "fp32", "bf16"), (row(*case) for case in cases))
