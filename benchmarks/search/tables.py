"""Trains every graph of a replay table. It resumes from WORK.

Costs are the processor seconds of one thread, in cohorts of the size that a long search makes, on the quickest seed.
"""

import json
import time
from dataclasses import asdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch

import ktgraph
from benchmarks.common import cifar_part, open_trainer
from benchmarks.replay.tables import CURVE, FOLDER, RECIPES, SCALE, SEEDS, SHORTER, fractions
from ktgraph.engine.clock import Clock
from ktgraph.engine.jobs import Job, run_job
from ktgraph.engine.plan import plan_of
from ktgraph.execution.packing import pack
from ktgraph.graph.canonical import key_of_canonical
from ktgraph.utils.files import replacing
from ktgraph.utils.metrics import score

WAVE = 256


def train(trainer, graphs, seed, steps, stops):
    """A row of scores for each of `stops` and for the end, and a last row of seconds."""
    rows, found = trainer.splits.validated, np.zeros((len(stops) + 2, len(graphs)))

    def scores(predictions):
        return [score(trainer.settings.metric, trainer.splits.labels[rows], each) for each in predictions]

    def watch(cohort):
        nonlocal began
        if cohort.step in stops:
            paused = time.process_time()
            found[stops.index(cohort.step), members] = scores(
                each.predictions for each in cohort.answers(rows)
            )
            began += time.process_time() - paused

    order = np.random.default_rng(seed).permutation(len(graphs))
    for wave in np.array_split(order, -(-len(graphs) // WAVE)):
        for places in pack(trainer.costs, [plan_of(graphs[i]) for i in wave]):
            members, began = wave[places], time.process_time()
            with TemporaryDirectory() as folder:
                checkpoints = [Path(folder, str(i)) for i in members]
                job = Job([graphs[i] for i in members], checkpoints, seed, steps, steps, [0], points=1)
                outcomes = run_job(trainer, job, Clock(1e9), watch)
            shares = np.array([outcome.seconds for outcome in outcomes])
            found[-2, members] = scores(outcome.answers.predictions for outcome in outcomes)
            found[-1, members] = shares / shares.sum() * (time.process_time() - began)
    return found


def make(name, work, cifar=None):
    recipe = RECIPES[name]
    data = ktgraph.load_data(cifar if recipe.data == "cifar" else recipe.data, **recipe.split)
    trainer = open_trainer(data, **recipe.options)
    space = ktgraph.load_space(recipe.space, aux_models=recipe.aux_models, keep=recipe.keep)
    graphs, steps = space.graphs(trainer.settings.model), trainer.settings.steps

    def part(seed, length, stops=()):
        path = Path(work, f"{name}-{seed}-{length}.npy")
        if not path.exists():
            found = train(trainer, graphs, seed, length, list(stops))
            with replacing(path) as temporary:
                np.save(temporary, found)
            print(f"{len(graphs):,} graphs, seed {seed}, {length} steps: {found[-1].sum():.0f} s", flush=True)
        return np.load(path)

    full = np.array([part(seed, steps, fractions(steps, CURVE)) for seed in range(SEEDS)])
    short = np.array([[part(seed, n) for seed in range(SEEDS)] for n in fractions(steps, SHORTER)])
    about = {
        "space": space.to_dict(),
        "settings": asdict(trainer.settings),
        "validated": len(trainer.splits.validated),
        "shortest_seconds": min(short[0, :, -1].mean(1)),
    }
    scores = {"full": full[:, -2], "short": short[:, :, 0], "curves": full[:, :-2].swapaxes(0, 1)}
    np.savez_compressed(
        FOLDER / f"{name}.npz",
        about=json.dumps(about),
        keys=np.array([int(key_of_canonical(graph), 16) for graph in graphs], np.uint64),
        seconds=min(full[:, -1], key=sum).astype(np.float16),
        **{kind: np.rint(values * SCALE).astype(np.uint16) for kind, values in scores.items()},
    )


def main(name: str, work: Path, cifar100: str | None = None):
    torch.set_num_threads(1)
    ktgraph.quiet()
    work.mkdir(parents=True, exist_ok=True)
    make(name, work, cifar100 and cifar_part(cifar100, work))
