"""The README's search on real photos, through the command, with its model exported and checked against `predict`.

Each set is laid out as a user's would be: ten labelled photos of each class, and the rest in `unlabelled`.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow.parquet
from PIL import Image

from benchmarks.common import table

LABELS, BUDGET = 10, "5m"


def write_folders(source, out):
    for split, top in (("train", "photos"), ("test", "new-photos")):
        rows = pyarrow.parquet.read_table(next(source.glob(f"{split}*.parquet")))
        names = json.loads(rows.schema.metadata[b"huggingface"])["info"]["features"]["label"]["names"]
        images, labels, written = rows["image"].to_pylist(), rows["label"].to_pylist(), [0] * len(names)
        for row in np.random.default_rng(0).permutation(len(labels)):
            written[labels[row]] += 1
            hidden = split == "train" and written[labels[row]] > LABELS
            (folder := out / top / ("unlabelled" if hidden else names[labels[row]])).mkdir(
                parents=True, exist_ok=True
            )
            (folder / f"{row}.jpg").write_bytes(images[row]["bytes"])


def row(source, out):
    def ktgraph(*words):
        command = [sys.executable, "-m", "ktgraph", *words, "--json"]
        settings = os.environ | {"KTGRAPH_CACHE": str(out.resolve() / "cache")}
        return json.loads(
            subprocess.run(command, cwd=out, env=settings, check=True, stdout=subprocess.PIPE).stdout
        )

    write_folders(source, out)
    began = time.perf_counter()
    found = ktgraph("search", "--data", "photos", "--out", "study", "--budget", BUDGET)
    seconds, best = time.perf_counter() - began, found["best"]
    tested = ktgraph("evaluate", "study", "--data", "new-photos")
    ktgraph("export", "study", "--out", "model.onnx")
    session = onnxruntime.InferenceSession(out / "model.onnx")

    def gap(prediction):
        image = np.asarray(Image.open(out / prediction["path"]).convert("RGB"))
        return np.abs(
            session.run(None, {"image": image[None]})[0][0] - list(prediction["probabilities"].values())
        ).max()

    return (
        source.name,
        f"{found['data']['labelled'] + found['data']['val']}, {found['data']['unlabelled']}",
        f"{seconds:.0f} s, {found['trials']} graphs",
        best["method"] or "a searched graph",
        f"{best['score']:.1%} ({best['interval'][0]:.0%}–{best['interval'][1]:.0%})",
        f"{tested['balanced_accuracy']:.1%}",
        f"{max(map(gap, ktgraph('predict', 'study', 'new-photos'))):.5f}",
    )


def main(out: Path, parquet_folders: list[Path]):
    header = (
        "Photos",
        "Labelled, unlabelled",
        "Search",
        "Delivered",
        "Reported",
        "Test",
        "ONNX against predict",
    )
    table(header, (row(source, out / source.name) for source in parquet_folders))
