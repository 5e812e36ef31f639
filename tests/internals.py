"""The engine's internals, for the tests that must look inside a training."""

import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import samples
import torch

import ktgraph
from ktgraph.config.options import TrainOptions, checked
from ktgraph.engine.clock import Clock
from ktgraph.engine.cohort import Cohort, as_trained
from ktgraph.engine.jobs import Job, run_job
from ktgraph.engine.optimisers import schedule
from ktgraph.engine.plan import TENSORS, merge, plan_of
from ktgraph.engine.step import Batch
from ktgraph.engine.trainer import Trainer
from ktgraph.execution import pace
from ktgraph.graph.canonical import canonical
from ktgraph.inputs.augment import COLUMNS, augment
from ktgraph.inputs.batches import Batches
from ktgraph.inputs.operations import OPERATIONS
from ktgraph.models.networks import as_input
from ktgraph.models.projector import build_projector
from ktgraph.searching.planning import budget
from ktgraph.training import preparing
from ktgraph.training.defaults import resolve
from ktgraph.utils.hashing import uniform

NEVER = 1e9


class Engine:
    def __init__(self, data=None, cross_validate=False, **options):
        dataset = ktgraph.load_data(data or samples.splits())
        setup = resolve(checked(TrainOptions, samples.QUICK | options), dataset)
        setup = setup.changed(cross_validate=cross_validate)
        self.settings = setup.settings
        self.trainer = preparing.open_trainer(setup, preparing.split(dataset, setup), Clock(NEVER))

    def _forms(self, graphs):
        return [canonical(ktgraph.load_graph(graph).with_model(self.settings.model)) for graph in graphs]

    def train(self, *graphs, folds=(0,)):
        """Each graph's outcome, with its target's `weights`, after training them as one cohort."""
        seed, steps = self.settings.seed, self.settings.steps
        with tempfile.TemporaryDirectory() as folder:
            checkpoints = [Path(folder, str(place)) for place in range(len(graphs))]
            job = Job(self._forms(graphs), checkpoints, seed, steps, steps, folds)
            return run_job(self.trainer, job, Clock(NEVER))

    def train_apart_from(self, step, *graphs, folds=(0,)):
        """The same, but from `step` on each graph resumes alone."""
        seed, steps, forms = self.settings.seed, self.settings.steps, self._forms(graphs)
        with tempfile.TemporaryDirectory() as folder:
            checkpoints = [Path(folder, str(place)) for place in range(len(graphs))]
            run_job(self.trainer, Job(forms, checkpoints, seed, steps, step, folds), Clock(NEVER))
            jobs = (
                Job([form], [path], seed, steps, steps, folds)
                for form, path in zip(forms, checkpoints, strict=True)
            )
            return [run_job(self.trainer, job, Clock(NEVER))[0] for job in jobs]

    def stepper(self, *graphs):
        """A function that takes one step, for graphs without pretrained nodes."""
        plans, steps = list(map(plan_of, self._forms(graphs))), self.settings.steps
        cohort = self.trainer.cohort(plans, 0, self.settings.seed, steps, 1, {})
        return lambda: cohort.advance(steps)

    def on(self, device):
        trainer, self.settings = self.trainer, replace(self.settings, device=device)
        self.trainer = Trainer(trainer.models, self.settings, trainer.splits, trainer.features)
        return self

    def step_alone(self, *graphs):
        """A function that takes one step on a batch that is ready. Teachers and solved nodes stay untrained."""
        plans = [as_trained(plan_of(form), self.settings) for form in self._forms(graphs)]
        stacks, data = list(self.trainer._stacks(merge(plans), 0)), self.trainer.data[0]
        cohort = Cohort(plans, stacks, data, None, self.settings, 0, 1, 1)
        batch = Batch(*cohort.batches.at(0, 1), cohort._schedule[0])
        return lambda: cohort._step(batch)

    def network(self, init=0):
        """With the initial weights of the target, or of an auxiliary node."""
        return self.trainer.models.build(self.settings.model, self.settings.seed, [init]).train()

    def projector(self, init=0):
        model = self.settings.model
        return build_projector(
            self.trainer.models.feature_layer(model), True, model, self.settings.seed, [init]
        )

    def batches(self, tensors=TENSORS, first=0):
        """Each step's inputs by name, with its `labels` and the numbers of the pool's `images`."""
        reads, steps = self.trainer.models.input(self.settings.model), self.settings.steps
        needs = [(name, reads) for name in tensors] + [("weak", None)]
        batches = Batches(self.trainer.data[0], self.settings, self.settings.seed, needs)
        for step in range(first, steps):
            inputs, labels = batches.at(step, steps)
            known = {"labels": labels, "images": inputs.pop(("weak", None))}
            yield {name: as_input(x).contiguous() for (name, _), x in inputs.items()} | known

    def learning_rates(self):
        return (self.settings.lr * schedule(self.settings.steps)[:, 1]).tolist()


def simulate_time(monkeypatch, slower_than_expected):
    """A slow machine on which only steps take time, so that a long budget is soon spent. Returns its clock."""
    now, advance, costs, slowness = 0.0, Cohort.advance, [], 64

    def timed(cohort, stop):
        nonlocal now
        now += slower_than_expected * slowness * costs[0].step_seconds(merge(cohort.plans))
        advance(cohort, stop)

    monkeypatch.setattr(Cohort, "advance", timed)
    monkeypatch.setattr(time, "monotonic", lambda: now)
    monkeypatch.setattr(budget, "slowness", lambda given: costs.append(given) or slowness)
    monkeypatch.setattr(budget, "START_SECONDS", 0)
    monkeypatch.setattr(pace, "SECONDS_PER_GRAPH", 0)
    monkeypatch.setattr(pace.Pace, "scoring", lambda *_: 0)
    return time.monotonic


def augmented(pixels, names, *, strong, device="cpu"):
    draws = uniform(0, np.arange(len(pixels)), COLUMNS)
    return augment(torch.from_numpy(pixels).to(device), draws, names, strong=strong).cpu().numpy()


def operate(name, variant, pixels, strengths):
    return OPERATIONS[name][variant](torch.from_numpy(pixels), torch.from_numpy(strengths)).numpy()


def assert_same_weights(actual, expected, tolerance=1e-4):
    torch.testing.assert_close(dict(actual), dict(expected), atol=tolerance, rtol=tolerance)


def with_dropout(channels, classes):
    nn = torch.nn
    layers = nn.Conv2d(channels, 4, 3), nn.BatchNorm2d(4), nn.Tanh(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Dropout(0.3), nn.Linear(16, classes))


def states_by_gate(study, gate):
    """Pairs of whether a trial's graph has this gate, and the trial's state."""
    with study.records() as records:
        graphs = records.graphs()
    return {(any(e.gate == gate for e in graphs[t["graph_key"]].edges), t["state"]) for t in study.trials()}
