"""A search on real photos with few labels, beside a short script and an earlier ktgraph.

Each set is laid out as a user's would be: a few labelled photos of each class, and the rest in `unlabelled`. A
result is balanced accuracy on the set's test split. Results gather in a JSON file, so the work can be stopped and
taken up again, and the table has whatever is there.

The script is DINOv2-small at 224 px with scikit-learn's logistic regression. `--earlier` is the `src` folder of
another version. With `--priors`, each set is searched with the prior in NAME.json there, which was made without it.
"""

import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet

from benchmarks.baselines.script import script_accuracy
from benchmarks.common import paired, table
from ktgraph import evaluate

LABELS, BUDGET = (2, 5, 20), "3m"
RESULTS = Path(__file__).with_suffix(".json")
WITHOUT_BF16 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def lay_out(source, out, per_class, label_set):
    """The folders `photos` and `new-photos`."""
    for split, top in (("train", "photos"), ("test", "new-photos")):
        shutil.rmtree(out / top, ignore_errors=True)
        rows = pyarrow.parquet.read_table(next(source.glob(f"{split}*.parquet")))
        names = json.loads(rows.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
        images, labels, written = rows["image"].to_pylist(), rows["label"].to_pylist(), [0] * len(names)
        for row in np.random.default_rng(label_set).permutation(len(labels)):
            written[labels[row]] += 1
            hidden = split == "train" and written[labels[row]] > per_class
            folder = out / top / ("unlabelled" if hidden else names[labels[row]])
            folder.mkdir(parents=True, exist_ok=True)
            (folder / f"{row}.jpg").write_bytes(images[row]["bytes"])


def searched(out, options, environment, cold):
    def ktgraph(*words):
        command = [sys.executable, "-m", "ktgraph", *map(str, words), "--json"]
        done = subprocess.run(command, cwd=out, env=os.environ | environment, capture_output=True, text=True)
        if done.returncode not in (0, 2):
            raise RuntimeError(done.stderr)
        return (
            {"refused": done.stderr.strip().splitlines()[-1]} if done.returncode else json.loads(done.stdout)
        )

    for stale in ("study", "cold-cache"):
        shutil.rmtree(out / stale, ignore_errors=True)
    warm, began = environment, time.perf_counter()
    environment = warm | WITHOUT_BF16 | ({"KTGRAPH_CACHE": str(out.resolve() / "cold-cache")} if cold else {})
    found = ktgraph("search", "--data", "photos", "--out", "study", "--budget", BUDGET, *options)
    if "refused" in found:
        return found
    seconds, environment = time.perf_counter() - began, warm
    # Only another version needs a process of its own.
    tested = (
        ktgraph("evaluate", "study", "--data", "new-photos")
        if warm
        else evaluate(out / "study", out / "new-photos")
    )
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
    found = json.loads(results.read_text()) if results.exists() else {}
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
            result = searched(work, ["--precision", "fp32"], environment, cold)
        else:
            result = searched(
                work, ["--prior", priors.resolve() / f"{source.name}.json"] if priors else [], {}, cold
            )
        found = (json.loads(results.read_text()) if results.exists() else {}) | {name: result}
        lines = (f"{json.dumps(key)}: {json.dumps(value)}" for key, value in sorted(found.items()))
        results.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        print(name, result, file=sys.stderr, flush=True)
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
