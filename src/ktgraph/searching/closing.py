"""The end of a round: the verdict, then the test split, then the winner's run in `best/`."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ktgraph.analysis.intervals import Validation, interval
from ktgraph.errors import InputError
from ktgraph.graph_file import to_dict
from ktgraph.methods import fallback
from ktgraph.metrics import accuracy, tally
from ktgraph.records import Trial
from ktgraph.searching.coordinator import DIVERGED, Coordinator
from ktgraph.searching.inheriting import inherited_rivals
from ktgraph.searching.ledger import CHECKPOINTS
from ktgraph.searching.verdict import judge
from ktgraph.training.delivery import deliver
from ktgraph.training.jobs import Job, Outcome
from ktgraph.training.trainer import ALL_LABELS, Trainer
from ktgraph.winners import BEST, install, staging


def validation_of(trainer: Trainer) -> Validation:
    splits = trainer.splits
    return Validation(
        trainer.settings.metric, splits.labels[splits.validated], splits.groups[splits.validated]
    )


def all_failed(trials: Iterable[Trial]) -> InputError:
    causes = Counter(trial.error for trial in trials if trial.error)
    advice = (
        "Start a new --out with a lower --lr."
        if causes.keys() == {DIVERGED}
        else "Run the command again once that is put right. A new --out with a smaller --batch-size needs less memory."
    )
    return InputError(
        f"every known method failed: {'; '.join(cause for cause, _ in causes.most_common(3))}. {advice}"
    )


def close_round(
    coordinator: Coordinator, runs: Mapping[str, list[Trial]], manifest: Mapping[str, Any], seeds_wanted: int
) -> None:
    trainer, ledger, book = coordinator.trainer, coordinator.ledger, coordinator.book
    splits, validation = trainer.splits, validation_of(trainer)
    if not any(key in book.known for key in runs):
        raise all_failed(book.every.values())
    coordinator.display.phase("delivering the winner")
    finalists = {key: _Finalist(coordinator, trials) for key, trials in runs.items()}
    rivals = len({key for key, *_ in book.every} - book.known.keys()) + inherited_rivals(manifest["search"])
    verdict = judge(
        validation,
        {key: each.predictions for key, each in finalists.items()},
        book.known,
        rivals,
        fallback(bool(trainer.workshop.backbone)),
    )
    for key in {verdict.best, verdict.baseline, verdict.reference or verdict.best}:
        finalists[key].test()
    entries = {key: each.entry(validation) for key, each in finalists.items()}
    seeds_held = sum(trial.origin == "final" for trial in runs[verdict.best])
    notes = _notes_on_finals(runs[verdict.best], seeds_wanted)
    delivered = _deliver(coordinator, finalists[verdict.best], manifest, notes)

    result = {
        "round": book.round,
        "trials": len(book.tried),
        "trainings": book.trainings,
        "seconds": coordinator.spent,
        "seeds": [each.seed for each in runs[verdict.best]],
        "last_seed": max([book.seed, *(seed for _, seed in ledger.finals)]),
        "complete": seeds_held == seeds_wanted and (delivered["on_all_labels"] or not splits.all_labels),
        "metric": validation.metric,
        "validation": {"images": len(validation.truth), "folds": len(splits.folds)},
        "verdict": verdict.sentence,
        "gain": verdict.gain,
        "best": entries[verdict.best] | {"confusion": delivered["confusion"]},
        "baseline": entries[verdict.baseline],
        "supervised": entries[verdict.reference] if verdict.reference else None,
        "finalists": sorted(entries.values(), key=lambda entry: -entry["score"]),
        **{name: delivered[name] for name in ("notes", "model", "data")},
    }
    ledger.save_round(seconds=coordinator.spent, result=result)
    ledger.tidy(
        [*book.challenger(), *(each for each in book.ranked(book.steps) if each.graph_key in book.known)]
    )


class _Finalist:
    def __init__(self, coordinator: Coordinator, trials: list[Trial]) -> None:
        self._coordinator, self.trials = coordinator, trials
        self.predictions = np.stack([coordinator.ledger.kept(trial)[0] for trial in trials])
        self.scores = np.array([trial.score for trial in trials], float)
        # The seed nearest the mean is the one delivered, so that the reported score describes it.
        self.typical = int(np.abs(self.scores - self.scores.mean()).argmin())
        self.tested: list[float] = []

    def test(self) -> None:
        trainer, ledger = self._coordinator.trainer, self._coordinator.ledger
        if len(trainer.splits.test):
            self.tested = [_test_accuracy(trainer, ledger.kept(trial)[1], 0) for trial in self.trials]

    def entry(self, validation: Validation) -> dict[str, Any]:
        book, key = self._coordinator.book, self.trials[0].graph_key
        right, classes = self.predictions == validation.truth, self._coordinator.trainer.splits.classes
        return {
            "graph_key": key,
            "method": book.known.get(key),
            "score": float(self.scores.mean()),
            "interval": list(interval(validation, right)),
            "val_accuracy": float(right.mean()),
            "test_accuracy": float(np.mean(self.tested)) if self.tested else None,
            "seeds": len(self.trials),
            "graph": to_dict(book.graphs[key]),
            "recall": tally(classes, validation.truth, self.predictions[self.typical])["recall"],
        }


def _deliver(
    coordinator: Coordinator, winner: _Finalist, manifest: Mapping[str, Any], notes: list[str]
) -> dict[str, Any]:
    trainer, ledger, trial = coordinator.trainer, coordinator.ledger, winner.trials[winner.typical]
    predicted, weights = ledger.kept(trial)
    outcome = Outcome(predicted, ledger.records.detail(trial.id, "history"), trial.seconds, 0, False, weights)
    fold, test_accuracy = 0, winner.tested[winner.typical] if winner.tested else None
    if labels := trainer.splits.all_labels:
        if refit := _on_all_labels(coordinator, trial):
            fold, outcome = ALL_LABELS, replace(refit, predictions=predicted)
            test_accuracy = _test_accuracy(trainer, outcome.weights, fold)
            note = (
                f"The delivered model was then trained again on all {len(labels.labelled):,} labels. "
                "The scores were measured before that."
            )
        else:
            note = (
                "Training again on all labels did not finish, so the model is one of those that were scored."
            )
        notes = [*notes, note]
    crew = coordinator.executor.crew
    run_manifest = {name: v for name, v in manifest.items() if name not in ("search", "known_methods")}
    run_manifest |= {
        "round": coordinator.book.round,
        "threads": crew.lone_threads if fold == ALL_LABELS else crew.threads,
        "settings": {**manifest["settings"], "seed": trial.seed},
    }
    graph = coordinator.book.graphs[trial.graph_key]
    with staging(ledger.folder / BEST) as staged:
        result = deliver(staged, trainer, graph, outcome, fold, run_manifest, test_accuracy, notes)
        install(ledger.folder, staged)
    return result | {"on_all_labels": fold == ALL_LABELS}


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
    return coordinator.alone(Job([graph], [checkpoint], trial.seed, trial.steps, trial.steps, [ALL_LABELS]))


def _notes_on_finals(trials: list[Trial], seeds_wanted: int) -> list[str]:
    if trials[0].origin != "final":
        why = "The budget ran out before the finals" if seeds_wanted else "There were no finals"
        return [f"{why}, so these scores also chose the winner and are likely too high."]
    notes = []
    if len(trials) < seeds_wanted:
        notes.append(f"The budget held {len(trials)} of the finals' {seeds_wanted} seeds.")
    if len(trials) == 1:
        notes.append("With one seed, the intervals cover the choice of validation images only.")
    return notes
