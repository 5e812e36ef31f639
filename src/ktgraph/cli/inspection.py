"""The commands that show things: data, show, space, trials and cache."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import ktgraph
from ktgraph.cli.options import DATA_FORMS, STUDY, Output, argument, command, option
from ktgraph.cli.output import print_csv, print_lines, print_table
from ktgraph.config.options import DataOptions, RecipeOptions, SearchOptions, checked, only
from ktgraph.graph.files import parse, to_yaml
from ktgraph.space.named import SPACES
from ktgraph.space.space import Space, setting
from ktgraph.store.cache import cache_root, cache_sizes
from ktgraph.utils.errors import InputError, one_of
from ktgraph.utils.outputs import marked, output_path, write_output
from ktgraph.utils.text import percent, quoted, rough_count

MOST_SKIPPED, LARGEST_GROUPS = 20, 5


@command(DataOptions, "image_size", "flip", "augment", "no_augment", "backbone")
def data(
    source: str = argument("D", DATA_FORMS),
    preview: Path | None = option("--preview", "FILE.png", "Draw some images as the model sees them."),
    groups: Path | None = option("--groups", "FILE.png", "Draw the groups of images that were found."),
    **options: Any,
) -> Output:
    """Show what was read: classes, counts, splits, groups and skipped files."""
    dataset = ktgraph.load_data(source, **only(DataOptions, options))
    if preview:
        ktgraph.preview(dataset, preview, **only(RecipeOptions, options))
    if groups:
        ktgraph.draw_groups(dataset, groups)
    yield (summary := dataset.summary())
    by_class = summary["by_class"]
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
    if found := summary["groups"]:
        print_lines(
            f"Groups found: {len(found):,}, of {sum(map(len, found)):,} images. --json lists them. The largest:"
        )
        print_lines(*(f"  {len(paths):,}: {quoted(paths, 3)}" for paths in found[:LARGEST_GROUPS]))
    if skipped := summary["skipped"]:
        print_lines(f"Skipped {len(skipped):,}{' (--json lists them all)' * (len(skipped) > MOST_SKIPPED)}:")
        print_lines(*(f"  {item['path']}: {item['reason']}" for item in skipped[:MOST_SKIPPED]))
    print_lines(*(f"Wrote {path}." for path in (preview, groups) if path))


@command("model", "aux_models", "plugin")
def show(
    method: str | None = argument("[METHOD|FILE]", default=None),
    out: Path | None = option("--out", "FILE.svg", "Draw the graph."),
    by: str = option("--by", "gate|loss|both", "What the drawing's lines show.", "gate"),
    **options: Any,
) -> Output:
    """Print a graph as a graph file, or list the known methods."""
    if method is None:
        found = ktgraph.found_methods()
        methods = ktgraph.known_methods() | found
        yield [
            {"name": name, "summary": summary, "found": name in found} for name, summary in methods.items()
        ]
        print_table(("Method", "Idea"), ktgraph.known_methods().items(), left=(0, 1))
        print_lines("")
        print_table(("Found by ktgraph", "Idea"), found.items(), left=(0, 1))
        return
    shown = ktgraph.show(method, **options)
    graph = parse(shown["graph"])
    if out:
        drawing = ktgraph.draw(graph, one_of("--by", by, ("gate", "loss", "both")))
        write_output("--out", output_path("--out", out, ".svg"), marked(drawing))
    yield shown
    comments = (line for sentence in shown["description"] for line in textwrap.wrap(sentence, 100))
    print("".join(f"# {line}\n" for line in comments) + to_yaml(graph), end="")


@command("nodes", "aux_models", "keep", "plugin")
def space(name: str | None = argument("[NAME|FILE]", default=None), **options: Any) -> Output:
    """List a space's choices and count it, or list the named spaces."""
    shape: Any = checked(SearchOptions, options)
    if name is None:
        if "keep" in shape:
            raise InputError(f"--keep needs a space: one of {', '.join(SPACES)}, or a space file.")
        yield from _spaces([ktgraph.load_space(each, **shape) for each in SPACES])
        return
    yield (loaded := ktgraph.load_space(name, **shape)).summary()
    rows = ((choice, ", ".join(values)) for choice, values in loaded.choices.items())
    print_table(("Choice", "Values"), rows, left=(0, 1))
    graphs = f"{loaded.distinct:,} distinct graphs" if loaded.listable else "too many graphs to count"
    print_lines("", f"{loaded.combinations:,} combinations, {graphs}.")


def _spaces(spaces: Sequence[Space]) -> Output:
    def values(space: Space, key: str) -> list[str]:
        listed = (each for choice, each in space.choices.items() if setting(choice) == key)
        return list(dict.fromkeys(value for each in listed for value in each))

    keys = {"models": "model", "losses": "loss", "gates": "gate", "views": "view"}
    found: list[dict[str, Any]] = [
        {"name": space.name, "nodes": len(space.auxiliaries) + 1, "combinations": space.combinations}
        | {title: values(space, key) for title, key in keys.items()}
        for space in spaces
    ]
    yield found
    for each in found:
        size = rough_count(each["combinations"])
        print_lines(f"{each['name']}: {each['nodes']} nodes, {size} combinations")
        print_lines(*(f"  {title:<7} {', '.join(each[title])}" for title in keys if each[title]), "")
    print_lines("`ktgraph space NAME` lists one's choices.")


@command()
def trials(study: Path = STUDY, csv: bool = option("--csv", None, "Print CSV.")) -> Output:
    """List every trial of a study."""
    opened = ktgraph.Study(study)
    found: list[Any] = [t | {"method": opened.known_methods.get(t["graph_key"])} for t in opened.trials()]
    yield found
    if csv:
        print_csv(found)
        return
    # Plain columns: laying out a table of many thousand rows would take seconds.
    line = "{:>6}  {:<5}  {:<8}  {:<16}  {:<8}  {:>7}  {:>4}  {:>6}  {:>8}".format
    print(line("id", "round", "origin", "graph", "state", "steps", "seed", "score", "seconds"))
    for t in found:
        names = t["id"], t["round"], t["origin"], t["method"] or t["graph_key"], t["state"]
        print(line(*names, t["steps"], t["seed"], percent(t["score"]), f"{t['seconds']:.2f}"))


@command()
def cache(clear: bool = option("--clear", None, "Empty it.")) -> Output:
    """Show or clear the cache of decoded images, features and pretrained nodes."""
    if clear:
        ktgraph.clear_cache()
    yield {"path": str(cache_root()), "bytes": (sizes := cache_sizes())}
    print_table((str(cache_root()), "MB"), ((kind, f"{size / 1e6:,.1f}") for kind, size in sizes.items()))
