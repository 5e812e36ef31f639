"""Whether scores, confidences, `unknown` and suspect labels hold on real photos.

Every search has the default settings, and ten labels a class. They gather in a JSON file, so the work can be stopped
and taken up again, and several processes can each take some parts. The parts are:

tiles: whole tiles are labelled, with all their exposures, and no groups are given.
clothing: with and without the search for scenes.
confidence: the test split, 50 photos of each other set, and blank frames.
labels: a twentieth of the labels are changed at random. cleanlab, if installed, gets logistic regression's
out-of-fold probabilities on the features that the delivered model reads.
pool: two fifths as many photos again, of the other sets, join the unlabelled ones.
"""

import itertools
import math
import shutil
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import ktgraph
from benchmarks.accuracy.photos import confidences, lay_out, photos_of
from benchmarks.common import open_trainer, paired, record, recorded, table

RESULTS = Path(__file__).with_suffix(".json")
PER_CLASS, STRANGERS, WRONG = 10, 50, 0.05
PARTS = {  # the sets that each uses
    "tiles": ("tiles",),
    "confidence": ("clothing", "grocery", "solar", "tiles"),
    "clothing": ("clothing",),
    "labels": ("clothing", "grocery", "solar", "tiles"),
    "pool": ("clothing", "solar"),
}


def searched(work, options):
    shutil.rmtree(work / "study", ignore_errors=True)
    study = ktgraph.search(work / "photos", out=work / "study", **options)
    best, tested = study.result["best"], ktgraph.evaluate(study, work / "new-photos")
    reported = [round(each, 4) for each in (best["score"], *best["interval"])]
    return study, {"test": round(tested["balanced_accuracy"], 4), "reported": reported, **confidences(tested)}


def put_strangers(source, folder, split, count):
    shutil.rmtree(folder, ignore_errors=True)
    for other in sorted(set(PARTS["confidence"]) - {source.name}):
        (folder / other).mkdir(parents=True)
        contents = photos_of(source.with_name(other), split)[0]
        for row in np.random.default_rng(0).permutation(len(contents))[:count]:
            (folder / other / f"{row}.jpg").write_bytes(contents[row])


def tiles(source, work, label_set, options):
    lay_out(source, work, PER_CLASS, label_set, by_tile=True)
    blind = searched(work, options | {"copies": "pixels"})[1]
    return searched(work, options)[1] | {"blind": {key: blind[key] for key in ("test", "reported")}}


def clothing(source, work, label_set, options):
    return searched(work, options | {"copies": "pixels"})[1]


def confidence(source, work, label_set, options):
    study, found = searched(work, options)
    put_strangers(source, strangers := work / "strangers", "test", STRANGERS)
    (strangers / "blank").mkdir()
    for level, noise in itertools.product((0, 40, 128, 200, 255), (0, 3)):
        frame = np.random.default_rng(level).normal(level, noise, (240, 320)).clip(0, 255)
        Image.fromarray(frame.astype(np.uint8)).save(strangers / "blank" / f"{level}-{noise}.jpg")

    def unknown(folder):
        """Under a class's name, as `evaluate` caches features."""
        paths = sorted(folder.iterdir())
        tested = ktgraph.evaluate(study, (paths, study.best.classes[:1] * len(paths)), copies="bytes")
        return tested["unknown"] / len(paths)

    return found | {"strangers": {folder.name: unknown(folder) for folder in sorted(strangers.iterdir())}}


def labels(source, work, label_set, options):
    paths = sorted(path for path in (work / "photos").glob("*/*") if path.parent.name != "unlabelled")
    classes, random, planted = (
        sorted({path.parent.name for path in paths}),
        np.random.default_rng(label_set),
        set(),
    )
    for path in random.choice(paths, math.ceil(WRONG * len(paths)), replace=False):
        other = random.choice([name for name in classes if name != path.parent.name])
        planted.add(path.rename(work / "photos" / other / path.name).name)
    study, found = searched(work, options)
    lists = {"ktgraph": [each["path"] for each in study.result["suspect_labels"]]}
    if find_spec("cleanlab"):
        lists["cleanlab"] = cleanlabs(work, study.manifest.settings)
    caught = {
        name: len(planted & {Path(p).name for p in each[: 2 * len(planted)]}) for name, each in lists.items()
    }
    return {"test": found["test"], "planted": len(planted), "listed": len(lists["ktgraph"]), **caught}


