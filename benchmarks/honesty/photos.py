"""Whether scores, confidences, `unknown` and suspect labels hold on real photos.

Each search has ten labels a class, and the default settings but for any --pool-size and --precision.
They gather in a JSON file, so the work can be stopped and taken up again, and processes can each take some parts:

tiles: whole tiles are labelled, with all their exposures, and no groups are given.
usual: the test split, 50 photos of each other set, and blank frames.
ungrouped: the clothing, without the search for scenes.
labels: a twentieth of the labels are changed at random. cleanlab, if installed, gets logistic regression's
out-of-fold probabilities on the features that the delivered model reads.
pool: two fifths as many photos again, of the other sets, join the unlabelled ones.
pixels: what a network with no backbone calls unknown.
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
from benchmarks.accuracy.photos import SETS, lay_out, photos_of
from benchmarks.common import open_trainer, paired, record, recorded, table

RESULTS = Path(__file__).with_suffix(".json")
PER_CLASS, WRONG, STRANGERS, SURE = 10, 0.05, 50, 0.9
PARTS = {
    "tiles": ["tiles"],
    "usual": SETS,
    "ungrouped": ["clothing"],
    "pool": ["clothing"],
    "labels": SETS,
    "pixels": SETS,
}


def put_strangers(source, folder, split, count):
    shutil.rmtree(folder, ignore_errors=True)
    for other in sorted(set(SETS) - {source.name}):
        (folder / other).mkdir(parents=True)
        contents = photos_of(source.with_name(other), split)[0]
        for row in np.random.default_rng(0).permutation(len(contents))[:count]:
            (folder / other / f"{row}.jpg").write_bytes(contents[row])


def strangers(source, work):
    """The share that is unknown of each other set's test photos, and of blank frames with and without noise."""
    put_strangers(source, folder := work / "strangers", "test", STRANGERS)
    (folder / "blank").mkdir()
    for level, noise in itertools.product((0, 40, 128, 200, 255), (0, 3)):
        frame = np.random.default_rng(level).normal(level, noise, (240, 320)).clip(0, 255)
        Image.fromarray(frame.astype(np.uint8)).save(folder / "blank" / f"{level}-{noise}.jpg")
    run, found = ktgraph.Run(work / "study"), {}
    for kind in sorted(folder.iterdir()):
        paths = sorted(
            kind.iterdir()
        )  # they get a label, as `evaluate` caches features and `predict` does not
        found[kind.name] = ktgraph.evaluate(run, (paths, run.classes[:1] * len(paths)), copies="bytes")[
            "unknown"
        ] / len(paths)
    return found


def confidences(tested):
    sure = next(
        (each for each in tested["coverage"] if each["threshold"] == SURE), {"share": 0, "accuracy": 0}
    )
    return {
        "accuracy": round(tested["accuracy"], 4),
        "confidence": round(tested["mean_confidence"], 4),
        "sure": [round(sure["share"] * sure["accuracy"], 4), round(sure["share"], 4)],
        "unknown": round(tested["unknown"] / tested["images"], 4),
        "changed": any("have changed" in note for note in tested["notes"]),
    }


def searched(work, options):
    shutil.rmtree(work / "study", ignore_errors=True)
    study = ktgraph.search(work / "photos", out=work / "study", **options)
    best, tested = study.result["best"], ktgraph.evaluate(study, work / "new-photos")
    reported = [round(each, 4) for each in (best["score"], *best["interval"])]
    return study, {"test": round(tested["balanced_accuracy"], 4), "reported": reported, **confidences(tested)}


def tiles(source, work, label_set, options):
    lay_out(source, work, PER_CLASS, label_set, by_tile=True)
    return searched(work, options)[1]


def usual(source, work, label_set, options):
    return searched(work, options)[1] | {"strangers": strangers(source, work)}


def ungrouped(source, work, label_set, options):
    return searched(work, options | {"copies": "pixels"})[1]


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
    shutil.rmtree(work / "study", ignore_errors=True)
    study = ktgraph.search(work / "photos", out=work / "study", **options)
    lists = {"ktgraph": [each["path"] for each in study.result["suspect_labels"]]}
    if find_spec("cleanlab"):
        lists["cleanlab"] = cleanlabs(work, study.manifest.settings)
    caught = {
        name: len(planted & {Path(p).name for p in each[: 2 * len(planted)]}) for name, each in lists.items()
    }
    return {"planted": len(planted), "listed": len(lists["ktgraph"]), **caught}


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


