"""The end of a round: the finals, the bet and the verdict, then the test split, then the winner's run in `best/`."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ktgraph.analysis.bets import place_bet
from ktgraph.analysis.priors import prior_of
from ktgraph.devices.limits import using_threads
from ktgraph.engine.jobs import Job, Outcome
from ktgraph.engine.targets import targets_of
from ktgraph.engine.trainer import ALL_LABELS
from ktgraph.graph.files import to_dict
from ktgraph.models.weights import State
from ktgraph.searching.coordinator import Coordinator, all_failed
from ktgraph.searching.finalists import Choice, Finalist, by_task
from ktgraph.searching.finals import Finals
from ktgraph.searching.trial_files import REFIT
from ktgraph.searching.verdict import judge
from ktgraph.store.manifests import RunManifest, StudyManifest
from ktgraph.store.priors import PRIOR
from ktgraph.store.records import Trial
from ktgraph.store.winners import replacing_winner, winner_of
from ktgraph.training.delivery import Winner, deliver
from ktgraph.training.lifecycle import Prepared
from ktgraph.training.limits import most_members
from ktgraph.utils.console import say
from ktgraph.utils.text import duration

MOST_MEMBERS = 5  # of a blend
FROM_THE_RUN = (
    "mistakes",
    "suspect_labels",
    "groups",
    "unknown_images",
    "notes",
    "model",
    "data",
    "finished",
)


def finish_round(coordinator: Coordinator, prepared: Prepared[StudyManifest]) -> None:
    """Hold the finals, and deliver. An earlier result gives way only to one that has had finals of its own."""
    state, finals, earlier = coordinator.state, Finals(coordinator), coordinator.state.round.result
    has_news = (
        not earlier or earlier["trainings"] != state.trainings or not winner_of(coordinator.files.folder)
    )
    if has_news or (earlier and not earlier["complete"] and finals.seconds() <= coordinator.left):
        runs = finals.run()
        to_beat = earlier or winner_of(coordinator.files.folder)
        if not (to_beat and state.has_finals) or any(trials[0].origin == "final" for trials in runs.values()):
            with using_threads(coordinator.executor.allocation.lone_threads):  # the workers are idle by now
                _conclude(coordinator, prepared, runs)
            return
    more = "--trials" if len(state.tried) >= (state.round.trials or math.inf) else None
    if coordinator.left < 2 * finals.seconds():
        more = f"--budget, of {duration(coordinator.spent + 2 * finals.seconds())} or more,"
    outcome = "is finished" if earlier else "had no time for its finals, so the earlier model stays"
    say(f"Round {state.round.name} {outcome}." + (f" A larger {more} extends it." if more else ""))


def _conclude(
    coordinator: Coordinator, prepared: Prepared[StudyManifest], runs: Mapping[str, list[Trial]]
) -> None:
    trainer, state, seeds_wanted = coordinator.trainer, coordinator.state, coordinator.finals_size.seeds
    splits, validation = trainer.splits, trainer.validation
    if not any(key in state.known for key in runs):
        raise all_failed(state.searched.values())
    coordinator.progress.phase("delivering the winner")
    finalists = {key: Finalist(coordinator, trials) for key, trials in runs.items()}
    right = {key: each.right for key, each in finalists.items()}
    bet = place_bet(
        validation,
        {key: each.merits for key, each in finalists.items()},
        right,
        coordinator.stored.belief,
        state.known,
        [key for key, each in finalists.items() if each.is_blendable],
        int(min(MOST_MEMBERS, most_members(prepared.setup))) or 1,
    )
    winner = Choice([finalists[key] for key in bet.shares], bet)
    rivals = (
        len({key for key, *_ in state.searched} - state.known.keys()) + coordinator.stored.inherited.rivals
    )
    rivals += coordinator.stored.belief.rivals
    verdict = judge(validation, right, state.known, rivals, bet, winner.in_words)
    compared = [finalists[key] for key in dict.fromkeys(filter(None, (verdict.baseline, verdict.reference)))]
    delivered = _deliver(coordinator, prepared, winner, compared)
    entries, lead = {key: each.entry() for key, each in finalists.items()}, winner.members[0].trials
    result = {
        "round": state.round.name,
        "trials": len(state.tried),
        "trainings": state.trainings,
        "seconds": coordinator.spent,
        "seeds": [each.seed for each in lead],
        "last_seed": max([state.seed, *(seed for _, seed in state.finals)]),
        "complete": sum(trial.origin == "final" for trial in lead) == seeds_wanted
        and (delivered["on_all_labels"] or not splits.all_labels),
        "metric": validation.metric,
        "validation": {"images": len(validation.truth), "folds": len(splits.folds)},
        "verdict": verdict.sentence,
        "gain": verdict.gain,
        "best": winner.entry()
        | {name: delivered[name] for name in ("test_accuracy", "recall", "confusion", "confusions")},
        # These stand beside the delivered model, so they have its labels.
        "baseline": compared[0].entry(on_own_labels=True),
        "supervised": compared[-1].entry(on_own_labels=True) if verdict.reference else None,
        "finalists": sorted(entries.values(), key=lambda entry: -entry["score"]),
        **{name: delivered[name] for name in FROM_THE_RUN},
    }
    if data_sets := coordinator.stored.data_sets:
        shown = {"best": winner.members[0], "baseline": compared[0], "supervised": compared[-1]}
        result["tasks"] = by_task(data_sets, shown)
        prior_of(coordinator.files.folder).write(coordinator.files.folder / PRIOR)
    state.save_round(seconds=coordinator.spent, result=result)
    known = [trial for trial in state.ranked(state.steps) if trial.graph_key in state.known]
    coordinator.files.clear(state.graphs, spared=[*state.challenger(), *known])


def _deliver(
    coordinator: Coordinator, prepared: Prepared[StudyManifest], choice: Choice, compared: Sequence[Finalist]
) -> dict[str, Any]:
    """It also has the `compared` finalists tested."""
    state, files, trainer = coordinator.state, coordinator.files, coordinator.trainer
    trials, allocation = (
        [each.trials[choice.seed] for each in choice.members],
        coordinator.executor.allocation,
    )
    notes = _notes_on_finals(
        choice.members[0].trials, coordinator.finals_size.seeds, is_solved=state.is_solved
    )
    if choice.flattery >= 0.001:
        notes.append(
            f"The delivered model's score is {100 * choice.flattery:.1f} points under what was measured, to allow "
            "for its having been chosen on the same images."
        )
    scored = {trial.graph_key: files.kept(trial)[1] for trial in trials}
    again, more_notes = _on_all_labels(coordinator, trials, [each.trials[choice.seed] for each in compared])
    fold, weights = (ALL_LABELS, again) if again else (0, scored)
    for finalist in compared:
        finalist.test(again.get(finalist.key))
    graphs, first = [state.graphs[key] for key in choice.shares], trials[0]
    shares = choice.shares.items()
    targets, scored_targets = (
        [each for key, share in shares for each in targets_of(state.graphs[key], kept[key], share)]
        for kept in (weights, scored)
    )
    history = state.records.detail(first.id, "history")
    outcome = Outcome(
        choice.answers[choice.seed], history, sum(trial.seconds for trial in trials), 0, False, {}
    )
    own: Any = {"graph_key": first.graph_key, "round": state.round.name, "has_outdated_ema": False}
    threads = allocation.lone_threads if fold == ALL_LABELS else allocation.threads
    settings = replace(prepared.setup.settings, seed=first.seed)
    manifest = RunManifest(**dict(prepared.manifest.changed(threads=threads, settings=settings)) | own)
    members = [
        {"graph_key": key, "weight": share, "graph": to_dict(state.graphs[key])} for key, share in shares
    ]
    more = {"members": members, "on_all_labels": fold == ALL_LABELS} | (
        {} if coordinator.stored.data_sets else {"score": choice.entry()["score"]}
    )
    with replacing_winner(files.folder) as folder:
        winner = Winner(graphs, targets, outcome, fold, scored_targets)
        return deliver(
            folder, trainer, prepared.setup.backbones, winner, manifest, notes + more_notes, **more
        )


def _on_all_labels(
    coordinator: Coordinator, trials: Sequence[Trial], compared: Sequence[Trial]
) -> tuple[dict[str, State], list[str]]:
    """Weights by graph key, and notes. The `compared` are trained again too, where that is cheap."""
    state, splits = coordinator.state, coordinator.trainer.splits
    if not splits.all_labels:
        return {}, []
    beside = compared if coordinator.blends and len(splits.test) else []
    again = list(dict.fromkeys([*trials, *beside]))
    graphs = [state.graphs[trial.graph_key] for trial in again]
    places = [coordinator.files.checkpoint(trial, REFIT) for trial in again]
    outcomes = coordinator.alone(Job(graphs, places, again[0].seed, state.steps, state.steps, [ALL_LABELS]))
    if not outcomes:
        return {}, [
            "Training again on all labels did not finish, so the model is one of those that were scored."
        ]
    others = ", and so were the others' test accuracies" * bool(len(splits.test) and not beside)
    note = (
        f"The delivered model was then trained again on all {len(splits.all_labels.labelled):,} labels. "
        f"The scores were measured before that{others}."
    )
    return {trial.graph_key: each.weights for trial, each in zip(again, outcomes, strict=True)}, [note]


def _notes_on_finals(trials: list[Trial], seeds_wanted: int, *, is_solved: bool) -> list[str]:
    if trials[0].origin != "final":
        why = "The budget ran out before the finals" if seeds_wanted else "There were no finals"
        return [f"{why}, so these scores also chose the winner and are likely too high."]
    notes = []
    if len(trials) < seeds_wanted:
        notes.append(f"The budget held {len(trials)} of the finals' {seeds_wanted} seeds.")
    if len(trials) == 1 and not is_solved:
        notes.append("With one seed, the intervals cover the choice of validation images only.")
    return notes
