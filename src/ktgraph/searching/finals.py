"""The finals: the leaders and the best known methods train again on fresh seeds, and those runs decide."""

from collections.abc import Sequence
from contextlib import suppress

from ktgraph.devices.limits import using_threads
from ktgraph.engine.clock import OutOfTime
from ktgraph.execution.pace import Pace
from ktgraph.graph.graph import Graph
from ktgraph.graph.methods import REFERENCE
from ktgraph.models.registry import find_model
from ktgraph.searching.coordinator import LAST_OVERRUN, OVERRUN, Coordinator
from ktgraph.searching.state import Proposal
from ktgraph.store.records import Trial

DELIVERY_SECONDS, SECONDS_PER_PARAMETER = 0.5, 4e-8  # the second is for saving and timing a backbone
MARGIN = 1.05


def closing_seconds(pace: Pace, graphs: Sequence[Graph], seeds: int, refits: bool, test_images: int) -> float:
    """After the finals' runs: training on all labels, scoring three graphs on the test split, and writing."""
    steps = pace.costs.settings.steps
    together = [graphs] if find_model(pace.costs.settings.model).stacks else [[graph] for graph in graphs]
    refit = max(pace.cohort(each, steps, folds=1) for each in together) if refits else 0.0
    scoring = pace.scoring(min(3, len(graphs)) * max(seeds, 1) * test_images, "fp32")
    return (
        refit
        + scoring
        + DELIVERY_SECONDS
        + SECONDS_PER_PARAMETER * sum(each.parameters for each in pace.costs.models.backbone_profiles)
    )


class Finals:
    def __init__(self, coordinator: Coordinator) -> None:
        self._coordinator, self._state, self._size = coordinator, coordinator.state, coordinator.finals_size
        self._first_seed = self._state.first_final_seed

    def finalists(self) -> list[Trial]:
        """The search's own trial of each. The challengers are the strategy's leaders, whatever their runs' length."""
        state, size = self._state, self._size
        known = [trial for trial in state.ranked(state.steps) if trial.graph_key in state.known]
        reference = [trial for trial in known if state.known[trial.graph_key] == REFERENCE]
        others = [trial for trial in known if trial not in reference][: size.known]
        if not size.seeds:
            return [*reference, *others, *state.challenger()]
        favoured = [
            t for t in state.ranked(state.steps) if t.graph_key in state.favoured and state.in_space(t)
        ]
        # One run's lead is about half luck.
        favoured.sort(key=lambda trial: -(trial.score or 0) / 2 - state.favoured[trial.graph_key])
        searched = {trial.graph_key: trial for trial in favoured[: size.favoured]}
        for trial in self._coordinator.strategy.challengers(size.challengers):
            searched.setdefault(trial.graph_key, trial)
        return [*reference, *others, *list(searched.values())[: size.challengers]]

    def seconds(self) -> float:
        """What the finals would take if they began now."""
        graphs = [self._state.graphs[trial.graph_key] for trial in self.finalists()]
        if not graphs:
            return 0.0
        # Challengers that are still to be found are taken to cost what the finalists so far do.
        places = 1 + self._size.known + self._size.challengers
        runs = self._spread(graphs, self._size.seeds) * max(1, places / len(graphs))
        return MARGIN * (runs + self._closing(graphs))

    def run(self) -> dict[str, list[Trial]]:
        """Each finalist's complete trials, on the same seeds for all. With no finals, the search's own."""
        coordinator, state, finalists = self._coordinator, self._state, self._affordable()
        graphs = [state.graphs[trial.graph_key] for trial in finalists]
        wanted = range(self._first_seed, self._first_seed + self._size.seeds * bool(graphs))
        coordinator.allow(self._closing(graphs) if graphs else 0, LAST_OVERRUN)
        with suppress(OutOfTime):
            done = 0
            while seeds := self._next_seeds(finalists, wanted[done:]):
                span = f"seed {done + 1}" if len(seeds) == 1 else f"seeds {done + 1} to {done + len(seeds)}"
                coordinator.progress.phase(f"finals, {span} of {len(wanted)}")
                proposals = (Proposal(g, "final", state.steps, seed=seed) for seed in seeds for g in graphs)
                coordinator.finish(self._state.enrol(proposals))
                done += len(seeds)
        coordinator.abandon(list(self._state.running.values()))
        coordinator.allow(0, LAST_OVERRUN)
        held = [s for s in wanted if all((t.graph_key, s) in self._state.finals for t in finalists)]
        if not any(coordinator.has_own_labels(state.finals[t.graph_key, s]) for s in held for t in finalists):
            return self._without_finals(finalists)
        runs = {t.graph_key: [self._state.finals[t.graph_key, seed] for seed in held] for t in finalists}
        sound = {key: trials for key, trials in runs.items() if all(t.state == "complete" for t in trials)}
        return sound if any(key in state.known for key in sound) else self._without_finals(finalists)

    def _next_seeds(self, finalists: Sequence[Trial], wanted: range) -> range:
        """One for each worker, as far as they were begun or there is time for them."""
        coordinator, graphs = self._coordinator, [self._state.graphs[trial.graph_key] for trial in finalists]
        for count in range(min(len(wanted), coordinator.workers), 0, -1):
            begun = any((trial.graph_key, wanted[count - 1]) in self._state.finals for trial in finalists)
            needed = self._spread(graphs, count) + self._closing(graphs)
            if begun or needed <= coordinator.left + OVERRUN * coordinator.budget:
                return wanted[:count]
        return wanted[:0]

    def _affordable(self) -> list[Trial]:
        """The last wave may have put costly graphs in the lead. The weakest of them give way before a seed does."""
        coordinator, state, finalists = self._coordinator, self._state, self.finalists()
        seeds = range(self._first_seed, self._first_seed + self._size.seeds)
        begun = {key for key, seed in self._state.finals if seed in seeds}
        while sum(trial.graph_key not in state.known for trial in finalists) > 1:
            graphs = [state.graphs[trial.graph_key] for trial in finalists]
            needed = self._spread(graphs, len(seeds)) + self._closing(graphs)
            fits = needed <= coordinator.left + OVERRUN * coordinator.budget / 2
            if fits or finalists[-1].graph_key in begun:
                break
            finalists.pop()
        return finalists

    def _without_finals(self, finalists: Sequence[Trial]) -> dict[str, list[Trial]]:
        coordinator, files, challenger = self._coordinator, self._coordinator.files, self._state.challenger()
        for trial in challenger:
            is_lost = not files.weights(trial).exists()  # it took the lead only when narrowing removed others
            if is_lost and (outcomes := coordinator.alone(coordinator.job([trial], trial.steps))):
                files.keep(trial, *outcomes)
        entered = [trial for trial in finalists if trial.graph_key in self._state.known] + challenger
        return {trial.graph_key: [trial] for trial in entered if files.weights(trial).exists()}

    def _spread(self, graphs: Sequence[Graph], seeds: int) -> float:
        return self._coordinator.pace.spread(graphs, self._state.steps, seeds, self._coordinator.workers)

    def _closing(self, graphs: Sequence[Graph]) -> float:
        splits = self._coordinator.trainer.splits
        refits = splits.all_labels is not None
        with using_threads(self._coordinator.executor.allocation.lone_threads):
            return closing_seconds(self._coordinator.pace, graphs, self._size.seeds, refits, len(splits.test))