def pixels(source, work, label_set, options):
    """What is unknown owes nothing to the weights, so one step will do."""
    shutil.rmtree(work / "study", ignore_errors=True)
    options = {"model": "tiny", "backbone": "none", "steps": 1, "pool_size": options["pool_size"]}
    tested = ktgraph.evaluate(
        ktgraph.train("supervised", work / "photos", out=work / "study", **options), work / "new-photos"
    )
    return {"unknown": round(tested["unknown"] / tested["images"], 4), "strangers": strangers(source, work)}


def main(
    out: Path,
    photos: Path,
    only: str = ",".join(PARTS),
    sets: str = ",".join(SETS),
    label_sets: int = 10,
    results: Path = RESULTS,
    precision: str | None = None,
    pool_size: int | None = None,
):
    ktgraph.quiet()
    options = {"precision": precision, "pool_size": pool_size, "survey": 0}  # it follows the delivery
    for label_set, part in itertools.product(range(label_sets), filter(None, only.split(","))):
        for name in (each for each in PARTS[part] if each in sets.split(",")):
            if (key := f"{part} {name} {label_set}") not in recorded(results):
                lay_out(photos / name, work := out / name, PER_CLASS, label_set)
                record(results, key, globals()[part](photos / name, work, label_set, options))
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

    def unknown_strangers(some):
        shares = {kind: np.mean([each["strangers"][kind] for each in some]) for kind in some[0]["strangers"]}
        blank = shares.pop("blank")
        return mean(shares.values()), mean([min(shares.values())]), mean([blank])

    def answers(name, some):
        right, sure = np.sum([each["sure"] for each in some], 0)
        return (
            name,
            *(mean(each[key] for each in some) for key in ("accuracy", "confidence")),
            mean([sure / len(some)]),
            mean([right / sure]) if sure else "–",
            mean(each["unknown"] for each in some),
            *unknown_strangers(some),
            f"{sum(each['changed'] for each in some)} of {len(some)}",
        )

    def suspects(name, some):
        planted = sum(each["planted"] for each in some)
        caught = (
            mean([sum(each.get(k, np.nan) for each in some) / planted]) for k in ("ktgraph", "cleanlab")
        )
        return name, planted, *caught, f"{np.mean([each['listed'] for each in some]):.0f}"

    def against_usual(part):
        pairs = [
            (a["test"], b["test"])
            for a, b in zip(cells(part, "clothing"), cells("usual", "clothing"), strict=False)
        ]
        return f"{paired(*zip(*pairs, strict=True)) or 'none'}, in {len(pairs)} pairs" if pairs[1:] else "–"

    usual = {name: some for name in SETS if (some := cells("usual", name))}
    rows = usual | {"whole tiles": cells("tiles", "tiles")}
    table(("", "Reported", "Width", "Test", "Held"), (scores(*row) for row in rows.items() if row[1]))
    header = (
        "Accuracy",
        "Confidence",
        "At 90% or more",
        "Of those, right",
        "Own unknown",
        "Other sets",
        "Least",
        "Blank",
    )
    table(("", *header, "Change reported"), itertools.starmap(answers, usual.items()))
    rows = (
        (name, mean(each["unknown"] for each in some), *unknown_strangers(some))
        for name in SETS
        if (some := cells("pixels", name))
    )
    table(("With no backbone", *header[4:]), rows)
    rows = (suspects(name, some) for name in SETS if (some := cells("labels", name)))
    table(("", "Planted", "Found by ktgraph", "By cleanlab", "Listed in a search"), rows)
    print(f"\nThe clothing's gain from --copies pixels: {against_usual('ungrouped')}")
    print(f"Its gain from other photos in the pool: {against_usual('pool')}")
    for each in cells("pool", "clothing"):
        print(
            "Left out: {} others and {} of its own, and {} kept".format(*each["left_out"], each["unlabelled"])
        )
