"""The course of a round: the known methods, the search, the finals and the close; then, if asked, the next."""

import itertools
import math
import random
import statistics
import time
from contextlib import suppress
from pathlib import Path

from ktgraph.console import say
from ktgraph.errors import InputError
from ktgraph.methods import REFERENCE, fallback
from ktgraph.narrowing import analyze, start_round
from ktgraph.records import Records, Round, Trial
from ktgraph.searching.book import Book, Request
from ktgraph.searching.closing import all_failed, close_round, validation_of
from ktgraph.searching.coordinator import DIVERGED, OVERRUN, Coordinator
from ktgraph.searching.executors import Executor, open_executor
from ktgraph.searching.finals import Finals, Format
from ktgraph.searching.inheriting import inherited_graphs
from ktgraph.searching.ledger import Ledger
from ktgraph.searching.opening import Opened, SearchOptions
from ktgraph.searching.pace import Pace
from ktgraph.searching.planning import SAMPLED_GRAPHS, known_graphs
from ktgraph.searching.strategies import STRATEGIES
from ktgraph.searching.verdict import FEWEST_VALIDATED, independent, too_few
from ktgraph.settings import duration
from ktgraph.training.clock import Clock, OutOfTime
from ktgraph.training.hardware import using_threads
from ktgraph.training.preparing import open_trainer
from ktgraph.training.trainer import Trainer

NARROWED_SEEDS = 5
MOST_FOR_FINALS = 0.7  # of the budget


def run_rounds(folder: Path, records: Records, opened: Opened, asked: SearchOptions, started: float) -> None:
    trainer = _prepare(records, opened, started)
    stored, clock = opened.manifest["search"], Clock(trainer.settings.checkpoint_every)
    workers = None if asked.ray else stored.get("workers")
    seconds = _expected_seconds(trainer, records.current_round(), Format(**stored["format"]))
    with open_executor(trainer, clock, workers=workers, ray=asked.ray, seconds=seconds) as executor:
        _announce(executor, asked.ray)
        # Left to itself on a CPU, a search with no budget owes the user the same result each time.
        is_default = not (workers or asked.ray) and trainer.device.type == "cpu"
        _run_rounds(folder, records, opened, executor, is_default, started)


def _pace(trainer: Trainer, factor: float = 1.0) -> Pace:
    return Pace(trainer.workshop, len(trainer.splits.folds), len(trainer.splits.validated), factor)


def _expected_seconds(trainer: Trainer, round: Round, format: Format) -> float:
    """Roughly, for one process, from a fixed sample of the space."""
    settings, space, generator = trainer.settings, round.space, random.Random(0)
    draws = (space.graph(space.draw(generator), settings.model) for _ in itertools.count())
    sample, pace = itertools.islice(filter(None, draws), SAMPLED_GRAPHS), _pace(trainer)
    each = statistics.mean(pace.added(graph, settings.steps) for graph in sample)
    runs = (round.trials or math.inf) + format.seeds * (1 + format.known + format.challengers)
    return min(each * runs, (round.budget or math.inf) - round.seconds)


def _announce(executor: Executor, ray: str | None) -> None:
    crew = executor.crew
    if ray or crew.workers > 1:
        threads = f"{crew.threads} thread{'s' * (crew.threads > 1)}"
        place = (
            f"the Ray cluster at {ray}" if ray else f"{crew.gpus} GPUs" if crew.gpus > 1 else "this machine"
        )
        say(f"Workers   {crew.workers:,} on {place}, with {threads} each")


def _run_rounds(
    folder: Path, records: Records, opened: Opened, executor: Executor, is_default: bool, started: float
) -> None:
    stored, settings = opened.manifest["search"], executor.trainer.settings
    pace = _pace(executor.trainer, stored["slowness"])
    while True:
        round = records.current_round()
        may_narrow = len(records.rounds()) < stored["rounds"]  # undone ones count, so that an undo holds
        format = Format(**stored["format"])
        if round.parent and stored["finals"] is None and not may_narrow:
            format = Format(NARROWED_SEEDS, min(format.challengers, 2), known=1)
        book = Book(
            round.name,
            bool(round.parent),
            round.space,
            settings.model,
            settings.steps,
            settings.seed,
            opened.manifest["known_methods"],
            will_narrow=may_narrow,
            has_finals=bool(format.seeds),
        )
        ledger = Ledger(folder, records, round, book)
        strategy, repeatable = STRATEGIES[stored["strategy"]](book), is_default and not round.budget
        coordinator = Coordinator(executor, ledger, strategy, pace, started, repeatable=repeatable)
        try:
            with coordinator.display.open():
                restriction = _run_round(coordinator, format, opened)
        except BaseException:
            with suppress(OSError):  # the first error is the one to report
                ledger.save_round(seconds=coordinator.spent)
            raise
        if restriction is None:
            return
        ledger.save_round(seconds=coordinator.spent)
        say(f"Round {start_round(records, restriction).name} keeps {restriction}.")
        started = time.monotonic()


