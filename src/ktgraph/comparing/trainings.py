"""Training the graphs of one split in cohorts, and scoring them."""

import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ktgraph.comparing.ledger import Ledger
from ktgraph.comparing.opening import Opened
from ktgraph.console import progress, say
from ktgraph.graph import Graph
from ktgraph.metrics import accuracy, score
from ktgraph.searching.executors import Executor, Finished, open_executor
from ktgraph.searching.pace import Pace
from ktgraph.searching.packing import divide, pack
from ktgraph.training import preparing
from ktgraph.training.checkpoints import saved_step
from ktgraph.training.clock import Clock
from ktgraph.training.jobs import Job, Outcome
from ktgraph.training.plan import plan_of
from ktgraph.training.trainer import Trainer

LOOK_EVERY = 5.0  # seconds, at the checkpoints


def train_split(
    opened: Opened,
    ledger: Ledger,
    labels: int | None,
    shift: int,
    graphs: Mapping[str, Graph],
    placement: Mapping[str, Any],
) -> None:
    """`graphs` are by identity, and `placement` has the options `workers` and `ray`."""
    due = {ledger.checkpoint(labels, shift, key): key for key in graphs if ledger.is_due(labels, shift, key)}
    if not due:
        return
    workshop, settings = opened.workshop, opened.workshop.settings
    splits = preparing.split(opened.data_for(labels, shift), workshop, None)
    ledger.enter(labels, shift, splits)
    clock = Clock(settings.checkpoint_every)
    trainer = preparing.open_trainer(workshop, splits, clock)
    forms, pace = [graphs[key] for key in due.values()], Pace(workshop, 1, len(splits.val))
    job = Job(forms, list(due), settings.seed + shift, settings.steps, settings.steps, [0])
    seconds = pace.cohort(forms, job.steps) if len(forms) > 1 else 0.0  # workers cannot share one graph

    with open_executor(trainer, clock, seconds=seconds, **placement) as executor:
        workers = f" on {executor.crew.workers} workers" * (executor.crew.workers > 1)
        say(f"{len(splits.labelled):,} labels, seed {job.seed}: {len(due)} to train{workers}")
        with progress("Steps of all graphs", len(due) * job.steps) as advance:
            ended: set[Path] = set()
            clock.on_tick = _follower(job, ended, advance)
            for finished in executor.run(_cohorts(executor, job, pace), alone=len(due) == 1):
                keys = [due[path] for path in finished.job.checkpoints]
                ledger.record(labels, shift, dict(zip(keys, _trainings(trainer, finished), strict=True)))
                ended.update(finished.job.checkpoints)


def _cohorts(executor: Executor, job: Job, pace: Pace) -> list[Job]:
    packed = pack(pace.workshop, list(map(plan_of, job.graphs)), executor.crew.sharers)
    parts = divide(packed, lambda place: pace.nominal(job.graphs[place], job.steps), executor.crew.workers)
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
    return [_scored(trainer, outcome) for outcome in finished.outcomes]


def _scored(trainer: Trainer, outcome: Outcome) -> dict[str, Any]:
    if outcome.diverged:
        return {"state": "diverged", "seconds": outcome.seconds}
    splits = trainer.splits
    truth = splits.labels[splits.val]
    tested = trainer.predict(outcome.weights, 0, splits.test, "fp32")  # as `train` does
    return {
        "state": "complete",
        "seconds": outcome.seconds,
        "score": score(trainer.settings.metric, truth, outcome.predictions),
        "val_accuracy": accuracy(truth, outcome.predictions),
        "test_accuracy": accuracy(splits.labels[splits.test], tested),
    }
