"""The loop with a person in it: analyse a round, narrow its space, and undo that."""

from __future__ import annotations

import random
import shlex
from dataclasses import replace
from string import ascii_uppercase

from ktgraph.analysis.rounds import LEADERS, Analysis, Sample
from ktgraph.analysis.suggestions import excluded
from ktgraph.config.checks import restrictions
from ktgraph.space.space import Keep, Space
from ktgraph.store.folders import locked
from ktgraph.store.records import Records, Round
from ktgraph.store.results import StudyLike, open_study
from ktgraph.store.winners import restore_winner
from ktgraph.utils.errors import InputError, at


class Analyst:
    """Analyses one study again and again, and works only on the rounds that have new draws."""

    def __init__(self, study: StudyLike) -> None:
        self.study = open_study(study)
        self._samples: dict[str, tuple[int, Sample]] = {}

    def analyze(self) -> Analysis:
        with self.study.records() as records:
            every = records.rounds()
            rounds = [(round, self._sample(records, round)) for round in every if not round.undone]
            leaders = {trial.graph_key: records.graph(trial.graph_key) for trial in records.leaders(LEADERS)}
        current, sample = rounds[-1]
        suggestions = [
            replace(found, excluded_leaders=excluded(leaders, current.space, current.space.keep(found.keep)))
            for found in sample.suggestions
        ]
        undone = [round.name for round in every if round.undone]
        return Analysis(rounds, suggestions, leaders, undone, shlex.quote(str(self.study.folder)))

    def _sample(self, records: Records, round: Round) -> Sample:
        count = records.finished_draws(round)
        if round.name not in self._samples or self._samples[round.name][0] != count:
            self._samples[round.name] = count, Sample(records.draws(round))
        return self._samples[round.name][1]


def analyze(study: StudyLike) -> Analysis:
    """Each round's EDF, the effect of each choice in the current round, and what to narrow next."""
    return Analyst(study).analyze()


def narrow(study: StudyLike, keep: Keep = (), auto: bool = False) -> Round | None:
    """Start a round that keeps only some values, or with `auto` follow the best suggestion.

    Returns the new round, or None if `auto` found no clear signal.
    """
    study, kept = open_study(study), restrictions("--keep", keep)
    if auto == bool(kept):
        raise InputError("give either --keep CHOICE=V1,V2 or --auto. `ktgraph analyze` lists the choices.")
    with locked(study.folder):
        if auto:
            kept = [suggestion.keep for suggestion in analyze(study).suggestions[:1]]
        with study.records() as records:
            return start_round(records, kept) if kept else None


def undo(study: StudyLike) -> Round:
    """Go back one round, and return that. Every trial stays, and the earlier winner is `best/` again."""
    study = open_study(study)
    with locked(study.folder), study.records() as records:
        current = records.current_round()
        if current.parent is None:
            raise InputError(
                f"there is nothing to undo: {study.folder} is at its first round, {current.name}."
            )
        records.save_round(replace(current, undone=True))
        restore_winner(study.folder, study.result["round"] if study.result else None)
        return records.current_round()


def start_round(records: Records, keep: Keep) -> Round:
    """For a caller that holds the study's lock. The new round has its parent's limits, all unspent."""
    parent, kept = records.current_round(), restrictions("--keep", keep)
    space = narrower_space(parent.space, kept)
    if space == parent.space:
        raise InputError(
            f"--keep: {' '.join(kept)} changes nothing, as round {parent.name} has no other values "
            "there. Leave out at least one value."
        )
    name = round_name(len(records.rounds()))
    round = Round(name, parent.name, space, tuple(kept), budget=parent.budget, trials=parent.trials)
    records.save_round(round)
    return round


def narrower_space(space: Space, kept: list[str]) -> Space:
    with at("--keep"):
        narrower = space.keep(kept)
    # Nearly always the first draw settles it, which saves listing the space.
    generator = random.Random(0)
    drew_one = any(narrower.graph(narrower.draw(generator)) for _ in range(min(narrower.combinations, 300)))
    if not (drew_one or narrower.distinct):
        raise InputError(
            f"--keep: with {' '.join(kept)}, no label information reaches the target in any graph. "
            "Keep a gate other than cutoff on a path from the labels to the target."
        )
    return narrower


def round_name(position: int) -> str:
    """A, B, … Z, AA, AB, …"""
    before, letter = divmod(position, len(ascii_uppercase))
    return (round_name(before - 1) if before else "") + ascii_uppercase[letter]
