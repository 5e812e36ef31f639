"""Running a stack over images in eval mode."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ktgraph.config.options import Settings
from ktgraph.data.splits import Splits
from ktgraph.engine.stack import NodeStack
from ktgraph.inputs.batches import Sampler
from ktgraph.inputs.kinds import FoldData, PixelInput
from ktgraph.models.classifier import NearestNeighbours
from ktgraph.models.networks import as_input
from ktgraph.utils.hashing import Indices, each_class_in_turn

NOT_FINITE = -1
CPU_BATCH_VALUES = 1 << 18  # small enough for a batch's activations to stay in the processor's cache
MOST_REMEMBERED, FEWEST_OF_A_CLASS = 5000, 20  # labelled images, by a probe
MARGIN_IMAGES = 128
NEGLIGIBLE_SHARE = 0.05  # of the margin


def classify(
    stack: NodeStack, data: FoldData, rows: Indices, settings: Settings, precision: str, probed: bool
) -> Indices:
    """Each node's class for each image, by its classifier or else by a probe on its features."""
    classes = [torch.empty(len(stack.nodes), 0, dtype=torch.int64, device=data.device.torch)]
    if len(rows):
        for logits in (_votes if probed else _offset_logits)(stack, data, rows, settings, precision):
            top, chosen = logits.max(-1)
            classes.append(chosen.where(top.isfinite(), NOT_FINITE))
    return torch.cat(classes, 1).cpu().numpy()


def _offset_logits(
    stack: NodeStack, data: FoldData, rows: Indices, settings: Settings, precision: str
) -> Iterator[Tensor]:
    offsets = rare_class_offsets(stack, data, settings)
    for logits, _ in _outputs(stack, data, rows, precision):
        yield logits if offsets is None else logits + offsets[:, None]


def _votes(
    stack: NodeStack, data: FoldData, rows: Indices, settings: Settings, precision: str
) -> Iterator[Tensor]:
    probes = fit_probes(stack, data, settings)
    for features in _features(stack, data, rows, precision):
        yield torch.stack([probe(features[:, place]) for place, probe in enumerate(probes)])


def fit_probes(stack: NodeStack, data: FoldData, settings: Settings) -> list[NearestNeighbours]:
    """One for each node, on the fold's labelled images."""
    assert stack.projector
    rows = remembered(data.splits, data.fold.labelled)
    features = torch.cat(list(_features(stack, data, rows, settings.precision)))
    labels, classes = data.device.put(data.splits.labels[rows]), len(data.splits.classes)
    balanced = settings.metric == "balanced-accuracy"
    return [
        NearestNeighbours.fit(stack.projector.layer, each, labels, classes, balanced)
        for each in features.unbind(1)
    ]


def remembered(splits: Splits, labelled: Indices) -> Indices:
    order = each_class_in_turn(splits.labels[labelled], splits.digests[labelled])
    return labelled[order[: max(MOST_REMEMBERED, FEWEST_OF_A_CLASS * len(splits.classes))]]


def rare_class_offsets(stack: NodeStack, data: FoldData, settings: Settings) -> Tensor | None:
    """What balanced accuracy adds to each node's logits, as nodes × classes, if the classes are unequal.

    Once a network fits every label, drawing the classes evenly no longer moves its boundaries, and they hug a
    rare class's few images. New images of a class with n labels fall short of the training margin by about
    margin / √n, so that is given back.
    """
    labelled, labels = data.fold.labelled, data.splits.labels
    shares = np.bincount(labels[labelled], minlength=len(data.splits.classes)).clip(min=1) ** -0.5
    if settings.metric != "balanced-accuracy" or np.ptp(shares) < NEGLIGIBLE_SHARE:
        return None
    rows = Sampler(labelled, labels[labelled], seed=0).at(np.arange(MARGIN_IMAGES))
    logits = torch.cat([part for part, _ in _outputs(stack, data, rows, settings.precision)], 1).float()
    truth = data.device.put(labels[rows]).view(1, -1, 1).expand(len(logits), -1, 1)
    margins = logits.gather(2, truth)[..., 0] - logits.scatter(2, truth, -torch.inf).amax(2)
    return margins.mean(1, keepdim=True).clamp(min=0) * data.device.put(shares - shares.min()).float()


def _features(stack: NodeStack, data: FoldData, rows: Indices, precision: str) -> Iterator[Tensor]:
    return (features for _, features in _outputs(stack, data, rows, precision) if features is not None)


def _outputs(
    stack: NodeStack, data: FoldData, rows: Indices, precision: str
) -> Iterator[tuple[Tensor, Tensor | None]]:
    shape = stack.input.shape
    values = shape[0] * shape[1] * 3 if isinstance(stack.input, PixelInput) else shape[0]
    size = max(16, CPU_BATCH_VALUES * data.device.batch_scale // values)
    train_mode = stack.module.training
    stack.module.eval()
    for start in range(0, len(rows), size):
        with torch.no_grad(), data.device.autocast(precision):
            outputs = stack(as_input(stack.input.read(data, rows[start : start + size])))
        yield outputs
    stack.module.train(train_mode)
