"""Runs a round's trials: asks the strategy for work, hands cohorts to the executor, and stores what comes back."""

import itertools
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

from ktgraph.analysis.priors import MERITS
from ktgraph.engine.clock import OutOfTime
from ktgraph.engine.growth import usual_steps
from ktgraph.engine.jobs import Job, Outcome
from ktgraph.engine.plan import plan_of
from ktgraph.engine.teachers import teacher_jobs
from ktgraph.engine.trainer import REDRAWN
from ktgraph.execution.executor import Executor, Finished
from ktgraph.execution.pace import Pace
from ktgraph.execution.packing import balance, divide, pack
from ktgraph.graph.graph import Graph
from ktgraph.models.registry import find_model
from ktgraph.models.weights import saved_step
from ktgraph.searching.progress import Progress
from ktgraph.searching.state import Proposal, SearchState
from ktgraph.searching.strategies import STRATEGIES
from ktgraph.searching.strategies.base import Allowance
from ktgraph.searching.trial_files import TrialFiles
from ktgraph.store.manifests import FinalsSize, StudyManifest
from ktgraph.store.records import Records, Trial
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError

WAVE_SHARE = 0.6  # of the time that is left, so that a wrong estimate rarely cuts a wave short
SMALLEST_WAVE_SHARE = 0.06  # of the budget
OVERRUN, LAST_OVERRUN = 0.04, 0.07  # of the budget: what plans may count on, and where work is cut off
SAVE_SECONDS_EVERY = 2.0
FEWEST_IN_A_TURN = 8  # graphs for each further worker, when they work in step
MOST_AT_ONCE = 256  # graphs, so that some workers start while work is still being found for others
MOST_FAILURES = 30  # in a row, divergence aside
NARROWED_SEEDS = 5
MOST_KEPT_LOGITS, FEW_LOGITS = 5_000_000, 100_000  # of a trial in the finals, and of any other
DIVERGED, OUTDATED = "diverged", "trained with outdated EMA statistics"


def all_failed(trials: Iterable[Trial]) -> InputError:
    causes = Counter(trial.error for trial in trials if trial.error)
    advice = (
        "Start a new --out with a lower --lr."
        if causes.keys() == {DIVERGED}
        else "Run the command again once that is put right. A new --out with a smaller --batch-size needs less memory."
    )
    return InputError(
        f"every known method failed: {'; '.join(cause for cause, _ in causes.most_common(3))}. {advice}"
    )


class Segment(NamedTuple):
    """A trial on its way from one step to another."""

    trial: Trial
    start: int
    stop: int


Cohorts = list[Sequence[Segment]]
Reserve = Callable[[], float]


