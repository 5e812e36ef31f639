"""Compares two thumbnails by their fine detail, after moving one onto the other."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d

SIDE = 48
BORDER = 2  # pixels, which hold the frame's edge more than its content
STEPS, LEAST_OVERLAP = 6, 0.4
BLOCK = 8  # pixels
PIECE = 48  # pairs, whose arrays stay in a core's cache
AGREEMENT = 0.17  # of the signs of a block's detail
BREADTH = 0.67  # the share of blocks that must reach it

Floats = NDArray[np.float32]


def brightness(thumbnails: NDArray[np.uint8]) -> Floats:
    """As logarithms, so that another exposure only adds a constant."""
    return np.log(thumbnails.astype(np.float32) + 8)


def detail(images: Floats) -> Floats:
    """What tells one scene from its like, at an even contrast: the lighting and all straight stripes are left out."""
    sharp, near = (np.eye(SIDE, dtype=np.float32) - _blur(4))[BORDER:-BORDER], _blur(3, SIDE - 2 * BORDER)
    fine = sharp @ images @ sharp.T
    contrast = np.sqrt(near @ fine**2 @ near.T)
    return (fine / (contrast + 0.3 * contrast.mean((1, 2), keepdims=True) + 1e-4)).reshape(len(images), -1)


def chance_spread(details: Floats) -> Floats:
    """The standard deviation of each one's correlation with unrelated images like it. Blurred ones agree by chance."""
    power = abs(np.fft.fft2(details.reshape(len(details), SIDE - 2 * BORDER, -1))) ** 2
    return np.sqrt((power**2).sum((1, 2)) / 2) / (power.sum((1, 2)) + 1e-9)


def unit(rows: Floats) -> Floats:
    return rows / (np.sqrt(np.einsum("...i,...i", rows, rows))[..., None] + 1e-9)


def aligned_likeness(wholes: Floats, parts: Floats, moves: Floats) -> Floats:
    """The correlation of each pair's detail where they overlap, or zero if they do not agree over most of that.

    A move is a 3×3 matrix from places in the part to places in the whole. It need only be roughly right.
    """
    cuts = range(PIECE, len(moves), PIECE)
    return np.concatenate([*map(_likeness, *(np.split(each, cuts) for each in (wholes, parts, moves)))])


def _likeness(wholes: Floats, parts: Floats, moves: Floats) -> Floats:
    moves = _refined(_smooth(wholes), _smooth(parts), moves)
    moved, inside = _sampled(wholes, moves, _places(1))
    moved, inside = moved.reshape(parts.shape), inside.reshape(parts.shape)
    counted = inside[:, BORDER:-BORDER, BORDER:-BORDER].reshape(len(inside), -1)
    one, other = (unit(detail(each) * counted) for each in (moved, parts))
    return (one * other).sum(1) * (counted.mean(1) >= LEAST_OVERLAP) * _agree_widely(moved, parts, inside)


def _agree_widely(one: Floats, other: Floats, inside: Any) -> Any:
    """Two plain shapes can be laid on each other too, but they agree only along their outline."""

    means = np.eye(SIDE // BLOCK, dtype=np.float32).repeat(BLOCK, 1) / BLOCK

    def by_block(values: Any) -> Floats:
        return means @ values @ means.T

    sharp = np.eye(SIDE, dtype=np.float32) - _blur(1.5)
    signs = [np.tanh(1000 * sharp @ each @ sharp.T) for each in (one, other)]  # a flat part has none
    whole = by_block(inside) > 0.9
    return ((by_block(signs[0] * signs[1]) > AGREEMENT) & whole).sum((1, 2)) > BREADTH * whole.sum((1, 2))


def _refined(wholes: Floats, parts: Floats, moves: Floats) -> Floats:
    """Lucas and Kanade's method, in its inverse compositional form."""
    places, count = _places(2), len(parts)
    slopes = np.stack([np.gradient(parts, axis=axis) for axis in (1, 2)], 1)[..., ::2, ::2].reshape(
        count, 2, -1
    )
    wanted, effects = parts[:, ::2, ::2].reshape(count, -1), SIDE * slopes[:, :, None] * places
    for _ in range(STEPS):
        moved, inside = _sampled(wholes, moves, places)
        target, used = wanted * inside, effects.reshape(count, 6, -1) * inside[:, None]
        error = unit(moved * inside) * np.linalg.norm(target, axis=1, keepdims=True) - target
        steadied = used @ used.mT + 1e-2 * np.eye(6, dtype=np.float32)
        step = np.linalg.solve(steadied, used @ error[..., None]).reshape(count, 2, 3).clip(-0.1, 0.1)
        moves = moves @ np.linalg.inv(np.eye(3, dtype=np.float32) + np.pad(step, ((0, 0), (0, 1), (0, 0))))
    return moves


def _sampled(images: Floats, moves: Floats, places: Floats) -> tuple[Floats, Any]:
    """The images at the moved places, and which of those are inside the frame."""
    moved = moves[:, :2] @ places
    pixels = ((moved + 0.5) * SIDE - 0.5).clip(0, SIDE - 1.001)
    whole = np.floor(pixels)
    down, across = (pixels - whole).swapaxes(0, 1)
    corner = (whole[:, 0] * SIDE + whole[:, 1]).astype(np.intp) + SIDE**2 * np.arange(len(images))[:, None]
    a, b, c, d = (images.ravel()[step:].take(corner) for step in (0, 1, SIDE, SIDE + 1))
    above, below = a + across * (b - a), c + across * (d - c)
    return above + down * (below - above), np.maximum(abs(moved[:, 0]), abs(moved[:, 1])) < 0.5


def _smooth(images: Floats) -> Floats:
    return _blur(1.2) @ images @ _blur(1.2).T - _blur(5) @ images @ _blur(5).T


@cache
def _places(stride: int) -> Floats:
    """Row, column and 1 for each pixel. The frame runs from −0.5 to 0.5."""
    along = ((np.arange(SIDE) + 0.5) / SIDE - 0.5)[::stride]
    return np.stack(np.meshgrid(along, along, 1.0, indexing="ij"), dtype=np.float32).reshape(3, -1)


@cache
def _blur(width: float, side: int = SIDE) -> Floats:
    return gaussian_filter1d(np.eye(side, dtype=np.float32), width, axis=0)
