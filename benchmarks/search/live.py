"""Real searches on Fashion-MNIST, which is in no replay table.

The models are heads on the default backbone at 64 px, with 100 labels, so that searches are short enough to repeat.
Each has one core to itself. `strategies` takes a quarter of `--repeats`.
"""

import time
from contextlib import ExitStack
from tempfile import TemporaryDirectory
from unittest import mock

import numpy as np

import ktgraph
from benchmarks.common import open_trainer, paired, side_by_side, table, tested, train_all
from benchmarks.honesty.scores import FEATURES, population, run_parts
from ktgraph.graph.canonical import canonical
from ktgraph.graph.files import parse
from ktgraph.searching.planning.budget import known_graphs
from ktgraph.searching.strategies.auto import Auto

TRAINING = FEATURES | {"steps": 200}
SECONDS = 10
CONTENDERS = (
    ("auto", "semi-supervised", SECONDS),
    ("tpe", "semi-supervised", 2 * SECONDS),
    ("asha", "semi-supervised", 4 * SECONDS),
    ("auto", "extended", SECONDS),
)
FRESH_SEEDS = (7001, 7002, 7003)


def split(folder, seed, val):
    return ktgraph.load_data(population(folder), labels=100, val=val, split_seed=seed)


def search(data, seed, **options):
    with TemporaryDirectory() as out:
        study = ktgraph.search(data, out=out, seed=seed, workers=1, **TRAINING | options)
        return study.result, study.best.result["test_accuracy"]


def on_fresh_seeds(data, graphs):
    """Each graph's mean test accuracy."""
    trainer = open_trainer(data, **TRAINING)
    runs = [train_all(trainer, graphs, trainer.settings.steps, seed) for seed in FRESH_SEEDS]
    return np.mean(
        [[tested(trainer, g, each.weights) for g, each in zip(graphs, run, strict=True)] for run in runs], 0
    )


def race(folder, seed):
    data = split(folder, seed, 1000)
    results = [
        search(data, seed, strategy=how, space=space, budget=time)[0] for how, space, time in CONTENDERS
    ]
    picks = [next(e for e in result["finalists"] if not e["method"]) for result in results]
    graphs = [canonical(parse(entry["graph"])) for entry in (*picks, results[2]["baseline"])]
    return on_fresh_seeds(data, graphs), [(result["trials"], result["seconds"]) for result in results]


def strategies(folder, repeats):
    found, spent = map(
        np.array, zip(*side_by_side(race, [(folder, s) for s in range(repeats // 4)]), strict=True)
    )
    names = [f"`{how}` in `{space}`, `--budget {time}s`" for how, space, time in CONTENDERS]
    costs = [(f"{graphs:,.0f}", f"{seconds:.1f}") for graphs, seconds in spent.mean(0)]
    rows = zip([*names, "The best known method"], [*costs, ("", "")], found.T, strict=True)
    table(
        (
            f"Best searched graph, {len(found)} searches",
            "Graphs",
            "Seconds",
            "Test accuracy",
            "Beside the first (95%)",
        ),
        ((name, *cost, f"{100 * each.mean():.2f}", paired(each, found[:, 0])) for name, cost, each in rows),
    )


def delivered(folder, seed):
    data = split(folder, seed, 100)
    result, accuracy = search(data, seed, trials=80)
    known = dict(known_graphs(open_trainer(data, **TRAINING).settings).values())
    low, high = result["best"]["interval"]
    each = dict(zip(known, on_fresh_seeds(data, list(known.values())), strict=True))
    return (
        accuracy,
        result["baseline"]["test_accuracy"],
        each,
        result["gain"]["claimed"],
        low <= accuracy <= high,
    )


def few(folder, repeats):
    ours, chosen, known, claimed, held = zip(
        *side_by_side(delivered, [(folder, seed) for seed in range(repeats)]), strict=True
    )
    known = {name: [each[name] for each in known] for name in known[0]}
    best = max(known, key=lambda name: np.mean(known[name]))
    rows = {
        "The delivered model": ours,
        "The known method that validation chose": chosen,
        f"`{best}`, the best known method in hindsight": known[best],
        "`supervised`": known["supervised"],
    }
    table(
        (f"100 validation images, {repeats} searches", "Test accuracy", "Beside the first (95%)"),
        ((name, f"{100 * np.mean(each):.2f}", paired(each, ours)) for name, each in rows.items()),
    )
    print(
        f"\nA gain was claimed {sum(claimed)} times. The interval held the test accuracy {sum(held)} times."
    )


def choosing_share(folder, trials):
    """In processor time. It counts all that the strategy is asked."""
    choosing, depth = 0.0, 0

    def counted(method):
        def call(*arguments):
            nonlocal choosing, depth
            began, depth = time.process_time(), depth + 1
            result = method(*arguments)
            depth -= 1
            choosing += (time.process_time() - began) * (depth == 0)
            return result

        return call

    data = split(folder, 0, 1000)
    with ExitStack() as stack:
        for name in ("ask", "leaders"):
            stack.enter_context(mock.patch.object(Auto, name, counted(getattr(Auto, name))))
        began = time.process_time()
        graphs = search(data, 0, trials=trials, space="extended", steps=108)[0]["trials"]
        seconds = time.process_time() - began
    return f"{graphs:,}", f"{seconds:.1f}", f"{choosing:.2f}", f"{choosing / seconds:.1%}"


def choosing(folder, repeats):
    rows = side_by_side(choosing_share, [(folder, trials) for trials in (100, 15_000)])
    table(("Graphs", "Seconds", "Of which choosing", "Share"), rows)


def main(fashion_mnist: str, only: str = "strategies,few,choosing", repeats: int = 32):
    run_parts((strategies, few, choosing), fashion_mnist, only, repeats)
