"""Whether a study with default settings gives a suggestion, and whether the round that follows it has lower errors.

The studies are the demo's, and a search on each photo set that is named, with ten labels a class. Round B has as many
draws as round A, and no finals.
"""

from pathlib import Path

import ktgraph
from benchmarks.accuracy.photos import lay_out
from benchmarks.common import table
from ktgraph.utils.text import percent

PER_CLASS = 10


def row(title, study):
    first = ktgraph.analyze(study)
    drawn, before = first.sample.trials, percent(first.sample.median_error)
    if not ktgraph.narrow(study, auto=True):
        return title, drawn, "none", before, "–"
    ktgraph.search(out=study.folder, survey=drawn)
    return (
        title,
        drawn,
        f"`{first.suggestions[0].keep}`",
        before,
        percent(ktgraph.analyze(study).sample.median_error),
    )


def main(out: Path, parquet_folders: list[Path], demo: bool = True, seeds: int = 1):
    def rows():
        for seed in range(seeds):
            if demo:
                yield row(
                    f"The demo, seed {seed}", ktgraph.demo(out / f"demo-{seed}", seed=seed, split_seed=seed)
                )
            for source in parquet_folders:
                lay_out(source, work := out / source.name, PER_CLASS, seed)
                yield row(
                    f"{source.name}, labels {seed}",
                    ktgraph.search(work / "photos", out=work / f"study-{seed}"),
                )

    ktgraph.quiet()
    table(("", "Graphs drawn", "First suggestion", "Median error", "In its round"), rows())
