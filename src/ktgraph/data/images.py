"""The one way from an image to pixels, for training and prediction alike."""

import functools
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError
from PIL.ExifTags import Base

from ktgraph.data.pixels import Pixels, Size, as_array, as_pixels

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "HEIF", "AVIF", "JPEG2000")
GREY_MODES = ("1", "L", "LA", "La", "I", "F", "I;16", "I;16B", "I;16L", "I;16N")
TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
FILE_ERROR = "unreadable file: "  # a fault of the disk or the path, which says nothing of the content
TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

Original = str | Path | bytes | Image.Image | Pixels  # a file, its content, or an image in memory
Shape = tuple[int, int, int]  # height, width, channels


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
    if isinstance(error, OSError) and error.strerror:
        return FILE_ERROR + error.strerror
    return f"unreadable: {error}"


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
    on_its_side = "exif" in image.info and _orientation(image) in (5, 6, 7, 8)
    height, width = image.size if on_its_side else image.size[::-1]
    return height, width, 1 if image.mode in GREY_MODES else 3


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # a PNG may keep its EXIF after the pixels, and a TIFF turns itself as it loads
    # Not ImageOps.exif_transpose, which writes the EXIF again and fails on the odd tags of some cameras.
    orientation = _orientation(image)
    return image.transpose(TURNS[orientation]) if orientation in TURNS else image


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(Base.Orientation, 1))
    except Exception:  # damaged metadata leaves the pixels usable
        return 1


def _eight_bit(image: Image.Image) -> Image.Image:
    # Pillow's own conversion clips these modes at 255 instead of scaling them.
    if image.mode.startswith("I;16"):
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return as_image(np.asarray(image)) if image.mode in ("I", "F") else image


def _opaque(image: Image.Image) -> Image.Image:
    if not image.has_transparency_data:
        return image
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