def _prepare(records: Records, opened: Opened, started: float) -> Trainer:
    round, clock = records.current_round(), Clock(opened.workshop.settings.checkpoint_every)
    if round.budget and not round.result:
        clock.deadline = started + round.budget - round.seconds
    try:
        return open_trainer(opened.workshop, opened.splits, clock)
    except OutOfTime:
        raise InputError(
            "--budget ran out while the backbone's features were being computed. They are cached so far: "
            "run the command again to go on."
        ) from None


def _run_round(coordinator: Coordinator, format: Format, opened: Opened) -> str | None:
    """Returns the restriction that starts the next round, if this one should lead to another."""
    ledger, book = coordinator.ledger, coordinator.book
    validation, finals = validation_of(coordinator.trainer), Finals(coordinator, format)
    methods = known_graphs(coordinator.trainer.settings).values()
    if searches := not too_few(validation):
        graphs = [graph for _, graph in methods]
    else:
        say(f"With {independent(validation)}, a search could only fit noise: it takes {FEWEST_VALIDATED}.")
        if not (opened.workshop.settings.cross_validate or opened.workshop.finished):
            say(
                "With a new --out, a larger --budget would allow cross-validation, in which every label validates."
            )
        fixed = REFERENCE, fallback(bool(opened.workshop.backbone))
        graphs = [graph for name, graph in methods if name in fixed]
    _train_known(coordinator, [Request(graph, "known", book.steps) for graph in graphs])
    if searches:
        coordinator.display.phase("searching")
        if not (book.narrowed or ledger.round.result):
            inherited = inherited_graphs(opened.manifest["search"])
            _enrol(coordinator, [Request(graph, "proposed", book.steps) for graph in inherited])
        coordinator.search(lambda: min(finals.seconds(), MOST_FOR_FINALS * coordinator.budget))
    if searches and book.will_narrow:
        if suggestions := analyze(ledger.folder).suggestions:
            return suggestions[0].keep
        say(f"Round {book.round} gives no clear signal, so the search narrows no further.")

    _finish(coordinator, finals, format, opened)
    return None


def _finish(coordinator: Coordinator, finals: Finals, format: Format, opened: Opened) -> None:
    """An earlier result gives way only to one that has had finals of its own."""
    book, earlier = coordinator.book, coordinator.ledger.round.result
    if not earlier:
        _close(coordinator, finals.run(), opened, format)
        return
    has_news = earlier["trainings"] != book.trainings
    if has_news or (not earlier["complete"] and finals.seconds() <= coordinator.left):
        runs = finals.run()
        if not format.seeds or any(trials[0].origin == "final" for trials in runs.values()):
            _close(coordinator, runs, opened, format)
            return
    more = "--trials" if len(book.tried) >= (coordinator.ledger.round.trials or math.inf) else None
    if coordinator.left < 2 * finals.seconds():
        more = f"--budget, of {duration(coordinator.spent + 2 * finals.seconds())} or more,"
    say(f"Round {book.round} is finished." + (f" A larger {more} extends it." if more else ""))


def _close(coordinator: Coordinator, runs: dict[str, list[Trial]], opened: Opened, format: Format) -> None:
    with using_threads(coordinator.executor.crew.lone_threads):  # the workers are idle by now
        close_round(coordinator, runs, opened.manifest, format.seeds)


def _enrol(coordinator: Coordinator, requests: list[Request]) -> None:
    """As far as `--trials` allows."""
    book, limit = coordinator.book, coordinator.ledger.round.trials
    new = [request for request in requests if not book.has(request)]
    coordinator.ledger.enrol(new[: limit and max(limit - len(book.tried), 0)])


def _train_known(coordinator: Coordinator, requests: list[Request]) -> None:
    book = coordinator.book
    if earlier := _failed_known(book):  # the search stopped there, and the cause may since have gone
        coordinator.ledger.reopen([trial for trial in earlier if trial.error != DIVERGED])
    _enrol(coordinator, requests)
    waiting = [trial for trial in coordinator.ledger.running.values() if trial.origin == "known"]
    coordinator.display.phase("known methods")
    coordinator.allow(0, OVERRUN)
    try:
        coordinator.finish(waiting)
    except OutOfTime:
        needed = coordinator.pace.spread(
            [each.graph for each in requests], book.steps, 1, coordinator.workers
        )
        raise InputError(
            f"--budget ran out before the known methods were trained, as this machine is slower than it seemed. "
            f"The work is kept: go on with --budget {duration(max(3 * coordinator.spent, 3 * needed))}."
        ) from None
    if failed := _failed_known(book):
        raise all_failed(failed)


def _failed_known(book: Book) -> list[Trial]:
    """The known methods' trials, if every one of them failed."""
    trials = [trial for key in book.known if (trial := book.trials.get((key, book.steps)))]
    return trials if all(trial.state == "failed" for trial in trials) else []
