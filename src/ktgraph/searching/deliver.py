"""The end of a round: the finals, the verdict, then the test split, then the winner's run in `best/`."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ktgraph.analysis.intervals import Validation, interval
from ktgraph.devices.limits import using_threads
from ktgraph.engine.jobs import Job, Outcome
from ktgraph.engine.trainer import ALL_LABELS
from ktgraph.graph.files import to_dict
from ktgraph.graph.methods import fallback
from ktgraph.searching.coordinator import Coordinator, all_failed
from ktgraph.searching.finals import Finals
from ktgraph.searching.trial_files import REFIT
from ktgraph.searching.verdict import judge, validation_of
from ktgraph.store.manifests import RunManifest, StudyManifest
from ktgraph.store.records import Trial
from ktgraph.store.winners import replacing_winner, winner_of
from ktgraph.training.delivery import deliver
from ktgraph.training.lifecycle import Prepared
from ktgraph.utils.console import say
from ktgraph.utils.metrics import tally
from ktgraph.utils.text import duration


def finish_round(coordinator: Coordinator, prepared: Prepared[StudyManifest]) -> None:
    """Hold the finals, and deliver. An earlier result gives way only to one that has had finals of its own."""
    state, finals, earlier = coordinator.state, Finals(coordinator), coordinator.state.round.result
    has_news = (
        not earlier or earlier["trainings"] != state.trainings or not winner_of(coordinator.files.folder)
    )
    if has_news or (earlier and not earlier["complete"] and finals.seconds() <= coordinator.left):
        runs = finals.run()
        if not (earlier and state.has_finals) or any(trials[0].origin == "final" for trials in runs.values()):
            with using_threads(coordinator.executor.allocation.lone_threads):  # the workers are idle by now
                _conclude(coordinator, prepared, runs)
            return
    more = "--trials" if len(state.tried) >= (state.round.trials or math.inf) else None
    if coordinator.left < 2 * finals.seconds():
        more = f"--budget, of {duration(coordinator.spent + 2 * finals.seconds())} or more,"
    say(f"Round {state.round.name} is finished." + (f" A larger {more} extends it." if more else ""))


def _conclude(
    coordinator: Coordinator, prepared: Prepared[StudyManifest], runs: Mapping[str, list[Trial]]
) -> None:
    trainer, state, seeds_wanted = coordinator.trainer, coordinator.state, coordinator.finals_size.seeds
    splits, validation = trainer.splits, validation_of(trainer)
    if not any(key in state.known for key in runs):
        raise all_failed(state.searched.values())
    coordinator.progress.phase("delivering the winner")
    finalists = {key: _Finalist(coordinator, trials) for key, trials in runs.items()}
    searched = {key for key, *_ in state.searched} - state.known.keys()
    rivals = len(searched) + coordinator.stored.inherited.rivals
    predictions = {key: each.predictions for key, each in finalists.items()}
    verdict = judge(validation, predictions, state.known, rivals, fallback(bool(trainer.models.backbone)))
    for key in {verdict.best, verdict.baseline, verdict.reference or verdict.best}:
        finalists[key].test()
    entries = {key: each.entry(validation) for key, each in finalists.items()}
    seeds_held = sum(trial.origin == "final" for trial in runs[verdict.best])
    notes = _notes_on_finals(runs[verdict.best], seeds_wanted)
    delivered = _deliver(coordinator, prepared, finalists[verdict.best], notes)

    result = {
        "round": state.round.name,
        "trials": len(state.tried),
        "trainings": state.trainings,
        "seconds": coordinator.spent,
        "seeds": [each.seed for each in runs[verdict.best]],
        "last_seed": max([state.seed, *(seed for _, seed in state.finals)]),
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
    state.save_round(seconds=coordinator.spent, result=result)
    known = [trial for trial in state.ranked(state.steps) if trial.graph_key in state.known]
    coordinator.files.clear(state.graphs, spared=[*state.challenger(), *known])


class _Finalist:
    def __init__(self, coordinator: Coordinator, trials: list[Trial]) -> None:
        self._coordinator, self.trials = coordinator, trials
        self.predictions = np.stack([coordinator.files.kept(trial)[0] for trial in trials])
        self.scores = np.array([trial.score for trial in trials], float)
        # The seed nearest the mean is the one delivered, so that the reported score describes it.
        self.typical = int(np.abs(self.scores - self.scores.mean()).argmin())
        self.tested: list[Any] = []

    def test(self) -> None:
        trainer, files = self._coordinator.trainer, self._coordinator.files
        if len(trainer.splits.test):
            self.tested = [trainer.test_accuracy(files.kept(trial)[1]) for trial in self.trials]

    def entry(self, validation: Validation) -> dict[str, Any]:
        state, key = self._coordinator.state, self.trials[0].graph_key
        right, classes = self.predictions == validation.truth, self._coordinator.trainer.splits.classes
        return {
            "graph_key": key,
            "method": state.known.get(key),
            "score": float(self.scores.mean()),
            "interval": list(interval(validation, right)),
            "val_accuracy": float(right.mean()),
            "test_accuracy": float(np.mean(self.tested)) if self.tested else None,
            "seeds": len(self.trials),
            "graph": to_dict(state.graphs[key]),
            "recall": tally(classes, validation.truth, self.predictions[self.typical])["recall"],
        }


def _deliver(
    coordinator: Coordinator, prepared: Prepared[StudyManifest], winner: _Finalist, notes: list[str]
) -> dict[str, Any]:
    state, files, trial = coordinator.state, coordinator.files, winner.trials[winner.typical]
    graph, allocation = state.graphs[trial.graph_key], coordinator.executor.allocation
    predicted, weights = files.kept(trial)
    outcome = Outcome(predicted, state.records.detail(trial.id, "history"), trial.seconds, 0, False, weights)
    fold, tested = 0, winner.tested[winner.typical] if winner.tested else None
    if labels := prepared.splits.all_labels:
        job = Job(
            [graph], [files.checkpoint(trial, REFIT)], trial.seed, trial.steps, trial.steps, [ALL_LABELS]
        )
        note = "Training again on all labels did not finish, so the model is one of those that were scored."
        if refit := coordinator.alone(job):
            fold, outcome, tested = ALL_LABELS, replace(refit, predictions=predicted), None
            note = f"The delivered model was then trained again on all {len(labels.labelled):,} labels."
            note += " The scores were measured before that."
        notes = [*notes, note]
    own: Any = {"graph_key": trial.graph_key, "round": state.round.name, "has_outdated_ema": False}
    threads = allocation.lone_threads if fold == ALL_LABELS else allocation.threads
    settings = replace(prepared.setup.settings, seed=trial.seed)
    manifest = RunManifest(**dict(prepared.manifest.changed(threads=threads, settings=settings)) | own)
    with replacing_winner(files.folder) as folder:
        backbone = prepared.setup.backbone
        result = deliver(folder, coordinator.trainer, backbone, graph, outcome, manifest, fold, notes, tested)
    return result | {"on_all_labels": fold == ALL_LABELS}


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
