"""The end of a round: the verdict, then the test split, then the winner's run in `best/`."""

import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ktgraph.analysis.intervals import Validation, interval
from ktgraph.errors import InputError
from ktgraph.graph_file import to_dict
from ktgraph.metrics import accuracy, class_notes, tally
from ktgraph.records import Trial
from ktgraph.searching.coordinator import Coordinator
from ktgraph.searching.ledger import CHECKPOINTS
from ktgraph.searching.verdict import judge
from ktgraph.training.clock import OutOfTime
from ktgraph.training.delivery import closed_gates, deliver
from ktgraph.training.jobs import Job, Outcome, run_job
from ktgraph.training.run import BEST
from ktgraph.training.trainer import ALL_LABELS, Trainer

PREVIOUS = "previous-best"


def validation_of(trainer: Trainer) -> Validation:
    splits = trainer.splits
    return Validation(
        trainer.settings.metric, splits.labels[splits.validated], splits.groups[splits.validated]
    )


def close_round(
    coordinator: Coordinator, runs: Mapping[str, list[Trial]], manifest: Mapping[str, Any], seeds_wanted: int
) -> None:
    trainer, ledger, book = coordinator.trainer, coordinator.ledger, coordinator.book
    splits, validation = trainer.splits, validation_of(trainer)
    if not any(key in book.known for key in runs):
        causes = sorted({trial.error for trial in book.trials.values() if trial.error})
        raise InputError(
            f"every known method failed ({', '.join(causes)}). Start a new --out with a lower --lr if they "
            "diverged, or a smaller --batch-size if memory ran out."
        )
    coordinator.display.phase("delivering the winner")
    predictions = {key: np.stack([ledger.kept(trial)[0] for trial in trials]) for key, trials in runs.items()}
    rivals = len({key for key, _ in book.trials} - book.known.keys())
    verdict = judge(validation, predictions, book.known, rivals)

    # The seed nearest the mean is delivered, so that the reported score describes it.
    entries, typical, tested = {}, {}, {}
    for key, trials in runs.items():
        scores = np.array([trial.score for trial in trials], float)
        typical[key] = int(np.abs(scores - scores.mean()).argmin())
        if len(splits.test) and key in (verdict.best, verdict.baseline, verdict.reference):
            tested[key] = [_test_accuracy(trainer, ledger.kept(trial)[1], 0) for trial in trials]
        entries[key] = {
            "graph_key": key,
            "method": book.known.get(key),
            "score": float(scores.mean()),
            "interval": list(interval(validation, predictions[key] == validation.truth)),
            "val_accuracy": float((predictions[key] == validation.truth).mean()),
            "test_accuracy": float(np.mean(tested[key])) if key in tested else None,
            "seeds": len(trials),
            "graph": to_dict(book.graphs[key]),
            "recall": tally(splits.classes, validation.truth, predictions[key][typical[key]])["recall"],
        }

    trial = runs[verdict.best][typical[verdict.best]]
    predicted, weights = ledger.kept(trial)
    fold, history = 0, ledger.records.detail(trial.id, "history")
    notes = _notes_on_finals(runs[verdict.best], seeds_wanted) + class_notes(
        splits.classes, validation.truth, predicted
    )
    test_accuracy = tested[verdict.best][typical[verdict.best]] if tested else None
    if splits.all_labels:
        if refit := _on_all_labels(coordinator, trial):
            fold, weights, history = ALL_LABELS, refit.weights, refit.history
            test_accuracy = _test_accuracy(trainer, weights, fold)
            notes.append(
                f"The delivered model was then trained again on all {len(splits.all_labels.labelled):,} labels. "
                "The scores were measured before that."
            )
        else:
            notes.append(
                "Training again on all labels did not finish, so the model is one of those that were scored."
            )
    counts = tally(splits.classes, validation.truth, predicted)
    run_result = {
        "graph_key": verdict.best,
        "steps": book.steps,
        "resumed_from_step": 0,
        "metric": validation.metric,
        "score": trial.score,
        "val_accuracy": accuracy(validation.truth, predicted),
        "test_accuracy": test_accuracy,
        "train_seconds": trial.seconds,
        **counts,
        "notes": notes + closed_gates(history),
        "data": splits.summary(),
    }
    staged = ledger.folder / f".{BEST}"
    shutil.rmtree(staged, ignore_errors=True)
    run_manifest = {
        name: value for name, value in manifest.items() if name not in ("search", "known_methods")
    }
    run_manifest |= {"graph_key": verdict.best, "settings": {**manifest["settings"], "seed": trial.seed}}
    run_result = deliver(
        staged, trainer, book.graphs[verdict.best], weights, fold, history, run_manifest, run_result
    )
    _install(staged, ledger.folder)

    result = {
        "round": book.round,
        "trials": len(book.tried),
        "trainings": sum(each.round == book.round for each in book.trials.values()),
        "seconds": coordinator.spent,
        "seeds": [each.seed for each in runs[verdict.best]],
        "metric": validation.metric,
        "validation": {"images": len(validation.truth), "folds": len(splits.folds)},
        "verdict": verdict.sentence,
        "gain": verdict.gain,
        "notes": run_result["notes"],
        "best": entries[verdict.best] | {"confusion": counts["confusion"]},
        "baseline": entries[verdict.baseline],
        "supervised": entries[verdict.reference] if verdict.reference else None,
        "finalists": sorted(entries.values(), key=lambda entry: -entry["score"]),
        "model": run_result["model"],
        "data": splits.summary(),
    }
    ledger.save_round(seconds=coordinator.spent, result=result)
    full = book.ranked(book.steps)
    leader = [each for each in book.in_space(full) if each.graph_key not in book.known][:1]
    ledger.tidy([*leader, *(each for each in full if each.graph_key in book.known)])


def _test_accuracy(trainer: Trainer, weights: Mapping[str, Any], fold: int) -> Any:
    test = trainer.splits.test
    return accuracy(
        trainer.splits.labels[test], trainer.predict(weights, fold, test, trainer.settings.precision)
    )


def _on_all_labels(coordinator: Coordinator, trial: Trial) -> Outcome | None:
    checkpoint = (
        coordinator.ledger.folder / CHECKPOINTS / f"all-labels-{coordinator.ledger.checkpoint(trial).name}"
    )
    graph = coordinator.book.graphs[trial.graph_key]
    job = Job([graph], [checkpoint], trial.seed, trial.steps, trial.steps, [ALL_LABELS])
    with suppress(OutOfTime):
        (outcome,) = run_job(coordinator.trainer, job, coordinator.clock)
        return None if outcome.diverged else outcome
    return None


def _notes_on_finals(trials: list[Trial], seeds_wanted: int) -> list[str]:
    if trials[0].origin != "final":
        why = "The budget ran out before the finals" if seeds_wanted else "There were no finals"
        return [f"{why}, so these scores also chose the winner and are likely too high."]
    notes = [f"The budget held {len(trials)} of the finals' {seeds_wanted} seeds."] * (
        len(trials) < seeds_wanted
    )
    return notes + ["With one seed, the intervals cover the choice of validation images only."] * (
        len(trials) == 1
    )


def _install(staged: Path, study: Path) -> None:
    """The earlier winner is kept. Between the two renames there is no `best/`, but never half of one."""
    if (study / BEST).exists():
        shutil.rmtree(study / PREVIOUS, ignore_errors=True)
        (study / BEST).rename(study / PREVIOUS)
    staged.rename(study / BEST)
