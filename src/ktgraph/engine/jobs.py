"""A job trains some graphs from their checkpoints to a given step, and scores them on validation."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ktgraph.devices.limits import using_free_cores
from ktgraph.engine.clock import Clock
from ktgraph.engine.cohort import Cohort, about_edge
from ktgraph.engine.plan import Plan, learning_edges, merge, plan_of
from ktgraph.engine.scoring import NOT_FINITE, Answers
from ktgraph.engine.solving.solver import Solver, blended
from ktgraph.engine.targets import joined_weights
from ktgraph.engine.teachers import teacher_jobs, train_teacher
from ktgraph.engine.trainer import Trainer
from ktgraph.graph.graph import Edge, Graph
from ktgraph.models.weights import State, copied, load_notes, restore, save_tensors, saved_step

CURVE_POINTS = 10
CURVE_SHARE = 0.03  # of a run's time
FEWEST_CURVE_IMAGES = 32


@dataclass(frozen=True)
class Job:
    graphs: Sequence[Graph]  # canonical
    checkpoints: Sequence[Path]  # one for each graph: read if it exists, and written until the run ends
    seed: int
    steps: int
    stop: int
    folds: Sequence[int] = (0,)
    points: int = CURVE_POINTS
    keeps_logits: bool = False

    def part(self, places: Sequence[int]) -> "Job":
        graphs, checkpoints = [self.graphs[i] for i in places], [self.checkpoints[i] for i in places]
        return replace(self, graphs=graphs, checkpoints=checkpoints)

    def starts(self) -> list[int]:
        """Each graph's step. A checkpoint past `stop` is of no use, as a score must be that of `stop`."""
        return [step * (step <= self.stop) for step in map(saved_step, self.checkpoints)]


@dataclass(frozen=True)
class Outcome:
    answers: Answers  # on the folds' validation images
    history: dict[str, Any]  # of the first fold
    seconds: float  # this graph's share of the steps' time, earlier stretches included
    resumed_from: int
    diverged: bool
    weights: State = field(repr=False)  # the target's, in the first fold


Watch = Callable[[Cohort], None]


def run_job(trainer: Trainer, job: Job, clock: Clock, watch: Watch = lambda cohort: None) -> list[Outcome]:
    """`watch` is called after each step. A kill between two checkpoint files can leave graphs at unequal steps."""
    starts = job.starts()
    solved = [place for place, graph in enumerate(job.graphs) if plan_of(graph).is_solved]
    outcomes = _solved_once(trainer, job, solved, clock)
    stepped = [place for place in range(len(starts)) if place not in outcomes]
    for start in sorted({starts[place] for place in stepped}):
        members = [place for place in stepped if starts[place] == start]
        training = _Training(trainer, job.part(members), start, clock)
        saves = job.stop < job.steps or start < max(starts)
        outcomes |= dict(zip(members, training.run(watch, saves), strict=True))
    return [outcomes[place] for place in range(len(starts))]


def _solved_once(trainer: Trainer, job: Job, places: Sequence[int], clock: Clock) -> dict[int, Outcome]:
    """No seed changes such a graph, so the finals need not solve it again on the same labels."""
    keys = {place: (job.graphs[place], tuple(job.folds), job.stop, job.keeps_logits) for place in places}
    found = {place: trainer.solved[key] for place, key in keys.items() if key in trainer.solved}
    rest = [place for place in places if place not in found]
    for place, outcome in zip(rest, _solve(trainer, job.part(rest), clock), strict=True):
        found[place] = trainer.solved[keys[place]] = outcome
    return found


def _solve(trainer: Trainer, job: Job, clock: Clock) -> Iterator[Outcome]:
    """For graphs that take no steps. They are too quick to be worth a checkpoint."""
    plans, seconds = list(map(plan_of, job.graphs)), np.zeros(len(job.graphs))
    answers: list[list[Answers]] = [[] for _ in plans]
    firsts: list[tuple[State, dict[Edge, float]]] = []
    for number, (task, fold) in enumerate(map(trainer.at, job.folds if plans else ())):
        solver, val = Solver(task.models, task.data[fold], task.settings), task.data[fold].fold.val
        for place, plan in enumerate(plans):
            began, members = time.perf_counter(), plan.members(plan.target)
            solver.settle(plan)
            if (logits := blended(members, solver.logits)) is None:  # every gate was shut
                logits = torch.zeros(
                    len(solver.images.rows), len(task.splits.classes), device=task.device.torch
                )
            answers[place].append(
                Answers.of(logits[solver.images.places(val)], task.splits.labels[val], keeps=job.keeps_logits)
            )
            if not number:
                passed = {edge: solver.settled[edge.receiver].passed[edge] for edge in plan.solved_edges}
                firsts.append(
                    (copied(joined_weights([solver.settled[key].weights() for key in members])), passed)
                )
            seconds[place] += time.perf_counter() - began
            clock.tick()
    for form, parts, (weights, passed), took in zip(job.graphs, answers, firsts, seconds, strict=True):
        edges = [
            about_edge(edge) | {"mean_loss": [None], "pass_rate": [round(rate, 4)]}
            for edge, rate in zip(learning_edges(form)[1], passed.values(), strict=True)
        ]
        history, joined = {"step": [job.stop], "val_accuracy": [None], "edges": edges}, Answers.joined(parts)
        yield Outcome(joined, history, float(took), 0, NOT_FINITE in joined.predictions, weights)


