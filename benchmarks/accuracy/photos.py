"""A search on real photos with few labels, beside a short script and an earlier ktgraph.

Each set is laid out as a user's would be: a few labelled photos of each class, and the rest in `unlabelled`. A
result is balanced accuracy on the set's test split. Results gather in a JSON file, so the work can be stopped and
taken up again, and the table has whatever is there.

The script is DINOv2-small at 224 px with scikit-learn's logistic regression. `--earlier` is the `src` folder of
another version, which gets every instruction of the processor and cached features: cold and held to AVX2, 0.2.0 runs
out of time. With `--priors`, each set is searched with the prior in NAME.json there, which was made without it.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet

from benchmarks.baselines.script import script_accuracy
from benchmarks.common import paired, record, recorded, table
from ktgraph import evaluate

LABELS, BUDGET = (2, 5, 20), "3m"
SETS = ("clothing", "grocery", "solar", "tiles")
RESULTS = Path(__file__).with_suffix(".json")
WITHOUT_BF16 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def photos_of(source, split):
    """The files' contents, their classes' names, and which tile each shows, if they are tiles."""
    rows = pyarrow.parquet.read_table(next(source.glob(f"{split}*.parquet")))
    names = json.loads(rows.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
    contents, labels = [each["bytes"] for each in rows["image"].to_pylist()], rows["label"].to_pylist()
    return (
        contents,
        [names[each] for each in labels],
        rows["tile"].to_pylist() if "tile" in rows.column_names else None,
    )


def lay_out(source, out, per_class, label_set, *, by_tile=False):
    """The folders `photos` and `new-photos`. With `by_tile`, a tile's exposures are labelled one after another."""
    for split, top in (("train", "photos"), ("test", "new-photos")):
        shutil.rmtree(out / top, ignore_errors=True)
        (contents, labels, tiles), written = photos_of(source, split), Counter()
        order = np.random.default_rng(label_set).permutation(len(labels)).tolist()
        if by_tile:
            turns = {tiles[row]: turn for turn, row in enumerate(order)}
            order.sort(key=lambda row: turns[tiles[row]])
        for row in order:
            written[labels[row]] += 1
            hidden = split == "train" and written[labels[row]] > per_class
            folder = out / top / ("unlabelled" if hidden else labels[row])
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{row}.jpg").write_bytes(contents[row])


def searched(out, options, environment, *, warms_up=False):
    def search(*more):
        shutil.rmtree(out / "study", ignore_errors=True)
        words = ["search", "--data", "photos", "--out", "study", "--budget", BUDGET, *options, *more]
        command = [sys.executable, "-m", "ktgraph", *map(str, words), "--json"]
        done = subprocess.run(command, cwd=out, env=os.environ | environment, capture_output=True, text=True)
        if done.returncode not in (0, 2):
            raise RuntimeError(done.stderr)
        return (
            {"refused": done.stderr.strip().splitlines()[-1]} if done.returncode else json.loads(done.stdout)
        )

    while warms_up and "ran out" in search("--trials", 2, "--finals", 0).get("refused", ""):
        pass
    began = time.perf_counter()
    if "refused" in (found := search()):
        return found
    seconds, tested = time.perf_counter() - began, evaluate(out / "study", out / "new-photos")
    return {
        "test": round(tested["balanced_accuracy"], 4),
        "reported": [round(each, 4) for each in (found["best"]["score"], *found["best"]["interval"])],
        "method": found["best"]["method"],
        "graphs": found["trials"],
        "unlabelled": found["data"]["unlabelled"],
        "backbone": found["model"]["backbone"],
        "seconds": round(seconds),
    }


def main(
    out: Path,
    parquet_folders: list[Path],
    results: Path = RESULTS,
    systems: str = "ktgraph,script",
    label_sets: int = 5,
    labels: list[int] = LABELS,
    earlier: Path | None = None,
    priors: Path | None = None,
    cold: bool = False,
):
    found = recorded(results)
    for label_set, count, source, system in itertools.product(
        range(label_sets), labels, parquet_folders, filter(None, systems.split(","))
    ):
        if (name := f"{system}{'-cold' * cold} {source.name} {count} {label_set}") in found:
            continue
        lay_out(source, work := out / source.name, count, label_set)
        if system == "script":
            result = {"test": round(script_accuracy(work / "photos", work / "new-photos", out / "script"), 4)}
        elif system == "earlier":
            environment = {
                "PYTHONPATH": str(earlier.resolve()),
                "KTGRAPH_CACHE": str(out.resolve() / "earlier"),
            }
            result = searched(work, [], environment, warms_up=not label_set)
        else:
            shutil.rmtree(cache := out.resolve() / "cold-cache", ignore_errors=True)
            options = ["--prior", priors.resolve() / f"{source.name}.json"] if priors else []
            result = searched(work, options, WITHOUT_BF16 | ({"KTGRAPH_CACHE": str(cache)} if cold else {}))
        found = record(results, name, result)
    report(found, [source.name for source in parquet_folders])


def report(found, names):
    def scores(system, count, name):
        cells = {key: each for key, each in found.items() if key.startswith(f"{system} {name} {count} ")}
        return {key.removeprefix(system): each["test"] for key, each in cells.items() if "test" in each}

    def lead(system, counts):
        """Over the searches that both have."""
        ours, theirs = (
            {k: v for n in counts for name in names for k, v in scores(s, n, name).items()}
            for s in ("ktgraph", system)
        )
        both = sorted(ours.keys() & theirs.keys())
        return (
            f"{paired([ours[key] for key in both], [theirs[key] for key in both])}, {len(both)} pairs"
            if both[1:]
            else "–"
        )

    def row(system, count):
        each = [list(scores(system, count, name).values()) for name in names]
        cells = [f"{100 * np.mean(values):.1f} ({len(values)})" if values else "–" for values in each]
        return count, system, *cells, f"{100 * np.mean(list(map(np.mean, each))):.1f}" if all(each) else "–"

    systems = sorted({key.split()[0] for key in found})
    table(
        ("Labels a class", "System", *names, "Mean"),
        (row(system, count) for count in LABELS for system in systems),
    )
    others = [system for system in systems if system != "ktgraph"]
    table(
        ("ktgraph's lead (95%)", *(f"Over {system}" for system in others)),
        ((counts, *(lead(system, counts) for system in others)) for counts in (LABELS[:2], LABELS[2:])),
    )