class Coordinator(ExitStack):
    """A context manager for one round."""

    def __init__(
        self,
        folder: Path,
        manifest: StudyManifest,
        records: Records,
        executor: Executor,
        pace: Pace,
        started: float,
    ) -> None:
        """`started` is when this sitting's time began to count, on `time.monotonic()`."""
        super().__init__()
        self.executor, self.trainer, self.clock = executor, executor.trainer, executor.clock
        self.stored, self.files, settings = manifest.search, TrialFiles(folder), executor.trainer.settings
        will_narrow = len(records.rounds()) < self.stored.rounds  # undone ones count, so that an undo holds
        round, size = records.current_round(), self.stored.format
        if round.parent and self.stored.finals is None and not will_narrow:
            size = FinalsSize(
                seeds=size.seeds if settings.is_solved else NARROWED_SEEDS,
                challengers=min(size.challengers, 2),
                known=1,
            )
        self.finals_size, self.budget = size, round.budget or math.inf
        own = settings.model, settings.steps, settings.seed, manifest.known_methods
        belief, validation = self.stored.belief, self.trainer.validation
        self.state = SearchState(
            records,
            *own,
            will_narrow=will_narrow,
            has_finals=bool(size.seeds),
            favoured={
                k: v for k, v in zip(belief.keys, belief.mean, strict=True) if k not in manifest.known_methods
            },
            is_solved=settings.is_solved,
            images=validation.effective_size,
        )
        # Small models are blended, which takes their logits. With many tasks, the result is a graph.
        self._logits = math.inf if self.stored.data_sets else len(validation.truth) * len(manifest.classes)
        self.blends = find_model(settings.model).stacks and self._logits <= MOST_KEPT_LOGITS
        self.strategy = STRATEGIES[self.stored.strategy](self.state)
        self.pace, self.folds = pace, range(len(self.trainer.folds))
        self.progress = self.enter_context(Progress(self.state, lambda: self.spent).open())
        self.push(self._save_seconds)
        self.clock.on_tick, self.clock.deadline = self._on_tick, math.inf
        self._origin, self._saved_at = started - round.seconds, -math.inf
        # Left to itself on a CPU, a search with no budget owes the user the same result each time. Its workers
        # then go in step, so that no decision depends on which of them ends first.
        self._repeatable = executor.is_default and self.trainer.device.is_host and not round.budget
        self.clock.fixes_threads = self._repeatable
        self._waiting: list[Trial] = []
        self._segments: dict[Path, Segment] = {}  # that the executor has, by checkpoint
        self._due: dict[Path, float] = {}  # when each cohort should end, by its first checkpoint
        self._failures: list[str] = []  # the causes, since the last trial that trained

    @property
    def spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def left(self) -> float:
        return self.budget - self.spent

    @property
    def workers(self) -> int:
        return self.executor.allocation.workers

    @property
    def _in_step(self) -> bool:
        return self._repeatable or self.workers == 1

    @property
    def _is_short(self) -> bool:
        """Of work for some worker, which need not wait for the others."""
        return not self._in_step and self.executor.vacancies > 0

    def allow(self, reserved: float, overrun: float) -> None:
        """Work stops when only `reserved` seconds of the budget and its overrun are left."""
        self.clock.deadline = self._origin + self.budget * (1 + overrun) - reserved

    def search(self, reserve: Reserve) -> None:
        """`reserve` gives the seconds that the finals will need."""

        def unfinished() -> list[Trial]:
            return [trial for trial in self.state.running.values() if trial.origin != "final"]

        try:
            self._free_seconds(reserve)
            self._work(unfinished(), reserve)
        except OutOfTime:
            self.abandon(unfinished())

    def settle_earlier_trials(self) -> None:
        """Train again what a migration has reopened, outside the budget, and give up what earlier rounds left."""
        if outdated := [trial for trial in self.state.running.values() if trial.error == OUTDATED]:
            say(f"Training {len(outdated):,} trials again, as their EMA nodes taught on averaged statistics.")
            with self.outside_the_budget():
                self.finish(outdated)
        self.abandon([trial for trial in self.state.running.values() if trial.round != self.state.round.name])

    @contextmanager
    def outside_the_budget(self) -> Iterator[None]:
        began, self.clock.deadline = time.monotonic(), math.inf
        try:
            yield
        finally:
            self._origin += time.monotonic() - began
            self.state.save_round(seconds=self.spent)

    def abandon(self, trials: Sequence[Trial]) -> None:
        self.state.abandon(trials)
        self.files.drop_checkpoints(trials)

    def finish(self, trials: Sequence[Trial]) -> None:
        """Train these trials until each is complete, pruned or failed."""
        running = self.state.running
        self._work([running[each] for each in dict.fromkeys(t.id for t in trials) if each in running], None)

    def job(self, trials: Sequence[Trial], stop: int) -> Job:
        graphs = [self.state.graphs[trial.graph_key] for trial in trials]
        checkpoints = list(map(self.files.checkpoint, trials))
        first = trials[0]
        keeps = self._logits <= (MOST_KEPT_LOGITS if first.origin == "final" else FEW_LOGITS)
        folds = self.folds if self.has_own_labels(first) else [REDRAWN + first.seed]
        return Job(graphs, checkpoints, first.seed, first.steps, stop, folds, keeps_logits=keeps)

    def has_own_labels(self, trial: Trial) -> bool:
        """Where labels are hidden, all but the first seed of the finals draw others."""
        redraws = self.stored.redraws_labels and self.trainer.splits.hidden is not None
        return not (redraws and trial.origin == "final" and trial.seed != self.state.first_final_seed)

    def alone(self, job: Job) -> list[Outcome]:
        """For a job whose graphs are no trials. It has no outcomes if one of them fails, or if time runs out."""
        found: dict[Path, Outcome] = {}
        with suppress(OutOfTime):
            for finished in self.executor.run([job], alone=True):
                found |= zip(finished.job.checkpoints, finished.outcomes, strict=False)
        outcomes = [found[path] for path in job.checkpoints if path in found and not found[path].diverged]
        return outcomes if len(outcomes) == len(job.graphs) else []

    def _work(self, trials: list[Trial], reserve: Reserve | None) -> None:
        """With a `reserve`, go on to whatever the strategy asks for."""
        executor, self._waiting = self.executor, trials
        may_find_work, workers = True, self.workers
        with self.clock.holding_interrupts():
            try:
                while True:
                    if not executor.is_busy or (may_find_work and self._is_short):
                        may_find_work, workers = self._hand_out(reserve), self.workers
                    if not executor.is_busy:
                        return
                    finished = executor.wait(0) if may_find_work and self._is_short else executor.wait()
                    self._record(finished)
                    may_find_work |= bool(finished) or workers != self.workers
                    if reserve and len(self._failures) >= MOST_FAILURES:
                        raise InputError(
                            f"the last {len(self._failures)} trials all failed: {self._failures[-1]}. The work "
                            "so far is kept: run the command again once that is put right."
                        )
            except (OutOfTime, KeyboardInterrupt):
                self._record(executor.stop())
                raise
            finally:
                self._segments, self._due = {}, {}

    def _hand_out(self, reserve: Reserve | None) -> bool:
        """Find a cohort for each idle worker. Returns whether the strategy has more to give."""
        vacancies, cohorts, has_more = self.executor.vacancies, self._cohorts(self._waiting), False
        self._waiting = []
        if reserve and not self._in_step:
            cohorts, has_more = self._topped_up(cohorts, reserve, vacancies)
            cohorts = cohorts if has_more else divide(cohorts, self._weight, vacancies)
        else:  # nothing will follow to fill the gaps, so all workers should end together
            cohorts = cohorts or self._cohorts(self._one_turn(reserve) if reserve else [])
            cohorts = balance(cohorts, self._weight, self.workers)
        for cohort in cohorts:
            job = self.job([segment.trial for segment in cohort], cohort[0].stop)
            self._segments |= zip(job.checkpoints, cohort, strict=True)
            if self.budget < math.inf:
                self._due[job.checkpoints[0]] = self.spent + sum(map(self._cost, cohort))
            self.executor.submit(job)
        self.progress.working(len(self._segments), self.workers)
        return has_more

    def _one_turn(self, reserve: Reserve) -> list[Trial]:
        trials: list[Trial] = []
        while len(trials) <= FEWEST_IN_A_TURN * (self.workers - 1):
            wave, _ = self._next_wave(reserve, 0.0, is_last=not trials)
            if not wave:
                break
            trials += wave
        return trials

    def _topped_up(self, cohorts: Cohorts, reserve: Reserve, vacancies: int) -> tuple[Cohorts, bool]:
        """A wave stays whole, as large cohorts share the most, until it is a large part of all that is left."""
        promised = sum(max(due - self.spent, 0) for due in self._due.values())
        promised += sum(self._cost(segment) for cohort in cohorts for segment in cohort)
        while len(cohorts) < vacancies and sum(map(len, cohorts)) < MOST_AT_ONCE:
            wave, left = self._next_wave(reserve, promised, is_last=not (cohorts or self._segments))
            if not wave:
                return cohorts, False
            added = self._cohorts(wave)
            seconds = sum(self._cost(segment) for cohort in added for segment in cohort)
            share = max(seconds / left.seconds, len(wave) / max(left.graphs, len(wave)))
            cohorts += divide(added, self._weight, math.ceil(min(share / WAVE_SHARE, 1) * self.workers))
            promised += seconds
        return cohorts, True

    def _next_wave(
        self, reserve: Reserve, promised: float, *, is_last: bool
    ) -> tuple[list[Trial], Allowance]:
        """New trials, and all that was allowed. `promised` is the workers' time that is spoken for."""
        state, workers, wall = self.state, self.workers, self._free_seconds(reserve)
        free, graphs = wall * workers - promised, (self.state.round.trials or math.inf) - len(state.tried)

        def cost(graph: Graph, steps: int) -> float:
            seconds = self.pace.added(graph, steps)
            return seconds if seconds <= wall else math.inf  # no number of workers can shorten one graph

        seconds = max(WAVE_SHARE * free, min(free, SMALLEST_WAVE_SHARE * self.budget * workers))
        wave: list[Proposal] = []
        whole = Allowance(free, graphs, cost)
        for allowed in dict.fromkeys((seconds, free)):
            wave = self.strategy.ask(Allowance(allowed, graphs, cost, self._teachers_seconds))
            if has_work := not all(map(state.has, wave)):
                break
        # With no work in it, a wave is draws that take earlier scores. A finished round's draws stay as they are.
        if not (has_work or (is_last and not self.state.round.result)):
            return [], whole
        is_new = [not state.has(proposal) for proposal in wave]
        return list(dict.fromkeys(itertools.compress(self.state.enrol(wave), is_new))), whole

    def _teachers_seconds(self, graphs: Sequence[Graph], seed: int) -> float:
        needed = teacher_jobs(self.trainer, graphs, self.folds, seed)
        return sum(self.pace.teacher(job.node) for job in needed if not job.path.exists())

    def _free_seconds(self, reserve: Reserve) -> float:
        reserved = reserve() if self.budget < math.inf else 0.0
        self.allow(reserved, OVERRUN / 2)
        return self.left - reserved

    def _cohorts(self, trials: Iterable[Trial]) -> Cohorts:
        """The next segment of each trial that is not pruned, packed."""
        stops = {trial: self.strategy.next_stop(trial) for trial in trials}
        self.state.save(pruned := [t._replace(state="pruned") for t, stop in stops.items() if stop is None])
        self.files.drop_checkpoints(pruned)
        segments = [
            Segment(t, saved_step(self.files.checkpoint(t)), stop) for t, stop in stops.items() if stop
        ]
        going = sorted(
            ((segment.trial.seed, -segment.trial.steps, segment.start, segment.stop), segment)
            for segment in segments
        )
        cohorts: Cohorts = []
        for _, pairs in itertools.groupby(going, lambda pair: pair[0]):
            alike = [segment for _, segment in pairs]
            plans = [plan_of(self.state.graphs[segment.trial.graph_key]) for segment in alike]
            packed = pack(self.trainer.costs, plans, self.executor.allocation.sharers)
            cohorts += [[alike[place] for place in members] for members in packed]
        return cohorts

    def _weight(self, segment: Segment) -> float:
        """Owes nothing to a stopwatch, so that cohorts are cut the same way each time."""
        return self.pace.nominal(
            self.state.graphs[segment.trial.graph_key], max(segment.stop - segment.start, 0)
        )

    def _cost(self, segment: Segment) -> float:
        return self.pace.factor * self._weight(segment)

    def _record(self, ended: Sequence[Finished]) -> None:
        """Weights are written before the record that promises them, and checkpoints removed after it."""
        state, failed = self.state, []
        outcomes: dict[Trial, Outcome] = {}
        for finished in ended:
            job, error = finished.job, finished.error
            segments = list(map(self._segments.pop, job.checkpoints))
            self._due.pop(job.checkpoints[0], None)
            self._failures = [*self._failures, error] if error else []
            if error:
                failed += [each.trial._replace(state="failed", score=None, error=error) for each in segments]
                continue
            outcomes |= {
                self._scored(each, o): o for each, o in zip(segments, finished.outcomes, strict=True)
            }
            start, grows = segments[0].start, self.trainer.settings.grow_images
            steps = usual_steps(start, job.stop, job.steps) if grows else job.stop - start
            if finished.seconds and steps > 0 and not all(each.diverged for each in finished.outcomes):
                self.pace.observe(self.pace.cohort(job.graphs, steps, with_teachers=False), finished.seconds)
        best = max(filter(state.challenges, outcomes), key=lambda trial: trial.score or 0, default=None)
        for trial, outcome in outcomes.items():
            leads = trial is best and (trial.score or 0) >= state.to_beat
            if leads or (trial.state == "complete" and trial.origin in ("known", "final")):
                self.files.keep(trial, outcome)
        state.save(
            [*outcomes, *failed], {trial.id: self._details(outcome) for trial, outcome in outcomes.items()}
        )
        self.files.drop_checkpoints(trial for trial in (*outcomes, *failed) if trial.state != "running")
        self._waiting += [trial for trial in outcomes if trial.state == "running"]
        self.progress.working(len(self._segments), self.workers)

    def _scored(self, segment: Segment, outcome: Outcome) -> Trial:
        trial = segment.trial._replace(seconds=outcome.seconds, reached=segment.stop, error=None)
        if outcome.diverged:
            return trial._replace(state="failed", score=None, error=DIVERGED)
        value = self.trainer.validation.score(outcome.answers.predictions)
        return trial._replace(state="complete" if segment.stop == trial.steps else "running", score=value)

    def _details(self, outcome: Outcome) -> dict[str, Any]:
        if not self.stored.data_sets or outcome.diverged:
            return {"history": outcome.history}
        validation = self.trainer.validation
        merits = validation.by_task(validation.merits(outcome.answers.margins))
        return {"history": outcome.history, MERITS: [round(each, 4) for each in merits]}

    def _on_tick(self) -> None:
        self.progress.refresh()
        if time.monotonic() - self._saved_at > SAVE_SECONDS_EVERY:
            self._saved_at = time.monotonic()
            self.state.save_round(seconds=self.spent)

    def _save_seconds(self, failure: object, *_: object) -> None:
        if failure or not self.state.round.result:  # opening a finished round again spends none of its budget
            with suppress(OSError):  # the first error is the one to report
                self.state.save_round(seconds=self.spent)
