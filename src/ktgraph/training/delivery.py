"""Writing a finished run's folder."""

import json
import statistics
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ktgraph.canonical import graph_key
from ktgraph.folders import GRAPH, HISTORY, SEEN, SIGNATURES, WEIGHTS, write_manifest
from ktgraph.graph import Graph
from ktgraph.graph_file import to_yaml
from ktgraph.metrics import accuracy, class_notes, score, tally
from ktgraph.storage import write_text
from ktgraph.training.checkpoints import save_tensors
from ktgraph.training.classifier import Classifier
from ktgraph.training.jobs import Outcome
from ktgraph.training.networks import as_input
from ktgraph.training.preparing import save_splits
from ktgraph.training.trainer import Trainer

LATENCY_RUNS = 5


def deliver(
    folder: Path,
    trainer: Trainer,
    graph: Graph,
    outcome: Outcome,
    fold: int,
    manifest: Mapping[str, Any],
    test_accuracy: float | None,
    notes: Sequence[str] = (),
) -> dict[str, Any]:
    """Returns the run's result. The manifest is written last, and marks the run as finished."""
    workshop, splits, settings = trainer.workshop, trainer.splits, trainer.settings
    classifier = trainer.classifier(outcome.weights, fold)
    save_tensors(folder / WEIGHTS, classifier.state_dict())
    write_text(folder / GRAPH, to_yaml(graph))
    write_text(folder / HISTORY, json.dumps(outcome.history))
    save_splits(folder, splits)

    labelled = trainer.data[fold].fold.labelled
    teachers = [workshop.finished[node.checkpoint] for node in graph.nodes if node.checkpoint]
    seen = set(splits.digests[labelled].tolist()).union(*(run.seen for run in teachers))
    write_text(folder / SEEN, json.dumps([f"{value:x}" for value in sorted(seen)]))
    signatures = np.concatenate([splits.signatures[labelled], *(run.seen_signatures for run in teachers)])
    save_tensors(folder / SIGNATURES, {"signatures": torch.from_numpy(np.unique(signatures, axis=0))})

    layout = {
        "model": settings.model,
        "inputs": workshop.inputs(settings.model),
        "channels": workshop.channels,
        "backbone": vars(classifier.backbone.spec) if classifier.backbone else None,
    }
    if classifier.probe:
        layout["probe"] = classifier.probe.layer
        notes = [
            *notes,
            "No labels trained the classifier, so the model is a nearest-neighbour probe. It holds the features "
            f"of {len(classifier.probe.labels):,} labelled images.",
        ]
    size = {
        "name": settings.model,
        "backbone": classifier.backbone.spec.architecture if classifier.backbone else None,
        "parameters": sum(parameter.numel() for parameter in classifier.parameters()),
        "bytes": (folder / WEIGHTS).stat().st_size,
        "latency_ms": _latency(classifier, np.array(splits.images[:1]), trainer.device),
        "device": trainer.device.type,
    }
    truth, predicted = splits.labels[splits.validated], outcome.predictions
    result = {
        "graph_key": graph_key(graph),
        "steps": settings.steps,
        "resumed_from_step": outcome.resumed_from,
        "metric": settings.metric,
        "score": score(settings.metric, truth, predicted),
        "val_accuracy": accuracy(truth, predicted),
        "test_accuracy": test_accuracy,
        "train_seconds": outcome.seconds,
        **tally(splits.classes, truth, predicted),
        "notes": [*notes, *_closed_gates(outcome.history), *class_notes(splits.classes, truth, predicted)],
        "data": splits.summary(),
        "model": size,
    }
    write_manifest(
        folder, "run", {**manifest, "graph_key": result["graph_key"], "classifier": layout, "result": result}
    )
    return result


@torch.no_grad()
def _latency(classifier: Classifier, image: np.ndarray, device: torch.device) -> float:
    """Milliseconds for one decoded image, in fp32."""
    times = []
    for _ in range(LATENCY_RUNS):
        began = time.perf_counter()
        classifier(as_input(torch.from_numpy(image).to(device))).cpu()
        times.append(time.perf_counter() - began)
    return round(1000 * statistics.median(times), 3)


def _closed_gates(history: Mapping[str, Any]) -> list[str]:
    """A note for each edge whose gate let nothing through."""
    return [
        f"The {edge['gate']} gate on {edge['source']} → {edge['receiver']} never opened, so that edge taught "
        "nothing. A longer run or a lower threshold may open it."
        for edge in history["edges"]
        if not any(edge["pass_rate"])
    ]
