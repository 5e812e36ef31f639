"""Arrays and tensors as people hold them, turned into uint8 N×H×W×C."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.config.images import WHITE, Levels, Preparation
from ktgraph.utils.errors import InputError

Pixels = NDArray[np.uint8]
CHANNEL_COUNTS = (1, 3, 4)
OVERSHOOT = 0.05  # of the range: resampled floats go a little past both ends
NO_DATA = -9999  # maps and scans mark missing values with this or less
DARK, DARK_SHARE = 16, 0.1  # so many images with nothing brighter are likely on another scale


def as_array(values: Any) -> NDArray[Any]:
    if hasattr(values, "detach"):
        tensor = values.detach().cpu()
        return np.asarray(tensor.float() if tensor.is_floating_point() else tensor)  # NumPy has no bf16
    return np.asarray(values)


def as_batch(values: Any) -> NDArray[Any]:
    """A batch of images with its channels first, last or absent, as N×H×W×C."""
    batch = as_array(values)
    shape = batch.shape
    if batch.ndim == 3:
        batch = batch[..., None]
    elif batch.ndim == 4 and shape[3] not in CHANNEL_COUNTS:
        batch = batch.transpose(0, 2, 3, 1)
    if batch.ndim != 4 or batch.shape[3] not in CHANNEL_COUNTS or 0 in shape[1:]:
        raise InputError(f"images of shape {shape[1:]} must be H×W, H×W×C or C×H×W, with 1, 3 or 4 channels.")
    if batch.dtype.kind not in "biuf":
        raise InputError(f"images of type {batch.dtype} must be numbers.")
    return batch


def refuse_normalised(batch: NDArray[Any]) -> NDArray[Any]:
    """A model that learnt from normalised tensors would misread every file that it is given later."""
    if batch.dtype.kind == "f" and (low := batch.min(initial=0)) < -OVERSHOOT * max(high := batch.max(), 1):
        raise InputError(
            f"image values run from {low:g} to {high:g}, and must not be negative. "
            "Give the images without normalisation: ktgraph does its own."
        )
    return batch


def as_pixels(batch: NDArray[Any], preparation: Preparation) -> Pixels:
    """For a batch from `as_batch`. Values beyond the scale are clipped."""
    if batch.dtype == np.uint8:
        return batch
    black, white = preparation.levels(batch.dtype.kind) or _usual_levels(batch)
    pixels, total = np.empty(batch.shape, np.uint8), 0.0
    for start in range(0, len(batch), 256):
        part = batch[start : start + 256].astype(np.result_type(batch, np.float32))
        part = np.nan_to_num(np.where(part > min(NO_DATA, black), part, black), copy=False, posinf=white)
        scaled = (part - black) * np.float32(WHITE / (white - black))
        if batch.shape[3] == 4 and black:  # transparency has no offset
            scaled[..., 3] = part[..., 3] * np.float32(WHITE / white)
        pixels[start : start + 256] = np.rint(scaled).clip(0, WHITE)
        total += float(scaled.clip(-2 * WHITE, 10 * WHITE).sum())
    if not -WHITE <= total / max(batch.size, 1) <= 2 * WHITE:
        raise InputError(
            f"image values average {np.nanmean(batch):g}, far outside the model's scale of {black:g} to {white:g}"
        )
    return pixels


def is_dark(images: Pixels) -> NDArray[np.bool_]:
    return np.asarray(images.max(tuple(range(1, images.ndim))) <= DARK)


def dark_notes(dark: NDArray[np.bool_], names: Sequence[str | None]) -> list[str]:
    if dark.sum() <= DARK_SHARE * len(dark):
        return []
    example = f", like {name}" if (name := names[int(dark.argmax())]) else ""
    return [
        f"Many images are nearly black as the model sees them{example}. If they are not dark, their values are "
        "on another scale than those of the other training images."
    ]


def _usual_levels(batch: NDArray[Any]) -> Levels:
    """For a type of number that the model's own data did not have."""
    high = np.nanmax(refuse_normalised(batch), initial=0)
    if batch.dtype.kind in "bf" and high <= 2:
        return 0, 1
    return 0, 65535 if batch.dtype.kind in "iu" and high > WHITE else WHITE
