"""The trials of a round: the known methods, the graphs to try first, and then whatever the strategy asks for."""

from collections.abc import Sequence
from contextlib import suppress

from ktgraph.analysis.narrowing import analyze
from ktgraph.engine.clock import OutOfTime
from ktgraph.graph.graph import Graph
from ktgraph.graph.methods import REFERENCE, fallback
from ktgraph.searching.coordinator import DIVERGED, OVERRUN, Coordinator, all_failed
from ktgraph.searching.finals import Finals
from ktgraph.searching.planning.budget import known_graphs
from ktgraph.searching.planning.warm_start import inherited_graphs
from ktgraph.searching.state import Proposal, SearchState
from ktgraph.searching.strategies.auto import is_settled
from ktgraph.searching.survey import cheap_draws
from ktgraph.searching.verdict import FEWEST_VALIDATED, independent, too_few
from ktgraph.store.records import Origin, Trial
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import duration

MOST_FOR_FINALS = 0.7  # of the budget


def search_round(coordinator: Coordinator, *, may_survey: bool) -> str | None:
    """Returns the restriction that starts the next round, if this one should lead to another."""
    state, trainer = coordinator.state, coordinator.trainer
    coordinator.settle_earlier_trials()
    methods, validation = dict(known_graphs(trainer.settings).values()), trainer.validation
    favoured, is_first = (
        inherited_graphs(coordinator.stored.belief),
        not state.narrowed,
    )
    if too_few(validation):
        say(f"With {independent(validation)}, a search could only fit noise: it takes {FEWEST_VALIDATED}.")
        if not (trainer.settings.cross_validate or trainer.models.teachers):
            say(
                "With a new --out, a larger --budget would allow cross-validation, in which every label validates."
            )
        _train_known(
            coordinator, [methods[name] for name in (REFERENCE, fallback(bool(trainer.models.backbones)))]
        )
        _enrol(state, favoured * is_first, "proposed")
        with suppress(OutOfTime):
            coordinator.finish([trial for trial in state.running.values() if trial.origin == "proposed"])
        return None
    _train_known(coordinator, list(methods.values()))
    if may_survey and not state.is_solved:  # they run with the search, and its strategy learns from them
        state.enrol(cheap_draws(coordinator))
    coordinator.progress.phase("searching")
    _enrol(state, [*inherited_graphs(coordinator.stored.inherited), *favoured] * is_first, "proposed")
    finals = Finals(coordinator)
    coordinator.search(lambda: min(finals.seconds(), MOST_FOR_FINALS * coordinator.budget))
    if not state.round.result and coordinator.stored.strategy == "auto" and is_settled(state):
        say(
            "The search stops early, as more graphs are unlikely to change the result. With --trials it goes on."
        )
    if state.will_narrow:
        if suggestions := analyze(coordinator.files.folder).suggestions:
            return suggestions[0].keep
        say(f"Round {state.round.name} gives no clear signal, so the search narrows no further.")
    return None


def _enrol(state: SearchState, graphs: Sequence[Graph], origin: Origin) -> None:
    """As far as `--trials` allows."""
    proposals, limit = (
        (Proposal(graph, origin, state.steps) for graph in dict.fromkeys(graphs)),
        state.round.trials,
    )
    state.enrol(
        [each for each in proposals if not state.has(each)][: limit and max(limit - len(state.tried), 0)]
    )


def _train_known(coordinator: Coordinator, graphs: Sequence[Graph]) -> None:
    state = coordinator.state
    # If the search stopped at them before, the cause may since have gone.
    state.save([t._replace(state="running", error=None) for t in _failed_known(state) if t.error != DIVERGED])
    _enrol(state, graphs, "known")
    coordinator.progress.phase("known methods")
    coordinator.allow(0, OVERRUN)
    try:
        coordinator.finish([trial for trial in state.running.values() if trial.origin == "known"])
    except OutOfTime:
        needed = coordinator.pace.spread(graphs, state.steps, 1, coordinator.workers)
        raise InputError(
            f"--budget ran out before the known methods were trained, as this machine is slower than it seemed. "
            f"The work is kept: go on with --budget {duration(3 * max(coordinator.spent, needed))}."
        ) from None
    if failed := _failed_known(state):
        raise all_failed(failed)


def _failed_known(state: SearchState) -> list[Trial]:
    """The known methods' trials, if every one of them failed."""
    trials = [trial for key in state.known if (trial := state.trials.get((key, state.steps)))]
    return trials if all(trial.state == "failed" for trial in trials) else []
