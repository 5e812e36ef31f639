"""Writing a finished run's folder."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ktgraph.config.options import Settings
from ktgraph.data.splits import Splits
from ktgraph.engine.jobs import Outcome
from ktgraph.engine.targets import Target
from ktgraph.engine.trainer import Trainer
from ktgraph.graph.files import to_yaml
from ktgraph.graph.graph import Graph
from ktgraph.graph.nodes import ALL, RUN_PREFIX
from ktgraph.inference.findings import change_notes
from ktgraph.inference.loading import seen_by
from ktgraph.models.backbones import Backbone, licences
from ktgraph.models.classifier import DeliveredModel
from ktgraph.models.layout import ModelLayout
from ktgraph.models.networks import placed
from ktgraph.models.weights import save_tensors
from ktgraph.store.folders import GRAPH, HISTORY, SEEN, SIGNATURES, SPLITS, WEIGHTS
from ktgraph.store.manifests import RunManifest
from ktgraph.training.assembly import assemble, batches, familiarity_of
from ktgraph.training.limits import latency
from ktgraph.training.review import MOST_LISTED, review
from ktgraph.training.screening import screening_notes, unrelated_paths
from ktgraph.utils.files import write_text
from ktgraph.utils.metrics import accuracy, class_notes, score, tally

MOST_GROUPS, MOST_IN_A_GROUP = 100, 20  # that a result lists


class Winner(NamedTuple):
    """What is delivered: the targets of one graph, or of several in a blend."""

    graphs: Sequence[Graph]  # the first is the run's own
    targets: Sequence[Target]
    outcome: Outcome  # its answers are those of the whole
    fold: int = 0  # that the targets were trained on
    scored: Sequence[Target] = ()  # those of the first fold, if the others were trained again


def deliver(
    folder: Path,
    trainer: Trainer,
    backbones: Sequence[Backbone],
    winner: Winner,
    manifest: RunManifest,
    notes: Sequence[str] = (),
    **more: Any,
) -> dict[str, Any]:
    """Returns the run's result, with `more`. The manifest is written last, and marks the run as finished."""
    splits, settings, models, outcome = trainer.splits, trainer.settings, trainer.models, winner.outcome
    model = placed(assemble(trainer, winner.targets, winner.fold, backbones), trainer.device.torch)
    calibration, doubts = review(trainer, outcome.answers, winner.scored or winner.targets)
    familiarity = familiarity_of(trainer, model, winner.fold)
    model.calibration, model.familiarity = calibration.to(trainer.device.torch), familiarity
    save_tensors(folder / WEIGHTS, model.state_dict())
    write_text(folder / GRAPH, to_yaml(winner.graphs[0]))
    write_text(folder / HISTORY, json.dumps(outcome.history))
    save_splits(folder, splits)
    labelled, named = (
        trainer.data[winner.fold].fold.labelled,
        {n for graph in winner.graphs for n in graph.models},
    )
    seen = [seen_by(run) for name, run in models.teachers.items() if RUN_PREFIX + name in named]
    seen.append((splits.digests[labelled], splits.signatures[labelled]))
    digests, signatures = map(np.concatenate, zip(*seen, strict=True))
    write_text(folder / SEEN, json.dumps([f"{value:x}" for value in np.unique(digests)]))
    save_tensors(folder / SIGNATURES, {"signatures": torch.from_numpy(np.unique(signatures, axis=0))})

    specs, members = (
        tuple(each.spec for each in model.backbones),
        tuple(each.layout for each in model.members),
    )
    layout = ModelLayout(models.pixels.shape[-1], specs, settings.layers, members, familiarity.layers)
    size = {
        "name": " + ".join(dict.fromkeys(member.model for member in members)),
        "networks": len(members),
        "backbone": ", ".join(spec.architecture for spec in specs) or None,
        "licences": licences(layout),
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "bytes": (folder / WEIGHTS).stat().st_size,
        "latency_ms": round(1000 * latency(model, trainer.device.put(np.array(splits.images[:1]))), 3),
        "device": trainer.device.torch.type,
    }
    truth = splits.labels[splits.validated]
    predicted = outcome.answers.predictions[: len(truth)]  # any others are of further tasks
    tested, changes, unknown = _tested(trainer, model)
    notes = [
        *notes,
        *_model_notes(model, settings, size),
        *screening_notes(splits),
        *changes,
        *_closed_gates(outcome.history),
    ]
    result = {
        "graph_key": manifest.graph_key,
        "steps": settings.steps,
        "resumed_from_step": outcome.resumed_from,
        "metric": settings.metric,
        "score": score(settings.metric, truth, predicted),
        "val_accuracy": accuracy(truth, predicted),
        "test_accuracy": tested,
        "train_seconds": outcome.seconds,
        **tally(splits.classes, truth, predicted),
        **doubts,
        "groups": [
            [splits.paths[row] for row in rows[:MOST_IN_A_GROUP]]
            for rows in splits.found_groups[:MOST_GROUPS]
        ],
        "unknown_images": [*unknown, *unrelated_paths(splits)][:MOST_LISTED],
        "finished": datetime.now().astimezone().isoformat(timespec="seconds"),
        "notes": [*notes, *class_notes(splits.classes, truth, predicted)],
        "data": splits.summary(),
        "model": size,
        **more,
    }
    manifest.changed(classifier=layout, result=result).write(folder)
    return result


def save_splits(folder: Path, splits: Splits) -> None:
    write_text(folder / SPLITS, json.dumps(splits.assignment()))


@torch.no_grad()
def _tested(trainer: Trainer, model: DeliveredModel) -> tuple[float | None, list[str], list[str]]:
    """The accuracy on the test split, a note if its images are not like the training ones, and the unknown ones."""
    if not len(test := trainer.splits.test):
        return None, [], []
    answers = (model.answer(*each) for each in batches(trainer, test))
    parts = [torch.stack([logits.argmax(1), *flags]) for logits, *flags in answers]
    predicted, unusual, unknown = torch.cat(parts, 1).cpu().numpy()
    notes = change_notes(len(test), unusual.sum(), unknown.sum(), "test images")
    paths = [trainer.splits.paths[row] for row in test[unknown > 0].tolist()]
    return accuracy(trainer.splits.labels[test], predicted), notes, paths


def _model_notes(model: DeliveredModel, settings: Settings, size: Mapping[str, Any]) -> Iterator[str]:
    if probe := model.members[0].probe:
        yield (
            "No labels trained the classifier, so the model is a nearest-neighbour probe. It holds the features "
            f"of {len(probe.labels):,} labelled images."
        )
    if 0 < len(model.backbones) < len(settings.backbones) and settings.target_backbones == ALL:
        yield f"The model has {len(model.backbones)} of the {len(settings.backbones)} backbones, as it needs no more."
    if size["latency_ms"] > 1000 * (settings.max_latency or math.inf) or size["bytes"] > (
        settings.max_size or math.inf
    ):
        yield "The model is over its limit: it is slower or larger than it seemed before it was trained."


def _closed_gates(history: Mapping[str, Any]) -> list[str]:
    """A note for each edge whose gate let nothing through."""
    return [
        f"The {edge['gate']} gate on {edge['source']} → {edge['receiver']} never opened, so that edge taught "
        "nothing. A longer run or a lower threshold may open it."
        for edge in history["edges"]
        if not any(edge["pass_rate"]) and edge["gate"] not in ("through", "surer")  # those lack only images
    ]
