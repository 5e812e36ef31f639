"""A small published model taught by a head on the backbone, against the same model fine-tuned on the labels.

    python -m benchmarks.student CIFAR100_FOLDER

The baseline's learning rate and length are chosen on validation images. The taught model keeps the defaults.
"""

import itertools
import sys
from tempfile import TemporaryDirectory

import ktgraph
from benchmarks.common import arrays, describe_machine, mean_and_spread, side_by_side, table
from ktgraph.training.defaults import DEFAULT_BACKBONE

MODEL = "timm:mobilenetv3_large_100"
CLASSES, STEPS = 20, 300


def run(folder, method, seed, options):
    data = {
        part: (images[labels % (100 // CLASSES) == 0], labels[labels % (100 // CLASSES) == 0])
        for part, (images, labels) in arrays(folder, train=130, test=100).items()
    }
    with TemporaryDirectory() as out:
        settings = {
            "labels": 10 * CLASSES,
            "val": 400,
            "draws": 3,
            "steps": STEPS,
            "batch_size": 32,
            "seed": seed,
        }
        result = ktgraph.train(
            method, data, out=out, model=MODEL, backbone=DEFAULT_BACKBONE, **settings | options
        ).result
    return result["val_accuracy"], result["test_accuracy"]


if __name__ == "__main__":
    describe_machine()
    folder = sys.argv[1]
    grid = [{"lr": lr, "steps": steps} for lr, steps in itertools.product((0.003, 0.01, 0.03), (150, 450))]
    tried = [val for val, _ in side_by_side(run, [(folder, "supervised", 9, options) for options in grid])]
    table(
        ("Baseline's settings", "Validation accuracy"),
        ((o, f"{val:.1%}") for o, val in zip(grid, tried, strict=True)),
    )
    run(folder, "noisy-student", 9, {"steps": 1})  # caches the features once
    methods = {"supervised": grid[tried.index(max(tried))], "noisy-student": {}}
    cases = [(folder, method, seed, options) for seed in range(3) for method, options in methods.items()]
    tested = [test for _, test in side_by_side(run, cases)]
    rows = [
        (m, mean_and_spread(tested[n::2]), " ".join(f"{t:.1%}" for t in tested[n::2]))
        for n, m in enumerate(methods)
    ]
    table(("Method", "Test accuracy", "Each seed"), rows)
