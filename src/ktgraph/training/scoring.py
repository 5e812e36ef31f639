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
from ktgraph.training.networks import as_input
from ktgraph.training.views import FoldData

Rows = NDArray[np.int64]
NOT_FINITE = -1
CPU_BATCH_VALUES = 1 << 18  # small enough for a batch's activations to stay in the processor's cache
MARGIN_IMAGES = 128
NEGLIGIBLE_SHARE = 0.05  # of the margin


def classify(bank: Bank, data: FoldData, rows: Rows, settings: Settings, precision: str) -> NDArray[np.int64]:
    """Each node's class for each image."""
    offsets = rare_class_offsets(bank, data, settings) if len(rows) else None
    classes = [torch.empty(len(bank.nodes), 0, dtype=torch.int64, device=data.device)]
    for logits in _logits(bank, data, rows, precision):
        top, chosen = (logits if offsets is None else logits + offsets[:, None]).max(-1)
        classes.append(chosen.where(top.isfinite(), NOT_FINITE))
    return torch.cat(classes, 1).cpu().numpy()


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
    logits = torch.cat(list(_logits(bank, data, rows, settings.precision)), 1).float()
    truth = to_device(labels[rows], data.device).view(1, -1, 1).expand(len(logits), -1, 1)
    margins = logits.gather(2, truth)[..., 0] - logits.scatter(2, truth, -torch.inf).amax(2)
    return margins.mean(1, keepdim=True).clamp(min=0) * to_device(shares - shares.min(), data.device).float()


def _logits(bank: Bank, data: FoldData, rows: Rows, precision: str) -> Iterator[Tensor]:
    reads = bank.model.reads
    values = data.pixels[0].numel() * 3 // data.width("pixels") if reads == "pixels" else data.width(reads)
    size = max(16, CPU_BATCH_VALUES * (16 if data.device.type == "cuda" else 1) // values)
    train_mode = bank.module.training
    bank.module.eval()
    for start in range(0, len(rows), size):
        with torch.no_grad(), autocast(data.device, precision):
            logits = bank(as_input(data.read(rows[start : start + size], reads)))
        yield logits
    bank.module.train(train_mode)
