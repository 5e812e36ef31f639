"""A comparison's scores, which its manifest holds, and the table's rows and notes that follow from them."""

import statistics
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ktgraph.config import plugins
from ktgraph.config.options import NO_BACKBONE, Settings
from ktgraph.data.dataset import Dataset
from ktgraph.data.splits import Splits
from ktgraph.graph.canonical import key_of_canonical, labels_reach_target
from ktgraph.graph.files import parse, to_dict
from ktgraph.graph.graph import Graph
from ktgraph.graph.nodes import Checkpoint
from ktgraph.store.folders import WEIGHTS
from ktgraph.store.manifests import ComparisonManifest
from ktgraph.store.results import RunFolder
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest, file_digest
from ktgraph.utils.text import elapsed

CHECKPOINTS = "checkpoints"
STATES = ("failed", "diverged", "unfinished", "complete")  # a row has the first that any of its seeds has


def count_name(labels: int | None) -> str:
    return f"{labels or 'own'}-labels"


def content_key(form: Graph) -> str:
    """Names what a graph trains, with the user's code and teachers by content, so an edit gives a new name."""
    runs = (node.checkpoint for node in form.nodes if isinstance(node, Checkpoint))
    teachers = [file_digest(RunFolder(run).folder / WEIGHTS) for run in runs]
    return digest(key_of_canonical(form), plugins.source_hashes(form.parts), teachers)


class Scores:
    """A split is a label count and a `shift`, which is what is added to both seeds."""

    def __init__(self, folder: Path, manifest: ComparisonManifest, started: float) -> None:
        self.folder, self.manifest, self._origin = folder, manifest, started - manifest.seconds

    def save(self, *, counts_time: bool = False, **changes: Any) -> None:
        changes |= {"seconds": time.monotonic() - self._origin} if counts_time else {}
        self.manifest = self.manifest.changed(**changes)
        self.manifest.write(self.folder)

    def split(self, labels: int | None, shift: int) -> dict[str, Any] | None:
        return self.manifest.splits.get(self._name(labels, shift))

    def enter(self, labels: int | None, shift: int, splits: Splits) -> None:
        """Note a split before its first training, and refuse it if it is no longer the same."""
        stored = self.split(labels, shift) or {"fingerprint": splits.key, **splits.sizes, "trainings": {}}
        if stored["fingerprint"] != splits.key:
            raise InputError(
                f"--data is not what {self.folder} was started on (other images or labels). Name a new --out."
            )
        self.save(splits=self.manifest.splits | {self._name(labels, shift): stored})

    def training(self, labels: int | None, shift: int, graph: str) -> dict[str, Any] | None:
        """`graph` is a `content_key`."""
        split = self.split(labels, shift)
        return split and split["trainings"].get(graph)

    def is_due(self, labels: int | None, shift: int, graph: str) -> bool:
        """A failure may have been the machine's, so it is tried again. A divergence would only repeat."""
        training = self.training(labels, shift, graph)
        return training is None or training["state"] == "failed"

    def record(self, labels: int | None, shift: int, trainings: dict[str, dict[str, Any]]) -> None:
        """Checkpoints go only once the scores are safe. A failed training keeps its own, to try again from."""
        self.manifest.splits[self._name(labels, shift)]["trainings"] |= trainings
        self.save(counts_time=True)
        for graph, training in trainings.items():
            if training["state"] != "failed":
                self.checkpoint(labels, shift, graph).unlink(missing_ok=True)

    def checkpoint(self, labels: int | None, shift: int, graph: str) -> Path:
        return self.folder / CHECKPOINTS / f"{self._name(labels, shift)}-{graph}.safetensors"

    @staticmethod
    def _name(labels: int | None, shift: int) -> str:
        return f"{count_name(labels)}-seed-{shift}"


class Cell(NamedTuple):
    """One cell of the table, before it has scores."""

    method: str
    labels: int | None
    data: Dataset
    graph: Graph | None  # canonical; None where a search failed
    search: dict[str, Any] | None


def result_of(scores: Scores, cells: Sequence[Cell], seeds: int) -> dict[str, Any]:
    settings, data = scores.manifest.settings, scores.manifest.data
    part = "test" if data.summary["test"] else "val"
    result = {
        "rows": [_row(scores, cell, seeds, part) for cell in cells],
        "scored_on": "test" if part == "test" else "validation",
        "test": data.summary["test"],
        "model": settings.model,
        "backbone": None if settings.backbone == NO_BACKBONE else settings.backbone,
        "steps": settings.steps,
        "seeds": [settings.seed + shift for shift in range(seeds)],
        "split_seeds": [data.options["split_seed"] + shift for shift in range(seeds)],
        "seconds": scores.manifest.seconds,
    }
    return result | {"notes": list(_notes(result, settings))}


def _row(scores: Scores, cell: Cell, seeds: int, part: str) -> dict[str, Any]:
    trainings: list[Any] = [{"state": "failed", "error": "every known method failed in its search"}] * seeds
    if cell.graph:
        key = content_key(cell.graph)
        trainings = [
            scores.training(cell.labels, shift, key) or {"state": "unfinished"} for shift in range(seeds)
        ]
    sizes = scores.split(cell.labels, 0) or cell.data.counts
    accuracies: list[Any] = [training.get(f"{part}_accuracy") for training in trainings]
    # The mean of the seeds that happened to survive would flatter a method.
    state = min((training["state"] for training in trainings), key=STATES.index)
    return {
        "method": cell.method,
        "labels": cell.labels or sizes["labelled"],
        "val": sizes["val"],
        "mean": statistics.fmean(accuracies) if state == "complete" else None,
        "std": statistics.stdev(accuracies) if state == "complete" and seeds > 1 else None,
        "accuracies": accuracies,
        "scores": [training.get("score") for training in trainings],
        "labelled": sizes["labelled"],
        "state": state,
        "error": next((training["error"] for training in trainings if "error" in training), None),
        "train_seconds": sum(training.get("seconds", 0.0) for training in trainings),
        "graph_key": cell.graph and key_of_canonical(cell.graph),
        "graph": cell.graph and to_dict(cell.graph),
        "search": cell.search and {k: v for k, v in cell.search.items() if k not in ("graph", "asked")},
    }


def _notes(result: Mapping[str, Any], settings: Settings) -> Iterator[str]:
    rows, seeds = result["rows"], len(result["seeds"])
    spread = f"the mean ± standard deviation over {seeds} seeds" if seeds > 1 else "from one seed"
    if result["scored_on"] == "test":
        yield f"Test accuracy in percent on {result['test']:,} images, {spread}."
    else:
        yield f"Validation accuracy in percent, as the data has no test split, {spread}."
    backbone = f"on the pretrained backbone {settings.backbone}" if result["backbone"] else "with no backbone"
    averaged = " A moving average of its weights is scored." * settings.ema
    recipe = (
        f"for {result['steps']:,} steps, with batch {settings.batch_size}, pool ratio {settings.pool_ratio}, "
        f"lr {settings.lr:g} and weight decay {settings.weight_decay:g}.{averaged}"
    )
    yield f"Every row trains {result['model']} {backbone} {'in closed form.' if settings.is_solved else recipe}"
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
    return f"{cost} The row is its best graph, whose lead over {search['baseline']} there could be luck."
