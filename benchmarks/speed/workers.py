"""Graphs an hour, by how the cores are used.

Each is the real command on the same random graphs, with its start-up, its teachers and its delivery.
"""

import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
from safetensors.torch import save_file

from benchmarks.common import describe_machine, table

CASES = {
    "tiny": ["--steps=100", "--trials=200"],
    "linear": ["--steps=400", "--trials=300", "--image-size=32", "--draws=3"],
    "resnet32": ["--steps=28", "--trials=24", "--image-size=16", "--batch-size=32"],
}


def graphs_an_hour(model, words):
    with TemporaryDirectory() as name:
        if model == "linear":  # random weights take as long as published ones
            (backbone := Path(name, "backbone")).mkdir()
            save_file(timm.create_model("test_resnet").state_dict(), backbone / "model.safetensors")
            (backbone / "config.json").write_text('{"architecture": "test_resnet"}')
            words = [*words, f"--backbone={backbone}"]
        command = [sys.executable, "-m", "ktgraph", "search", "--data=digits", "--labels=30", "--device=cpu"]
        command += [
            f"--model={model}",
            f"--aux-models={model},ema",
            "--strategy=random",
            "--finals=0",
            "--json",
        ]
        began = time.perf_counter()
        ran = subprocess.run(
            [*command, f"--out={name}/study", *CASES[model], *words],
            env=os.environ | {"KTGRAPH_CACHE": name},
            capture_output=True,
            check=True,
        )
        seconds = time.perf_counter() - began
    workers = re.search(rb"^Workers +(\d+)", ran.stderr, re.MULTILINE)
    graphs = json.loads(ran.stdout)["trials"]
    return f"{3600 * graphs / seconds:,.0f} ({seconds:.1f} s, on {int(workers[1]) if workers else 1})"


def main(models: str = ",".join(CASES)):
    describe_machine()
    ways = {"--workers 1": ["--workers=1"], "Default": []}
    rows = (
        [model, *(graphs_an_hour(model, words) for words in ways.values())] for model in models.split(",")
    )
    table(["Model", *ways], rows)
