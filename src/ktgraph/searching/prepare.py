"""What a search needs before its first trial: its records, its round's limits, its features and its workers."""

import math
import statistics
from contextlib import closing
from dataclasses import replace

from ktgraph.analysis.limits import require_useful
from ktgraph.config.options import PlacementOptions, SearchOptions, checked
from ktgraph.engine.clock import Clock, OutOfTime
from ktgraph.execution.executor import Executor
from ktgraph.execution.pace import Pace
from ktgraph.execution.placement import open_executor
from ktgraph.graph.found import BEST_FOUND
from ktgraph.models.registry import is_solved
from ktgraph.searching.coordinator import OUTDATED
from ktgraph.searching.planning.budget import SAMPLED_GRAPHS
from ktgraph.searching.planning.tasks import open_tasks
from ktgraph.searching.strategies.auto import FEWEST_TO_SETTLE
from ktgraph.searching.trial_files import TrialFiles
from ktgraph.store.manifests import SearchRecord, StudyManifest
from ktgraph.store.records import Records, Round
from ktgraph.store.results import RECORDS
from ktgraph.store.winners import BEST, tidy
from ktgraph.training.delivery import save_splits
from ktgraph.training.lifecycle import Prepared, Work
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import elapsed, plural

USED_UP = 0.8  # of a budget
SHORTEST_SOLVING = 120.0  # seconds; each worker would have to whiten the features for itself


def open_round(
    work: Work[StudyManifest], prepared: Prepared[StudyManifest], given: SearchOptions
) -> Records | None:
    """Write the study, and set the current round's limits. None if there is nothing to do."""
    folder, manifest, first = work.folder, prepared.manifest, prepared.manifest.search.first_round
    if not len(prepared.splits.validated):
        raise InputError(
            "a search needs validation images, and each class has only one label or one group. "
            "Label more, or train a fixed method: "
            f"ktgraph train {BEST_FOUND[is_solved(manifest.settings.model)]}"
        )
    work.begin(work.earlier or manifest)  # a change counts only once it is known to be possible
    save_splits(folder, prepared.splits)
    tidy(folder / BEST)
    records = work.enter_context(closing(Records(folder / RECORDS, create=True)))
    before = records.current_round() if records.rounds() else Round("A", None, **dict(first))
    if manifest.search.strategy == "exhaustive":
        before.space.require_listable()
    round = _with_limits(before, given)
    if not round.result:  # otherwise a limit that is spent takes back an extension
        require_useful(records, before, round)
    records.save_round(round)
    _announce(round, manifest.search)
    if manifest.has_outdated_ema:
        if (
            work.earlier
            and manifest.search.strategy == work.earlier.search.strategy
            and _is_used_up(round, records)
        ):
            say(f"Round {round.name} is finished.")
            return None
        _reopen_outdated(records, TrialFiles(folder))
    manifest.changed(has_outdated_ema=False).write(folder)
    return records


def open_workers(
    prepared: Prepared[StudyManifest], round: Round, given: SearchOptions, started: float
) -> Executor:
    settings, stored = prepared.setup.settings, prepared.manifest.search
    clock, left = Clock(settings.checkpoint_every), (round.budget or math.inf) - round.seconds
    clock.deadline = math.inf if round.result or "survey" in given else started + left
    try:
        trainer = open_tasks(stored.data_sets, prepared.setup, prepared.splits, clock)
    except OutOfTime:
        raise InputError(
            "--budget ran out while the backbone's features were being computed. They are cached so far: "
            "run the command again to go on."
        ) from None
    pace, sample = Pace.of(trainer), round.space.sample(SAMPLED_GRAPHS, settings.model)
    finals = stored.format
    settles = settings.is_solved and stored.strategy == "auto" and not stored.data_sets
    runs = (round.trials or (FEWEST_TO_SETTLE if settles else math.inf)) + finals.seeds * (
        1 + finals.known + finals.challengers
    )
    seconds = min(runs * statistics.mean(pace.added(graph, settings.steps) for graph in sample), left)
    seconds *= not (settles and seconds < SHORTEST_SOLVING)
    ray = given.get("ray")
    placement = checked(PlacementOptions, {"ray": ray, "workers": None if ray else stored.workers})
    executor = open_executor(trainer, Clock(settings.checkpoint_every), placement, seconds)
    executor.is_default = not placement
    if (allocation := executor.allocation).workers > 1 or ray:
        local = f"{allocation.units} GPUs" if allocation.units > 1 else "this machine"
        place = f"the Ray cluster at {ray}" if ray else local
        say(f"Workers   {allocation.workers:,} on {place}, with {plural(allocation.threads, 'thread')} each")
    return executor


def _with_limits(round: Round, given: SearchOptions) -> Round:
    """The limit that ended a round, or one that it only inherited, must not stand in the way of a new one."""
    budget, trials = given.get("budget"), given.get("trials")
    is_new_limit = budget not in (None, round.budget) or trials not in (None, round.trials)
    if (is_new_limit or given.get("strategy") == "exhaustive") and (round.result or not round.seconds):
        return replace(round, budget=budget, trials=trials)
    return replace(round, budget=budget or round.budget, trials=trials or round.trials)


def _is_used_up(round: Round, records: Records) -> bool:
    """Whether the round's result took all that its limits allow."""
    if not (round.result and round.result["complete"]) or "running" in records.counts(round.name):
        return False
    is_limited = round.trials or round.budget
    has_graphs = round.result["trials"] >= (round.trials or math.inf)
    return not is_limited or has_graphs or round.seconds >= USED_UP * (round.budget or math.inf)


def _reopen_outdated(records: Records, files: TrialFiles) -> None:
    keys = {key for key, graph in records.graphs().items() if any(node.follows for node in graph.nodes)}
    files.clear(keys)
    with records.transaction():
        if keys and (round := records.current_round()).result:  # so that it is worked out again
            records.save_round(replace(round, result=round.result | {"trainings": None}))
        for trial in records.trials():
            if trial.graph_key in keys:
                records.save_trial(
                    trial._replace(state="running", score=None, reached=0, error=OUTDATED), rungs={}
                )


def _announce(round: Round, stored: SearchRecord) -> None:
    limits = [f"budget {elapsed(round.budget)}"] if round.budget else []
    limits += [f"{round.trials:,} graphs"] if round.trials else []
    models = f" ({', '.join(round.space.models)})" if round.space.models else ""
    say(
        f"Search    round {round.name} of {round.space.name} with {stored.nodes} nodes{models}, "
        f"{stored.strategy}, {', '.join(limits) or 'to the end'}"
    )
