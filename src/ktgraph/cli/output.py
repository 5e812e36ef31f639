"""Results as JSON, CSV, words and tables. Users' text cannot drive a terminal."""

import csv
import json
import shlex
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from ktgraph.graph.describe import describe
from ktgraph.graph.files import parse
from ktgraph.models.registry import is_solved
from ktgraph.utils.text import elapsed, inert, percent, printable

MOST_CONFUSED_CLASSES = 10
WIDEST_CLASS_NAMES = 30  # together; beyond it, the confusion matrix's columns are lettered
WORST_CLASSES, LISTED_IMAGES = 5, 5
_console = partial(Console, markup=False, emoji=False, highlight=False)


def print_json(content: Any) -> None:
    """An iterator is written as a list, an item at a time, and not at all if its first item fails."""
    if not isinstance(content, Iterator):
        print(json.dumps(content, allow_nan=False))
        return
    opening = "["
    for item in content:
        sys.stdout.write(opening + json.dumps(item, allow_nan=False))
        opening = ",\n"
    print("[]" if opening == "[" else "]")


def print_table(header: Sequence[str], rows: Iterable[Any], left: Sequence[int] = (0,), gap: int = 1) -> None:
    """Columns are right-aligned, apart from those in `left`. Cells are text, never markup."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, gap))
    for position, title in enumerate(header):
        table.add_column(title, justify="left" if position in left else "right", overflow="fold")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    _console(width=None if sys.stdout.isatty() else 160).print(table)


def print_lines(*lines: str) -> None:
    """Paragraphs, wrapped on a terminal."""
    for line in lines:
        _console(soft_wrap=not sys.stdout.isatty()).print(printable(line))


def print_csv(rows: Iterable[dict[str, Any]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for position, row in enumerate(rows):
        if not position:
            writer.writerow(map(inert, row))
        writer.writerow(map(inert, row.values()))


def print_search(folder: Path, result: Any) -> None:
    best, validation = result["best"], result["validation"]
    print_lines("", f"{result['trials']:,} graphs in {elapsed(result['seconds'])}. {result['verdict']}", "")
    is_blend = len(best.get("members", ())) > 1
    print_lines(*["In the leading graph:"] * is_blend, *describe(parse(best["graph"])), "")
    entries = {
        "Delivered": best | ({"method": "blend"} if is_blend else {}),
        "Best known method": result["baseline"],
    }
    rows = [
        (
            title,
            e["method"] or e["graph_key"],
            percent(e["score"]),
            span(e["interval"]),
            percent(e["test_accuracy"]),
        )
        for title, e in (entries | {"Supervised": result["supervised"]}).items()
        if e
    ]
    print_table(("", "Method", "Score", "95% interval", "Test accuracy"), rows, left=(0, 1))
    folds = f" in {validation['folds']} folds" if validation["folds"] > 1 else ""
    seeds = f"the mean of {best['seeds']} seeds" if best["seeds"] > 1 else "from one seed"
    metric = result["metric"].replace("-", " ")
    if tasks := result.get("tasks"):
        print_lines(
            "", f"Score is the mean {metric} over the tasks, {seeds}. The model is that of the first.", ""
        )
        shown = ("best", "baseline", "supervised")
        lines = (
            (t["name"], f"{t['labels']:,}" if t["labels"] else "all", *(percent(t[k]) for k in shown))
            for t in tasks
        )
        print_table(("Data", "Labels", "Delivered", "Best known", "Supervised"), lines)
        print_lines(
            "",
            f"Its graph is best/graph.yaml. Other searches can start from --prior {shlex.quote(str(folder))}.",
            "",
        )
    else:
        print_lines(
            "", f"Score is {metric} on {validation['images']:,} validation images{folds}, {seeds}.", ""
        )
    print_classes(result["data"]["classes"], best["recall"], best["confusion"])
    _print_delivery(result, folder / "best", folder)


def print_run(folder: Path, result: Mapping[str, Any]) -> None:
    scores = [
        f"{name} {percent(result[key])} ({result['data'][part]:,} images)"
        for name, key, part in (
            (f"validation {result['metric'].replace('-', ' ')}", "score", "val"),
            ("test accuracy", "test_accuracy", "test"),
        )
        if result[key] is not None
    ]
    work = (
        "Solved"
        if result["steps"] == 1 and is_solved(result["model"]["name"])
        else f"Trained {result['steps']:,} steps"
    )
    trained = f"{work} in {result['train_seconds']:.1f}s"
    print_lines("", f"{trained}: {', '.join(scores) or 'there are no validation images to score it on'}.", "")
    print_classes(result["data"]["classes"], result["recall"], result["confusion"])
    _print_delivery(result, folder, folder)


def print_classes(
    classes: Sequence[str], recall: Mapping[str, list[int]], confusion: list[list[int]] | None
) -> None:
    """With few classes, the confusion matrix; with many, the worst of them."""
    scored = {name: counts for name, counts in recall.items() if counts[1]}
    if not scored:
        return
    if confusion and len(classes) <= MOST_CONFUSED_CLASSES:
        lettered = sum(map(len, classes)) > WIDEST_CLASS_NAMES
        columns = ascii_lowercase[: len(classes)] if lettered else classes
        rows = [
            (f"{column}) " * lettered + name, " {:,} of {:,}".format(*recall[name]), *(n or "·" for n in row))
            for name, column, row in zip(classes, columns, confusion, strict=True)
        ]
        print_lines("Each row is a true class, and each column what the model took its images for.\n")
        print_table(("True class", "Right", *(f" {column}" for column in columns)), rows, gap=0)
    else:
        worst = sorted(scored, key=lambda name: scored[name][0] / scored[name][1])[:WORST_CLASSES]
        print_table(
            ("Weakest classes", "Right"), ((name, "{:,} of {:,}".format(*scored[name])) for name in worst)
        )
    print_lines("")


def print_mistakes(mistakes: Sequence[Mapping[str, Any]]) -> None:
    rows = [(each["path"], each["truth"], each["label"], percent(each["confidence"])) for each in mistakes]
    _print_images(("Most confident mistakes", "Truth", "Predicted", "Confidence"), rows)


def _print_images(header: Sequence[str], rows: Sequence[Any]) -> None:
    if rows:
        print_table(header, rows[:LISTED_IMAGES], left=(0, 1, 2))
        more = len(rows) - LISTED_IMAGES
        print_lines(*[f"--json lists {more:,} more."] * (more > 0), "")


def span(interval: Sequence[float]) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}"


def _print_delivery(result: Mapping[str, Any], run: Path, argument: Path) -> None:
    model = result["model"]
    name = f"{model['name']} on pretrained {model['backbone']}" if model["backbone"] else model["name"]
    name = f"{count} × {name}" if (count := model.get("networks", 1)) > 1 else name
    print_mistakes(result.get("mistakes", ()))
    suspects = [tuple(each.values()) for each in result.get("suspect_labels", ())]
    _print_images(("Labels to check", "Label", "Looks like"), suspects)
    print_lines(
        *result["notes"],
        f"The model is in {run}: {name}, {model['parameters']:,} parameters, {model['bytes'] / 1e6:.1f} MB, "
        f"{model['latency_ms']:.1f} ms an image on this {'CPU' if model['device'] == 'cpu' else 'GPU'}.",
        f"Use it with: ktgraph predict {shlex.quote(str(argument))} IMAGES",
    )
