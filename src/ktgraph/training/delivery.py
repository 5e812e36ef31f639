"""Writing a finished run's folder."""

import json
import statistics
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ktgraph.folders import write_manifest
from ktgraph.graph import Graph
from ktgraph.graph_file import to_yaml
from ktgraph.storage import write_text
from ktgraph.training.bank import State
from ktgraph.training.checkpoints import save_tensors
from ktgraph.training.classifier import Classifier
from ktgraph.training.networks import as_input
from ktgraph.training.preparing import save_splits
from ktgraph.training.run import GRAPH, HISTORY, SEEN, WEIGHTS
from ktgraph.training.trainer import Trainer

LATENCY_RUNS = 5


def deliver(
    folder: Path,
    trainer: Trainer,
    graph: Graph,
    weights: State,
    fold: int,
    history: Mapping[str, Any],
    manifest: Mapping[str, Any],
    result: Mapping[str, Any],
) -> dict[str, Any]:
    """Returns `result` with the model's size and latency. The manifest comes last, and marks the run finished."""
    workshop, splits = trainer.workshop, trainer.splits
    classifier = trainer.classifier(weights, fold)
    save_tensors(folder / WEIGHTS, classifier.state_dict())
    write_text(folder / GRAPH, to_yaml(graph))
    write_text(folder / HISTORY, json.dumps(history))
    save_splits(folder, splits)

    seen = set(splits.digests[trainer.data[fold].fold.labelled].tolist())
    seen.update(*(workshop.finished[node.checkpoint].seen for node in graph.nodes if node.checkpoint))
    write_text(folder / SEEN, json.dumps([f"{value:x}" for value in sorted(seen)]))

    layout = {
        "model": trainer.settings.model,
        "inputs": workshop.inputs(trainer.settings.model),
        "channels": workshop.channels,
        "backbone": vars(classifier.backbone.spec) if classifier.backbone else None,
    }
    size = {
        "name": trainer.settings.model,
        "backbone": classifier.backbone.spec.architecture if classifier.backbone else None,
        "parameters": sum(parameter.numel() for parameter in classifier.parameters()),
        "bytes": (folder / WEIGHTS).stat().st_size,
        "latency_ms": _latency(classifier, np.array(splits.images[:1]), trainer.device),
        "device": trainer.device.type,
    }
    result = {**result, "model": size}
    write_manifest(folder, "run", {**manifest, "classifier": layout, "result": result})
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


def closed_gates(history: Mapping[str, Any]) -> list[str]:
    """A note for each edge whose gate let nothing through."""
    return [
        f"The {edge['gate']} gate on {edge['source']} → {edge['receiver']} never opened, so that edge taught "
        "nothing. A longer run or a lower threshold may open it."
        for edge in history["edges"]
        if not any(edge["pass_rate"])
    ]
