"""Finding copies by their pixels: the same picture, saved again or resized.

Each image has a signature, which is a tiny picture of it. Two images are copies if their signatures are close,
both in levels of grey and against the signatures around them. So a fixed camera's photos, which are all close,
are not copies of one another.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from ktgraph.config.images import Size
from ktgraph.data.images.arrays import Pixels
from ktgraph.utils.hashing import Indices, as_hashes, hash_bytes

SIDE, COLOUR_SIDE = 16, 4
GREYS = SIDE * SIDE
VALUES = GREYS + 2 * COLOUR_SIDE**2
SHORTER_SIDE, ASPECT, WIDTH = VALUES, VALUES + 1, VALUES + 8  # places; the width is in whole 64-bit words
TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]], np.float32)
# A copy's distance, as a root mean square in levels of grey, is below all three of these.
FARTHEST, OF_CONTRAST, OF_CROWD = 5.0, 0.15, 0.25
# Saving changes a large picture's signature less. Its greys differ by this much over its side, and a little more.
OVER_SIDE, LEAST_SLACK = 128, 0.5
SMALLEST_SIDE = 8  # fewer pixels are copies only if they are the very same
CROWD = 16  # the neighbour that stands for the images around it, and so the most versions of one picture
LEAF, TREES = 128, 4

Signatures = NDArray[np.uint8]  # images × WIDTH
Floats = NDArray[np.float32]


def signatures_of(images: Sequence[Pixels] | Pixels, sizes: Sequence[Size]) -> Signatures:
    """The images are H×W×C, with 1 or 3 channels, and may differ in size. `sizes` are their originals'."""
    found = np.full((len(images), WIDTH), 128, np.uint8)
    heights, widths = np.reshape(sizes, (-1, 2)).T
    found[:, SHORTER_SIDE] = np.minimum(heights, widths).clip(max=255)
    found[:, ASPECT] = (128 + 16 * np.log2(widths / heights)).round().clip(0, 255)
    by_shape = defaultdict(list)
    for place, image in enumerate(images):
        by_shape[image.shape].append(place)
    for (height, width, channels), places in by_shape.items():
        count = 1 + 2**20 // (height * width)
        for some in (places[start : start + count] for start in range(0, len(places), count)):
            batch = np.stack([images[place] for place in some]).astype(np.float32)
            lines = _resizing(height, SIDE) @ batch.reshape(len(some), height, -1)
            mixing = np.kron(_resizing(width, SIDE), TO_YCBCR if channels == 3 else np.float32(1))
            small = (lines.reshape(-1, width * channels) @ mixing.T).reshape(len(some), SIDE, SIDE, channels)
            found[some, :GREYS] = small[..., 0].reshape(len(some), -1).round().clip(0, 255)
            if channels == 3:
                colours = _block_means(small[..., 1:].transpose(0, 3, 1, 2).reshape(-1, GREYS))
                found[some, GREYS:VALUES] = (colours.reshape(len(some), -1) + 128).round().clip(0, 255)
    return found


def identical_images(images: Pixels, signatures: Signatures) -> Indices:
    """For each image, the first that has the very same pixels."""
    quick = np.ascontiguousarray(signatures).view(np.uint64) @ _multipliers()
    _, inverse, counts = np.unique(quick, return_inverse=True, return_counts=True)
    first, suspects = np.arange(len(images)), np.flatnonzero(counts[inverse] > 1)
    exact = as_hashes(hash_bytes(images[row].tobytes()) for row in suspects.tolist()) ^ quick[suspects]
    _, places, inverse = np.unique(exact, return_index=True, return_inverse=True)
    first[suspects] = suspects[places[inverse]]
    return first


def alike_images(signatures: Signatures) -> Indices:
    """For each image, the first among its copies and itself."""
    if (count := len(signatures)) < 2:
        return np.arange(count)
    return first_linked(np.concatenate([_close_pairs(*each) for each in _forest(signatures)], 1), count)


def first_linked(pairs: Indices, count: int) -> Indices:
    """For each of so many things, the first among itself and those that the 2 × N `pairs` link it to."""
    if not pairs.size:
        return np.arange(count)

    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(pairs[0]), bool), tuple(pairs)), shape=(count, count))
    component = connected_components(links, directed=False)[1]
    return np.unique(component, return_index=True)[1][component]