def cleanlabs(work, settings):
    """All labels, the most doubtful first, on the backbones' outputs."""
    from cleanlab.rank import get_label_quality_scores

    options = {"model": "ridge", "backbone": settings.backbone, "precision": settings.backbone_precision}
    trainer = open_trainer(ktgraph.load_data(work / "photos", copies="bytes"), pool_size=0, **options)
    splits, layers = trainer.splits, [each for each in trainer.models.layers if each.name == "output"]
    rows = splits.all_labels.labelled
    x = np.concatenate([trainer.features[each.backbone][0, rows, each.columns] for each in layers], 1).astype(
        float
    )
    model = LogisticRegression(max_iter=1000)
    chances = cross_val_predict(
        model, (x - x.mean(0)) / x.std(0), splits.labels[rows], method="predict_proba"
    )
    return [
        splits.paths[row] for row in rows[np.argsort(get_label_quality_scores(splits.labels[rows], chances))]
    ]


def pool(source, work, label_set, options):
    own = len(list((unlabelled := work / "photos" / "unlabelled").iterdir()))
    put_strangers(source, unlabelled / "others", "train", 10 * round(0.04 * own / 3))
    study, found = searched(work, options)
    left_out = ["/others/" in each["path"] for each in study.result["data"]["skipped"]]
    used = study.result["data"]["unlabelled"]
    return found | {"left_out": [sum(left_out), len(left_out) - sum(left_out)], "unlabelled": used}


def main(
    out: Path,
    photos: Path,
    only: str = ",".join(PARTS),
    sets: str = ",".join(PARTS["confidence"]),
    label_sets: int = 10,
    results: Path = RESULTS,
    precision: str | None = None,
):
    ktgraph.quiet()
    for label_set, part in itertools.product(range(label_sets), filter(None, only.split(","))):
        for name in (each for each in PARTS[part] if each in sets.split(",")):
            if (key := f"{part} {name} {label_set}") not in recorded(results):
                lay_out(photos / name, work := out / name, PER_CLASS, label_set)
                record(
                    results, key, globals()[part](photos / name, work, label_set, {"precision": precision})
                )
    report(recorded(results))


def report(found):
    def cells(part, name):
        return [each for key, each in sorted(found.items()) if key.startswith(f"{part} {name} ")]

    def mean(values):
        return f"{100 * np.mean(list(values)):.1f}"

    def scores(title, some):
        held = sum(each["reported"][1] <= each["test"] <= each["reported"][2] for each in some)
        reported, low, high = np.transpose([each["reported"] for each in some])
        return (
            title,
            mean(reported),
            mean(high - low),
            mean(e["test"] for e in some),
            f"{held} of {len(some)}",
        )

    def answers(name, some):
        right, sure = np.sum([each["sure"] for each in some], 0)
        strangers = {kind: np.mean([e["strangers"][kind] for e in some]) for kind in some[0]["strangers"]}
        blank = strangers.pop("blank")
        return (
            name,
            *(mean(each[key] for each in some) for key in ("accuracy", "confidence")),
            mean([sure / len(some)]),
            mean([right / sure]) if sure else "–",
            mean(each["unknown"] for each in some),
            mean([min(strangers.values())]),
            mean([blank]),
            f"{sum(each['changed'] for each in some)} of {len(some)}",
        )

    def suspects(name, some):
        planted = sum(each["planted"] for each in some)
        caught = (
            mean([sum(each.get(k, np.nan) for each in some) / planted]) for k in ("ktgraph", "cleanlab")
        )
        return name, planted, *caught, f"{np.mean([each['listed'] for each in some]):.0f}"

    def against_usual(part, name):
        pairs = [
            (each["test"], usual["test"])
            for each, usual in zip(cells(part, name), cells("confidence", name), strict=False)
        ]
        return (
            f"{paired(*zip(*pairs, strict=True)) or 'no difference'}, in {len(pairs)} pairs"
            if pairs[1:]
            else "–"
        )

    usual = {name: some for name in PARTS["confidence"] if (some := cells("confidence", name))}
    whole = cells("tiles", "tiles")
    rows = usual | {"whole tiles": whole, "whole tiles, --copies pixels": [each["blind"] for each in whole]}
    table(("", "Reported", "Width", "Test", "Held"), (scores(*row) for row in rows.items() if row[1]))
    header = (
        "Accuracy",
        "Confidence",
        "At 90% or more",
        "Of those, right",
        "Own unknown",
        "Least of other sets",
        "Blank",
        "Change reported",
    )
    table(("", *header), itertools.starmap(answers, usual.items()))
    rows = (suspects(name, some) for name in PARTS["labels"] if (some := cells("labels", name)))
    table(("", "Planted", "Found by ktgraph", "By cleanlab", "Listed in a search"), rows)
    print(f"\nClothing with --copies pixels, less the default: {against_usual('clothing', 'clothing')}")
    for name in PARTS["pool"]:
        left_out = np.mean([each["left_out"] for each in cells("pool", name)] or [[np.nan] * 2], 0).round(1)
        print(
            f"{name} with other photos in the pool, less without:",
            against_usual("pool", name),
            f"Others and own left out: {left_out}",
        )
