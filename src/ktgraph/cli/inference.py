"""The commands that use a finished model: predict, pick, evaluate and export."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import ktgraph
from ktgraph.cli.options import Output, argument, command, option
from ktgraph.cli.output import print_classes, print_csv, print_lines, print_mistakes, print_table, span
from ktgraph.config.options import GroupingOptions, PickOptions
from ktgraph.utils.text import percent

FINISHED = argument("RUN|STUDY", "A finished run or study.")
NEXT_BY_DEFAULT = 20


@command("exclude", "device", "precision", "plugin")
def predict(
    run: Path = FINISHED,
    paths: list[Path] = argument("PATH...", "Image files, and folders to search."),
    csv: bool = option("--csv", None, "Print CSV, with a column for each class."),
    count: int | None = option("--next", "N", "List only the N that `pick` would choose to label."),
    likeliest: str | None = option("--likeliest", "CLASS", "List instead the likeliest of this class."),
    **options: Any,
) -> Output:
    """Label image files, and folders recursively."""
    found: Iterable[dict[str, Any]] = ktgraph.predictions(run, paths, **options)
    if count is not None or likeliest is not None:
        count = NEXT_BY_DEFAULT if count is None else count
        found = ktgraph.label_next(run, paths, count, likeliest=likeliest, **options)
    yield found
    if csv:
        print_csv(
            {key: each[key] for key in ("path", "label", "confidence")}
            | {f"p({name})": value for name, value in each["probabilities"].items()}
            | {"unknown": each["unknown"]}
            for each in found
        )
    else:
        for each in found:
            chance = f"  ({likeliest} {percent(each['probabilities'][likeliest])})" if likeliest else ""
            remarks = chance + "  (unknown)" * each["unknown"]
            print(f"{percent(each['confidence']):>6}  {each['label']}  {each['path']}{remarks}")


@command(PickOptions, "plugin")
def pick(
    data: str = option("--data", "D", "Images, with any labels that they have.", ...),
    count: int = option("--count", "N", "How many to choose.", NEXT_BY_DEFAULT),
    model: Path | None = option("--model", "RUN|STUDY", "Choose images that this model doubts."),
    **options: Any,
) -> Output:
    """Choose the images to label next."""
    yield (found := ktgraph.pick(data, count, model=model, **options))
    print_lines(*(f"{each['path']}  ({each['reason']})" for each in found))


@command(GroupingOptions, "device", "plugin")
def evaluate(
    run: Path = FINISHED,
    data: str = option("--data", "D", "Labelled images; their test split, if any.", ...),
    against: Path | None = option("--against", "RUN|STUDY", "An older model to compare."),
    **options: Any,
) -> Output:
    """Score a finished model on labelled images."""
    yield (result := ktgraph.evaluate(run, data, against=against, **options))
    part = {"all": "labelled", "val": "validation"}.get(result["part"], result["part"])
    print_lines(_scores(part, result), "")
    print_classes(result["classes"], result["recall"], result["confusion"])
    rows = (map(percent, each.values()) for each in result["coverage"])
    print_table(("Confidence of at least", "Images", "Right"), rows)
    print_lines("")
    print_mistakes(result["mistakes"])
    print_lines(
        *[f"Unknown images, which are like none that it learned from: {result['unknown']:,}."]
        * bool(result["unknown"])
    )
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
            f"{percent(compared['other']['balanced_accuracy'])}. With so many images, a gap of under "
            f"{100 * noise:.1f} points can be luck, so {outcome}."
        )


@command("plugin")
def export(
    run: Path = FINISHED,
    out: Path = option("--out", "FILE.onnx", "The file to write.", ...),
    fixed_size: bool = option(
        "--fixed-size", None, "Take one image that is resized already, for any runtime."
    ),
    precision: str = option("--precision", "fp32|fp16|int8", "Of the weights in the file.", "fp32"),
) -> Output:
    """Write the model as ONNX, with its resizing, normalisation and class names."""
    yield (written := ktgraph.export(run, out, fixed_size=fixed_size, precision=precision))
    check, shape = written["check"], "×".join(map(str, written["shape"]))
    images = "of the run's images" if check["are_own"] else "images of noise, as the run's own are not here"
    print_lines(
        f"Wrote {' and '.join(written['files'])} ({written['bytes'] / 1e6:.1f} MB).",
        f"Its input `image` is uint8, {shape}.",
        f"It was checked on {check['images']} {images}. It gives `predict`'s label to {check['same_label']}, "
        f"and no probability differs by more than {check['largest_difference']:.2g}.",
        *(f"The licence of the weights of {name}: {each}." for name, each in written["licences"].items()),
    )


def _scores(kind: str, scores: dict[str, Any]) -> str:
    return (
        f"On {scores['images']:,} {kind} images: accuracy {percent(scores['accuracy'])}, balanced accuracy "
        f"{percent(scores['balanced_accuracy'])} (95% interval {span(scores['interval'])})."
    )
