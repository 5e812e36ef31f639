"""Pretrained nodes: trained once on a fold's labelled images, then reused from the cache."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch

from ktgraph import __version__
from ktgraph.canonical import canonical
from ktgraph.errors import InputError
from ktgraph.graph import LABEL, TARGET, Graph, Node
from ktgraph.storage import cache_entry, digest
from ktgraph.training.bank import State
from ktgraph.training.checkpoints import copied, load_tensors, restore, save_tensors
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


@dataclass(frozen=True)
class TeacherJob:
    node: PlannedNode
    fold: int
    seed: int
    path: Path  # of its weights

    @property
    def checkpoint(self) -> Path:
        return self.path.with_suffix(".partial")


def teacher_plan(node: PlannedNode) -> Plan:
    return plan_of(canonical(Graph((Node(TARGET, node.model),)).with_edge(LABEL, TARGET)), node.init)


def teacher_path(trainer: Trainer, node: PlannedNode, fold: int, seed: int) -> Path:
    settings, data, model = trainer.settings, trainer.data[fold], trainer.workshop.model(node.model)
    identity: list[object] = [
        [getattr(settings, name) for name in SETTINGS_THAT_MATTER],
        vars(settings.preparation),
        (trainer.workshop.identity(node.model), node.init, seed, settings.lr_of(model)),
        (data.labelled_fingerprint, trainer.workshop.channels, trainer.device.type),
        (__version__, torch.__version__),
    ]
    if model.reads != "pixels" and trainer.workshop.backbone:  # features are centred on the pool's mean
        identity += [trainer.workshop.backbone.spec.key, settings.backbone_precision, settings.draws]
        identity += [data.pool_fingerprint]
    return cache_entry("teachers", f"{digest(identity)}.safetensors")


def teacher_jobs(trainer: Trainer, plan: Plan, folds: Sequence[int], seed: int) -> dict[Path, TeacherJob]:
    """All that the plan needs, whether cached or not."""
    nodes = [node for node in plan.nodes.values() if node.kind == "pretrained"]
    jobs = (TeacherJob(n, fold, seed, teacher_path(trainer, n, fold, seed)) for n in nodes for fold in folds)
    return {job.path: job for job in jobs}


def pretrained_weights(trainer: Trainer, plan: Plan, fold: int, seed: int, clock: Clock) -> dict[str, State]:
    return {
        key: train_teacher(
            trainer, TeacherJob(node, fold, seed, teacher_path(trainer, node, fold, seed)), clock
        )
        for key, node in plan.nodes.items()
        if node.kind == "pretrained"
    }


def train_teacher(trainer: Trainer, job: TeacherJob, clock: Clock) -> State:
    with suppress(InputError):  # it is not cached, or is damaged
        return load_tensors(job.path)
    plan, steps = teacher_plan(job.node), trainer.settings.steps
    cohort = trainer.cohort([plan], job.fold, job.seed, steps, points=1, pretrained={})
    with suppress(InputError):  # there is no checkpoint, or another process has just finished with it
        cohort.step = int(restore(job.checkpoint, cohort.state(plan))["step"])
    with clock.holding_interrupts():
        while cohort.step < steps:
            cohort.advance(steps)
            clock.tick(lambda: save_tensors(job.checkpoint, cohort.state(plan), step=cohort.step))
    weights = copied(cohort.target_weights(plan))
    save_tensors(job.path, weights)
    job.checkpoint.unlink(missing_ok=True)
    return weights
