"""`predict` on 1,000 photos with one backbone, through the command, beside an earlier ktgraph.

`earlier` is the `src` folder of that version. Each trains its own head on the same five labels a class.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.accuracy.photos import WITHOUT_BF16, lay_out
from benchmarks.common import describe_machine, table
from ktgraph.training.defaults import DEFAULT_BACKBONES

PHOTOS = 1000


def main(out: Path, clothing: Path, earlier: Path):
    def command(environment, *words):
        began, line = time.perf_counter(), [sys.executable, "-m", "ktgraph", *map(str, words), "--json"]
        done = subprocess.run(line, cwd=out, env=os.environ | environment, capture_output=True, check=True)
        return json.loads(done.stdout), time.perf_counter() - began

    describe_machine()
    lay_out(clothing, out, 5, 0)
    shutil.rmtree(pile := out / "pile", ignore_errors=True)
    (out / "photos" / "unlabelled").rename(pile)
    for path in sorted(pile.iterdir())[PHOTOS:]:
        path.unlink()
    old = {"PYTHONPATH": str(earlier.resolve())}
    for name, environment in (("ours", {}), ("earlier", old)):
        options = "--data", "photos", "--backbone", DEFAULT_BACKBONES[0], "--out", name
        command(environment, "train", "supervised", *options)
    exact = command({}, "predict", "ours", "pile", "--precision", "fp32")[0]

    def row(title, processor):
        found, seconds = command(processor, "predict", "ours", "pile")
        before = command(processor | old, "predict", "earlier", "pile")[1]
        same = sum(one["label"] == other["label"] for one, other in zip(found, exact, strict=True))
        gaps = [abs(one["confidence"] - other["confidence"]) for one, other in zip(found, exact, strict=True)]
        moved = f"{100 * np.mean(gaps):.1f}, {100 * max(gaps):.1f}"
        return title, f"{seconds:.1f}", f"{before:.1f} ({before / seconds:.2f}×)", f"{same:,}", moved

    header = "Seconds", "ktgraph", "Earlier", "With fp32's label", "Points of confidence moved: mean, most"
    table(header, [row("All instructions", {}), row("Held to AVX2", WITHOUT_BF16)])
