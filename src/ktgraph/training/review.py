"""Learns from a model's answers on labelled images that it did not train on: its calibration, and its doubts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ktgraph.data.splits import Splits
from ktgraph.data.stratify import Groups
from ktgraph.engine.scoring import Answers
from ktgraph.engine.targets import Target
from ktgraph.engine.trainer import Trainer
from ktgraph.inference.findings import mistakes
from ktgraph.models.calibration import Calibration
from ktgraph.training.assembly import assemble, logits_of
from ktgraph.training.prevalence import pool_shares
from ktgraph.training.screening import cached_outputs
from ktgraph.utils.hashing import Indices

MOST_LISTED = 1000
MOST_LOGITS = 20_000_000
SUSPECT_ODDS = 2.0  # of the likeliest class against the label
FOLDS, PENALTY = 5, 0.3


class Judged(NamedTuple):
    """Labelled images, with logits that owe nothing to their labels."""

    rows: Indices
    logits: Tensor

    def calibration(self, splits: Splits, shares: Tensor | None = None) -> Calibration:
        truth, groups = (torch.from_numpy(each[self.rows]) for each in (splits.labels, splits.groups))
        return Calibration.fit(self.logits, truth, groups, shares)


def review(
    trainer: Trainer, answers: Answers, scored: Sequence[Target]
) -> tuple[Calibration, dict[str, Any]]:
    """`answers` are those on validation, and `scored` the targets that gave them in the first fold."""
    splits = trainer.splits
    if answers.logits is not None:
        held_out = Judged(splits.validated, torch.tensor(answers.logits).float())
    else:
        rows = _sample(splits, splits.folds[0].val)
        held_out = Judged(rows, logits_of(trainer, assemble(trainer, scored), rows))
    # A validation split of the data's own is taken to be like new images.
    calibration = held_out.calibration(splits, pool_shares(trainer) if splits.all_labels else None)
    judged = [held_out._replace(logits=calibration(held_out.logits))]
    if trainer.features and len(rest := np.setdiff1d(splits.labelled, held_out.rows)):
        judged.append(_by_regression(trainer, rest))
    confidence, predicted = (each.numpy() for each in judged[0].logits.exp().max(1))
    paths = [splits.paths[row] for row in held_out.rows.tolist()]
    wrong = mistakes(paths, splits.classes, splits.labels[held_out.rows], predicted, confidence)
    return calibration, {"mistakes": wrong[:MOST_LISTED], "suspect_labels": _suspects(splits, judged)}


def _suspects(splits: Splits, judged: Sequence[Judged]) -> list[dict[str, str]]:
    rows, logits = (
        np.concatenate([each.rows for each in judged]),
        torch.cat([each.logits for each in judged]).numpy(),
    )
    labels = splits.labels[rows]
    log_odds = logits.max(1) - logits[np.arange(len(rows)), labels]
    # A class that is missing from the rest of the labels cannot be recognised.
    pairs = np.unique([splits.labels[splits.labelled], splits.groups[splits.labelled]], axis=1)
    is_alone = (np.bincount(pairs[0], minlength=len(splits.classes))[labels] < 2) & np.isin(
        rows, splits.labelled
    )
    places = np.flatnonzero((log_odds > np.log(SUSPECT_ODDS)) & ~is_alone)
    return [
        {
            "path": splits.paths[rows[place]],
            "label": splits.classes[labels[place]],
            "suggested": splits.classes[logits[place].argmax()],
        }
        for place in places[np.argsort(-log_odds[places], kind="stable")][:MOST_LISTED].tolist()
    ]


def _by_regression(trainer: Trainer, wanted: Indices) -> Judged:
    """For labels that every model trained on: ridge regression on the backbones' outputs, in folds of its own."""
    splits, rows = trainer.splits, _sample(trainer.splits, trainer.splits.labelled)
    x = cached_outputs(trainer.features, trainer.models.layers, rows)
    x, labels = F.normalize(x - x.mean(0)), torch.from_numpy(splits.labels[rows])
    weighted = x * (len(x) / len(splits.classes) / labels.bincount()[labels])[:, None]
    targets = F.one_hot(labels, len(splits.classes)).float() - 1 / len(splits.classes)
    groups = Groups.of(
        splits.groups[rows].astype(np.uint64), splits.labels[rows], np.full(len(rows), np.nan), 0
    )
    folds = torch.from_numpy(groups.folds(FOLDS))
    gram, right = weighted.T @ x + PENALTY * torch.eye(x.shape[1]), weighted.T @ targets
    logits = torch.empty_like(targets)
    for held in (folds == fold for fold in folds.unique()):
        own = weighted[held].T
        logits[held] = x[held] @ torch.linalg.solve(gram - own @ x[held], right - own @ targets[held])
    whole = Judged(rows, logits / logits.std().clamp(min=1e-12))
    kept = np.flatnonzero(np.isin(rows, wanted)).tolist()
    return Judged(rows[kept], whole.calibration(splits)(whole.logits[kept]))


def _sample(splits: Splits, rows: Indices) -> Indices:
    return rows[np.argsort(splits.digests[rows])[: MOST_LOGITS // len(splits.classes)]]
