"""`ktgraph ui` in a process of its own, and the system's Chromium to look at it."""

import re
import shutil
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def served(folder: Path, *words: object) -> Iterator[str]:
    """Gives the page's address."""
    command = [sys.executable, "-m", "ktgraph", "ui", str(folder), *map(str, words)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        said = server.stderr.readline()
        (rest := threading.Thread(target=shutil.copyfileobj, args=(server.stderr, sys.stderr))).start()
        try:
            address = re.search(r"http://\S+", said)
            assert address, said
            yield address[0]
        finally:
            server.terminate()
            rest.join()


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser


def give(page, label_of):
    """Label the image that is shown, by the keyboard, and wait for the next. Returns its name."""
    page.wait_for_function("() => document.querySelector('#shown img')?.complete", timeout=300_000)
    label, shown = (
        label_of(name := page.locator("#shown small").inner_text()),
        page.get_attribute("#desk", "data-image"),
    )
    keys = page.locator("[data-label]").evaluate_all(
        "all => all.map(({ dataset }) => [dataset.label, dataset.key])"
    )
    if key := dict(keys).get(label) if label else "x":
        page.keyboard.press(key)
    else:
        page.keyboard.type(f"n{label}\n")
    page.wait_for_function("shown => document.querySelector('#desk').dataset.image !== shown", arg=shown)
    return name
