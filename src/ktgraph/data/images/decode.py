"""The one way from an image to pixels, for training and prediction alike."""

import functools
import io
import re
import sys
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile, UnidentifiedImageError
from PIL.ExifTags import Base

from ktgraph.config.images import PADDING, Preparation, Size
from ktgraph.data.images.arrays import Pixels, as_array, as_batch, as_pixels
from ktgraph.utils.errors import InputError

MAX_PIXELS = 250_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "PPM", "AVIF", "HEIF", "JPEG2000")
HEIC_MARKS = (b"ftyphei", b"ftyphev")
LARGE_ENOUGH = 512
DEEP_MODES = ("I", "F", "I;16", "I;16B", "I;16L", "I;16N")
GREY_MODES = ("1", "L", "LA", "La", *DEEP_MODES)
DEEP_COLOUR = re.compile(r"'RGB[AX]?;16[BLN]'")  # as Pillow names a file's layout
BILINEAR = Image.Resampling.BILINEAR
MINIATURE = 64
USUAL = Preparation()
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

Original = str | Path | bytes | Image.Image | NDArray[Any]  # a file, its content, or an image in memory
Shape = tuple[int, int, int]  # height, width, channels


class Header(NamedTuple):
    height: int
    width: int
    channels: int
    is_plain: bool  # it has 8 bits, and no transparency


class Decoded(NamedTuple):
    pixels: Pixels
    miniature: Pixels  # of the whole frame and whatever the model's size, for `copies`
    size: Size  # the original's


def fit_image(image: Any, size: Size, channels: int, preparation: Preparation = USUAL) -> Pixels:
    """A PIL image, array or tensor as uint8 H×W×C: upright, opaque, and with its whole frame inside `size`."""
    return _framed(_plain(image, channels, preparation), size, preparation)


def decode(original: Original, size: Size, channels: int, preparation: Preparation = USUAL) -> Decoded | str:
    """The fitted pixels, or the reason why a file has none."""

    def decoded(given: Any) -> Decoded:
        image = _plain(given, channels, preparation)
        pixels = _framed(image, size, preparation)
        if max(image.size) > MINIATURE:
            return Decoded(
                pixels, _array(image.resize((MINIATURE,) * 2, BILINEAR, reducing_gap=3)), image.size[::-1]
            )
        return Decoded(pixels, pixels if image.size == size[::-1] else _array(image), image.size[::-1])

    if not isinstance(original, str | Path | bytes):
        return decoded(original)
    try:
        with _open(original) as image:
            if preparation.resizing == "pillow" and min(image.size) >= 6 * max(size):
                image.draft(None, (3 * max(size),) * 2)
            deep = _deep_colour(image, original) if preparation.integer_levels else None
            return decoded(image if deep is None else deep)
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files
        return reason_for(error)


def header_of(original: Original) -> Header | str:
    """The upright shape without decoding, or the reason why it is unreadable."""
    if isinstance(original, np.ndarray):
        height, width, channels = original.shape
        return Header(height, width, min(channels, 3), original.dtype == np.uint8 and channels < 4)
    if isinstance(original, Image.Image):
        return _header(original)
    try:
        with _open(original) as image:
            return _header(image)
    except Exception as error:
        return reason_for(error)


def values_of(original: Original) -> NDArray[Any] | None:
    """H×W×C in the image's own type of number, with any transparency as a fourth channel. None if unreadable."""
    if isinstance(original, np.ndarray):
        return original
    try:
        with nullcontext(original) if isinstance(original, Image.Image) else _open(original) as image:
            if not isinstance(original, Image.Image):
                image.draft(None, (MINIATURE,) * 2)
                if (deep := _deep_colour(image, original)) is not None:
                    return deep
            if image.mode in DEEP_MODES:
                return np.asarray(image)[..., None]
            return np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB"))
    except Exception:  # decoding will report it
        return None


def as_rgb(original: Original, preparation: Preparation) -> Pixels:
    """Upright and in 8 bits, but in its own shape. A large JPEG may come out smaller."""
    if isinstance(original, np.ndarray | Image.Image):
        return _array(_plain(original, 3, preparation))
    with _open(original) as image:
        image.draft(None, (LARGE_ENOUGH,) * 2)
        return _array(_plain(image, 3, preparation))


