"""A comparison's result: a row for each method and label count, and the notes that say how to read them."""

import statistics
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from ktgraph.canonical import key_of_canonical, labels_reach_target
from ktgraph.comparing.ledger import Ledger, identity
from ktgraph.data import Dataset
from ktgraph.graph import Graph
from ktgraph.graph_file import parse, to_dict
from ktgraph.settings import NO_BACKBONE, elapsed

STATES = ("failed", "diverged", "unfinished", "complete")  # a row has the first that any of its seeds has


class Entry(NamedTuple):
    """One cell of the table, before it has scores."""

    method: str
    labels: int | None
    data: Dataset
    graph: Graph | None  # canonical; None where a search failed
    search: dict[str, Any] | None


def result_of(ledger: Ledger, entries: Sequence[Entry], seeds: int) -> dict[str, Any]:
    settings, data = ledger.manifest["settings"], ledger.manifest["data"]
    part = "test" if data["summary"]["test"] else "val"
    result = {
        "rows": [_row(ledger, entry, seeds, part) for entry in entries],
        "scored_on": "test" if part == "test" else "validation",
        "test": data["summary"]["test"],
        "model": settings["model"],
        "backbone": None if settings["backbone"] == NO_BACKBONE else settings["backbone"],
        "steps": settings["steps"],
        "seeds": [settings["seed"] + shift for shift in range(seeds)],
        "split_seeds": [data["options"]["split_seed"] + shift for shift in range(seeds)],
        "seconds": ledger.manifest["seconds"],
    }
    return result | {"notes": list(_notes(result, settings))}


def _row(ledger: Ledger, entry: Entry, seeds: int, part: str) -> dict[str, Any]:
    trainings: list[dict[str, Any]] = [
        {"state": "failed", "error": "every known method failed in its search"}
    ] * seeds
    if entry.graph:
        key = identity(entry.graph)
        trainings = [
            ledger.training(entry.labels, shift, key) or {"state": "unfinished"} for shift in range(seeds)
        ]
    sizes = ledger.split(entry.labels, 0) or entry.data.counts
    accuracies: list[Any] = [training.get(f"{part}_accuracy") for training in trainings]
    # The mean of the seeds that happened to survive would flatter a method.
    state = min((training["state"] for training in trainings), key=STATES.index)
    return {
        "method": entry.method,
        "labels": entry.labels or sizes["labelled"],
        "val": sizes["val"],
        "mean": statistics.fmean(accuracies) if state == "complete" else None,
        "std": statistics.stdev(accuracies) if state == "complete" and seeds > 1 else None,
        "accuracies": accuracies,
        "scores": [training.get("score") for training in trainings],
        "labelled": sizes["labelled"],
        "state": state,
        "error": next((training["error"] for training in trainings if "error" in training), None),
        "train_seconds": sum(training.get("seconds", 0.0) for training in trainings),
        "graph_key": entry.graph and key_of_canonical(entry.graph),
        "graph": entry.graph and to_dict(entry.graph),
        "search": entry.search and {k: v for k, v in entry.search.items() if k not in ("graph", "asked")},
    }


def _notes(result: Mapping[str, Any], settings: Mapping[str, Any]) -> Iterator[str]:
    rows, seeds = result["rows"], len(result["seeds"])
    spread = f"the mean ± standard deviation over {seeds} seeds" if seeds > 1 else "from one seed"
    if result["scored_on"] == "test":
        yield f"Test accuracy in percent on {result['test']:,} images, {spread}."
    else:
        yield f"Validation accuracy in percent, as the data has no test split, {spread}."
    backbone = (
        f"on the pretrained backbone {result['backbone']}" if result["backbone"] else "with no backbone"
    )
    averaged = " A moving average of its weights is scored." * settings["ema"]
    yield (
        f"Every row trains {result['model']} {backbone} for {result['steps']:,} steps, with batch "
        f"{settings['batch_size']}, pool ratio {settings['pool_ratio']}, lr {settings['lr']:g} and weight decay "
        f"{settings['weight_decay']:g}.{averaged}"
    )
    columns = {row["labels"]: row for row in rows}.values()
    yield f"Validation has {_counts(row['val'] for row in columns)} images."
    for row in columns:
        if row["labelled"] < row["labels"]:
            yield f"Of the {row['labels']:,} labels, {row['labelled']:,} train and the rest validate."
    graphs = {row["method"]: parse(row["graph"]) for row in rows if row["graph"] and not row["search"]}
    if probed := [name for name, graph in graphs.items() if not labels_reach_target(graph)]:
        yield f"Trained without labels, and scored by a nearest-neighbour probe: {', '.join(probed)}."
    if any(row["search"] for row in rows):
        yield "Each search chose on validation alone, with a split and seeds of its own and no test images."
    else:
        yield "No row comes from a search here, so there is no search cost."
    for row in rows:
        place = f"{row['method']} at {row['labels']:,} labels"
        if row["search"]:
            yield f"{place}: {_search_note(row['search'])}"
        if row["state"] in ("failed", "diverged"):
            scored = sum(accuracy is not None for accuracy in row["accuracies"])
            why = f" ({row['error']})" if row["error"] else ""
            yield f"{place} {row['state']}{why}; {scored} of its {seeds} seeds gave a score."


def _counts(counts: Iterable[int]) -> str:
    listed = [f"{count:,}" for count in counts]
    return listed[0] if len(set(listed)) == 1 else f"{', '.join(listed[:-1])} and {listed[-1]}"


def _search_note(search: Mapping[str, Any]) -> str:
    cost = f"the search trained {search['graphs']:,} graphs in {elapsed(search['seconds'])}"
    if not search["file"]:
        return f"{cost}."
    labels = "further labels" if search["val_is_extra"] else "of those labels"
    cost += f", and validated on {search['val']:,} {labels}."
    if not (gain := search["gain"]):
        return f"{cost} It gave no graph of its own, so the row is the known method {search['baseline']}."
    if gain["claimed"]:
        return f"{cost} Its graph beat {search['baseline']} there by more than the noise."
    return f"{cost} The row is its best graph, though its verdict was to deliver {search['baseline']}."