class _Training:
    """The folds advance together, so one step number describes a checkpoint."""

    def __init__(self, trainer: Trainer, job: Job, start: int, clock: Clock) -> None:
        self._trainer, self._job, self._start, self._clock = trainer, job, start, clock
        self._plans = [plan_of(graph) for graph in job.graphs]
        self._cohorts = []
        for fold in job.folds:
            needed = teacher_jobs(trainer, job.graphs, [fold], job.seed)
            teachers = {each.node.key: train_teacher(trainer, each, clock) for each in needed}
            task, number = trainer.at(fold)
            self._cohorts.append(task.cohort(self._plans, number, job.seed, job.steps, job.points, teachers))
            self._cohorts[-1].step = start
        if start:
            for plan, path in zip(self._plans, job.checkpoints, strict=True):
                restore(path, self._state(plan))
        self._seconds = np.array([load_notes(path).get("seconds", 0.0) for path in job.checkpoints])
        costs = np.array([trainer.costs.work_seconds(plan) for plan in self._plans])
        self._shares = costs / costs.sum()
        self._curve_images = int(CURVE_SHARE * job.steps * 3 * trainer.settings.batch_size / CURVE_POINTS)

    def run(self, watch: Watch, saves_at_the_end: bool) -> list[Outcome]:
        job, first = self._job, self._cohorts[0]
        threads = self._trainer.costs.threads(merge(self._plans))
        with (
            self._clock.holding_interrupts(),
            using_free_cores(threads, is_fixed=self._clock.fixes_threads) as adjust,
        ):
            while first.step < job.stop:
                began = time.perf_counter()
                for cohort in self._cohorts:
                    cohort.advance(job.stop)
                    if cohort.step in cohort.history.steps:
                        cohort.history.log(cohort.step)
                self._seconds += self._shares * (time.perf_counter() - began)
                logged = first.step in first.history.steps
                if logged:
                    self._sample_accuracy()
                watch(first)
                if logged and all(map(self._diverged, self._plans)):
                    break
                self._clock.tick(self._save)
                adjust()
            if saves_at_the_end:
                self._save()
        by_fold = [cohort.answers(cohort.data.fold.val, keeps=job.keeps_logits) for cohort in self._cohorts]
        return [
            self._outcome(place, Answers.joined(parts))
            for place, parts in enumerate(zip(*by_fold, strict=True))
        ]

    def _sample_accuracy(self) -> None:
        """The learning curve uses a fixed sample of the validation images, so that it costs little."""
        first, val = self._cohorts[0], self._cohorts[0].data.fold.val
        logged = first.history.steps
        due = (len(logged) - 1 - logged.index(first.step)) % max(1, len(logged) // CURVE_POINTS) == 0
        if due and len(val) and self._curve_images >= min(len(val), FEWEST_CURVE_IMAGES):
            splits = first.data.splits
            rows = val[np.argsort(splits.digests[val])[: self._curve_images]]
            for plan, answers in zip(self._plans, first.answers(rows), strict=True):
                first.history.log_accuracy(
                    first.step, plan, np.mean(answers.predictions == splits.labels[rows])
                )

    def _diverged(self, plan: Plan) -> bool:
        return any(cohort.history.diverged(plan) for cohort in self._cohorts)

    def _state(self, plan: Plan) -> State:
        return {
            f"{fold}/{name}": value
            for fold, cohort in zip(self._job.folds, self._cohorts, strict=True)
            for name, value in cohort.state(plan).items()
        }

    def _save(self) -> None:
        for plan, path, seconds in zip(self._plans, self._job.checkpoints, self._seconds, strict=True):
            save_tensors(path, self._state(plan), step=self._cohorts[0].step, seconds=float(seconds))

    def _outcome(self, place: int, answers: Answers) -> Outcome:
        plan, first = self._plans[place], self._cohorts[0]
        weights = copied(first.target_weights(plan))
        finite = all(value.isfinite().all() for value in weights.values())
        return Outcome(
            answers,
            first.history.to_dict(plan, self._job.graphs[place], first.step),
            float(self._seconds[place]),
            self._start,
            self._diverged(plan) or not finite or NOT_FINITE in answers.predictions,
            weights,
        )