def reason_for(error: Exception) -> str:
    if isinstance(error, NoDecoder):
        raise error
    if isinstance(error, Image.DecompressionBombError):
        return TOO_LARGE
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, UnidentifiedImageError):
        return "unreadable: not an image in a known format"
    if isinstance(error, OSError) and error.strerror:
        return FILE_ERROR + error.strerror
    return f"unreadable: {error}"


@functools.cache
def _formats() -> tuple[str, ...]:
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
    if "HEIF" not in Image.OPEN:
        Image.register_open("HEIF", _refuse_heic, lambda start: start[4:11] in HEIC_MARKS)
    Image.init()
    if Image.MAX_IMAGE_PIXELS is not None:  # Pillow's own limit is below the largest phone photos
        Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
    return tuple(name for name in FORMATS if name in Image.OPEN)


class NoDecoder(InputError):
    """It stops the command, as skipping the files would lose every photo from an iPhone."""


def _refuse_heic(*_: object) -> NoReturn:
    raise NoDecoder('HEIC photos need the extra `heic`. In a clone of ktgraph, run: pip install ".[heic]"')


def _open(original: str | Path | bytes) -> ImageFile.ImageFile:
    image = Image.open(io.BytesIO(original) if isinstance(original, bytes) else original, formats=_formats())
    if image.width * image.height > MAX_PIXELS:
        image.close()
        raise Image.DecompressionBombError
    return image


def _header(image: Image.Image) -> Header:
    on_its_side = "exif" in image.info and _orientation(image) in (5, 6, 7, 8)
    height, width = image.size if on_its_side else image.size[::-1]
    is_plain = not (image.mode in DEEP_MODES or image.has_transparency_data or _has_deep_colour(image))
    return Header(height, width, 1 if image.mode in GREY_MODES else 3, is_plain)


def _has_deep_colour(image: Image.Image) -> bool:
    return image.format in ("PNG", "TIFF") and bool(DEEP_COLOUR.search(str(getattr(image, "tile", [])[:1])))


def _deep_colour(image: Image.Image, file: str | Path | bytes) -> NDArray[np.uint16] | None:
    """Of 16-bit colour, Pillow keeps the high bytes. Told that the bytes come in the other order, it gives the low."""
    if not _has_deep_colour(image):
        return None

    def swapped(mode: Any) -> Any:
        if isinstance(mode, tuple):
            return swapped(mode[0]), *mode[1:]
        is_little = mode[-1] == "L" or (mode[-1] == "N" and sys.byteorder == "little")
        return mode[:-1] + ("B" if is_little else "L")

    with _open(file) as again:
        again.tile = [tile._replace(args=swapped(tile.args)) for tile in again.tile]
        return np.asarray(_upright(image), np.uint16) << 8 | np.asarray(_upright(again))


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


def _plain(image: Any, channels: int, preparation: Preparation) -> Image.Image:
    """Upright, in 8 bits, opaque, and in grey or RGB."""
    if isinstance(image, Image.Image):
        image = _upright(image)
        if image.mode.startswith("I;16") and not preparation.integer_levels:
            image = (np.asarray(image) >> 8).astype(np.uint8)
        elif image.mode in DEEP_MODES:  # Pillow's own conversion would clip at 255
            image = np.asarray(image)
    if not isinstance(image, Image.Image):
        pixels = as_pixels(as_batch(as_array(image)[None]), preparation)[0]
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    if image.has_transparency_data:
        behind = Image.new("RGBA", image.size, (*[preparation.background] * 3, 255))
        image = Image.alpha_composite(behind, image.convert("RGBA"))
    mode = "L" if channels == 1 else "RGB"
    return image if image.mode == mode else image.convert(mode)


def _framed(image: Image.Image, size: Size, preparation: Preparation) -> Pixels:
    inner = preparation.inner_size(image.size[::-1], size)
    if preparation.resizing == "exact" and image.width != inner[1]:  # across first, and then down
        image = image.resize((inner[1], image.height), BILINEAR)
    pixels = _array(image if image.size == inner[::-1] else image.resize(inner[::-1], BILINEAR))
    if inner == size:
        return pixels
    spare = (side - used for side, used in zip(size, inner, strict=True))
    return np.pad(
        pixels, [*((each // 2, each - each // 2) for each in spare), (0, 0)], constant_values=PADDING
    )


def _array(image: Image.Image) -> Pixels:
    return np.frombuffer(bytearray(image.tobytes()), np.uint8).reshape(image.height, image.width, -1)
