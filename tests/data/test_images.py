import io
import itertools
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
import samples
from PIL import Image, ImageOps

from ktgraph.config.images import Preparation
from ktgraph.data.dataset import load_data
from ktgraph.data.finding import find_images
from ktgraph.data.images.decode import decode as decoded
from ktgraph.data.images.decode import fit_image, header_of
from ktgraph.data.images.parallel import decode_files
from ktgraph.utils.errors import InputError

COLOURS = np.array([[(200, 40, 40), (40, 200, 40)], [(40, 40, 200), (220, 220, 220)]], np.uint8)
QUARTERS = COLOURS.repeat(16, axis=0).repeat(24, axis=1)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decode(*arguments):
    result = decoded(*arguments)
    return result if isinstance(result, str) else result.pixels


def shape_of(original):
    return header_of(original)[:3]


def corners(original):
    return decode(original, (8, 8), 3, Preparation("stretch"))[1::5, 1::5].astype(int)


def exif(orientation):
    tags = Image.Exif()
    tags[0x0112] = orientation
    return tags


@pytest.mark.parametrize(
    ("format", "mode"),
    [
        *[(format, "RGB") for format in ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF")],
        ("JPEG", "CMYK"),
        ("TIFF", "CMYK"),
        ("PNG", "P"),
        ("PNG", "RGBA"),
    ],
)
def test_formats_and_modes_give_the_same_picture(format, mode):
    image = Image.fromarray(QUARTERS).convert(mode, palette=Image.Palette.ADAPTIVE)
    np.testing.assert_allclose(corners(saved(image, format)), COLOURS, atol=12)


def test_a_phone_photo_is_upright():
    photo = Path(__file__).with_name("turned.heic")
    assert shape_of(photo) == (32, 48, 3)
    np.testing.assert_allclose(corners(photo), COLOURS, atol=12)


def test_without_its_extra_a_phone_photo_stops_the_command(tmp_path):
    photos = samples.write_photos(tmp_path / "photos", 30)
    shutil.copy(Path(__file__).with_name("turned.heic"), photos / "ant")
    program = "import sys; sys.modules['pillow_heif'] = None; from ktgraph.cli import main; main()"
    ran = subprocess.run([sys.executable, "-c", program, "data", photos], capture_output=True, text=True)
    assert ran.returncode == 2
    assert 'pip install ".[heic]"' in ran.stderr


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(format, orientation):
    plain = Image.fromarray(QUARTERS)
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(saved(plain, "PNG", exif=exif(orientation)))))
    content = saved(plain, format, exif=exif(orientation))
    assert shape_of(content) == (expected.height, expected.width, 3)
    np.testing.assert_allclose(corners(content), corners(np.asarray(expected)), atol=12)


def test_damaged_exif_does_not_lose_the_image():
    content = saved(Image.fromarray(QUARTERS), "PNG", exif=b"Exif\0\0nonsense")
    np.testing.assert_array_equal(corners(content), COLOURS)


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_sixteen_bits_are_scaled_rather_than_clipped(format):
    levels = np.array([[0, 10], [128, 255]], np.uint16)
    content = saved(Image.fromarray(levels * 257), format)
    assert shape_of(content) == (2, 2, 1)
    np.testing.assert_array_equal(decode(content, (2, 2), 3), levels[..., None].repeat(3, axis=2))


@pytest.mark.parametrize(
    "content",
    [
        saved(Image.new("RGBA", (4, 4), (9, 9, 9, 0)), "PNG"),
        saved(Image.new("LA", (4, 4), (9, 0)), "PNG"),
        saved(Image.new("P", (4, 4), 0), "GIF", transparency=0),
        saved(Image.new("RGB", (4, 4), (9, 9, 9)), "PNG", transparency=(9, 9, 9)),
    ],
    ids=["RGBA", "LA", "palette", "colour key"],
)
def test_transparency_is_white(content):
    assert (decode(content, (2, 2), 3) == 255).all()


def test_resizing_keeps_the_whole_frame_and_is_antialiased():
    stripes = np.zeros((16, 160), np.uint8)
    stripes[:, ::2] = 255
    stripes[:, :20] = 0
    fitted = fit_image(stripes, (4, 16), 1, Preparation("stretch"))
    assert fitted.shape == (4, 16, 1)
    assert (fitted[:, 0] == 0).all()
    np.testing.assert_allclose(fitted[:, 4:-1], 128, atol=2)


@pytest.mark.parametrize(
    ("shape", "inner"), [((20, 40), np.s_[2:6]), ((40, 20), np.s_[:, 2:6]), ((1, 900), np.s_[3:4])]
)
def test_another_shape_keeps_its_proportions_between_grey_bars(shape, inner):
    expected = np.full((8, 8, 1), 128)
    expected[inner] = 7
    np.testing.assert_array_equal(fit_image(np.full(shape, 7, np.uint8), (8, 8), 1), expected)


def test_a_large_jpeg_gives_the_pixels_of_its_full_decoding(noise):
    content = saved(Image.fromarray(noise(30, 40, 3)).resize((1600, 1200)), "JPEG")
    full = fit_image(np.asarray(Image.open(io.BytesIO(content))), (32, 32), 3)
    np.testing.assert_array_equal(decode(content, (32, 32), 3), full)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [16_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    content = saved(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    huge = content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]
    assert "250 megapixels" in decode(huge, (8, 8), 3)


def test_prediction_decodes_as_training_does(photos):
    root = photos(a=20, b=20)
    (root / "a" / "broken.jpg").write_text("not an image")
    splits = load_data(root).split((5, 7))
    paths = list(find_images([root]))
    results = list(decode_files(paths, (5, 7), 3))
    assert [path for path, _ in results] == paths
    by_name = {path.relative_to(root).as_posix(): result for path, result in results}
    assert "not an image" in by_name.pop("a/broken.jpg")
    np.testing.assert_array_equal([by_name[name] for name in splits.names], splits.images)


def test_decoding_streams(photos):
    endless = itertools.repeat(next(find_images([photos(a=1)])))
    assert len(list(itertools.islice(decode_files(endless, (4, 4), 3), 50))) == 50


def test_finding_images(photos):
    root = photos({"a/deep": 1, ".hidden": 1, "__MACOSX/a": 1})
    for name in ("notes.txt", "._0.png", "B.JPG"):
        (root / name).touch()
    found = find_images([root, root / "notes.txt"])
    assert [path.relative_to(root).as_posix() for path in found] == ["B.JPG", "a/deep/0.png", "notes.txt"]
    with pytest.raises(InputError, match="missing"):
        next(find_images([root, root / "missing"]))
