"""The finals: the leaders and the best known methods train again on fresh seeds, and those runs decide."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ktgraph.graph import Graph
from ktgraph.methods import REFERENCE
from ktgraph.records import Trial
from ktgraph.searching.book import Request
from ktgraph.searching.coordinator import LAST_OVERRUN, OVERRUN, Coordinator
from ktgraph.searching.pace import Pace
from ktgraph.training.clock import OutOfTime
from ktgraph.training.hardware import using_threads

DELIVERY_SECONDS = 0.5
MARGIN = 1.05


@dataclass(frozen=True)
class Format:
    seeds: int
    challengers: int
    known: int  # besides the reference


def closing_seconds(pace: Pace, graphs: Sequence[Graph], seeds: int, refits: bool, test_images: int) -> float:
    """After the finals' runs: training on all labels, scoring three graphs on the test split, and writing."""
    steps = pace.workshop.settings.steps
    refit = max(pace.cohort([graph], steps, folds=1) for graph in graphs) if refits else 0.0
    return refit + pace.scoring(min(3, len(graphs)) * max(seeds, 1) * test_images) + DELIVERY_SECONDS


class Finals:
    def __init__(self, coordinator: Coordinator, format: Format) -> None:
        self._coordinator, self._format = coordinator, format
        self._book, self._ledger = coordinator.book, coordinator.ledger
        rounds = self._ledger.records.rounds()
        used = [round.result["last_seed"] for round in rounds if round.result]
        used += [trial.seed for trial in self._ledger.finals.values() if trial.round != self._book.round]
        self._first_seed = max([self._book.seed, *used]) + 1

    def finalists(self) -> list[Trial]:
        """The search's own trial of each. The challengers are the strategy's leaders, whatever their runs' length."""
        book, format = self._book, self._format
        known = [trial for trial in book.ranked(book.steps) if trial.graph_key in book.known]
        reference = [trial for trial in known if book.known[trial.graph_key] == REFERENCE]
        others = [trial for trial in known if trial not in reference][: format.known]
        searched = (
            self._coordinator.strategy.challengers(format.challengers) if format.seeds else book.challenger()
        )
        return [*reference, *others, *searched]

    def seconds(self) -> float:
        """What the finals would take if they began now."""
        graphs = [self._book.graphs[trial.graph_key] for trial in self.finalists()]
        if not graphs:
            return 0.0
        # Challengers that are still to be found are taken to cost what the finalists so far do.
        places = 1 + self._format.known + self._format.challengers
        runs = self._spread(graphs, self._format.seeds) * max(1, places / len(graphs))
        return MARGIN * (runs + self._closing(graphs))

    def run(self) -> dict[str, list[Trial]]:
        """Each finalist's complete trials, on the same seeds for all. With no finals, the search's own."""
        coordinator, book, finalists = self._coordinator, self._book, self._affordable()
        graphs = [book.graphs[trial.graph_key] for trial in finalists]
        wanted = range(self._first_seed, self._first_seed + self._format.seeds * bool(graphs))
        coordinator.allow(self._closing(graphs) if graphs else 0, LAST_OVERRUN)
        with suppress(OutOfTime):
            done = 0
            while seeds := self._next_seeds(finalists, wanted[done:]):
                span = f"seed {done + 1}" if len(seeds) == 1 else f"seeds {done + 1} to {done + len(seeds)}"
                coordinator.display.phase(f"finals, {span} of {len(wanted)}")
                requests = (Request(g, "final", book.steps, seed=seed) for seed in seeds for g in graphs)
                coordinator.finish(self._ledger.enrol(requests))
                done += len(seeds)
        self._ledger.abandon(list(self._ledger.running.values()))
        coordinator.allow(0, LAST_OVERRUN)
        held = [s for s in wanted if all((t.graph_key, s) in self._ledger.finals for t in finalists)]
        if not held:
            return self._without_finals(finalists)
        runs = {t.graph_key: [self._ledger.finals[t.graph_key, seed] for seed in held] for t in finalists}
        sound = {key: trials for key, trials in runs.items() if all(t.state == "complete" for t in trials)}
        return sound if any(key in book.known for key in sound) else self._without_finals(finalists)

    def _next_seeds(self, finalists: Sequence[Trial], wanted: range) -> range:
        """One for each worker, as far as they were begun or there is time for them."""
        coordinator, graphs = self._coordinator, [self._book.graphs[trial.graph_key] for trial in finalists]
        for count in range(min(len(wanted), coordinator.workers), 0, -1):
            begun = any((trial.graph_key, wanted[count - 1]) in self._ledger.finals for trial in finalists)
            needed = self._spread(graphs, count) + self._closing(graphs)
            if begun or needed <= coordinator.left + OVERRUN * coordinator.budget:
                return wanted[:count]
        return wanted[:0]

    def _affordable(self) -> list[Trial]:
        """The last wave may have put costly graphs in the lead. The weakest of them give way before a seed does."""
        coordinator, book, finalists = self._coordinator, self._book, self.finalists()
        seeds = range(self._first_seed, self._first_seed + self._format.seeds)
        begun = {key for key, seed in self._ledger.finals if seed in seeds}
        while sum(trial.graph_key not in book.known for trial in finalists) > 1:
            graphs = [book.graphs[trial.graph_key] for trial in finalists]
            needed = self._spread(graphs, len(seeds)) + self._closing(graphs)
            if (
                finalists[-1].graph_key in begun
                or needed <= coordinator.left + OVERRUN * coordinator.budget / 2
            ):
                break
            finalists.pop()
        return finalists

    def _without_finals(self, finalists: Sequence[Trial]) -> dict[str, list[Trial]]:
        challenger = self._book.challenger()
        for trial in challenger:
            if not self._ledger.has_kept(trial):  # it took the lead only when narrowing removed others
                coordinator = self._coordinator
                if outcome := coordinator.alone(coordinator.job([trial], trial.steps)):
                    self._ledger.keep(trial, outcome)
        entered = [trial for trial in finalists if trial.graph_key in self._book.known] + challenger
        return {trial.graph_key: [trial] for trial in entered if self._ledger.has_kept(trial)}

    def _spread(self, graphs: Sequence[Graph], seeds: int) -> float:
        return self._coordinator.pace.spread(graphs, self._book.steps, seeds, self._coordinator.workers)

    def _closing(self, graphs: Sequence[Graph]) -> float:
        splits = self._coordinator.trainer.splits
        refits = splits.all_labels is not None
        with using_threads(self._coordinator.executor.crew.lone_threads):
            return closing_seconds(
                self._coordinator.pace, graphs, self._format.seeds, refits, len(splits.test)
            )
