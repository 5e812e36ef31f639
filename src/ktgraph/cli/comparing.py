"""The command that sets methods side by side."""

from pathlib import Path
from typing import Annotated, Any

import typer

import ktgraph
from ktgraph.cli.common import Json, print_json, print_lines, print_table
from ktgraph.cli.options import COMPARISON, taking
from ktgraph.cli.training import Data


@taking(COMPARISON)
def compare(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The comparison's folder. An existing one resumes or extends.")
    ],
    data: Data = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Tabulate methods against label counts, over seeds."""
    from ktgraph.comparing.compare import FILES
    from ktgraph.comparing.tables import grid, notes

    result = ktgraph.compare(data, out=out, **options).result
    if as_json:
        print_json(result)
        return
    print_lines("")
    print_table(*grid(result))
    print_lines("", *notes(result), "", f"{out} has {', '.join(FILES)}.")
