"""A search, from top to bottom: load, plan, prepare, search, deliver."""

import time
from pathlib import Path
from typing import Any, Unpack

from ktgraph.analysis.narrowing import start_round
from ktgraph.config.options import SearchOptions, checked
from ktgraph.execution.pace import Pace
from ktgraph.inference.run import Study
from ktgraph.searching.coordinator import Coordinator
from ktgraph.searching.deliver import finish_round
from ktgraph.searching.planning.plan import check_search, new_plan, resumed_plan
from ktgraph.searching.planning.tasks import read_tasks, with_first_task
from ktgraph.searching.prepare import open_round, open_workers
from ktgraph.searching.rounds import search_round
from ktgraph.searching.survey import survey, survey_if_cheap
from ktgraph.store.manifests import StudyManifest
from ktgraph.training.lifecycle import Work
from ktgraph.utils.console import say

DEMO: dict[str, Any] = {"labels": 30, "model": "tiny", "aux_models": "tiny,ema", "budget": "2m"}


def demo(out: str | Path = "ktgraph-demo", **changes: Any) -> Study:
    """A whole search on the bundled digits, with 30 labels. It takes `search`'s keyword arguments."""
    return search("digits", out=out, **DEMO | changes)


def search(
    data: Any = None, *, out: str | Path, started: float | None = None, **options: Unpack[SearchOptions]
) -> Study:
    """Find the best graph for the data and train its model. Calling it again with the same `out` resumes it.

    The `options` are those of `ktgraph search`. The budget counts from `started`, on `time.monotonic()`, and by
    default from now.
    """
    started, given = time.monotonic() if started is None else started, checked(SearchOptions, options)
    check_search(given)
    if tasks := read_tasks(given["tasks"]) if "tasks" in given else []:
        given, data = with_first_task(given, data, tasks[0]), tasks[0].origin
    with Work(out, StudyManifest, given) as work:
        dataset = work.load(data)

        if work.earlier:
            plan = resumed_plan(work.folder, work.earlier, work.resume(dataset), given, tasks)
        else:
            plan = new_plan(dataset, given, tasks, started)

        prepared = work.prepare(dataset, plan.setup, plan.parts, search=plan.search, known_methods=plan.known)
        if not (records := open_round(work, prepared, given)):
            return Study(work.folder)
        executor = work.enter_context(open_workers(prepared, records.current_round(), given, started))
        pace = Pace.of(executor.trainer, plan.search.slowness)

        while True:
            with Coordinator(work.folder, prepared.manifest, records, executor, pace, started) as coordinator:
                if work.earlier and given.get("survey"):
                    coordinator.settle_earlier_trials()
                    survey(coordinator, given["survey"])
                    return Study(work.folder)
                may_survey = "survey" not in given and not coordinator.state.round.result
                if not (restriction := search_round(coordinator, may_survey=may_survey)):
                    finish_round(coordinator, prepared)
                    if given.get("survey"):
                        survey(coordinator, given["survey"])
                    elif (
                        may_survey and coordinator.state.is_solved
                    ):  # last, as its search settles without them
                        survey_if_cheap(coordinator)
                    return Study(work.folder)
            say(f"Round {start_round(records, restriction).name} keeps {restriction}.")
            started = time.monotonic()
