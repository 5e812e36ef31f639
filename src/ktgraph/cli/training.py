"""The commands that train: demo, search, train and compare."""

import time
from pathlib import Path
from typing import Any

import ktgraph
from ktgraph.cli.options import DATA_FORMS, Output, argument, command, option
from ktgraph.cli.output import print_lines, print_run, print_search, print_table
from ktgraph.config.options import CompareOptions, SearchOptions, TrainOptions

STARTED = time.monotonic()  # a budget also covers importing torch
DATA = option("--data", "D", DATA_FORMS)


@command("budget", "trials", "strategy", "finals", "seed", "device")
def demo(out: Path = option("--out", "DIR", "The study's folder.", "ktgraph-demo"), **options: Any) -> Output:
    """Run a whole search on the bundled digits, offline."""
    yield (result := ktgraph.demo(out, started=STARTED, **options).result)
    print_search(out, result)


@command(SearchOptions)
def search(
    out: Path = option("--out", "STUDY", "The study's folder. An existing study resumes.", ...),
    data: str | None = DATA,
    **options: Any,
) -> Output:
    """Find the best graph for the data, and train its model."""
    yield (result := ktgraph.search(data, out=out, started=STARTED, **options).result)
    if result:  # draws alone make none
        print_search(out, result)


@command(TrainOptions)
def train(
    method: str = argument("METHOD|FILE", "A known method or a graph file."),
    out: Path = option("--out", "RUN", "The run's folder. An existing run resumes.", ...),
    data: str | None = DATA,
    **options: Any,
) -> Output:
    """Train one known method or graph file."""
    yield (result := ktgraph.train(method, data, out=out, **options).result)
    print_run(out, result)


@command(CompareOptions)
def compare(
    out: Path = option("--out", "DIR", "The comparison's folder. An existing one resumes or extends.", ...),
    data: str | None = DATA,
    **options: Any,
) -> Output:
    """Tabulate methods against label counts, over seeds."""
    from ktgraph.comparing.compare import FILES
    from ktgraph.comparing.tables import grid, notes

    yield (result := ktgraph.compare(data, out=out, **options).result)
    print_lines("")
    print_table(*grid(result))
    print_lines("", *notes(result), "", f"{out} has {', '.join(FILES)}.")
