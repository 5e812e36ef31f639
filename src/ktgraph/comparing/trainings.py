"""Training the graphs of one split in cohorts, and scoring them."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ktgraph.comparing.plan import ComparisonPlan
from ktgraph.comparing.scores import Scores
from ktgraph.engine.clock import Clock
from ktgraph.engine.jobs import Job, Outcome
from ktgraph.engine.plan import plan_of
from ktgraph.engine.targets import targets_of
from ktgraph.engine.trainer import Trainer
from ktgraph.execution.executor import Executor, Finished
from ktgraph.execution.pace import Pace
from ktgraph.execution.packing import divide, pack
from ktgraph.execution.placement import open_executor
from ktgraph.graph.graph import Graph
from ktgraph.models.weights import saved_step
from ktgraph.training.assembly import accuracy_on_test
from ktgraph.training.preparing import open_trainer, split
from ktgraph.utils.console import progress, say
from ktgraph.utils.metrics import accuracy

LOOK_EVERY = 5.0  # seconds, at the checkpoints


def train_split(
    plan: ComparisonPlan, scores: Scores, labels: int | None, shift: int, graphs: Mapping[str, Graph]
) -> None:
    """`graphs` are by `content_key`."""
    due = {scores.checkpoint(labels, shift, key): key for key in graphs if scores.is_due(labels, shift, key)}
    if not due:
        return
    settings, splits = plan.setup.settings, split(plan.data_for(labels, shift), plan.setup)
    scores.enter(labels, shift, splits)
    clock = Clock(settings.checkpoint_every)
    trainer = open_trainer(plan.setup, splits, clock)
    forms, pace = [graphs[key] for key in due.values()], Pace.of(trainer)
    job = Job(forms, list(due), settings.seed + shift, settings.steps, settings.steps)
    seconds = pace.cohort(forms, job.steps) if len(forms) > 1 else 0.0  # workers cannot share one graph

    with open_executor(trainer, clock, plan.placement, seconds) as executor:
        workers = f" on {executor.allocation.workers} workers" * (executor.allocation.workers > 1)
        say(f"{len(splits.labelled):,} labels, seed {job.seed}: {len(due)} to train{workers}")
        with progress("Steps of all graphs", len(due) * job.steps) as advance:
            ended: set[Path] = set()
            clock.on_tick = _follower(job, ended, advance)
            for finished in executor.run(_cohorts(executor, job, pace), alone=len(due) == 1):
                keys = [due[path] for path in finished.job.checkpoints]
                scores.record(labels, shift, dict(zip(keys, _trainings(trainer, finished), strict=True)))
                ended.update(finished.job.checkpoints)


def _cohorts(executor: Executor, job: Job, pace: Pace) -> list[Job]:
    packed = pack(pace.costs, list(map(plan_of, job.graphs)), executor.allocation.sharers)
    parts = divide(
        packed, lambda place: pace.nominal(job.graphs[place], job.steps), executor.allocation.workers
    )
    return list(map(job.part, parts))


def _follower(job: Job, ended: set[Path], advance: Callable[[int], None]) -> Callable[[], None]:
    """Workers say nothing until a cohort ends, so progress is read from the checkpoints."""
    shown, looked = 0, time.monotonic()

    def follow() -> None:
        nonlocal shown, looked
        if time.monotonic() - looked > LOOK_EVERY:
            steps = sum(job.steps if path in ended else saved_step(path) for path in job.checkpoints)
            advance(steps - shown)
            shown, looked = steps, time.monotonic()

    return follow


def _trainings(trainer: Trainer, finished: Finished) -> Sequence[dict[str, Any]]:
    if finished.error:
        return [{"state": "failed", "error": finished.error}] * len(finished.job.graphs)
    return [_scored(trainer, *pair) for pair in zip(finished.job.graphs, finished.outcomes, strict=True)]


def _scored(trainer: Trainer, graph: Graph, outcome: Outcome) -> dict[str, Any]:
    if outcome.diverged:
        return {"state": "diverged", "seconds": outcome.seconds}
    return {
        "state": "complete",
        "seconds": outcome.seconds,
        "score": trainer.validation.score(outcome.answers.predictions),
        "val_accuracy": accuracy(trainer.splits.labels[trainer.splits.val], outcome.answers.predictions),
        "test_accuracy": accuracy_on_test(trainer, targets_of(graph, outcome.weights)),
    }
