"""Where a drawing's nodes, arrows and captions go. Points are complex numbers, with y pointing down."""

import cmath
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktgraph.graph.graph import LABEL

RADIUS = 46
LABEL_SIZE = 56 + 26j
STEPS = 40  # points along a curve, enough to look smooth


class Box(NamedTuple):
    centre: complex
    size: complex

    def gap(self, other: "Box") -> float:
        """The clear distance between the boxes, negative where they overlap."""
        apart, reach = self.centre - other.centre, (self.size + other.size) / 2
        return max(abs(apart.real) - reach.real, abs(apart.imag) - reach.imag)

    def gap_to_points(self, points: NDArray[np.complex128]) -> float:
        apart, reach = points - self.centre, self.size / 2
        return np.maximum(abs(apart.real) - reach.real, abs(apart.imag) - reach.imag).min(initial=math.inf)

    @property
    def corners(self) -> tuple[complex, complex]:
        return self.centre - self.size / 2, self.centre + self.size / 2


class Layout(NamedTuple):
    nodes: dict[str, complex]
    labels: dict[str, Box]  # each node that sees the labels has a label node beside it, so no line crosses
    curves: list[list[complex]]


def lay_out(names: Sequence[str], arrows: Sequence[tuple[str, str]], widest: float = 0) -> Layout:
    """Nodes go on a ring, the first at its top or right. Label nodes and self-loops point out of the ring.

    Neighbours stand far enough apart for the `widest` caption between them.
    """
    count = len(names)
    between = sum(source not in (LABEL, receiver) for source, receiver in arrows)
    side = 290 if count == 2 else 250 if between < count else 320
    ring = max(side, widest + 2 * RADIUS + 60) / 2 / math.sin(math.pi / count) if count > 1 else 0
    first = -1j if count > 2 else 1
    outward = {name: first * cmath.rect(1, -math.tau * place / count) for place, name in enumerate(names)}
    nodes = {name: ring * direction for name, direction in outward.items()}
    labels = {}
    loops = {}
    for name, direction in outward.items():
        way, loops[name] = _free_sides(direction, count)
        if (LABEL, name) in arrows:
            labels[name] = Box(nodes[name] + way * (RADIUS + 94 + 90 * abs(way.real) ** 3), LABEL_SIZE)

    curves = []
    seen: Counter[tuple[str, str]] = Counter()
    for source, receiver in arrows:
        repeat = seen[source, receiver]
        seen[source, receiver] += 1
        if source == receiver:
            curves.append(_loop(nodes[source], loops[source], repeat))
        elif source == LABEL:
            box = labels[receiver]
            arc = _arc(box.centre, nodes[receiver], 50 * repeat)
            curves.append(_trimmed([p for p in arc if box.gap(Box(p, 0)) > -4], nodes.values()))
        else:
            bend = {2: 44, 3: 62}.get(count, 30) * ((receiver, source) in arrows) + 64 * repeat
            curves.append(_trimmed(_arc(nodes[source], nodes[receiver], bend), nodes.values()))
    return Layout(nodes, labels, curves)


def place_captions(layout: Layout, sizes: Sequence[complex]) -> list[Box]:
    """Put each caption on its curve, where it is clearest of the other curves and captions."""
    taken = [Box(centre, RADIUS * (1.7 + 1.7j)) for centre in layout.nodes.values()]
    taken += layout.labels.values()
    taken += (Box(curve[-1], 16 + 16j) for curve in layout.curves)
    placed = []
    for curve, size in zip(layout.curves, sizes, strict=True):
        others = np.array(
            [point for other in layout.curves if other is not curve for point in other], complex
        )
        middle = len(curve) // 2
        spots = sorted(range(len(curve) // 5, len(curve) * 4 // 5), key=lambda spot: abs(spot - middle))
        best, clearest = Box(curve[middle], size), -math.inf
        # A loop is too small to hold a long caption, which then hangs from its far side.
        away = curve[middle] - (curve[0] + curve[-1]) / 2
        is_loop = abs(away) > abs(curve[0] - curve[-1]) / 2
        shift = away.real / abs(away) * max(0, size.real / 2 - 14) if is_loop else 0
        for box in (Box(curve[spot] + shift, size) for spot in spots):
            clear = min(3 * min(map(box.gap, taken)), box.gap_to_points(others))
            if clear > clearest:
                best, clearest = box, clear
            if clear > 6:
                break
        placed.append(best)
        taken.append(best)
    return placed


def _free_sides(outward: complex, count: int) -> tuple[complex, complex]:
    """The directions of a node's label and of its self-loop. Upright ones keep the drawing narrow."""
    if count == 1 or abs(outward.real) < 0.1:
        return -1, 1
    if count == 2:
        return -1j, 1j
    side = math.copysign(1, outward.real)
    if count == 3:
        return cmath.rect(1, -math.pi / 2 + 0.45 * side), 1j
    turn = cmath.rect(1, 0.85 * side)
    return outward / turn, outward * turn


def _arc(start: complex, end: complex, bend: float) -> list[complex]:
    control = (start + end) / 2 + 1j * bend * (end - start) / abs(end - start)
    times = (step / STEPS for step in range(STEPS + 1))
    return [(1 - t) ** 2 * start + 2 * t * (1 - t) * control + t**2 * end for t in times]


def _loop(centre: complex, direction: complex, repeat: int) -> list[complex]:
    size = 30 + 16 * repeat
    middle = centre + direction * (RADIUS + size * 0.62)
    circle = [middle - direction * cmath.rect(size, math.tau * step / STEPS) for step in range(STEPS + 1)]
    return _trimmed(circle, [centre])


def _trimmed(curve: list[complex], centres: Iterable[complex]) -> list[complex]:
    """The part of the curve outside the nodes at its ends, finishing on the rim of its receiver."""
    centres = list(centres)
    outside = [point for point in curve if all(abs(point - centre) > RADIUS + 4 for centre in centres)]

    def rim(point: complex, beyond: complex) -> complex:
        centre = min(centres, key=lambda centre: abs(beyond - centre))
        return centre + (point - centre) / abs(point - centre) * (RADIUS + 1)

    first, last = curve.index(outside[0]), curve.index(outside[-1])
    leaves_a_node = first > 0
    start = [rim((outside[0] + curve[first - 1]) / 2, curve[0])] if leaves_a_node else []
    return [*start, *outside, rim((outside[-1] + curve[last + 1]) / 2, curve[-1])]
