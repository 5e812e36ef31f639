"""Line charts as SVG, the same for the page, the report and a paper."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from ktgraph.analysis.effects import LOW_SHARE, Effect
from ktgraph.analysis.rounds import Analysis
from ktgraph.analysis.suggestions import Preview
from ktgraph.utils.files import digest
from ktgraph.utils.plotting import as_percent, pen, styled, to_svg
from ktgraph.utils.text import printable, shortened

WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM, LEGEND_ROW = 4.8, 2.45, 0.64, 0.16, 0.1, 0.5, 0.19  # inches
LEGEND_WIDTH = 76  # characters, of which a line's sample takes about 8


class Curve(NamedTuple):
    label: str
    points: Sequence[tuple[float, float]]
    style: int | None  # the number of a `pen`; None is the preview's heavy black line


def rounds_chart(analysis: Analysis, preview: Preview | None = None) -> str:
    curves = [
        Curve(
            f"{round.name}: {sample.n:,} draws"
            + (f", {sample.draws.steps:,} steps" if analysis.caveat else ""),
            sample.edf,
            place,
        )
        for place, (round, sample) in enumerate(analysis.rounds)
        if sample.n
    ]
    if preview:
        curves.append(Curve(f"ticked: {preview.n:,} draws", preview.edf, None))
    return _edf_chart(curves)


def effect_chart(effect: Effect) -> str:
    return _edf_chart(
        [Curve(f"{shortened(v.value, 36)} ({v.n:,})", v.edf, place) for place, v in enumerate(effect.values)]
    )


def learning_chart(history: dict[str, Any]) -> str:
    curve = Curve("", _measured(history["step"], history["val_accuracy"]), 0)
    return _chart([curve], "Step", "Validation accuracy")


def gates_chart(history: dict[str, Any]) -> str:
    """Edges that pass the same share throughout are one line, or each would hide the last."""
    alike: dict[tuple[tuple[float, float], ...], list[dict[str, Any]]] = {}
    for edge in history["edges"]:
        alike.setdefault(tuple(_measured(history["step"], edge["pass_rate"])), []).append(edge)
    curves = []
    for place, (points, edges) in enumerate(alike.items()):
        which = f"{edges[0]['source']} → {edges[0]['receiver']}" if len(edges) == 1 else f"{len(edges)} edges"
        gates = ", ".join(dict.fromkeys(edge["gate"] for edge in edges))
        curves.append(Curve(shortened(f"{which}: {gates}", 56), points, place))
    return _chart(curves, "Step", "Passed by the gate", ylim=(-0.02, 1.03))


def _measured(steps: list[float], values: list[float | None]) -> list[tuple[float, float]]:
    return [(step, value) for step, value in zip(steps, values, strict=True) if value is not None]


def _edf_chart(curves: list[Curve]) -> str:
    curves = [curve for curve in curves if curve.points]
    if not curves:
        return ""
    # The axis stays put while values are ticked, and a few graphs that collapsed do not squeeze the rest.
    fixed = [curve.points for curve in curves if curve.style is not None]
    best, worst = min(points[0][0] for points in fixed), max(points[-1][0] for points in fixed)
    bulk = max(next(error for error, share in points if share >= 0.75) for points in fixed)
    right = min(worst, bulk + 1.5 * (bulk - best)) if bulk > best else worst
    margin = 0.03 * (right - best) or 0.01
    steps = [c._replace(points=[(c.points[0][0], 0), *c.points, (worst + margin, 1)]) for c in curves]
    limits = {"xlim": (best - margin, right + margin), "ylim": (0, 1.02)}
    return _chart(steps, "Validation error", "Draws with a lower error", is_edf=True, **limits)


def _chart(curves: list[Curve], x_label: str, y_label: str, is_edf: bool = False, **limits: Any) -> str:
    """Empty if there is nothing to plot."""
    frozen = tuple(curve._replace(points=tuple(curve.points)) for curve in curves if curve.points)
    return _drawn(frozen, x_label, y_label, is_edf, **limits) if frozen else ""


@lru_cache(maxsize=64)  # narrowing, undoing and unticking all come back to charts already seen
def _drawn(curves: tuple[Curve, ...], x_label: str, y_label: str, is_edf: bool, **limits: Any) -> str:
    """Margins are fixed, as a layout engine would draw the figure twice."""
    labels = [printable(curve.label) for curve in curves if curve.label]
    columns = max(1, min(len(labels), LEGEND_WIDTH // (8 + max(map(len, labels), default=0))))
    legend = LEGEND_ROW * -(-len(labels) // columns) + 0.08
    height = TOP + HEIGHT + BOTTOM + legend
    # Charts on one page must not share a clip path: it would vanish with the chart that is folded away.
    with styled(digest(curves)):
        figure = Figure(figsize=(WIDTH, height))
        axes = figure.add_axes(
            (LEFT / WIDTH, (BOTTOM + legend) / height, 1 - (LEFT + RIGHT) / WIDTH, HEIGHT / height)
        )
        lines = [_plot(axes, curve, is_edf) for curve in curves]
        _label_axes(axes, x_label, y_label, is_edf)
        axes.set(**limits)
        if labels:
            figure.legend(
                lines, labels, loc="lower center", ncols=columns, borderaxespad=0, columnspacing=1.2
            )
        svg = to_svg(figure)
    return _embeddable(svg, f"{y_label} against {x_label.lower()}")


def _plot(axes: Axes, curve: Curve, is_edf: bool) -> Any:
    line: dict[str, Any] = {"color": "#11151c", "linewidth": 2.6} if curve.style is None else pen(curve.style)
    line |= {"drawstyle": "steps-post"} if is_edf else {"marker": "o", "markersize": 2.8, "clip_on": False}
    return axes.plot(*zip(*curve.points, strict=True), **line)[0]


def _label_axes(axes: Axes, x_label: str, y_label: str, is_edf: bool) -> None:
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.xaxis.set_label_coords(0.5, -0.11)
    axes.yaxis.set_label_coords(-0.115, 0.5)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10], integer=not is_edf))
    axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    if is_edf:
        axes.set_yticks([0, LOW_SHARE, 0.5, 0.75, 1])
    for axis in (axes.xaxis, axes.yaxis) if is_edf else (axes.yaxis,):
        axis.set_major_formatter(as_percent)


def _embeddable(svg: str, description: str) -> str:
    """Drop the XML preamble, and the groups' ids, which would repeat between the charts of one page."""
    svg = svg[svg.index("<svg ") :].replace("<svg ", f'<svg role="img" aria-label="{description}" ', 1)
    return re.sub(r'<g id="[^"]*"', "<g", svg)
