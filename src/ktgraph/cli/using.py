"""The commands that use a finished model: predict, evaluate and export."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import ktgraph
from ktgraph.cli.common import Json, percent, print_csv, print_json, print_json_list, print_lines
from ktgraph.cli.options import DEVICE, EXCLUDE, PLUGIN, READING, taking
from ktgraph.cli.results import print_classes, span

Finished = Annotated[Path, typer.Argument(metavar="RUN|STUDY", help="A finished run or study.")]
NEXT_BY_DEFAULT = 20


@taking(EXCLUDE, DEVICE, PLUGIN)
def predict(
    run: Finished,
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Image files, and folders to search.")
    ],
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV, with a column for each class.")] = False,
    count: Annotated[
        int | None,
        typer.Option("--next", metavar="N", help="List only the N least confident, to label next."),
    ] = None,
    likeliest: Annotated[
        str | None, typer.Option(metavar="CLASS", help="List instead those most likely to be of this class.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Label image files, and folders recursively."""
    _load_plugins(options)
    found: Iterable[dict[str, Any]]
    if count is None and likeliest is None:
        found = ktgraph.predictions(run, paths, **options)
    else:
        found = ktgraph.label_next(
            run, paths, NEXT_BY_DEFAULT if count is None else count, likeliest=likeliest, **options
        )
    if as_json:
        print_json_list(found)
    elif csv:
        print_csv(
            {key: each[key] for key in ("path", "label", "confidence")}
            | {f"p({name})": value for name, value in each["probabilities"].items()}
            for each in found
        )
    else:
        for each in found:
            chance = f"  ({likeliest} {percent(each['probabilities'][likeliest])})" if likeliest else ""
            print(f"{percent(each['confidence']):>6}  {each['label']}  {each['path']}{chance}")


@taking(READING, DEVICE, PLUGIN)
def evaluate(
    run: Finished,
    data: Annotated[
        str, typer.Option("--data", metavar="D", help="Labelled images; their test split, if any.")
    ],
    against: Annotated[
        Path | None, typer.Option(metavar="RUN|STUDY", help="An older model to compare.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Score a finished model on labelled images."""
    _load_plugins(options)
    result = ktgraph.evaluate(run, data, against=against, **options)
    if as_json:
        print_json(result)
        return
    print_lines(
        _scores({"all": "labelled", "val": "validation"}.get(result["part"], result["part"]), result), ""
    )
    print_classes(result["classes"], result["recall"], result["confusion"])
    print_lines(
        *result["notes"], *(f"Skipped {item['path']}: {item['reason']}" for item in result["skipped"])
    )
    if result["unseen"]:
        print_lines(_scores("other", result["unseen"]))
    if compared := result.get("against"):
        lead, noise = compared["lead"], compared["noise"]
        outcome = "that is a tie" if abs(lead) <= noise else f"{run if lead > 0 else against} is better"
        print_lines(
            f"On the {compared['this']['images']:,} images whose labels neither saw, {run} has a balanced accuracy "
            f"of {percent(compared['this']['balanced_accuracy'])} and {against} "
            f"{percent(compared['other']['balanced_accuracy'])}. The noise is {100 * noise:.1f} points, so {outcome}."
        )


@taking(PLUGIN)
def export(
    run: Finished,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="The file to write.")],
    as_json: Json = False,
    **options: Any,
) -> None:
    """Write the model as ONNX, with its resizing, normalisation and class names."""
    _load_plugins(options)
    written = ktgraph.export(run, out)
    if as_json:
        print_json(written)
    else:
        print_lines(
            f"Wrote {out} ({written['bytes'] / 1e6:.1f} MB). Its input `image` is uint8 RGB, N×H×W×3."
        )


def _load_plugins(options: dict[str, Any]) -> None:
    from ktgraph.plugins import load_plugins

    load_plugins(options.pop("plugin", ()))


def _scores(kind: str, scores: dict[str, Any]) -> str:
    return (
        f"On {scores['images']:,} {kind} images: accuracy {percent(scores['accuracy'])}, balanced accuracy "
        f"{percent(scores['balanced_accuracy'])} (95% interval {span(scores['interval'])})."
    )
