"""python -m benchmarks SUBJECT NAME [ARGUMENTS], from the repository's root. Add --help for a benchmark's method."""

import ast
import sys
from importlib import import_module
from pathlib import Path

import typer

SUBJECTS = ("speed", "accuracy", "search", "honesty", "data", "inference", "priors")
ROOT = Path(__file__).parent


def benchmarks():
    """Each one's subject and name, with its summary. None is imported, as each needs packages of its own."""
    files = (path for subject in SUBJECTS for path in sorted((ROOT / subject).glob("[!_]*.py")))
    return {
        (path.parent.name, path.stem): ast.get_docstring(ast.parse(path.read_bytes())).splitlines()[0]
        for path in files
    }


if __name__ == "__main__":
    chosen = tuple(sys.argv[1:3])
    if chosen in benchmarks():
        module, app = import_module(".".join(("benchmarks", *chosen))), typer.Typer(add_completion=False)
        app.command(help=module.__doc__)(module.main)
        app(sys.argv[3:], prog_name=" ".join(("python -m benchmarks", *chosen)))
    print(__doc__, *(f"{' '.join(words):22}{summary}" for words, summary in benchmarks().items()), sep="\n")
    sys.exit(2 if set(chosen) - {"--help"} else 0)
