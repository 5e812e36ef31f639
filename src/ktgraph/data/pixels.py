"""Arrays and tensors as people hold them, turned into uint8 N×H×W×C."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.errors import InputError

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # height, width
CHANNEL_COUNTS = (1, 3, 4)


def as_array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return np.asarray(tensor.float() if tensor.is_floating_point() else tensor)  # NumPy has no bf16
    return np.asarray(values)


def as_pixels(values: Any) -> Pixels:
    """A batch of images with its channels first, last or absent, as uint8 N×H×W×C."""
    batch = as_array(values)
    shape = batch.shape
    if batch.ndim == 3:
        batch = batch[..., None]
    elif batch.ndim == 4 and shape[3] not in CHANNEL_COUNTS:
        batch = batch.transpose(0, 2, 3, 1)
    if batch.ndim != 4 or batch.shape[3] not in CHANNEL_COUNTS or 0 in shape[1:]:
        raise InputError(f"images of shape {shape[1:]} must be H×W, H×W×C or C×H×W, with 1, 3 or 4 channels.")
    return batch if batch.dtype == np.uint8 else _as_bytes(batch)


def _as_bytes(batch: NDArray[Any]) -> Pixels:
    if batch.dtype.kind not in "biuf":
        raise InputError(f"images of type {batch.dtype} must be numbers.")
    low, high = float(batch.min(initial=0)), float(batch.max(initial=0))
    if batch.dtype.kind in "bf" and high <= 1.001:  # resampled floats overshoot a little
        white = 1
    else:
        white = 65535 if batch.dtype.kind in "iu" and high > 255 else 255
    if not -0.001 <= low <= high <= white + 0.001:
        raise InputError(
            f"image values run from {low:g} to {high:g}, and must be in 0–1, 0–255 or, for integers, "
            "0–65535. Give the images without normalisation: ktgraph does its own."
        )
    pixels = np.empty(batch.shape, np.uint8)
    for start in range(0, len(batch), 256):
        pixels[start : start + 256] = np.rint(batch[start : start + 256] * np.float32(255 / white))
    return pixels
