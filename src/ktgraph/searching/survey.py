"""Uniform draws for their own sake, so that a round has the evidence that a suggestion needs."""

import itertools
import math

from ktgraph.analysis.limits import is_finished
from ktgraph.analysis.suggestions import ENOUGH_TRIALS
from ktgraph.engine.clock import OutOfTime
from ktgraph.searching.coordinator import Coordinator
from ktgraph.searching.state import Proposal, SearchState
from ktgraph.searching.strategies.auto import short_length
from ktgraph.searching.strategies.base import Allowance
from ktgraph.searching.verdict import too_few
from ktgraph.store.records import Trial

CHEAP_SECONDS, CHEAP_SHARE = 75.0, 0.6  # the second is of the time that is left
FEWEST_WORTH_DRAWING = 100


def survey(coordinator: Coordinator, wanted: int) -> None:
    """Until the round has drawn so many graphs. No limit stops it, and it delivers no model."""
    with coordinator.outside_the_budget():
        _run(coordinator, _missing(coordinator, wanted))


def survey_if_cheap(coordinator: Coordinator) -> None:
    if proposals := cheap_draws(coordinator):
        coordinator.allow(0, 0)
        _run(coordinator, proposals)


def cheap_draws(coordinator: Coordinator) -> list[Proposal]:
    """For a first round that is left to the default strategy. Later rounds do nothing but draw."""
    state, stored = coordinator.state, coordinator.stored
    is_own = state.round.trials or state.narrowed or state.will_narrow or stored.data_sets
    if stored.strategy != "auto" or is_own or too_few(coordinator.trainer.validation):
        return []
    seconds = min(CHEAP_SECONDS, CHEAP_SHARE * coordinator.left) * coordinator.workers
    proposals = _missing(coordinator, ENOUGH_TRIALS, seconds)
    return proposals if state.draws + len(proposals) >= FEWEST_WORTH_DRAWING else []


def _missing(coordinator: Coordinator, wanted: int, seconds: float = math.inf) -> list[Proposal]:
    state, strategy = coordinator.state, coordinator.strategy
    steps = state.records.draws(state.round).steps or short_length(state.steps)
    drawn = set(state.records.drawn_trials(state.round))
    draws = itertools.takewhile(lambda each: each.draw is not None, strategy.draws(steps, state.draws))
    allowed = Allowance(seconds, math.inf, coordinator.pace.added)
    return strategy.take(draws, allowed, wanted - len(drawn))[0] if wanted > len(drawn) else []


def _run(coordinator: Coordinator, proposals: list[Proposal]) -> None:
    state = coordinator.state
    was_finished = is_finished(state.round, state.records.counts(state.round.name))
    state.enrol(proposals)
    if not (trials := [trial for trial in state.running.values() if trial.origin == "uniform"]):
        return
    coordinator.progress.phase("drawing graphs at random")
    try:
        coordinator.finish(trials)
    except OutOfTime:
        coordinator.abandon(_running(state, trials))
    finally:
        if was_finished and (result := state.round.result):  # so that it stays finished, even after Ctrl-C
            coordinator.abandon(_running(state, trials))
            counts = {"trainings": state.trainings, "trials": len(state.tried), "seconds": coordinator.spent}
            state.save_round(result=result | counts)


def _running(state: SearchState, trials: list[Trial]) -> list[Trial]:
    return [state.running[trial.id] for trial in trials if trial.id in state.running]