def has_copy_among(signatures: Signatures, others: Signatures) -> NDArray[np.bool_]:
    if not (len(signatures) and len(others)):
        return np.zeros(len(signatures), bool)
    first = alike_images(np.concatenate([others, signatures]))
    return first[len(others) :] < len(others)


@cache
def _resizing(before: int, after: int) -> Floats:
    """Antialiased bilinear resampling along one axis, as a matrix."""
    scale = before / after
    offsets = np.arange(before) + 0.5 - (np.arange(after)[:, None] + 0.5) * scale
    weights = (1 - np.abs(offsets) / max(scale, 1)).clip(min=0)
    return (weights / weights.sum(1, keepdims=True)).astype(np.float32)


def _block_means(planes: NDArray) -> Floats:
    blocks = np.eye(COLOUR_SIDE, dtype=np.float32).repeat(SIDE // COLOUR_SIDE, 0) * (COLOUR_SIDE / SIDE)
    return planes @ np.kron(blocks, blocks)


@cache
def _multipliers() -> NDArray[np.uint64]:
    return as_hashes(hash_bytes(bytes([place])) for place in range(WIDTH // 8)) | np.uint64(1)


def _forest(signatures: Signatures) -> Iterator[tuple[Indices, Signatures]]:
    """Batches of leaves, in which near images mostly lie together. Comparing all pairs would be quadratic."""
    count = len(signatures)
    depth = max(0, math.ceil(math.log2(count / LEAF)))
    coarse = np.concatenate(
        [_block_means(signatures[at : at + 4096, :GREYS]) for at in range(0, count, 4096)]
    )
    random = np.random.RandomState(0)
    for _ in range(TREES if depth else 1):
        leaves = np.resize(np.arange(count), -(-count >> depth) << depth)[None]  # a few stand twice
        directions = np.linalg.qr(random.standard_normal((coarse.shape[1],) * 2))[0].astype(np.float32)
        for level in range(depth):
            along, half = (coarse @ directions[level % len(directions)])[leaves], leaves.shape[1] // 2
            leaves = np.take_along_axis(leaves, along.argpartition(half, axis=1), 1).reshape(-1, half)
        for start in range(0, len(leaves), 8):
            yield leaves[start : start + 8], signatures[leaves[start : start + 8]]


def _close_pairs(leaves: Indices, signatures: Signatures) -> Indices:
    vectors = signatures[..., :VALUES].astype(np.float32)
    vectors -= vectors[:, :1].copy()  # which keeps the products small enough to be exact
    vectors[..., GREYS:] *= math.sqrt(GREYS / (VALUES - GREYS))
    products = vectors @ vectors.transpose(0, 2, 1)
    halves = np.einsum("lii->li", products) / 2
    products -= halves[:, :, None]
    products -= halves[:, None, :]  # minus half of each squared distance
    np.einsum("lii->li", products)[:] = -np.inf
    leaf, one = np.nonzero(products.max(2) > -GREYS * FARTHEST**2 / 2)
    distances = np.sqrt((products[leaf, one] * (-2 / GREYS)).clip(min=0))
    place = min(CROWD, leaves.shape[1] - 1) - 1
    # Among a handful of images, there is no crowd to compare with.
    crowd = np.partition(distances, place, axis=1)[:, place] if place > 2 else np.inf
    contrast = signatures[leaf, one, :GREYS].std(1)
    limit = np.minimum(np.minimum(FARTHEST, OF_CONTRAST * contrast), OF_CROWD * crowd)
    row, other = np.nonzero(distances < limit[:, None])
    first, second = signatures[leaf[row], one[row]], signatures[leaf[row], other]
    in_grey = np.sqrt(np.square(first[:, :GREYS].astype(np.float32) - second[:, :GREYS]).mean(1))
    # A circle in a wide frame is much like an oval in a square one, so a copy of another shape gets no such slack.
    is_stretched = abs(first[:, ASPECT].astype(int) - second[:, ASPECT]) > 2
    side = np.where(is_stretched, 255, np.minimum(first[:, SHORTER_SIDE], second[:, SHORTER_SIDE]))
    pairs = np.stack([leaves[leaf[row], one[row]], leaves[leaf[row], other]])
    close = (in_grey < LEAST_SLACK + OVER_SIDE / side) & (side >= SMALLEST_SIDE)
    return pairs[:, close & (pairs[0] != pairs[1])]
