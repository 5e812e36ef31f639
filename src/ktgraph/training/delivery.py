"""Writing a finished run's folder."""

import json
import statistics
import timeit
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktgraph.data.splits import Splits
from ktgraph.engine.jobs import Outcome
from ktgraph.engine.trainer import Trainer
from ktgraph.graph.files import to_yaml
from ktgraph.graph.graph import Graph
from ktgraph.graph.nodes import RUN_PREFIX
from ktgraph.inference.loading import seen_by
from ktgraph.models.classifier import Classifier
from ktgraph.models.layout import ModelLayout
from ktgraph.models.networks import as_input
from ktgraph.models.timm_models import Backbone
from ktgraph.models.weights import save_tensors
from ktgraph.store.folders import GRAPH, HISTORY, SEEN, SIGNATURES, SPLITS, WEIGHTS
from ktgraph.store.manifests import RunManifest
from ktgraph.utils.files import write_text
from ktgraph.utils.metrics import accuracy, class_notes, tally

LATENCY_RUNS = 5


def deliver(
    folder: Path,
    trainer: Trainer,
    backbone: Backbone | None,
    graph: Graph,
    outcome: Outcome,
    manifest: RunManifest,
    fold: int = 0,
    notes: Sequence[str] = (),
    tested: float | None = None,
) -> dict[str, Any]:
    """Returns the run's result. The manifest is written last, and marks the run as finished."""
    splits, settings, models = trainer.splits, trainer.settings, trainer.models
    classifier = trainer.classifier(outcome.weights, fold, backbone)
    save_tensors(folder / WEIGHTS, classifier.state_dict())
    write_text(folder / GRAPH, to_yaml(graph))
    write_text(folder / HISTORY, json.dumps(outcome.history))
    save_splits(folder, splits)

    labelled = trainer.data[fold].fold.labelled
    seen = [seen_by(run) for name, run in models.teachers.items() if RUN_PREFIX + name in graph.models]
    seen.append((splits.digests[labelled], splits.signatures[labelled]))
    digests, signatures = map(np.concatenate, zip(*seen, strict=True))
    write_text(folder / SEEN, json.dumps([f"{value:x}" for value in np.unique(digests)]))
    save_tensors(folder / SIGNATURES, {"signatures": torch.from_numpy(np.unique(signatures, axis=0))})

    spec, probe = classifier.backbone.spec if classifier.backbone else None, classifier.probe
    inputs, channels = models.input(settings.model).shape[-1], models.pixels.shape[-1]
    layout = ModelLayout(settings.model, inputs, channels, spec, probe.layer if probe else None)
    if probe:
        notes = [
            *notes,
            "No labels trained the classifier, so the model is a nearest-neighbour probe. It holds the features "
            f"of {len(probe.labels):,} labelled images.",
        ]
    size = {
        "name": settings.model,
        "backbone": spec.architecture if spec else None,
        "parameters": sum(parameter.numel() for parameter in classifier.parameters()),
        "bytes": (folder / WEIGHTS).stat().st_size,
        "latency_ms": _latency(classifier, trainer.device.put(np.array(splits.images[:1]))),
        "device": trainer.device.torch.type,
    }
    truth, predicted = splits.labels[splits.validated], outcome.predictions
    result = {
        "graph_key": manifest.graph_key,
        "steps": settings.steps,
        "resumed_from_step": outcome.resumed_from,
        "metric": settings.metric,
        "score": trainer.validation_score(predicted),
        "val_accuracy": accuracy(truth, predicted),
        "test_accuracy": tested or trainer.test_accuracy(outcome.weights, fold),
        "train_seconds": outcome.seconds,
        **tally(splits.classes, truth, predicted),
        "notes": [*notes, *_closed_gates(outcome.history), *class_notes(splits.classes, truth, predicted)],
        "data": splits.summary(),
        "model": size,
    }
    manifest.changed(classifier=layout, result=result).write(folder)
    return result


def save_splits(folder: Path, splits: Splits) -> None:
    write_text(folder / SPLITS, json.dumps(splits.assignment()))


@torch.no_grad()
def _latency(classifier: Classifier, image: Tensor) -> float:
    """Milliseconds for one decoded image, in fp32."""
    times = timeit.repeat(lambda: classifier(as_input(image)).cpu(), repeat=LATENCY_RUNS, number=1)
    return round(1000 * statistics.median(times), 3)


def _closed_gates(history: Mapping[str, Any]) -> list[str]:
    """A note for each edge whose gate let nothing through."""
    return [
        f"The {edge['gate']} gate on {edge['source']} → {edge['receiver']} never opened, so that edge taught "
        "nothing. A longer run or a lower threshold may open it."
        for edge in history["edges"]
        if not any(edge["pass_rate"])
    ]
