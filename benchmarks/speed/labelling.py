"""The page that takes labels, in Chromium, with an empty cache.

`flow` goes from the clothing photos with no labels to an exported model. A script gives 50 true labels by the keyboard,
and takes two seconds over each. `large` times the page on a folder of 100,000 files, which are copies of those photos.
"""

import os
import statistics
import time
from pathlib import Path

import ktgraph
from benchmarks.accuracy.photos import lay_out, photos_of
from benchmarks.common import describe_machine, table
from tests.web.served_page import chromium, give, served

LABELS, THINKING, PATIENCE = 50, 2.0, 900_000
# From each key until the next image has loaded.
WATCH_KEYS = """() => {
    window.delays = [];
    let pressed;
    document.addEventListener("keydown", () => (pressed = performance.now()), true);
    document.addEventListener("load", () => pressed && delays.push(performance.now() - pressed), true);
}"""


def labelled(page, labels, count):
    """Returns the milliseconds that each key took."""

    def label_of(name):
        time.sleep(THINKING)
        return labels[int(Path(name).stem) % len(labels)]

    page.evaluate(WATCH_KEYS)
    for _ in range(count):
        give(page, label_of)
    return page.evaluate("delays")


def keys(delays):
    return "A key, median and slowest", f"{statistics.median(delays):.0f} and {max(delays):.0f} ms"


def flow(page, out, source):
    lay_out(source, out, 0, 0)
    (out / "photos" / "unlabelled").rename(out / "pile")
    began = time.monotonic()

    def since():
        return f"{time.monotonic() - began:.0f} s"

    with served(out / "pile") as address:
        page.goto(address)
        page.wait_for_selector("#shown img")
        yield "The first image", since()
        delays = labelled(page, photos_of(source, "train")[1], LABELS)
        yield f"{LABELS} labels", since()
        page.screenshot(path=out / "labelling.png")
        page.get_by_role("button", name="Start the full search").click()
        page.get_by_role("button", name="Export as ONNX").wait_for()
        yield "The model", since()
        page.get_by_role("button", name="Export as ONNX").click()
        page.get_by_text("It agrees with the model").wait_for()
        yield "The ONNX file", since()
        yield keys(delays)
        page.get_by_text("Round A is finished").wait_for()
        for turn, photo in zip(("first", "second"), page.locator("details.photo").all(), strict=False):
            began = time.monotonic()
            photo.locator("summary").click()
            photo.locator(".why").wait_for()
            yield f"The {turn} heat map takes", since()
    tested = ktgraph.evaluate(out / "pile-study", out / "new-photos")
    yield "Balanced test accuracy", f"{tested['balanced_accuracy']:.1%}"


def large(page, out, source, count=100_000):
    contents, labels, _ = photos_of(source, "train")
    (folder := out / "large").mkdir()
    for number in range(count):  # the bytes after the image's end make each file another
        (folder / f"{number}.jpg").write_bytes(contents[number % len(contents)] + str(number).encode())
    began = time.monotonic()
    with served(folder) as address:
        printed = time.monotonic()
        page.goto(address)
        yield f"{count:,} files: the address is printed", f"{printed - began:.2f} s"
        yield "The page has loaded, after that", f"{time.monotonic() - printed:.2f} s"
        page.wait_for_selector("#shown img")
        yield "The first image", f"{time.monotonic() - began:.0f} s"
        yield keys(labelled(page, labels, 20))


def main(out: Path, clothing: Path, only: str = "flow,large"):
    describe_machine()
    (out := out.resolve()).mkdir(parents=True)
    clothing = clothing.resolve()
    os.chdir(out)  # where the page puts its study
    with chromium() as browser:
        (page := browser.new_page()).set_default_timeout(PATIENCE)
        for part in only.split(","):
            os.environ["KTGRAPH_CACHE"] = str(out / f"{part}-cache")
            table((part, ""), globals()[part](page, out, clothing))
