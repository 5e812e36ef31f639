"""The one way from an image to pixels, for training and prediction alike."""

import functools
import io
import os
from collections.abc import Iterable, Iterator
from itertools import chain, islice, tee
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.ExifTags import Base

from ktgraph.data.pixels import Pixels, Size, as_array, as_pixels

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "HEIF", "AVIF", "JPEG2000")
GREY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
# Below this count, starting processes costs more than small images lose to the interpreter's lock.
PROCESSES_FROM = 4000
MAX_WORKERS = 16
TASK_BYTES = 2**21

Original = str | Path | bytes | Image.Image | Pixels  # a file, its content, or an image in memory
Shape = tuple[int, int, int]  # height, width, channels
FileName = TypeVar("FileName", str, Path)


def fit_image(image: Any, size: Size, channels: int) -> Pixels:
    """A PIL image, array or tensor as uint8 H×W×C: upright, on white, the whole frame squashed to `size`."""
    image = _upright(image) if isinstance(image, Image.Image) else as_image(image)
    image = _opaque(_eight_bit(image))
    mode = "L" if channels == 1 else "RGB"
    if image.mode != mode:
        image = image.convert(mode)
    if image.size != size[::-1]:
        image = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.frombuffer(bytearray(image.tobytes()), np.uint8).reshape(*size, channels)


def as_image(array: Any) -> Image.Image:
    pixels = as_pixels(as_array(array)[None])[0]
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)


def decode(original: Original, size: Size, channels: int) -> Pixels | str:
    """The fitted pixels, or the reason why there are none."""
    if not isinstance(original, str | Path | bytes):
        return fit_image(original, size, channels)
    try:
        with _open(original) as image:
            # A JPEG decodes faster at a fraction of its size. At three times the target it looks the same.
            if min(image.size) >= 6 * max(size):
                image.draft(None, (3 * max(size),) * 2)
            return fit_image(image, size, channels)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        return reason_for(error)


def shape_of(original: Original) -> Shape | str:
    """The upright shape from the header alone, or the reason why it is unreadable."""
    if not isinstance(original, str | Path | bytes):
        return _shape(original if isinstance(original, Image.Image) else as_image(original))
    try:
        with _open(original) as image:
            return _shape(image)
    except Exception as error:
        return reason_for(error)


def reason_for(error: Exception) -> str:
    if isinstance(error, Image.DecompressionBombError):
        return TOO_LARGE
    if isinstance(error, UnidentifiedImageError):
        return "unreadable: not an image in a known format"
    return f"unreadable: {getattr(error, 'strerror', None) or error}"


def decode_files(
    paths: Iterable[FileName], size: Size, channels: int
) -> Iterator[tuple[FileName, Pixels | str]]:
    """Each path in order, with its pixels or the reason why it is unreadable."""
    names, files = tee(paths)
    # Worker processes outlive a change of directory.
    results = decode_all((os.path.abspath(file) for file in files), size, channels)  # noqa: PTH100
    return zip(names, results, strict=True)


def decode_all(
    originals: Iterable[Original], size: Size, channels: int, *, count: int = 0
) -> Iterator[Pixels | str]:
    """Decode in parallel and in order, with a bounded amount in memory. `count` is how many will come."""
    from joblib import Parallel, cpu_count, delayed

    workers = min(cpu_count(), MAX_WORKERS)
    many = count >= PROCESSES_FROM
    tasks = _tasks(originals, size[0] * size[1] * channels, longest=256 if many else 8)
    # Loky's processes never import the user's script, so it needs no __main__ guard.
    with Parallel(workers, backend="loky" if many else "threading", batch_size=1, max_nbytes=None) as pool:
        # In rounds, because joblib would otherwise run ahead of a slow reader without limit.
        while round_of_tasks := list(islice(tasks, 16 * workers)):
            yield from chain.from_iterable(
                pool(delayed(_decode_task)(task, size, channels) for task in round_of_tasks)
            )


def _tasks(originals: Iterable[Original], result_bytes: int, longest: int) -> Iterator[list[Original]]:
    task: list[Original] = []
    weight = 0
    for original in originals:
        task.append(original)
        weight += result_bytes + _bytes_held(original)
        if len(task) == longest or weight >= TASK_BYTES:
            yield task
            task, weight = [], 0
    if task:
        yield task


def _bytes_held(original: Original) -> int:
    if isinstance(original, Image.Image):
        return 4 * original.width * original.height
    if isinstance(original, np.ndarray):
        return original.nbytes
    return len(original) if isinstance(original, bytes) else 0


def _decode_task(originals: list[Original], size: Size, channels: int) -> list[Pixels | str]:
    return [decode(original, size, channels) for original in originals]


@functools.cache
def _formats() -> tuple[str, ...]:
    import pi_heif

    pi_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    Image.init()
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below the largest phone photos
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    return tuple(name for name in FORMATS if name in Image.OPEN)


def _open(original: str | Path | bytes) -> Image.Image:
    image = Image.open(io.BytesIO(original) if isinstance(original, bytes) else original, formats=_formats())
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def _shape(image: Image.Image) -> Shape:
    on_its_side = "exif" in image.info and image.getexif().get(Base.Orientation) in (5, 6, 7, 8)
    height, width = image.size if on_its_side else image.size[::-1]
    return height, width, 1 if image.mode in GREY_MODES else 3


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # a PNG may keep its EXIF after the pixels, and a TIFF turns itself as it loads
    is_turned = image.getexif().get(Base.Orientation, 1) != 1
    return ImageOps.exif_transpose(image) if is_turned else image


def _eight_bit(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips these modes at 255 instead of scaling them.
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return as_image(np.asarray(image)) if image.mode in ("I", "F") else image


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
