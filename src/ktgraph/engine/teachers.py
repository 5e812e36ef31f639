"""Pretrained nodes: trained once on a fold's labelled images, then reused from the cache."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import torch

from ktgraph import __version__
from ktgraph.devices.limits import using_free_cores
from ktgraph.engine.clock import Clock
from ktgraph.engine.plan import Plan, PlannedNode, merge, plan_of
from ktgraph.engine.trainer import Trainer
from ktgraph.graph.canonical import canonical
from ktgraph.graph.graph import LABEL, Graph
from ktgraph.graph.nodes import TARGET, Network
from ktgraph.models.weights import State, copied, load_tensors, restore, save_tensors
from ktgraph.store.cache import cache_entry
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest

# Every other setting is part of a teacher's name in the cache, so a new one can never meet a stale teacher.
SEARCH_SETTINGS = {
    "model",
    "aux_models",
    "methods",
    "cross_validate",
    "ema",
    "lr",
    "seed",
    "checkpoint_every",
    "max_latency",
    "max_size",
    "target_backbones",
    "has_blended_target",
    "predicts_fast",
}
POOL_SETTINGS = {"backbone", "backbone_precision", "image_size", "draws", "pool_size", "pool_ratio", "layers"}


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
    alone = Graph((replace(Network(**vars(node.node)), name=TARGET),))
    return plan_of(canonical(alone.with_edge(LABEL, TARGET)), node.init)


def teacher_path(trainer: Trainer, node: PlannedNode, fold: int, seed: int) -> Path:
    trainer, fold = trainer.at(fold)
    settings, model = trainer.settings, trainer.models.model(node.model)
    labelled, pool = trainer.data[fold].fingerprints
    identity: list[object] = [
        {name: v for name, v in asdict(settings).items() if name not in SEARCH_SETTINGS | POOL_SETTINGS},
        (trainer.models.identity(node.model), node.init, node.node.extras, seed, settings.lr_of(model)),
        (labelled, repr(trainer.models.input(node.model, node.reads)), __version__, torch.__version__),
    ]
    if model.is_head:  # features are centred on the pool's mean
        identity += [settings.backbone_precision, settings.draws, pool]
    return cache_entry("teachers", f"{digest(identity)}.safetensors")


def teacher_jobs(
    trainer: Trainer, graphs: Iterable[Graph], folds: Sequence[int], seed: int
) -> list[TeacherJob]:
    """All that the graphs need, whether cached or not."""
    nodes = merge(map(plan_of, graphs)).pretrained
    return [TeacherJob(n, fold, seed, teacher_path(trainer, n, fold, seed)) for n in nodes for fold in folds]


def train_teacher(trainer: Trainer, job: TeacherJob, clock: Clock) -> State:
    with suppress(InputError):  # it is not cached, or is damaged
        return load_tensors(job.path)
    plan, steps = teacher_plan(job.node), trainer.settings.steps
    task, fold = trainer.at(job.fold)
    cohort = task.cohort([plan], fold, job.seed, steps, points=1, pretrained={})
    with suppress(InputError):  # there is no checkpoint, or another process has just finished with it
        cohort.step = int(restore(job.checkpoint, cohort.state(plan))["step"])
    with (
        clock.holding_interrupts(),
        using_free_cores(trainer.costs.threads(plan), is_fixed=clock.fixes_threads) as adjust,
    ):
        while cohort.step < steps:
            cohort.advance(steps)
            adjust()
            clock.tick(lambda: save_tensors(job.checkpoint, cohort.state(plan), step=cohort.step))
    weights = copied(cohort.target_weights(plan))
    save_tensors(job.path, weights)
    job.checkpoint.unlink(missing_ok=True)
    return weights
