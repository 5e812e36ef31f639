"""The commands that train: demo, search and train."""

import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ktgraph
from ktgraph.cli.common import Json, print_json
from ktgraph.cli.options import DEVICE, LIMITS, SEARCH, SEED, START_FROM, TRAINING, taking
from ktgraph.cli.results import print_run, print_search

if TYPE_CHECKING:
    from ktgraph.study import Study

STARTED = time.monotonic()  # a budget also covers importing torch
Data = Annotated[
    str | None,
    typer.Option("--data", metavar="D", help="A folder, CSV or npz file, hf:OWNER/NAME, or digits."),
]


@taking(LIMITS, SEED, DEVICE)
def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The study's folder.")] = Path("ktgraph-demo"),
    as_json: Json = False,
    **options: Any,
) -> None:
    """Run a whole search on the bundled digits, offline."""
    _print_study(ktgraph.demo(out, started=STARTED, **options), as_json)


@taking(SEARCH, START_FROM, TRAINING)
def search(
    out: Annotated[
        Path, typer.Option(metavar="STUDY", help="The study's folder. An existing study resumes.")
    ],
    data: Data = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Find the best graph for the data, and train its model."""
    _print_study(ktgraph.search(data, out=out, started=STARTED, **options), as_json)


@taking(TRAINING)
def train(
    method: Annotated[str, typer.Argument(metavar="METHOD|FILE", help="A known method or a graph file.")],
    out: Annotated[Path, typer.Option(metavar="RUN", help="The run's folder. An existing run resumes.")],
    data: Data = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Train one known method or graph file."""
    run = ktgraph.train(method, data, out=out, **options)
    if as_json:
        print_json(run.result)
    else:
        print_run(run.result, run.folder)


def _print_study(study: "Study", as_json: bool) -> None:
    assert study.result
    if as_json:
        print_json(study.result)
    else:
        print_search(study.result, study.folder)
