"""The commands that show things: data, show, space, trials and cache."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import ktgraph
from ktgraph.cli.common import Json, Keep, percent, print_csv, print_json, print_lines, print_table
from ktgraph.cli.options import AUX_MODELS, DATA, MODEL, NODES, PLUGIN, VIEWS, taking
from ktgraph.errors import InputError, one_of

if TYPE_CHECKING:
    from ktgraph.space import Space

MOST_SKIPPED = 20


@taking(DATA, VIEWS)
def data(
    source: Annotated[
        str, typer.Argument(metavar="D", help="A folder, CSV or npz file, hf:OWNER/NAME, or digits.")
    ],
    preview: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Draw some images as the model sees them.")
    ] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Show what was read: classes, counts, splits and skipped files."""
    dataset = ktgraph.load_data(source, **{name: options.pop(name) for name in DATA if name in options})
    if preview:
        ktgraph.preview(dataset, preview, **options)
    splits = dataset.split()
    summary, by_class = splits.summary(), splits.class_counts()
    if as_json:
        print_json(summary | {"by_class": by_class})
        return
    parts = ("labelled", "val", "test")
    rows = [(name, *(f"{counts[part]:,}" for part in parts)) for name, counts in by_class.items()]
    print_table(
        ("Class", "Labelled", "Validation", "Test"), [*rows, ("all", *(f"{summary[p]:,}" for p in parts))]
    )
    height, width = dataset.native_size
    kind = "colour" if dataset.channels == 3 else "greyscale"
    print_lines(
        "", f"{summary['unlabelled']:,} more are unlabelled. The images are {kind}, about {width}×{height}."
    )
    if skipped := summary["skipped"]:
        print_lines(f"Skipped {len(skipped):,}{' (--json lists them all)' * (len(skipped) > MOST_SKIPPED)}:")
        print_lines(*(f"  {item['path']}: {item['reason']}" for item in skipped[:MOST_SKIPPED]))
    if preview:
        print_lines(f"Wrote {preview}.")


@taking(MODEL, AUX_MODELS, PLUGIN)
def show(
    method: Annotated[str | None, typer.Argument(metavar="[METHOD|FILE]", show_default=False)] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Draw the graph.")] = None,
    by: Annotated[
        str, typer.Option(metavar="gate|loss|both", help="What the drawing's lines show.")
    ] = "gate",
    as_json: Json = False,
    **options: Any,
) -> None:
    """Print a graph as a graph file, or list the known methods."""
    from ktgraph.graph_file import parse, to_yaml
    from ktgraph.outputs import marked, output_path, write_output
    from ktgraph.plugins import load_plugins

    load_plugins(options.pop("plugin", ()))
    if method is None:
        methods = ktgraph.known_methods()
        if as_json:
            print_json([{"name": name, "summary": summary} for name, summary in methods.items()])
        else:
            print_table(("Method", "Idea"), methods.items(), left=(0, 1))
        return
    shown = ktgraph.show(method, **options)
    graph = parse(shown["graph"])
    if out:
        drawing = ktgraph.draw(graph, one_of("--by", by, ("gate", "loss", "both")))
        write_output("--out", output_path("--out", out, ".svg"), marked(drawing))
    if as_json:
        print_json(shown)
    else:
        comments = (line for sentence in shown["description"] for line in textwrap.wrap(sentence, 100))
        print("".join(f"# {line}\n" for line in comments) + to_yaml(graph), end="")


@taking(NODES, AUX_MODELS, PLUGIN)
def space(
    name: Annotated[str | None, typer.Argument(metavar="[NAME|FILE]", show_default=False)] = None,
    keep: Keep = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """List a space's choices and count it, or list the named spaces."""
    from ktgraph.settings import checked
    from ktgraph.spaces import SPACES

    nodes = options.pop("nodes", None)
    shape = {"nodes": nodes, "aux_models": checked(options).get("aux_models", ())}
    if name is None:
        if keep:
            raise InputError(f"--keep needs a space: one of {', '.join(SPACES)}, or a space file.")
        _print_spaces([ktgraph.load_space(each, **shape) for each in SPACES], as_json)
        return
    loaded = ktgraph.load_space(name, keep=keep or (), **shape)
    summary = loaded.summary()
    if as_json:
        print_json(summary)
        return
    print_table(
        ("Choice", "Values"), ((c, ", ".join(values)) for c, values in loaded.choices.items()), left=(0, 1)
    )
    distinct = (
        "too many distinct graphs to count"
        if loaded.distinct is None
        else f"{loaded.distinct:,} distinct graphs"
    )
    print_lines("", f"{loaded.combinations:,} combinations, {distinct}.")


def _print_spaces(spaces: Sequence["Space"], as_json: bool) -> None:
    from ktgraph.space import setting
    from ktgraph.web.text import count

    def values(space: "Space", key: str) -> list[str]:
        listed = (each for choice, each in space.choices.items() if setting(choice) == key)
        return list(dict.fromkeys(value for each in listed for value in each))

    keys = {"models": "model", "losses": "loss", "gates": "gate", "views": "view"}
    found: list[dict[str, Any]] = [
        {"name": space.name, "nodes": len(space.auxiliaries) + 1, "combinations": space.combinations}
        | {title: values(space, key) for title, key in keys.items()}
        for space in spaces
    ]
    if as_json:
        print_json(found)
        return
    for each in found:
        print_lines(f"{each['name']}: {each['nodes']} nodes, {count(each['combinations'])} combinations")
        print_lines(*(f"  {title:<7} {', '.join(each[title])}" for title in keys if each[title]), "")
    print_lines("`ktgraph space NAME` lists one's choices.")


def trials(
    study: Annotated[Path, typer.Argument(metavar="STUDY", help="A study's folder.")],
    csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: Json = False,
) -> None:
    """List every trial of a study."""
    opened = ktgraph.Study(study)
    found: list[dict[str, Any]] = [
        trial | {"method": opened.known_methods.get(trial["graph_key"])} for trial in opened.trials()
    ]
    if as_json:
        print_json(found)
    elif csv:
        print_csv(found)
    else:
        # Plain columns: laying out a table of many thousand rows would take seconds.
        line = "{:>6}  {:<5}  {:<8}  {:<16}  {:<8}  {:>7}  {:>4}  {:>6}  {:>8}".format
        print(line("id", "round", "origin", "graph", "state", "steps", "seed", "score", "seconds"))
        for t in found:
            names = t["id"], t["round"], t["origin"], t["method"] or t["graph_key"], t["state"]
            print(line(*names, t["steps"], t["seed"], percent(t["score"]), f"{t['seconds']:.2f}"))


def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Empty it.")] = False, as_json: Json = False
) -> None:
    """Show or clear the cache of decoded images, features and pretrained nodes."""
    from ktgraph.storage import cache_root, cache_sizes

    if clear:
        ktgraph.clear_cache()
    sizes = cache_sizes()
    if as_json:
        print_json({"path": str(cache_root()), "bytes": sizes})
    else:
        print_table((str(cache_root()), "MB"), ((kind, f"{size / 1e6:,.1f}") for kind, size in sizes.items()))
