"""Pretrained nodes: trained once on a fold's labelled images, then reused from the cache."""

from pathlib import Path

import torch

from ktgraph import __version__
from ktgraph.canonical import canonical
from ktgraph.graph import LABEL, TARGET, Graph, Node
from ktgraph.storage import cache_folder, digest
from ktgraph.training.bank import State
from ktgraph.training.checkpoints import copied, load_notes, load_tensors, restore, save_tensors
from ktgraph.training.clock import Clock
from ktgraph.training.plan import Plan, PlannedNode, plan_of
from ktgraph.training.trainer import Trainer

SETTINGS_THAT_MATTER = (
    "decoded_size",
    "augmentations",
    "metric",
    "steps",
    "batch_size",
    "weight_decay",
    "precision",
)


def teacher_plan(node: PlannedNode) -> Plan:
    return plan_of(canonical(Graph((Node(TARGET, node.model),)).with_edge(LABEL, TARGET)), node.init)


def teacher_path(trainer: Trainer, node: PlannedNode, fold: int, seed: int) -> Path:
    settings, data, model = trainer.settings, trainer.data[fold], trainer.workshop.model(node.model)
    identity: list[object] = [
        [getattr(settings, name) for name in SETTINGS_THAT_MATTER],
        (trainer.workshop.identity(node.model), node.init, seed, settings.lr_of(model)),
        (data.labelled_fingerprint, trainer.workshop.channels, trainer.device.type),
        (__version__, torch.__version__),
    ]
    if model.reads != "pixels" and trainer.workshop.backbone:  # features are centred on the pool's mean
        identity += [trainer.workshop.backbone.spec.key, settings.backbone_precision, settings.draws]
        identity += [data.pool_fingerprint]
    return cache_folder("teachers") / f"{digest(identity)}.safetensors"


def pretrained_weights(trainer: Trainer, plan: Plan, fold: int, seed: int, clock: Clock) -> dict[str, State]:
    return {
        key: _weights(trainer, node, fold, seed, clock)
        for key, node in plan.nodes.items()
        if node.kind == "pretrained"
    }


def _weights(trainer: Trainer, node: PlannedNode, fold: int, seed: int, clock: Clock) -> State:
    path = teacher_path(trainer, node, fold, seed)
    if path.exists():
        return load_tensors(path)
    partial, plan, steps = path.with_suffix(".partial"), teacher_plan(node), trainer.settings.steps
    cohort = trainer.cohort([plan], fold, seed, steps, points=1, pretrained={})
    if notes := load_notes(partial):
        cohort.step = int(notes["step"])
        restore(partial, cohort.state(plan))
    with clock.holding_interrupts():
        while cohort.step < steps:
            cohort.advance(steps)
            clock.tick(lambda: save_tensors(partial, cohort.state(plan), step=cohort.step))
    weights = copied(cohort.target_weights(plan))
    save_tensors(path, weights)
    partial.unlink(missing_ok=True)
    return weights
