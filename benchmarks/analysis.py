"""How well and how fast suggestions work, on made-up records. Run it from the repository's root.

python -m benchmarks.analysis planted
python -m benchmarks.analysis noise
python -m benchmarks.analysis speed --trials 15000
"""

import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import typer

from ktgraph.analysis.suggestions import suggest
from ktgraph.cli.common import percent, print_table
from ktgraph.spaces import load_space
from tests.made_up_study import made_up_draws, made_up_study, with_pure_noise
from tests.web.served_page import chromium, served

app = typer.Typer(add_completion=False, help=__doc__)
EXPECTED = ["aux.model=wrn28_2", "label-to-aux.gate=through", "aux-to-target.gate=through,positive_linear"]
NOISE_CASES = [  # space, nodes, draws, and the number of different errors if they tie
    ("semi-supervised", 2, 40, 4),
    ("semi-supervised", 2, 300, None),
    ("semi-supervised", 5, 300, None),
    ("collaborative", 3, 1000, 20),
    ("collaborative", 2, 3000, None),
]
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


@app.command()
def planted(studies: int = 40) -> None:
    """How often three planted effects are found, and in order of size."""
    space, rows = load_space("collaborative"), []
    for draws in (100, 300, 1000, 3000):
        found = [[s.keep for s in suggest(made_up_draws(space, draws, seed))] for seed in range(studies)]
        counts = (
            sum(keeps[:1] == EXPECTED[:1] for keeps in found),
            sum(keeps[:3] == EXPECTED for keeps in found),
            sum(not set(keeps) <= set(EXPECTED) for keeps in found),
        )
        rows.append((f"{draws:,}", *(f"{count}/{studies}" for count in counts)))
    print_table(("Draws", "Largest first", "All three in order", "Any other suggestion"), rows)


@app.command()
def noise(studies: int = 1000) -> None:
    """How often pure noise gets a suggestion. Every 100 studies have fresh draws, and each fresh errors."""
    rows = []
    for name, nodes, count, levels in NOISE_CASES:
        space, alarms = load_space(name, nodes=nodes), 0
        for seed in range(studies):
            if seed % 100 == 0:
                draws = made_up_draws(space, count, seed, planted={})
            alarms += bool(suggest(with_pure_noise(draws, seed, levels)))
        sizes = len(space.choices), count, len(set(draws.trials)), levels or "–"
        rows.append((f"{name}, {nodes} nodes", *sizes, percent(alarms / studies)))
    print_table(("Space", "Choices", "Draws", "Graphs", "Error levels", "Suggested"), rows)


@app.command()
def speed(trials: int = 15_000, repeats: int = 5, folder: Path | None = None) -> None:
    """Time `ktgraph analyze` and clicks in Chromium. `--folder` keeps the study for another time."""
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
    print_table(("Milliseconds", "Median", "Slowest"), rows)


if __name__ == "__main__":
    app()
