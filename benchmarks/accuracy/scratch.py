"""From scratch: the model that a search delivers, against the known method that its validation chose.

Each search has other labels and another seed. Results gather in OUT, so the work can be stopped and taken up again.
"""

from pathlib import Path

import numpy as np

import ktgraph
from benchmarks.common import describe_machine, paired, table


def main(out: Path, fashion_mnist: str, searches: int = 6, budget: str = "1m"):
    describe_machine()
    cases = {
        "Digits, 30 labels": ("digits", {"labels": 30}),
        "Fashion-MNIST, 250 labels": (
            fashion_mnist,
            {"labels": 250, "val": 1000, "pool_size": 10_000, "image_size": 14},
        ),
    }
    found = {name: [] for name in cases}
    for seed in range(1, searches + 1):
        for number, (name, (data, options)) in enumerate(cases.items()):
            if not ((folder := out / f"{number}-{seed}") / "best").exists():
                ktgraph.search(
                    data,
                    out=folder,
                    model="tiny",
                    survey=0,
                    budget=budget,
                    seed=seed,
                    split_seed=seed,
                    **options,
                )
            found[name].append(ktgraph.Study(folder).result)

    def row(name, results):
        ours, known, alone = (
            np.array([r[key]["test_accuracy"] for r in results]) for key in ("best", "baseline", "supervised")
        )
        held = sum(
            r["best"]["interval"][0] <= r["best"]["test_accuracy"] <= r["best"]["interval"][1]
            for r in results
        )
        means = (f"{100 * each.mean():.1f}" for each in (alone, known, ours))
        return name, *means, paired(ours, known), f"{held} of {len(results)}"

    found["Both"] = [result for results in found.values() for result in results]
    header = (
        "Test accuracy",
        "Labels alone",
        "Known method",
        "Delivered",
        "Its lead (95%)",
        "Interval holds it",
    )
    table(header, (row(*each) for each in found.items()))
