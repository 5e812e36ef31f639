"""Compares two thumbnails by their fine detail, after moving one onto the other."""

from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import gaussian_filter1d, map_coordinates

SIDE = 48
BORDER = 2  # pixels, which hold the frame's edge more than its content
STEPS, LEAST_OVERLAP = 6, 0.4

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


def unit(rows: Floats) -> Floats:
    return rows / (np.sqrt(np.einsum("...i,...i", rows, rows))[..., None] + 1e-9)


def aligned_likeness(wholes: Floats, parts: Floats, moves: Floats) -> Floats:
    """The correlation of each pair's detail, where they overlap.

    A move is a 3×3 matrix from places in the part to places in the whole. It need only be roughly right.
    """
    moves = _refined(_smooth(wholes), _smooth(parts), moves)
    moved, inside = _sampled(wholes, moves, _places(1))
    inside = inside.reshape(-1, SIDE, SIDE)[:, BORDER:-BORDER, BORDER:-BORDER].reshape(len(inside), -1)
    one, other = (unit(detail(each) * inside) for each in (moved.reshape(parts.shape), parts))
    return (one * other).sum(1) * (inside.mean(1) >= LEAST_OVERLAP)


def _refined(wholes: Floats, parts: Floats, moves: Floats) -> Floats:
    """Lucas and Kanade's method, in its inverse compositional form."""
    places, count = _places(2), len(parts)
    slopes = np.stack(np.gradient(parts, axis=(1, 2)), 1)[..., ::2, ::2].reshape(count, 2, -1)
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
    rows, columns = ((moved + 0.5) * SIDE - 0.5).clip(0, SIDE - 1).swapaxes(0, 1)
    tall = images.reshape(-1, SIDE)
    rows = rows + SIDE * np.arange(len(images))[:, None]
    return map_coordinates(tall, (rows, columns), order=1, mode="nearest"), (abs(moved) < 0.5).all(1)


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
