"""Whether a search's reported score is the one that new images give.

Every search takes the path that photos do, with solved heads on the default backbones. So that it can be repeated
often, they see 64 px. Rare classes have heads that take steps, on one backbone at its default size.
The data set's test images stand for new ones.
"""

import statistics
from functools import cache
from tempfile import TemporaryDirectory

import numpy as np

import ktgraph
from benchmarks.common import arrays, describe_machine, mean_and_spread, open_trainer, side_by_side, table
from ktgraph.training.defaults import DEFAULT_BACKBONES

FEATURES = {"backbone": DEFAULT_BACKBONES[0], "image_size": 64, "draws": 4}
SOLVED = {"image_size": 64, "workers": 1}
RARE_PAIRS = {"Shirts among coats": (4, 6), "Sandals among sneakers": (7, 5)}
SEEDS = 6


@cache
def population(folder):
    return arrays(folder, train=400, test=300)


def search(data, seed, **options):
    """The search's result, and the delivered model's accuracy on the test images, whose classes are equal."""
    with TemporaryDirectory() as folder:
        study = ktgraph.search(data, out=folder, seed=seed, split_seed=seed, **SOLVED | options)
        return study.result, study.best.result["test_accuracy"]


def sampled(folder, seed, labelled, unlabelled):
    """So many labelled images of each class, and some others for the pool."""
    images, labels = population(folder)["train"]
    order = np.random.default_rng(seed).permutation(len(labels))
    kept = np.concatenate([order[labels[order] == label][:count] for label, count in labelled.items()])
    pool = order[~np.isin(order, kept) & np.isin(labels[order], list(labelled))][:unlabelled]
    test_images, test_labels = population(folder)["test"]
    tested = np.isin(test_labels, list(labelled))
    return {
        "train": (images[kept], labels[kept]),
        "unlabelled": images[pool],
        "test": (test_images[tested], test_labels[tested]),
    }


def rare_search(folder, classes, seed, metric):
    """153 labels and 306 other images, both at 50:1, with the backbone at its default size."""
    images, labels = arrays(folder, train=450)["train"]
    common, rare = (np.flatnonzero(labels == c)[:n] for c, n in zip(classes, (450, 27), strict=True))
    common, rare = np.random.default_rng(seed).permutation(common), np.roll(rare, 9 * seed)
    labelled, pool = np.r_[common[:150], rare[:3]], np.r_[common[150:], rare[3:9]]
    test_images, test_labels = arrays(folder, test=100)["test"]
    tested = np.isin(test_labels, classes)
    data = {
        "train": (images[labelled], labels[labelled]),
        "unlabelled": images[pool],
        "test": (test_images[tested], test_labels[tested]),
    }
    options = {"backbone": DEFAULT_BACKBONES[0], "draws": 3, "trials": 32}
    with TemporaryDirectory() as out:
        study = ktgraph.search(data, out=out, seed=seed, metric=metric, **options)
        found = ktgraph.predict(study, test_images[test_labels == classes[1]])
        return study.best.result["test_accuracy"], np.mean(
            [each["label"] == str(classes[1]) for each in found]
        )


def rare(folder, repeats):
    rows = []
    for metric in ("balanced-accuracy", "accuracy"):
        cases = [(folder, classes, seed, metric) for seed in range(3) for classes in RARE_PAIRS.values()]
        results = side_by_side(rare_search, cases)
        for place, name in enumerate(RARE_PAIRS):
            balanced, found = zip(*results[place :: len(RARE_PAIRS)], strict=True)
            rows.append((name, metric, mean_and_spread(balanced), mean_and_spread(found)))
    table(("50:1", "Searched for", "Balanced accuracy on new images", "Rare class found"), sorted(rows))


def grouped_search(folder, seed, give_groups):
    data = sampled(folder, seed, dict.fromkeys(range(10), 6), 300)
    images, labels = data["train"]
    noise = np.random.default_rng(seed).normal(0, 3, (5 * len(images), *images.shape[1:]))
    copies = (images.repeat(5, 0) + noise).clip(0, 255).astype(np.uint8)
    groups = [np.arange(len(images)).repeat(5)] * give_groups
    result, new = search(data | {"train": (copies, labels.repeat(5), *groups)}, seed)
    low, high = result["best"]["interval"]
    return result["best"]["score"], new, low <= new <= high


def groups(folder, repeats):
    rows = []
    for given in (True, False):
        reported, new, held = zip(
            *side_by_side(grouped_search, [(folder, s, given) for s in range(SEEDS)]), strict=True
        )
        rows.append(
            (
                "given" if given else "not given",
                mean_and_spread(reported),
                mean_and_spread(new),
                f"{sum(held)} of {SEEDS}",
            )
        )
    table(("Five near-copies of 60 images; groups", "Reported", "On new groups", "Interval holds it"), rows)


def covered_search(folder, seed, classes, each, unlabelled):
    result, new = search(sampled(folder, seed, dict.fromkeys(classes, each), unlabelled), seed)
    return result["best"]["score"], new, *result["best"]["interval"]


def coverage(title, folder, cases, repeats):
    def row(name, *case):
        found = side_by_side(covered_search, [(folder, seed, *case) for seed in range(repeats)])
        reported, new, low, high = np.array(found).T
        held = int(((low <= new) & (new <= high)).sum())
        return (
            name,
            mean_and_spread(reported),
            mean_and_spread(new),
            f"{100 * statistics.mean(high - low):.0f}",
            f"{held} of {repeats}",
        )

    table(
        (title, "Reported", "On new images", "Interval's width", "Interval holds it"),
        (row(*case) for case in cases),
    )


def twelve(folder, repeats):
    coverage("Labels", folder, [("12, in 3 classes, and no other images", (0, 1, 2), 4, 0)], SEEDS)


def intervals(folder, repeats):
    coverage("Validation labels", folder, [(10 * each, range(10), each, 500) for each in (3, 30)], repeats)


def shuffled_search(folder, seed):
    data = sampled(folder, seed, dict.fromkeys(range(4), 25), 500)
    images, labels = data["train"]
    result, _ = search(data | {"train": (images, np.random.default_rng(seed).permutation(labels))}, seed)
    return result["gain"]["claimed"], result["gain"]["lead"] > 0


def shuffled(folder, repeats):
    claimed, led = zip(
        *side_by_side(shuffled_search, [(folder, seed) for seed in range(repeats)]), strict=True
    )
    table(
        ("Searches on 100 shuffled labels", "A searched graph led", "A gain was claimed"),
        [(repeats, sum(led), sum(claimed))],
    )


def run_parts(parts, fashion_mnist, only, repeats, features=FEATURES):
    describe_machine()
    open_trainer(ktgraph.load_data(population(fashion_mnist)), **features)  # caches the features once
    for name in only.split(","):
        {part.__name__: part for part in parts}[name](fashion_mnist, repeats)


def main(fashion_mnist: str, only: str = "rare,groups,twelve,intervals,shuffled", repeats: int = 40):
    run_parts(
        (rare, groups, twelve, intervals, shuffled),
        fashion_mnist,
        only,
        repeats,
        {"model": "ridge", "image_size": 64},
    )
