"""The command line. Each command turns its arguments into one call, and imports only what that needs."""

import os
import signal
import sys
from typing import Annotated

import typer

from ktgraph import __version__
from ktgraph.cli import inference, inspection, narrowing, training
from ktgraph.utils.errors import InputError

BAD_INPUT, INTERRUPTED = 2, 130

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
for command in (
    *(training.demo, training.search, training.train, training.compare),
    *(inspection.data, inspection.show, inspection.space, inspection.trials, inspection.cache),
    *(narrowing.analyze, narrowing.narrow, narrowing.ui, narrowing.report),
    *(inference.predict, inference.pick, inference.evaluate, inference.export),
):
    app.command()(command)


@app.callback(invoke_without_command=True)
def ktgraph(version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False) -> None:
    """Search for the way an image classifier is trained. Start with `ktgraph demo`."""
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        # Files and pipes get UTF-8 whatever the locale. A terminal that lacks an arrow still gets the result.
        encoding = None if stream.isatty() else "utf-8"
        stream.reconfigure(encoding=encoding, errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="ktgraph")
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(BAD_INPUT)
    except OSError as error:
        if error.errno is None:
            raise
        print(
            f"Error: {os.strerror(error.errno)}{f': {error.filename}' if error.filename else ''}.",
            file=sys.stderr,
        )
        sys.exit(1)
    except SystemExit as exit:
        if exit.code == INTERRUPTED:
            print("Stopped. The work so far is kept: run the command again to resume.", file=sys.stderr)
        raise
