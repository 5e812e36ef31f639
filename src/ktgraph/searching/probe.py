"""A few timed steps on blank images, to learn whether this machine is as fast as its kind usually is."""

import math
import time

import numpy as np
import torch

from ktgraph.canonical import canonical
from ktgraph.data import Fold, Splits
from ktgraph.graph import LABEL, TARGET, Graph, Node
from ktgraph.training.plan import plan_of
from ktgraph.training.trainer import Trainer
from ktgraph.training.workshop import Workshop

SECONDS = 0.25
TOLERANCE = 1.6  # within this, the estimates stand, so that a command plans the same each time


def slowness(workshop: Workshop) -> float:
    """Measured time over estimated time, as a power of two."""
    settings, rows = workshop.settings, np.arange(8)
    images = np.zeros((len(rows), *settings.decoded_size, workshop.channels), np.uint8)
    none = rows[:0]
    blank = Splits(
        classes=tuple(workshop.classes),
        images=images,
        signatures=images[:0],
        digests=rows.astype(np.uint64),
        labels=rows % 2,
        groups=rows,
        labelled=rows,
        unlabelled=none,
        val=none,
        test=none,
        folds=(Fold(rows, rows, none),),
        all_labels=None,
        skipped=(),
    )
    features = None
    if workshop.backbone:
        features = torch.ones(
            settings.draws, len(rows), workshop.backbone_profile.outputs, device=settings.device
        )
    graph = Graph((Node(TARGET, settings.model),)).with_edge(LABEL, TARGET)
    plan = plan_of(canonical(graph.with_edge(TARGET, TARGET, loss="kl", view="strong")))
    cohort = Trainer(workshop, blank, features).cohort([plan], 0, settings.seed, 10_000, 1, {})

    def timed(steps: int) -> float:
        began, stop = time.perf_counter(), cohort.step + steps
        while cohort.step < stop:
            cohort.advance(stop)
        if settings.device != "cpu":
            torch.cuda.synchronize(settings.device)
        return (time.perf_counter() - began) / steps

    timed(1 if settings.device == "cpu" else 5)
    estimate = workshop.step_seconds(plan)
    ratio = (
        min(timed(max(1, int(SECONDS / 3 / estimate))) for _ in range(3 if estimate < SECONDS else 1))
        / estimate
    )
    return 1.0 if 1 / TOLERANCE < ratio < TOLERANCE else 2.0 ** round(math.log2(ratio))
