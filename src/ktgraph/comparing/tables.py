"""A comparison's result as text: CSV, Markdown and LaTeX. Users' text is escaped for each."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from ktgraph.utils.text import inert, printable

Result = Mapping[str, Any]
LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line's end, these two would be read as its options
    "*": "{*}",
    "±": r"$\pm$",
    "�": "?",
}


def one_line(text: str) -> str:
    return printable(text.replace("\n", "�"))


def grid(result: Result) -> tuple[list[str], list[list[str]]]:
    """The header and the lines: methods down, and label counts across."""
    lines: dict[str, list[str]] = {}
    for row in result["rows"]:
        lines.setdefault(row["method"], [one_line(row["method"])]).append(_cell(row))
    counts = dict.fromkeys(row["labels"] for row in result["rows"])
    return ["Method", *(f"{count:,} labels" for count in counts)], list(lines.values())


def notes(result: Result) -> list[str]:
    return [one_line(note) for note in result["notes"]]


def _cell(row: Mapping[str, Any]) -> str:
    if row["mean"] is None:
        return row["state"]
    return f"{100 * row['mean']:.2f}" + ("" if row["std"] is None else f" ± {100 * row['std']:.2f}")


def to_csv(result: Result) -> str:
    """A line for each method and label count, which also says how it was trained."""
    lines = []
    for row in result["rows"]:
        search = row["search"] or {}
        lines.append(
            {"method": one_line(row["method"])}
            | {key: row[key] for key in ("labels", "val", "mean", "std")}
            | {f"seed_{seed}": value for seed, value in zip(result["seeds"], row["accuracies"], strict=True)}
            | {key: row[key] for key in ("state", "graph_key", "train_seconds")}
            | {key: result[key] or "none" for key in ("scored_on", "model", "backbone", "steps")}
            | {f"search_{key}": search.get(key, 0) for key in ("graphs", "seconds", "val")}
        )
    writer = csv.writer(written := io.StringIO(), lineterminator="\n")
    writer.writerows([lines[0], *(map(inert, line.values()) for line in lines)])
    return written.getvalue()


def to_markdown(result: Result) -> str:
    def escaped(text: str) -> str:
        # Also whatever would open a list at the start of a line, or make a link of an address.
        return re.sub(r"[\\`*_{}\[\]<>|#!~&$@]|^[-+]|:(?=/)|(?<=www)\.", r"\\\g<0>", text)

    def line(cells: Sequence[str]) -> str:
        return f"| {' | '.join(map(escaped, cells))} |\n"

    header, lines = grid(result)
    table = line(header) + f"|---|{'--:|' * (len(header) - 1)}\n" + "".join(map(line, lines))
    return table + "\n" + "".join(f"- {escaped(note)}\n" for note in notes(result))


def to_latex(result: Result) -> str:
    def escaped(text: str) -> str:
        return "".join(LATEX.get(character, character) for character in text)

    def line(cells: Sequence[str]) -> str:
        return f"    {' & '.join(map(escaped, cells))} \\\\"

    header, lines = grid(result)
    parts = [
        r"% Needs \usepackage{booktabs}.",
        r"\begin{table}",
        r"  \centering",
        rf"  \caption{{{escaped(notes(result)[0])}}}",
        rf"  \begin{{tabular}}{{l{'r' * (len(header) - 1)}}}",
        r"    \toprule",
        line(header),
        r"    \midrule",
        *map(line, lines),
        r"    \bottomrule",
        r"  \end{tabular}",
        r"  \par\smallskip\raggedright\footnotesize",
        *(f"  {escaped(note)}" for note in notes(result)[1:]),
        r"\end{table}",
    ]
    return "\n".join(parts) + "\n"
