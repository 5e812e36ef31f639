"""Makes the delivered model from trained targets, and scores it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktgraph.engine.plan import PlannedNode
from ktgraph.engine.scoring import batch_size, fit_probes, rare_class_offsets
from ktgraph.engine.targets import PROBED, Target
from ktgraph.engine.trainer import Trainer
from ktgraph.graph.nodes import TARGET, Pretrained
from ktgraph.inputs.kinds import FeatureInput
from ktgraph.models.backbones import Backbone
from ktgraph.models.classifier import DeliveredModel, Features, Member
from ktgraph.models.familiarity import Familiarity, contrast, outputs, statistics
from ktgraph.models.layout import OUTPUT, Layer, MemberLayout
from ktgraph.models.networks import as_input
from ktgraph.models.stackable import RidgeHead
from ktgraph.utils.hashing import Indices, each_class_in_turn
from ktgraph.utils.metrics import accuracy

# A backbone adds nothing if the model gives this share of the pool the same classes without it.
SAME_ANSWERS, FEWEST_COMPARED, MOST_COMPARED = 0.995, 200, 5000
FEATURE_BATCH = 1024
FEWEST_REMEMBERED, MOST_REMEMBERED = 16, 2000  # images, to tell unknown ones by
MEMORY_SHARE, LEAST_MEMORY, HEADER = 0.05, 100_000, 60_000  # of the model's bytes, and bytes


def assemble(
    trainer: Trainer, targets: Sequence[Target], fold: int = 0, backbones: Sequence[Backbone] = ()
) -> DeliveredModel:
    """Solved heads all read the same, so they add up to one. Without `backbones`, it needs cached features."""
    members = [_stepped(trainer, each, fold) for each in targets if not each.node.is_solved]
    if solved := [each for each in targets if each.node.is_solved]:
        weight = torch.stack([each.share * each.weights["weight"] for each in solved]).sum(0)
        layers = trainer.models.layers
        parts = weight.to(trainer.device.torch).split([layer.width for layer in layers], 1)
        weights = {layer: part for layer, part in zip(layers, parts, strict=True) if part.any()}
        weights = weights or {layers[0]: parts[0]}
        weights = weights if members else _without_idle_backbones(trainer, weights, fold)
        network = RidgeHead(sum(layer.width for layer in weights), len(weight)).to(trainer.device.torch)
        network.requires_grad_(False).weight.copy_(torch.cat(list(weights.values()), 1))
        standardise = [trainer.data[fold].standardise(layer, whitens=True) for layer in weights]
        members.append(
            Member(
                MemberLayout(solved[0].node.model, network.in_features, tuple(weights)), network, standardise
            )
        )
    return DeliveredModel(backbones, members)


def batches(trainer: Trainer, rows: Indices, *, with_pixels: bool = True) -> Iterator[tuple[Any, Features]]:
    """What a delivered model reads of these images. The features are the cached ones."""
    data, pixels = trainer.data[0], trainer.models.pixels
    size = batch_size(pixels, data) if with_pixels else FEATURE_BATCH
    for chunk in (rows[start : start + size] for start in range(0, len(rows), size)):
        features = {key: table.features(chunk, slice(None)).float() for key, table in data.features.items()}
        yield as_input(pixels.read(data, chunk)) if with_pixels else None, features


@torch.no_grad()
def logits_of(trainer: Trainer, model: DeliveredModel, rows: Indices) -> Tensor:
    """In fp32, as `evaluate` and `predict` would, and before any calibration."""
    parts = (
        model.after_backbones(*each).cpu() for each in batches(trainer, rows, with_pixels=model.reads_pixels)
    )
    return torch.cat([torch.empty(0, len(trainer.splits.classes)), *parts])


def familiarity_of(trainer: Trainer, model: DeliveredModel, fold: int) -> Familiarity:
    """It remembers some of the fold's images, labelled ones first, in a small share of the model's size."""
    splits, images = trainer.splits, trainer.data[fold].fold
    labelled = images.labelled[
        each_class_in_turn(splits.labels[images.labelled], splits.digests[images.labelled])
    ]
    rest = np.setdiff1d(images.pool, first := labelled[: max(MOST_REMEMBERED // 2, len(splits.classes))])
    rows = np.concatenate([first, rest[np.argsort(splits.digests[rest])]])[:MOST_REMEMBERED]
    keys = {each.spec.key for each in model.backbones}
    layers = [each for each in trainer.models.layers if each.name == OUTPUT and each.backbone in keys]
    parts = [
        (outputs(features, layers) if layers else statistics(pixels), contrast(pixels))
        for pixels, features in batches(trainer, rows)
    ]
    described, contrasts = map(torch.cat, zip(*parts, strict=True))
    size = sum(value.nbytes for value in model.state_dict().values())
    room = min(
        max(MEMORY_SHARE * size, LEAST_MEMORY), (trainer.settings.max_size or math.inf) - size - HEADER
    )
    kept = max(FEWEST_REMEMBERED, int(room / described[0].nbytes))
    return Familiarity.fit(layers, described, contrasts, trainer.device.put(splits.groups[rows]), kept)


def accuracy_on_test(trainer: Trainer, targets: Sequence[Target], fold: int = 0) -> float | None:
    test = trainer.splits.test
    if not len(test):
        return None
    predicted = logits_of(trainer, assemble(trainer, targets, fold), test).argmax(1).numpy()
    return accuracy(trainer.splits.labels[test], predicted)


def _stepped(trainer: Trainer, target: Target, fold: int) -> Member:
    frozen = PlannedNode("", Pretrained(TARGET), target.node.model, reads=target.node.reads)
    stack, data = (
        trainer.stack([frozen], (), PROBED in target.weights, trainer.settings.seed),
        trainer.data[fold],
    )
    stack.load(0, target.weights)
    probe = fit_probes(stack, data, trainer.settings)[0] if PROBED in target.weights else None
    offsets = None if probe else rare_class_offsets(stack, data, trainer.settings)
    layout = MemberLayout(
        frozen.model,
        stack.input.shape[-1],
        (),
        probe.layer if probe else None,
        target.share,
        trainer.models.side,
    )
    if isinstance(stack.input, FeatureInput):
        layout = replace(layout, layers=stack.input.layers)
        return Member(layout, stack.module, stack.input.standardise(data), offsets, probe)
    return Member(layout, stack.module, (), offsets, probe)


def _without_idle_backbones(trainer: Trainer, weights: dict[Layer, Tensor], fold: int) -> dict[Layer, Tensor]:
    """It needs no labels, and so cannot fit them."""
    data = trainer.data[fold]
    rows = np.setdiff1d(data.fold.pool, data.fold.labelled)[:MOST_COMPARED]
    if len(rows) < FEWEST_COMPARED:
        return weights
    parts: dict[str, Tensor] = {}
    for layer, weight in weights.items():
        parts[layer.backbone] = data.whitened(layer, rows) @ weight.T + parts.get(layer.backbone, 0)
    whole = rest = torch.stack(list(parts.values())).sum(0)
    for key in sorted(parts, key=lambda key: float(parts[key].norm()))[:-1]:
        if ((rest - parts[key]).argmax(1) == whole.argmax(1)).float().mean() >= SAME_ANSWERS:
            rest = rest - parts.pop(key)
    scale = whole.norm() / rest.norm().clamp(min=1e-12)  # so that it stays as confident
    return {layer: scale * weight for layer, weight in weights.items() if layer.backbone in parts}
