"""How long `ktgraph data` takes, with an empty cache and a full one, `--beside` another checkout."""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

REPEATS = 7


def cold_and_warm(data, checkout):
    with TemporaryDirectory() as cache:
        settings = os.environ | {"KTGRAPH_CACHE": cache, "PYTHONPATH": str(Path(checkout, "src"))}
        for _ in range(2):
            began = time.perf_counter()
            command = [sys.executable, "-m", "ktgraph", "data", data, "--json"]
            subprocess.run(command, env=settings, check=True, capture_output=True)
            yield time.perf_counter() - began


def main(data: str, beside: Path | None = None):
    checkouts = [Path(__file__).parents[2], *filter(None, [beside])]
    rounds = [[list(cold_and_warm(data, checkout)) for checkout in checkouts] for _ in range(REPEATS)]
    for checkout, times in zip(checkouts, zip(*rounds, strict=True), strict=True):
        cold, warm = map(statistics.median, zip(*times, strict=True))
        print(f"{checkout}: {cold:.2f} s with an empty cache, {warm:.2f} s with a full one")
