"""A graph as an SVG drawing. Whatever a colour says, a word or a dash pattern says too."""

import html
import itertools
import textwrap
from string import ascii_lowercase
from typing import NamedTuple

from ktgraph.graph.describe import numbers, traits
from ktgraph.graph.graph import LABEL, Edge, Graph
from ktgraph.graph.nodes import RUN_PREFIX
from ktgraph.utils.errors import one_of
from ktgraph.utils.text import printable, shortened
from ktgraph.web.layout import RADIUS, Box, lay_out, place_captions

INK = "#1c2330"
CHARACTER = 6.9  # a generous width, at the drawing's font size
LONGEST_NUMBERS = 16  # characters, on an arrow
MAX_SPELLED_OUT = 6  # arrows between nodes; with more, captions are signs that a legend explains


class Pen(NamedTuple):
    colour: str
    dashes: str
    sign: str


PENS = {
    "through": Pen("#39424f", "none", "1"),
    "positive_linear": Pen("#00795a", "10 4", "↗"),
    "negative_linear": Pen("#b85000", "10 4 2 4", "↘"),
    "threshold": Pen("#7a3fb0", "4 4", "τ"),
    "correct": Pen("#0067a5", "16 4", "✓"),
    "flexmatch": Pen("#8a6d00", "7 3", "flex"),
    "freematch": Pen("#007a8a", "2 3", "free"),
    "softmatch": Pen("#b0305c", "12 3 2 3 2 3", "soft"),
    "surer": Pen("#5a6b00", "9 3 3 3", "top"),
    "blended": Pen("#39424f", "6 2", "+"),
    "cross-entropy": Pen("#39424f", "none", "CE"),
    "kl": Pen("#0067a5", "10 4", "KL"),
    "pseudo": Pen("#b85000", "4 4", "PL"),
    "mse": Pen("#00795a", "10 4 2 4", "SE"),
    "sharpened": Pen("#7a3fb0", "16 4", "SH"),
    "cosine": Pen("#007a8a", "2 3", "cos"),
    "contrastive": Pen("#8a6d00", "7 3", "con"),
}
FOLLOWS = Pen("#6b7482", "1 4", "EMA")
TARGET_COLOURS, FROZEN_COLOURS, OTHER_COLOURS = (
    ("#fbdcd9", "#c5221f"),
    ("#d9e8fb", "#1a5fb4"),
    ("#e9ebee", "#6b7482"),
)


class Arrow(NamedTuple):
    source: str
    receiver: str
    pen: Pen
    words: str
    sign: str
    title: str
    numbers: str = ""


def draw(graph: Graph, by: str = "gate") -> str:
    """A standalone SVG, with the edges told apart by their `gate`, by their `loss` and view, or by `both`."""
    one_of("by", by, ("gate", "loss", "both"))
    arrows = [_arrow(edge, by) for edge in graph.edges if not edge.is_cut]
    arrows += [
        Arrow(node.follows, node.name, FOLLOWS, "weights averaged", FOLLOWS.sign, "a moving average")
        for node in graph.nodes
        if node.follows
    ]
    names = sorted((node.name for node in graph.nodes), key=lambda name: name != graph.target)
    crossings = sum(arrow.source not in (LABEL, arrow.receiver) for arrow in arrows)
    dense = crossings > MAX_SPELLED_OUT or (len(names) > 2 and crossings > len(names) - 1)
    dense |= any(len(arrow.numbers) > LONGEST_NUMBERS for arrow in arrows)
    arrows = _with_numbers(arrows)
    captions = [a.sign if dense else a.words for a in arrows]
    sizes = [len(caption) * CHARACTER + 12 + 20j for caption in captions]
    between = (
        size.real for size, a in zip(sizes, arrows, strict=True) if a.source not in (LABEL, a.receiver)
    )
    layout = lay_out(names, [arrow[:2] for arrow in arrows], max(between, default=0))
    boxes = place_captions(layout, sizes)

    parts = [_line(curve, a.pen, a.title) for a, curve in zip(arrows, layout.curves, strict=True)]
    parts += [_tag(box, "label", "#fdf3d0", "#8a6d00") for box in layout.labels.values()]
    parts += [_node(graph, name, centre) for name, centre in layout.nodes.items()]
    parts += [_tag(b, text, "#fff", a.pen.colour) for a, b, text in zip(arrows, boxes, captions, strict=True)]

    extents = [*boxes, *layout.labels.values(), *(Box(c, RADIUS * (2 + 2j)) for c in layout.nodes.values())]
    points = [p for box in extents for p in box.corners] + [p for curve in layout.curves for p in curve]
    left, top = min(p.real for p in points) - 12, min(p.imag for p in points) - 12
    width, height = max(p.real for p in points) + 12 - left, max(p.imag for p in points) + 12 - top
    if dense:
        legend, size = _legend(arrows, complex(left + 12, top + height + 14), width)
        parts, width, height = parts + legend, max(width, size.real), height + size.imag
    frame = f'width="{width:z.0f}" height="{height:z.0f}"'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{left:z.0f} {top:z.0f} {width:z.0f} {height:z.0f}" '
        f'{frame} role="img" font-family="Helvetica, Arial, sans-serif" font-size="13" fill="{INK}" '
        f'text-anchor="middle"><title>A knowledge transfer graph, by {by}</title>\n'
        f'<rect x="{left:z.0f}" y="{top:z.0f}" {frame} fill="#fff"/>\n' + "\n".join(parts) + "\n</svg>\n"
    )


