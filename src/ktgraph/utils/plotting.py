"""The look that all charts share, and writing them as SVG."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.figure import Figure

COLOURS = ("#0067a5", "#c25400", "#00795a", "#7a3fb0", "#a8327f", "#7d6b00", "#39424f")
DASHES = ((), (5, 1.5), (1.2, 1.2), (6, 1.5, 1.2, 1.5), (2.5, 2.5))  # each line differs without colour too
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",  # text stays text: small, searchable and editable
    "text.parse_math": False,
    "font.family": "sans-serif",
    "font.sans-serif": ["Helvetica", "Arial", "Liberation Sans", "DejaVu Sans"],
    "font.size": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#8a92a0",
    "axes.grid": True,
    "grid.color": "#e6e9ee",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "legend.labelspacing": 0.35,
}


@contextmanager
def styled(salt: str) -> Iterator[None]:
    """`salt` names the SVG's clip paths, which are otherwise random."""
    with matplotlib.style.context(["default", STYLE | {"svg.hashsalt": salt}]), warnings.catch_warnings():
        # The viewer's fonts draw the text, so a letter that ours lack does no harm.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def pen(place: int) -> dict[str, Any]:
    colour, dashes = COLOURS[place % len(COLOURS)], DASHES[place % len(DASHES)]
    return {"color": colour, "linewidth": 1.6, "linestyle": (0, dashes) if dashes else "-"}


def as_percent(fraction: float, _position: object = None) -> str:
    return f"{round(100 * fraction, 4):g}%"


def to_svg(figure: Figure, **options: Any) -> str:
    written = io.StringIO()
    figure.savefig(
        written, format="svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")), **options
    )
    return written.getvalue()
