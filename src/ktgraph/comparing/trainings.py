"""Training the graphs of one split in cohorts, and scoring them."""

from collections.abc import Mapping, Sequence
from typing import Any

from ktgraph.comparing.ledger import Ledger
from ktgraph.comparing.opening import Opened
from ktgraph.console import progress
from ktgraph.errors import InputError
from ktgraph.graph import Graph
from ktgraph.metrics import accuracy, score
from ktgraph.searching.packing import pack
from ktgraph.training import preparing
from ktgraph.training.clock import Clock
from ktgraph.training.cohort import Cohort
from ktgraph.training.jobs import Job, Outcome, run_job
from ktgraph.training.plan import plan_of
from ktgraph.training.trainer import Trainer


def train_split(
    opened: Opened, ledger: Ledger, labels: int | None, shift: int, graphs: Mapping[str, Graph]
) -> None:
    """`graphs` are by identity."""
    if not (waiting := [key for key in graphs if ledger.is_due(labels, shift, key)]):
        return
    workshop, settings = opened.workshop, opened.workshop.settings
    splits = preparing.split(opened.data_for(labels, shift), workshop, None)
    ledger.enter(labels, shift, splits)
    clock = Clock(settings.checkpoint_every)
    trainer = preparing.open_trainer(workshop, splits, clock)
    seed = settings.seed + shift

    def train(keys: Sequence[str]) -> None:
        checkpoints = [ledger.checkpoint(labels, shift, key) for key in keys]
        job = Job([graphs[key] for key in keys], checkpoints, seed, settings.steps, settings.steps, [0])
        title = f"{len(splits.labelled):,} labels, seed {seed}, {len(keys)} graph{'s' * (len(keys) > 1)}"
        try:
            outcomes = _run(trainer, job, clock, title)
        except (InputError, OSError):
            raise
        except Exception as error:  # a user's part, or too little memory
            failure = f"{type(error).__name__}: {error}".splitlines()[0]
        else:
            ledger.record(
                labels, shift, {k: _scored(trainer, o) for k, o in zip(keys, outcomes, strict=True)}
            )
            return
        if len(keys) == 1:
            ledger.record(labels, shift, {keys[0]: {"state": "failed", "error": failure}})
        else:
            train(keys[: len(keys) // 2])
            train(keys[len(keys) // 2 :])

    for members in pack(workshop, [plan_of(graphs[key]) for key in waiting]):
        train([waiting[place] for place in members])


def _run(trainer: Trainer, job: Job, clock: Clock, title: str) -> list[Outcome]:
    shown = 0

    def watch(cohort: Cohort) -> None:
        nonlocal shown
        advance(cohort.step - shown)
        shown = cohort.step

    with progress(title, job.steps) as advance:
        return run_job(trainer, job, clock, watch)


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