def _arrow(edge: Edge, by: str) -> Arrow:
    is_blended = edge.source != LABEL and not edge.loss
    name = "blended" if is_blended else edge.gate if by == "gate" else edge.loss or "cross-entropy"
    pen = PENS.get(name) or Pen("#a8327f", "2 3 8 3", name[:4])
    words, sign = shortened(name, 18), pen.sign
    if by != "gate" and edge.loss:
        words, sign = f"{words}, {edge.view}", f"{sign} {edge.view[:1]}"
    if by == "both" and edge.gate != "through":
        gate = _arrow(edge, "gate")
        words, sign = f"{words}, {gate.words}", f"{sign} {gate.sign}"
    return Arrow(edge.source, edge.receiver, pen, words, sign, str(edge), ", ".join(numbers(edge)))


def _with_numbers(arrows: list[Arrow]) -> list[Arrow]:
    """A sign gets a letter for its numbers, which the legend spells out."""
    letters = dict(
        zip(dict.fromkeys(a.numbers for a in arrows if a.numbers), itertools.cycle(ascii_lowercase))
    )
    return [
        a._replace(words=f"{a.words}; {a.numbers}", sign=f"{a.sign} ({letters[a.numbers]})")
        if a.numbers
        else a
        for a in arrows
    ]


def _node(graph: Graph, name: str, centre: complex) -> str:
    node, is_target = graph.node(name), name == graph.target
    fill, rim = TARGET_COLOURS if is_target else FROZEN_COLOURS if node.is_frozen else OTHER_COLOURS
    model = f"of {node.follows}" if node.follows else (node.network or "").removeprefix(RUN_PREFIX)
    part = "target" if is_target else node.title
    details = textwrap.wrap(shortened(f"{part} {model}" if node.follows else model, 26), 13)[:2]
    # There is room for one. The tooltip has them all.
    details += [shortened(trait, 13) for trait in traits(node)[: 2 - len(details)]]
    model = ", ".join(filter(None, [model, *traits(node)]))
    lines = [(shortened(name, 10), 'font-weight="bold"'), *((line, 'font-size="11.5"') for line in details)]
    if part != name and not node.follows:
        lines.append((part, 'font-size="11" font-style="italic"'))
    texts = (
        _text(centre + 14j * (row - (len(lines) - 1) / 2), line, style)
        for row, (line, style) in enumerate(lines)
    )
    return (
        f"<g><title>{_escaped(f'{name}: {part} {model}')}</title>"
        f'<circle cx="{centre.real:z.1f}" cy="{centre.imag:z.1f}" r="{RADIUS}" fill="{fill}" stroke="{rim}" '
        f'stroke-width="{3.5 if is_target else 1.5}"/>{"".join(texts)}</g>'
    )


def _line(curve: list[complex], pen: Pen, title: str) -> str:
    tip = curve[-1]
    shaft = curve[: max(place for place, point in enumerate(curve) if abs(point - tip) > 11) + 1]
    back = (shaft[-1] - tip) / abs(shaft[-1] - tip)
    return (
        f'<g><title>{_escaped(title)}</title><polyline points="{_points([*shaft, tip + 9 * back])}" '
        f'fill="none" stroke="{pen.colour}" stroke-width="1.8" stroke-dasharray="{pen.dashes}"/>'
        f'<polygon points="{_points([tip, tip + back * (12 + 4.5j), tip + back * (12 - 4.5j)])}" '
        f'fill="{pen.colour}"/></g>'
    )


def _legend(arrows: list[Arrow], origin: complex, width: float) -> tuple[list[str], complex]:
    entries = sorted({(arrow.sign, arrow.words, arrow.pen) for arrow in arrows})
    line = 60 + CHARACTER * max(4, *(len(sign) for sign, _, _ in entries))
    column = line + 20 + CHARACTER * max(len(words) for _, words, _ in entries)
    across = max(1, int(width // column))
    parts = []
    for place, (sign, words, pen) in enumerate(entries):
        start = origin + place % across * column + place // across * 26j
        parts += [
            _line([start, start + line], pen, words),
            _tag(Box(start + line / 2 - 6, len(sign) * CHARACTER + 12 + 20j), sign, "#fff", pen.colour),
            _text(start + line + 6, words, 'text-anchor="start"'),
        ]
    return parts, complex(column + 12, 26 * ((len(entries) - 1) // across + 1) + 10)


def _tag(box: Box, text: str, fill: str, rim: str) -> str:
    corner = box.corners[0]
    return (
        f'<rect x="{corner.real:z.1f}" y="{corner.imag:z.1f}" width="{box.size.real:z.1f}" '
        f'height="{box.size.imag:z.1f}" rx="5" fill="{fill}" stroke="{rim}"/>{_text(box.centre, text)}'
    )


def _text(centre: complex, text: str, style: str = "") -> str:
    return f'<text x="{centre.real:z.1f}" y="{centre.imag + 4.4:z.1f}" {style}>{_escaped(text)}</text>'


def _points(points: list[complex]) -> str:
    return " ".join(f"{point.real:z.1f},{point.imag:z.1f}" for point in points)


def _escaped(text: str) -> str:
    return html.escape(printable(text))
