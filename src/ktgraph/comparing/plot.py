"""A comparison's result as a chart, with its notes beneath."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ktgraph.comparing.tables import Result, notes, one_line
from ktgraph.utils.plotting import as_percent, pen, styled, to_svg
from ktgraph.utils.text import shortened

WIDTH, HEIGHT, LINE = 6.4, 3.8, 0.22  # inches
DODGE = 0.005  # of the axis
MARKERS = "osD^v<>PX"
NOTE_WIDTH = 125  # characters
Rows = Sequence[Mapping[str, Any]]


def to_plot(result: Result) -> str:
    """Lines over the label counts or, where there is only one count, a point for each method."""
    methods: dict[str, list[Mapping[str, Any]]] = {}
    for row in result["rows"]:
        methods.setdefault(row["method"], []).append(row)
    counts = [row["labels"] for row in next(iter(methods.values()))]
    title = f"{result['scored_on'].capitalize()} accuracy"
    with styled("comparison"):
        height = LINE * len(methods) + 0.3
        figure = Figure(figsize=(WIDTH, max(HEIGHT, height) if len(counts) > 1 else height + 0.4))
        axes = figure.add_axes((0, 0, 1, 1))
        if len(counts) > 1:
            _lines(axes, list(methods.values()), counts, title)
        else:
            _points(axes, list(methods.values()), f"{title} with {counts[0]:,} labels")
        text = "\n".join(textwrap.fill(note, NOTE_WIDTH) for note in notes(result))
        axes.annotate(
            text, (0, 0), (0, -42), xycoords="axes fraction", textcoords="offset points", va="top", size=7.5
        )
        return to_svg(figure, bbox_inches="tight")


def _name(rows: Rows) -> str:
    states = dict.fromkeys(row["state"] for row in rows if row["mean"] is None)
    return shortened(one_line(rows[0]["method"]), 40) + (f" ({', '.join(states)})" if states else "")


def _values(rows: Rows, key: str) -> list[float]:
    return [float("nan") if row[key] is None else row[key] for row in rows]


def _lines(axes: Axes, methods: Sequence[Rows], counts: Sequence[int], title: str) -> None:
    lines = []
    for place, rows in enumerate(methods):
        style: dict[str, Any] = pen(place) | {"marker": MARKERS[place % len(MARKERS)], "markersize": 4}
        # Each method stands a little aside, so that its bars do not hide the others'.
        aside = (counts[-1] / counts[0]) ** (DODGE * (place - (len(methods) - 1) / 2))
        positions = [count * aside for count in counts]
        lines += axes.plot(positions, _values(rows, "mean"), **style)
        spread = [row["std"] or 0 for row in rows]
        axes.errorbar(
            positions, _values(rows, "mean"), spread, fmt="none", ecolor=style["color"], elinewidth=0.8
        )
    axes.set(xscale="log", xlabel="Labels", ylabel=title)
    axes.set_xticks(counts, [f"{count:,}" for count in counts])
    axes.minorticks_off()
    axes.yaxis.set_major_formatter(as_percent)
    legend = axes.legend(lines, [""] * len(lines), loc="upper left", bbox_to_anchor=(1, 1))
    for label, rows in zip(legend.get_texts(), methods, strict=True):
        label.set_text(_name(rows))  # given to `legend`, a name that starts with _ may be dropped


def _points(axes: Axes, methods: Sequence[Rows], title: str) -> None:
    rows, places = [each[0] for each in methods], range(len(methods))
    spread = [row["std"] or 0 for row in rows]
    axes.errorbar(_values(rows, "mean"), places, xerr=spread, fmt="o", color=pen(0)["color"], markersize=4)
    axes.set_yticks(places, list(map(_name, methods)))
    axes.set(xlabel=title, ylim=(len(methods) - 0.5, -0.5))
    axes.xaxis.set_major_formatter(as_percent)
