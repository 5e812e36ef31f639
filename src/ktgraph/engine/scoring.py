"""Running a stack over images in eval mode."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.config.options import Settings
from ktgraph.data.splits import Splits
from ktgraph.devices.kinds import to_device
from ktgraph.engine.stack import NodeStack
from ktgraph.inputs.batches import Sampler
from ktgraph.inputs.kinds import FoldData, Input, PixelInput
from ktgraph.models.classifier import NearestNeighbours
from ktgraph.models.networks import as_input
from ktgraph.utils.hashing import Indices, each_class_in_turn

NOT_FINITE = -1
CPU_BATCH_VALUES = 1 << 18  # small enough for a batch's activations to stay in the processor's cache
MOST_REMEMBERED, FEWEST_OF_A_CLASS = 5000, 20  # labelled images, by a probe
MARGIN_IMAGES = 128
NEGLIGIBLE_SHARE = 0.05  # of the margin


def logits_of(
    stack: NodeStack, data: FoldData, rows: Indices, settings: Settings, probed: bool = False
) -> Tensor:
    """Nodes × images × classes, by each node's classifier or else by a probe on its features."""
    precision = "fp32" if stack.model.is_solved else settings.precision
    parts = (_votes if probed else _offset_logits)(stack, data, rows, settings, precision)
    return torch.cat(list(parts), 1).float()


class Answers(NamedTuple):
    """A target's, on some labelled images."""

    predictions: Indices
    margins: NDArray[np.float32]  # the true class's logit, less the highest of the others
    logits: NDArray[np.float16] | None  # for a blend, and for calibrating

    @classmethod
    def of(cls, logits: Tensor, truth: Indices, *, keeps: bool) -> Self:
        logits, labels = logits.float(), to_device(truth, logits.device)[:, None]
        top, chosen = logits.max(1)
        margins = logits.gather(1, labels)[:, 0] - logits.scatter(1, labels, -torch.inf).amax(1)
        kept = (logits - top[:, None]).half().cpu().numpy() if keeps else None
        return cls(chosen.where(top.isfinite(), NOT_FINITE).cpu().numpy(), margins.cpu().numpy(), kept)

    @classmethod
    def joined(cls, parts: Sequence["Answers"]) -> Self:
        predictions, margins, logits = zip(
            cls(np.empty(0, np.int64), np.empty(0, np.float32), None), *parts, strict=True
        )
        kept = np.concatenate(logits[1:]) if logits[-1] is not None else None
        return cls(np.concatenate(predictions), np.concatenate(margins), kept)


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
    if settings.metric != "balanced-accuracy" or np.ptp(shares) < NEGLIGIBLE_SHARE or stack.model.is_solved:
        return None
    rows = Sampler(labelled, labels[labelled], seed=0).at(np.arange(MARGIN_IMAGES))
    logits = torch.cat([part for part, _ in _outputs(stack, data, rows, settings.precision)], 1).float()
    truth = data.device.put(labels[rows]).view(1, -1, 1).expand(len(logits), -1, 1)
    margins = logits.gather(2, truth)[..., 0] - logits.scatter(2, truth, -torch.inf).amax(2)
    return margins.mean(1, keepdim=True).clamp(min=0) * data.device.put(np.float32(shares - shares.min()))


def batch_size(source: Input, data: FoldData) -> int:
    values = source.shape[0] * source.shape[1] * 3 if isinstance(source, PixelInput) else source.shape[0]
    return max(16, CPU_BATCH_VALUES * data.device.batch_scale // values)


def _features(stack: NodeStack, data: FoldData, rows: Indices, precision: str) -> Iterator[Tensor]:
    return (features for _, features in _outputs(stack, data, rows, precision) if features is not None)


def _outputs(
    stack: NodeStack, data: FoldData, rows: Indices, precision: str
) -> Iterator[tuple[Tensor, Tensor | None]]:
    size, train_mode = batch_size(stack.input, data), stack.module.training
    stack.module.eval()
    for start in range(0, len(rows), size):
        with torch.no_grad(), data.device.autocast(precision):
            outputs = stack(as_input(stack.input.read(data, rows[start : start + size])))
        yield outputs
    stack.module.train(train_mode)
