"""A round's totals of time and of graphs: which can be asked for, and how far the round has come."""

from dataclasses import replace
from typing import Any

from ktgraph.config.options import StrategyOptions, checked
from ktgraph.store.folders import locked
from ktgraph.store.records import Records, Round
from ktgraph.store.results import StudyLike, open_study
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import duration, elapsed

START_SECONDS = 4.0  # to import PyTorch and read the data
FEWEST_RUNS = 16  # of full length, which hold a few graphs and one seed of the finals


def set_limits(study: StudyLike, budget: str | float | None = None, trials: int | None = None) -> Round:
    """Give the current round these totals, for its next search. None removes one."""
    study = open_study(study)
    with locked(study.folder), study.records() as records:
        records.save_round(round := limited(records, records.current_round(), budget, trials))
    return round


def limited(records: Records, before: Round, budget: Any, trials: Any) -> Round:
    given: dict[str, Any] = dict(checked(StrategyOptions, {"budget": budget, "trials": trials}))
    if not given:
        raise InputError("--budget: give a time or a number of graphs, or the search would never end.")
    require_useful(
        records, before, round := replace(before, budget=given.get("budget"), trials=given.get("trials"))
    )
    return round


def require_useful(records: Records, before: Round, round: Round) -> None:
    """Refuses a new limit that is spent already, or too small to challenge an earlier round's winner."""
    if (
        round.trials != before.trials
        and round.trials
        and round.trials < (n := records.counts(round.name)["graphs"])
    ):
        raise InputError(f"--trials: it is a total, and round {round.name} has {n:,} graphs already.")
    if round.budget == before.budget or not round.budget:
        return
    if round.budget < round.seconds:
        raise InputError(
            f"--budget: it is a total, and round {round.name} has spent {elapsed(round.seconds)} already."
        )
    if round.parent and not round.result and round.budget < (least := shortest_budget(records, round)):
        raise InputError(
            f"--budget: that is too short for a few graphs and the finals. Give {duration(least)} or more."
        )


def shortest_budget(records: Records, round: Round) -> float:
    return round.seconds + START_SECONDS + FEWEST_RUNS * (records.seconds_of_a_final() or 0)


def is_finished(round: Round, counts: dict[str, int]) -> bool:
    """Its result covers all that it has begun."""
    covered = round.result and round.result.get("trainings", counts["trainings"]) == counts["trainings"]
    return bool(covered) and "running" not in counts
