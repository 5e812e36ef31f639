"""Labels that `pick` chooses, beside as many random ones, on real photos.

Each seed has a random four fifths of a set's training photos as its pile, with no labels. Five labels a class are
chosen from it, with no regard to the classes: at once, or in five rounds that each know the labels so far. The model
is the shipped graph for photos, with the rest of the pile unlabelled. A score is balanced accuracy on the test split.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

import ktgraph
from benchmarks.accuracy.photos import SETS, lay_out
from benchmarks.common import paired, record, recorded, table, train_all
from ktgraph.config.options import TrainOptions, checked
from ktgraph.data.splits import UNLABELLED, Fold
from ktgraph.engine.clock import Clock
from ktgraph.engine.trainer import Trainer
from ktgraph.graph.canonical import canonical
from ktgraph.graph.found import BEST_FOUND
from ktgraph.training import preparing
from ktgraph.training.defaults import resolve
from ktgraph.utils.metrics import score

PER_CLASS, ROUNDS, PILE, RANDOM_DRAWS = 5, 5, 0.8, 4
MULTIPLES = (1, 1.5, 2, 3, 4, 6, 10)  # of the labels, at random


def whole_set(source, work):
    lay_out(source, work, 10**6, 0)
    files = {
        part: sorted((work / top).glob("*/*")) for part, top in (("train", "photos"), ("test", "new-photos"))
    }
    data = ktgraph.load_data({part: (paths, [p.parent.name for p in paths]) for part, paths in files.items()})
    setup = resolve(checked(TrainOptions, {"model": "ridge"}), data).changed(screen_pool=False)
    return preparing.open_trainer(setup, data.split(setup.settings.decoded_size, validate=False), Clock(60))


def scores(whole, seed):
    splits, random = whole.splits, np.random.default_rng(seed)
    pile = np.sort(random.permutation(splits.labelled)[: int(PILE * len(splits.labelled))])
    paths, count = [splits.paths[row] for row in pile], PER_CLASS * len(splits.classes)
    trainer, graph = (
        Trainer(whole.models, whole.settings, splits, whole.features),
        ktgraph.load_graph(BEST_FOUND[True]),
    )

    def tested(rows):
        hidden = np.setdiff1d(pile, rows := np.sort(rows))
        labels, folds = splits.labels.copy(), (Fold(rows, pile, splits.test),)
        labels[hidden] = UNLABELLED
        trainer._take(replace(splits, labels=labels, labelled=rows, unlabelled=hidden, folds=folds))
        trainer.solved.clear()
        (outcome,) = train_all(trainer, [canonical(graph)], 1)
        return round(score("balanced-accuracy", splits.labels[splits.test], outcome.answers.predictions), 4)

    def picked(rounds):
        rows = []
        for _ in range(rounds):
            labels = [splits.classes[splits.labels[row]] if row in rows else -1 for row in pile]
            rows += [
                pile[paths.index(each["path"])] for each in ktgraph.pick((paths, labels), count // rounds)
            ]
        return rows

    sizes = [int(each * count) for each in MULTIPLES if each * count <= len(pile)]
    orders = [random.permutation(pile) for _ in range(RANDOM_DRAWS)]
    at_random = {size: float(np.mean([tested(order[:size]) for order in orders])) for size in sizes}
    return {
        "at once": tested(picked(1)),
        "in rounds": tested(picked(ROUNDS)),
        "random": list(at_random.items()),
    }


def main(out: Path, photos: Path, sets: str = ",".join(SETS), seeds: int = 5):
    ktgraph.quiet()
    found, names = recorded(results := out / "picking.json"), sets.split(",")
    for name in names:
        missing = [seed for seed in range(seeds) if f"{name} {seed}" not in found]
        whole = missing and whole_set(photos / name, out / name)
        for seed in missing:
            found = record(results, f"{name} {seed}", scores(whole, seed))

    def row(name):
        cells = [found[f"{name} {seed}"] for seed in range(seeds)]
        sizes, curve = np.mean([each["random"] for each in cells], 0).T
        means = [np.mean([each[way] for each in cells]) for way in ("at once", "in rounds")]
        equal = (np.interp(each, np.maximum.accumulate(curve), sizes, 0, np.inf) for each in means)
        worth = ("fewer" if not n else f"over {sizes[-1]:.0f}" if n == np.inf else f"{n:.0f}" for n in equal)
        return (
            name,
            f"{sizes[0]:.0f}",
            *(f"{100 * each:.1f}" for each in (curve[0], *means)),
            " and ".join(worth),
        )

    table(("", "Labels", "Random", "At once", "In rounds", "Random labels that match those"), map(row, names))
    for way in ("at once", "in rounds"):
        print(
            way,
            paired([each[way] for each in found.values()], [each["random"][0][1] for each in found.values()]),
        )
