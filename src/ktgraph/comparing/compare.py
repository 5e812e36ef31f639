"""A comparison, from its options to its table."""

import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from ktgraph.comparing.comparison import Comparison
from ktgraph.comparing.ledger import Ledger, identity
from ktgraph.comparing.opening import Opened, admit, open_comparison, with_manifest
from ktgraph.comparing.plot import to_plot
from ktgraph.comparing.request import (
    MOST_SEEDS,
    Labels,
    Method,
    Methods,
    Request,
    parse_labels,
    parse_methods,
)
from ktgraph.comparing.results import Entry, result_of
from ktgraph.comparing.searches import SEARCHES, Searches, search_options
from ktgraph.comparing.tables import to_csv, to_latex, to_markdown
from ktgraph.comparing.trainings import train_split
from ktgraph.console import say
from ktgraph.data import Dataset
from ktgraph.errors import InputError, in_range
from ktgraph.folders import earlier_manifest, locked, manifest_path
from ktgraph.graph_file import from_dict
from ktgraph.methods import METHODS
from ktgraph.searching.opening import SearchOptions
from ktgraph.settings import checked, flag, seconds
from ktgraph.space import Keep
from ktgraph.spaces import SpaceLike
from ktgraph.storage import write_text
from ktgraph.training import preparing

DEFAULT_SEEDS = 3
FILES = {"table.csv": to_csv, "table.md": to_markdown, "table.tex": to_latex, "plot.svg": to_plot}


def compare(
    data: Any = None,
    *,
    out: str | Path,
    methods: Methods | None = None,
    labels: Labels | None = None,
    seeds: int | None = None,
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
    **options: Any,
) -> Comparison:
    """Train each method at each label count on each seed. Calling it again with the same `out` extends it.

    `methods` lists known methods, graph files and `Graph`s, or maps the rows' names to them. `searched` and
    `searched-N`, for N nodes, run a search at each label count; `budget` and `trials` are those of each search.
    `workers` and `ray` are as in `search`, and the other `options` as in `train`.
    """
    started, folder, given = time.monotonic(), Path(out), checked(options)
    if "keep_splits" in given:
        raise InputError(
            "--keep-splits does not apply to a comparison, in which each seed has its own split."
        )
    allowed = None if budget is None else seconds("--budget", budget)
    searching = SearchOptions(space, nodes, keep, allowed, trials, strategy, finals, rounds, workers, ray)
    placement = {"workers": workers, "ray": ray}
    with ExitStack() as stack:
        if earlier_manifest(folder, "comparison"):
            stack.enter_context(locked(folder))
        earlier = earlier_manifest(folder, "comparison")  # again, as another may have written before the lock
        request = _request(methods, labels, seeds, searching, data, earlier)
        opened = open_comparison(
            folder, earlier, preparing.open_data(data, given, earlier, folder), given, request
        )
        suited = [each for each in request.methods if not each.is_default or each.name in opened.graphs]
        request = replace(request, methods=suited)
        searches = Searches(folder, opened, request, earlier["given"] if earlier else given)
        _announce(opened, request)
        opened = with_manifest(folder, opened, given, request)
        if not earlier:
            stack.enter_context(locked(folder))  # only now, so that bad input leaves no folder behind
            if earlier_manifest(folder, "comparison"):
                raise InputError(
                    f"another ktgraph has just started a comparison in {folder}. Name a new --out."
                )
        ledger = Ledger(folder, opened.manifest, started)
        ledger.save()
        try:
            entries = _entries(opened, request, searches, ledger, placement)
        except BaseException as error:
            # The earlier table stays readable. After a refusal, other options can be tried.
            if isinstance(error, InputError) and not (earlier or (folder / SEARCHES).exists()):
                manifest_path(folder, "comparison").unlink()
            elif earlier:
                ledger.save(request=earlier["request"], result=earlier["result"])
            raise
        try:
            _train(opened, request, entries, ledger, placement)
        finally:  # after Ctrl-C too, the files show what there is
            _publish(ledger, result_of(ledger, entries, request.seeds))
    return Comparison(folder)


def _request(
    methods: Methods | None,
    labels: Labels | None,
    seeds: int | None,
    searching: SearchOptions,
    data: Any,
    earlier: Mapping[str, Any] | None,
) -> Request:
    """Whatever is left unsaid is as it was the last time."""
    own_count = data.options["labels"] if isinstance(data, Dataset) else None
    defaults = {"labels": [own_count], "seeds": DEFAULT_SEEDS, "search": {}}
    stored: Any = earlier["request"] if earlier else defaults
    if methods is not None:
        rows = parse_methods(methods)
    elif earlier:
        rows = list(map(Method.from_dict, stored["methods"]))
    else:
        rows = [Method(name, name, is_default=True) for name in METHODS]
    request = Request(
        rows,
        stored["labels"] if labels is None else parse_labels(labels),
        stored["seeds"] if seeds is None else seeds,
        search_options(searching, stored["search"]),
    )
    in_range("--seeds", request.seeds, 1, MOST_SEEDS, whole=True)
    if not request.searched and (unused := search_options(searching, {})):
        raise InputError(f"{flag(next(iter(unused)))} is an option of searches. Add searched to --methods.")
    return request


def _announce(opened: Opened, request: Request) -> None:
    preparing.announce(opened.workshop, opened.data_for(request.labels[-1], 0))
    counts = ", ".join(f"{count:,}" if count else "the data's own" for count in request.labels)
    plural = "s" * (len(request.methods) > 1), "s" * (request.seeds > 1)
    say(
        f"Compare   {len(request.methods)} method{plural[0]} at {counts} labels, over {request.seeds} seed{plural[1]}"
    )


def _entries(
    opened: Opened, request: Request, searches: Searches, ledger: Ledger, placement: Mapping[str, Any]
) -> list[Entry]:
    """The table's cells, each with its graph. Finding those is the searches' work."""
    data = {labels: opened.data_for(labels, 0) for labels in request.labels}
    entries = []
    for method in request.methods:
        for labels in request.labels:
            graph, found = opened.graphs.get(method.name), None
            if method.source is None:
                found = searches.run(method, labels, ledger, placement)
                graph = admit(from_dict(found["graph"]), opened.workshop) if found["graph"] else None
            entries.append(Entry(method.name, labels, data[labels], graph, found))
    return entries


def _train(
    opened: Opened, request: Request, entries: Sequence[Entry], ledger: Ledger, placement: Mapping[str, Any]
) -> None:
    graphs = {
        labels: {
            identity(entry.graph): entry.graph for entry in entries if entry.graph and entry.labels == labels
        }
        for labels in request.labels
    }
    for shift in range(request.seeds):  # seed by seed, so that the first hours already touch every cell
        for labels in request.labels:
            train_split(opened, ledger, labels, shift, graphs[labels], placement)


def _publish(ledger: Ledger, result: dict[str, Any]) -> None:
    for name, render in FILES.items():
        write_text(ledger.folder / name, render(result))
    ledger.save(result=result)
