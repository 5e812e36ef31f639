"""What the benchmarks share: the engine without a study around it, timing and tables."""

import json
import multiprocessing
import os
import platform
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory, gettempdir

import numpy as np
import scipy.stats
import torch
from filelock import FileLock

import ktgraph
from ktgraph.config.options import TrainOptions, checked
from ktgraph.engine.clock import Clock
from ktgraph.engine.jobs import Job, run_job
from ktgraph.engine.plan import plan_of
from ktgraph.engine.targets import targets_of
from ktgraph.execution.packing import pack
from ktgraph.training import preparing
from ktgraph.training.assembly import accuracy_on_test
from ktgraph.training.defaults import DEFAULT_BACKBONES, resolve
from ktgraph.utils.files import replacing, write_text

LINEAR_HEADS = {"model": "linear", "backbone": DEFAULT_BACKBONES[0]}


def open_trainer(data, **options):
    setup = resolve(checked(TrainOptions, options), data)
    return preparing.open_trainer(setup, preparing.split(data, setup), Clock(60))


def train_all(trainer, graphs, steps, seed=0):
    """Each canonical graph's outcome, from the cohorts that a search would make."""
    outcomes = {}
    with TemporaryDirectory() as folder:
        for members in pack(trainer.costs, [plan_of(graph) for graph in graphs]):
            checkpoints = [Path(folder, str(place)) for place in members]
            job = Job([graphs[place] for place in members], checkpoints, seed, steps, steps, [0])
            outcomes |= dict(zip(members, run_job(trainer, job, Clock(1e9)), strict=True))
    return [outcomes[place] for place in range(len(graphs))]


def tested(trainer, graph, weights):
    return accuracy_on_test(trainer, targets_of(graph, weights))


def timed(work):
    began = time.perf_counter()
    work()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter() - began


def mean_and_spread(values):
    return f"{100 * statistics.mean(values):.1f} ± {100 * statistics.stdev(values):.1f}"


def paired(values, others):
    """The mean difference in points, with Student's 95% interval."""
    if np.array_equal(values, others):
        return ""
    low, high = scipy.stats.ttest_rel(values, others).confidence_interval()
    return f"{50 * (low + high):+.2f} ({100 * low:+.2f} to {100 * high:+.2f})"


def table(header, rows):
    """Markdown, a row at a time, so that a long benchmark shows what it has."""
    print(f"\n| {' | '.join(header)} |\n|{'---|' * len(header)}", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def recorded(path):
    return json.loads(path.read_text()) if path.exists() else {}


def record(path, name, result):
    """Add a result to a JSON file that has one on each line, and that several processes may be adding to."""
    with FileLock(Path(gettempdir(), "ktgraph-benchmarks.lock")):
        found = recorded(path) | {name: result}
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(found.items()))
        write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")
    print(name, result, file=sys.stderr, flush=True)
    return found


def describe_machine(device="cpu"):
    ktgraph.quiet()
    processor = torch.cuda.get_device_name(device) if device != "cpu" else platform.machine()
    capability = torch.backends.cpu.get_cpu_capability()
    print(f"{processor}, {capability}, {torch.get_num_threads()} threads, torch {torch.__version__}")


def arrays(source, **counts):
    """Images and labels from a data set's own splits: so many of each class from `train` and from `test`."""
    splits = ktgraph.load_data(source).split(validate=False)
    found = {}
    for part, count in counts.items():
        rows = splits.labelled if part == "train" else splits.test
        rows = np.concatenate(
            [rows[splits.labels[rows] == label][:count] for label in range(len(splits.classes))]
        )
        found[part] = np.array(splits.images[rows]), splits.labels[rows]
    return found


def cifar_part(source, out):
    """A fixed part of CIFAR-100, small enough to pass through a backbone on a CPU in minutes."""
    if not (path := Path(out, "cifar-part.npz")).exists():
        parts = arrays(source, train=60, test=50).items()
        named = {
            f"{part}_{kind}": values
            for part, pair in parts
            for kind, values in zip(("images", "labels"), pair, strict=True)
        }
        with replacing(path) as temporary:
            np.savez(temporary, **named)
    return path


def side_by_side(work, cases):
    """`work(*case)` for each case, in one single-threaded process for each core. Nothing in it is timed."""
    with ProcessPoolExecutor(os.cpu_count(), multiprocessing.get_context("spawn"), _single_thread) as pool:
        return list(pool.map(work, *zip(*cases, strict=True)))


def _single_thread():
    torch.set_num_threads(1)
    ktgraph.quiet()
