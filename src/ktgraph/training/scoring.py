"""Running a bank over images in eval mode."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.settings import Settings
from ktgraph.training.bank import Bank
from ktgraph.training.draws import Sampler
from ktgraph.training.hardware import autocast, to_device
from ktgraph.training.neighbours import NearestNeighbours, remembered
from ktgraph.training.networks import as_input
from ktgraph.training.views import FoldData

Rows = NDArray[np.int64]
NOT_FINITE = -1
CPU_BATCH_VALUES = 1 << 18  # small enough for a batch's activations to stay in the processor's cache
MARGIN_IMAGES = 128
NEGLIGIBLE_SHARE = 0.05  # of the margin


def classify(
    bank: Bank, data: FoldData, rows: Rows, settings: Settings, precision: str, probed: bool
) -> NDArray[np.int64]:
    """Each node's class for each image, by its classifier or else by a probe on its features."""
    classes = [torch.empty(len(bank.nodes), 0, dtype=torch.int64, device=data.device)]
    if len(rows):
        for logits in (_votes if probed else _offset_logits)(bank, data, rows, settings, precision):
            top, chosen = logits.max(-1)
            classes.append(chosen.where(top.isfinite(), NOT_FINITE))
    return torch.cat(classes, 1).cpu().numpy()


def _offset_logits(
    bank: Bank, data: FoldData, rows: Rows, settings: Settings, precision: str
) -> Iterator[Tensor]:
    offsets = rare_class_offsets(bank, data, settings)
    for logits, _ in _outputs(bank, data, rows, precision):
        yield logits if offsets is None else logits + offsets[:, None]


def _votes(bank: Bank, data: FoldData, rows: Rows, settings: Settings, precision: str) -> Iterator[Tensor]:
    probes = fit_probes(bank, data, settings)
    for features in _features(bank, data, rows, precision):
        yield torch.stack([probe(features[:, place]) for place, probe in enumerate(probes)])


def fit_probes(bank: Bank, data: FoldData, settings: Settings) -> list[NearestNeighbours]:
    """One for each node, on the fold's labelled images."""
    assert bank.projector
    rows = remembered(data.splits, data.fold.labelled)
    features = torch.cat(list(_features(bank, data, rows, settings.precision)))
    labels, classes = to_device(data.splits.labels[rows], data.device), len(data.splits.classes)
    balanced = settings.metric == "balanced-accuracy"
    return [
        NearestNeighbours.fit(bank.projector.layer, each, labels, classes, balanced)
        for each in features.unbind(1)
    ]


def rare_class_offsets(bank: Bank, data: FoldData, settings: Settings) -> Tensor | None:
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
    logits = torch.cat([part for part, _ in _outputs(bank, data, rows, settings.precision)], 1).float()
    truth = to_device(labels[rows], data.device).view(1, -1, 1).expand(len(logits), -1, 1)
    margins = logits.gather(2, truth)[..., 0] - logits.scatter(2, truth, -torch.inf).amax(2)
    return margins.mean(1, keepdim=True).clamp(min=0) * to_device(shares - shares.min(), data.device).float()


def _features(bank: Bank, data: FoldData, rows: Rows, precision: str) -> Iterator[Tensor]:
    return (features for _, features in _outputs(bank, data, rows, precision) if features is not None)


def _outputs(
    bank: Bank, data: FoldData, rows: Rows, precision: str
) -> Iterator[tuple[Tensor, Tensor | None]]:
    reads = bank.model.reads
    values = data.pixels[0].numel() * 3 // data.width("pixels") if reads == "pixels" else data.width(reads)
    size = max(16, CPU_BATCH_VALUES * (16 if data.device.type == "cuda" else 1) // values)
    train_mode = bank.module.training
    bank.module.eval()
    for start in range(0, len(rows), size):
        with torch.no_grad(), autocast(data.device, precision):
            outputs = bank(as_input(data.read(rows[start : start + size], reads)))
        yield outputs
    bank.module.train(train_mode)
