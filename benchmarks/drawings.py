"""Draws the known methods for docs/methods.md: python -m benchmarks.drawings"""

from pathlib import Path

import ktgraph

FOLDER = Path(__file__).parents[1] / "docs/images/methods"


def drawing(method):
    return ktgraph.draw(ktgraph.load_graph(method), by="both")


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in ktgraph.known_methods():
        (FOLDER / f"{name}.svg").write_text(drawing(name), encoding="utf-8")
