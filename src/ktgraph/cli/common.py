"""What every command shares: the `--json` option and the two ways to print a result."""

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Annotated, Any

import typer

from ktgraph.text import inert

Json = Annotated[bool, typer.Option("--json", help="Print the result as one JSON document.")]
Keep = Annotated[
    list[str] | None,
    typer.Option(metavar="CHOICE=V1,V2", help="Keep only these values of a choice. Repeatable."),
]


def print_json(content: Any) -> None:
    sys.stdout.write(json.dumps(content, allow_nan=False) + "\n")


def print_table(
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    left: Sequence[int] = (0,),
    compact: bool = False,
) -> None:
    """Columns are right-aligned, apart from those in `left`. Cells are text, never markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 0 if compact else 1))
    for position, title in enumerate(header):
        table.add_column(title, justify="left" if position in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*map(str, row))
    Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160).print(
        table
    )


def percent(fraction: float | None) -> str:
    return "–" if fraction is None else f"{fraction:.1%}"


def print_lines(*lines: str) -> None:
    """Paragraphs, wrapped on a terminal."""
    from rich.console import Console

    console = Console(markup=False, emoji=False, highlight=False, soft_wrap=not sys.stdout.isatty())
    for line in lines:
        console.print(line)


def print_json_list(items: Iterable[Any]) -> None:
    """One document, written an item at a time. Nothing is written if the first item fails."""
    opening = "["
    for item in items:
        sys.stdout.write(opening + json.dumps(item, allow_nan=False))
        opening = ",\n"
    sys.stdout.write("[]\n" if opening == "[" else "]\n")


def print_csv(rows: Iterable[dict[str, Any]]) -> None:
    import csv

    writer = csv.writer(sys.stdout, lineterminator="\n")
    for position, row in enumerate(rows):
        if not position:
            writer.writerow(map(inert, row))
        writer.writerow(map(inert, row.values()))
