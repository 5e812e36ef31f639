"""A search, from its options to its winner."""

import time
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from ktgraph.console import say
from ktgraph.errors import InputError
from ktgraph.folders import earlier_manifest, locked, write_manifest
from ktgraph.records import Records, Round
from ktgraph.searching.opening import SearchOptions, new_study, reopen_study
from ktgraph.searching.rounds import run_rounds
from ktgraph.settings import Options, checked, elapsed, seconds
from ktgraph.space import Keep, Space
from ktgraph.spaces import SpaceLike
from ktgraph.study import RECORDS, Study
from ktgraph.training import preparing
from ktgraph.winners import has_winner, restore

DEMO: dict[str, Any] = {"labels": 30, "model": "tiny", "aux_models": "tiny,ema", "budget": "2m"}


def demo(out: str | Path = "ktgraph-demo", **changes: Any) -> Study:
    """A whole search on the bundled digits, with 30 labels. It takes `search`'s keyword arguments."""
    return search("digits", out=out, **DEMO | changes)


def search(
    data: Any = None,
    *,
    out: str | Path,
    space: SpaceLike | None = None,
    nodes: int | None = None,
    keep: Keep | None = None,
    budget: str | float | None = None,
    trials: int | None = None,
    strategy: str | None = None,
    finals: int | None = None,
    rounds: int | None = None,
    workers: int | None = None,
    ray: str | None = None,
    start_from: str | Path | None = None,
    started: float | None = None,
    **options: Unpack[Options],
) -> Study:
    """Find the best graph for the data and train its model. Calling it again with the same `out` resumes it.

    `budget` and `trials` are totals for the current round. With `rounds`, the search narrows itself until the
    study has that many. The budget counts from `started`, on `time.monotonic()`, and by default from now.
    `workers` is a number of processes on this machine, and `ray` the address of a cluster to train on instead.
    `start_from` is an earlier study, whose leaders are tried first.
    """
    started = time.monotonic() if started is None else started
    folder, given = Path(out), checked(options)
    allowed = None if budget is None else seconds("--budget", budget)
    asked = SearchOptions(
        space, nodes, keep, allowed, trials, strategy, finals, rounds, workers, ray, start_from
    )
    with ExitStack() as stack:
        if earlier := earlier_manifest(folder, "study"):
            stack.enter_context(locked(folder))
            opened = reopen_study(
                folder, earlier, preparing.open_data(data, given, earlier, folder), given, asked
            )
        else:
            dataset = preparing.open_data(data, given, None, folder)
            opened = new_study(dataset, given, asked, time.monotonic() - started)
            stack.enter_context(locked(folder))  # only now, so that bad input leaves no folder behind
            if earlier_manifest(folder, "study"):
                raise InputError(f"another ktgraph has just started a study in {folder}. Name a new --out.")
        if earlier and opened.manifest["search"]["strategy"] == "exhaustive":
            _current_space(folder, earlier).require_listable()
        write_manifest(folder, "study", opened.manifest)
        preparing.save_splits(folder, opened.splits)
        records = stack.enter_context(closing(Records(folder / RECORDS, create=True)))
        round = _current_round(records, opened.manifest["search"], asked)
        _announce(round, opened.manifest["search"])
        if not has_winner(folder) and (result := Study(folder).result):  # a kill fell between two renames
            restore(folder, result["round"])
        run_rounds(folder, records, opened, asked, started)
    return Study(folder)


def _current_space(folder: Path, manifest: dict[str, Any]) -> Space:
    with closing(Records(folder / RECORDS, create=True)) as records:
        if records.rounds():
            return records.current_round().space
    return Space.from_dict(manifest["search"]["first_round"]["space"])


def _current_round(records: Records, stored: dict[str, Any], asked: SearchOptions) -> Round:
    if not records.rounds():
        first = stored["first_round"]
        records.save_round(
            Round("A", None, Space.from_dict(first["space"]), (), False, first["budget"], first["trials"])
        )
    round = records.current_round()
    # The limit that ended a round, or one that it only inherited, must not stand in the way of a new one.
    is_new_limit = asked.budget not in (None, round.budget) or asked.trials not in (None, round.trials)
    if (is_new_limit or asked.strategy == "exhaustive") and (round.result or not round.seconds):
        round = replace(round, budget=asked.budget, trials=asked.trials)
    else:
        round = replace(round, budget=asked.budget or round.budget, trials=asked.trials or round.trials)
    records.save_round(round)
    return round


def _announce(round: Round, stored: dict[str, Any]) -> None:
    space = round.space
    limits = [f"budget {elapsed(round.budget)}"] if round.budget else []
    limits += [f"{round.trials:,} graphs"] if round.trials else []
    models = f" ({', '.join(space.models)})" if space.models else ""
    say(
        f"Search    round {round.name} of {space.name} with {stored['nodes']} nodes{models}, "
        f"{stored['strategy']}, {', '.join(limits) or 'to the end'}"
    )
