"""`ktgraph ui` in a process of its own, and the system's Chromium to look at it."""

import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@contextmanager
def served(folder: Path) -> Iterator[str]:
    """Gives the page's address."""
    command = [sys.executable, "-m", "ktgraph", "ui", str(folder)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            said = server.stderr.readline()
            address = re.search(r"http://\S+", said)
            assert address, said
            yield address[0]
        finally:
            server.terminate()
            sys.stderr.write(server.stderr.read())


@contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM) as browser:
        yield browser
