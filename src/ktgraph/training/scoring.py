"""Running a bank over images in eval mode."""

import numpy as np
import torch
from numpy.typing import NDArray

from ktgraph.training.bank import Bank
from ktgraph.training.hardware import autocast
from ktgraph.training.networks import as_input
from ktgraph.training.views import FoldData

NOT_FINITE = -1
CPU_BATCH_VALUES = 1 << 18  # small enough for a batch's activations to stay in the processor's cache


@torch.no_grad()
def classify(bank: Bank, data: FoldData, rows: NDArray[np.int64], precision: str) -> NDArray[np.int64]:
    """Each node's class for each image."""
    reads = bank.model.reads
    values = data.pixels[0].numel() * 3 // data.width("pixels") if reads == "pixels" else data.width(reads)
    size = max(16, CPU_BATCH_VALUES * (16 if data.device.type == "cuda" else 1) // values)
    classes = [torch.empty(len(bank.nodes), 0, dtype=torch.int64, device=data.device)]
    bank.module.eval()
    for start in range(0, len(rows), size):
        with autocast(data.device, precision):
            top, chosen = bank(as_input(data.read(rows[start : start + size], reads))).max(-1)
        classes.append(chosen.where(top.isfinite(), NOT_FINITE))
    bank.module.train(bank.is_trained)
    return torch.cat(classes, 1).cpu().numpy()
