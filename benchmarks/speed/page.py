"""How long `ktgraph analyze` and clicks in Chromium take, on a large made-up study."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks.common import table
from ktgraph.space.named import load_space
from tests.made_up_study import made_up_study
from tests.web.served_page import chromium, served

# From the click until the page has changed and the next frame is due.
TIMED_CLICK = """async ([target, changed]) => {
    const start = performance.now();
    const done = new Promise((resolve) => new MutationObserver(resolve).observe(
        document.querySelector(changed), { childList: true }));
    document.querySelector(target).click();
    await done;
    await new Promise(requestAnimationFrame);
    return performance.now() - start;
}"""


def main(trials: int = 15_000, repeats: int = 5, folder: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as temporary:
        folder = folder or Path(temporary)
        if not (folder / "study.json").exists():
            made_up_study(folder, trials, space=load_space("semi-supervised", nodes=3))
        times = defaultdict(list)
        for _ in range(repeats):
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-m", "ktgraph", "analyze", folder], check=True, capture_output=True
            )
            times["ktgraph analyze, start to exit"].append(1000 * (time.perf_counter() - start))
        with served(folder) as address, chromium() as browser:
            page = browser.new_page()
            page.goto(address)
            for place in range(repeats):
                choice, leader = (
                    f".choice:nth-of-type({place + 1})",
                    f"#leaderboard details:nth-of-type({place + 1})",
                )
                for name, target, changed in (
                    ("open a choice's EDFs", f"{choice} summary", f"{choice} details > div"),
                    ("open a leader", f"{leader} summary", f"{leader} > div"),
                    ("tick a value", f"{choice} input", "#preview"),
                    ("narrow", "#narrow", "main"),
                    ("undo", "#undo", "main"),
                ):
                    times[name].append(page.evaluate(TIMED_CLICK, [target, changed]))
    rows = ((name, f"{statistics.median(each):,.0f}", f"{max(each):,.0f}") for name, each in times.items())
    table(("Milliseconds", "Median", "Slowest"), rows)
