"""A data set has one scale, and its artwork shows: in training, `predict`, and the manual's ONNX example."""

import re
import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
import samples
from commands import answer, run
from PIL import Image
from sklearn.datasets import load_digits

import ktgraph

DIGITS = load_digits()
TRAINING = samples.QUICK | {"steps": 80, "batch_size": 32}
MANUAL = (Path(__file__).parents[2] / "docs/own-images.md").read_text(encoding="utf-8")
EXAMPLE = next(
    code for code in re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL) if "onnxruntime" in code
)


def overshooting(image, n):
    image = image.astype(np.float32)
    image.flat[image.argmax()] = 1.01 if n >= 200 else 1
    return image


def on_clear(grey):
    return lambda image, n: np.dstack([np.full((8, 8, 3), grey), image * 255]).astype(np.uint8)


ENCODINGS = {  # of digits whose values run from 0 to 1
    **{
        f"{bits} bits": lambda image, n, bits=bits: np.rint(image * (2**bits - 1)).astype(np.uint16)
        for bits in (4, 8, 10, 12, 14, 16)
    },
    "a narrow band": lambda image, n: np.rint(29_000 + 600 * image).astype(np.uint16),
    "signed": lambda image, n: np.rint(3000 * image - 1000).astype(np.int32),
    "floats that overshoot": overshooting,
    "small floats": lambda image, n: (image / 500).astype(np.float32),
    "floats with gaps": lambda image, n: np.where(image == 0, np.nan, 900 * image).astype(np.float32),
    "white on clear": on_clear(255),
    "black on clear": on_clear(0),
    "either on clear": lambda image, n: on_clear(255 * (n % 2))(image, n),
}


def write_digits(root, encode):
    for n in range(260):
        pixels = encode(DIGITS.images[n] / 16, n)
        (folder := root / ("train" if n < 200 else "test") / str(DIGITS.target[n])).mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(pixels).save(folder / f"{n}.{'tif' if pixels.itemsize == 4 else 'png'}")
    return root


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_the_picture_survives(tmp_path, encoding):
    splits = ktgraph.load_data(write_digits(tmp_path, ENCODINGS[encoding])).split()
    drawn = DIGITS.images[[int(Path(name).stem) for name in splits.names]].reshape(-1, 64)
    seen = splits.images[..., 0].reshape(-1, 64).astype(float)
    ink = np.abs(seen - seen[:, :1])  # a digit's corner is blank
    assert np.corrcoef(ink.ravel(), drawn.ravel())[0, 1] > 0.999
    assert ink.max() >= 120


@pytest.mark.parametrize("encoding", ["10 bits", "floats that overshoot", "white on clear"])
def test_training_predict_and_the_manuals_example_agree(tmp_path, monkeypatch, encoding):
    pytest.importorskip("onnxruntime")
    monkeypatch.chdir(tmp_path)
    root = write_digits(tmp_path / "data", ENCODINGS[encoding])
    accuracy = answer("train", "supervised", data=root, out="run", **TRAINING)["test_accuracy"]
    predicted = answer("predict", "run", root / "test")
    assert accuracy == np.mean([each["label"] == Path(each["path"]).parent.name for each in predicted]) > 0.8
    assert answer("evaluate", "run", data=root)["accuracy"] == accuracy
    answer("export", "run", out="model.onnx")
    for each in predicted[::12]:
        exec(EXAMPLE.replace('"new.jpg"', repr(each["path"])), names := {})
        np.testing.assert_allclose(names["probabilities"][0], list(each["probabilities"].values()), atol=2e-3)


@pytest.mark.parametrize(("offset", "stuck"), [(0, 65535), (29_000, 0)])
def test_stuck_pixels_and_a_blank_line_leave_the_scale_as_it_is(offset, stuck):
    images = np.rint(offset + DIGITS.images[:200] * 1023 / 16).astype(np.uint16)
    clean = ktgraph.load_data((images.copy(), DIGITS.target[:200])).split(validate=False)
    images[:, :, 0] = stuck
    spoilt = ktgraph.load_data((images, DIGITS.target[:200])).split(validate=False)
    one, other = (each.images[np.argsort(each.names), :, 1:] for each in (clean, spoilt))
    np.testing.assert_array_equal(one, other)


def test_a_dark_image_and_an_odd_one_leave_the_scale_as_it_is():
    images = np.rint(DIGITS.images[:200] * 4095 / 16).astype(np.uint16)
    images[0], images[1] = images[0] // 64, images[1] * 3
    data = {"train": (images, DIGITS.target[:200]), "test": (images[2:12] // 32, DIGITS.target[2:12])}
    splits = ktgraph.load_data(data).split()
    assert splits.images[splits.names.index("train/0")].max() == 4
    assert splits.images[splits.names.index("train/2")].max() == 255
    assert splits.images[splits.test].max() == 8


def test_images_on_another_scale_are_pointed_out(tmp_path):
    answer(
        "train",
        "supervised",
        data=write_digits(tmp_path / "10", ENCODINGS["10 bits"]),
        out=tmp_path / "run",
        **samples.QUICK,
    )
    brighter = write_digits(tmp_path / "16", ENCODINGS["16 bits"])
    assert "scale of 0 to 1023" in run("predict", tmp_path / "run", brighter / "test/0").err
    answer("train", "supervised", data=brighter, out=tmp_path / "other", **samples.QUICK)
    assert "nearly black" in run("predict", tmp_path / "other", tmp_path / "10/test/0").err


def png_of(pixels):
    def chunk(kind, content):
        return (
            struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
        )

    header = struct.pack(">IIBBBBB", *pixels.shape[1::-1], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return (
        b"\x89PNG\r\n\x1a\n"
        + chunk(b"IHDR", header)
        + chunk(b"IDAT", zlib.compress(rows))
        + chunk(b"IEND", b"")
    )


def tiff_of(pixels, compression):
    content = pixels.astype("<u2").tobytes()
    content = zlib.compress(content) if compression == 8 else content
    height, width = pixels.shape[:2]
    tags = {
        256: width,
        257: height,
        258: 16,
        259: compression,
        262: 2,
        273: 8,
        277: 3,
        278: height,
        279: len(content),
    }
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, value) for tag, value in tags.items())
    return (
        b"II*\0"
        + struct.pack("<I", 8 + len(content))
        + content
        + struct.pack("<H", len(tags))
        + entries
        + bytes(4)
    )


@pytest.mark.parametrize(
    "write", [png_of, lambda pixels: tiff_of(pixels, 1), lambda pixels: tiff_of(pixels, 8)]
)
def test_colour_of_ten_bits(tmp_path, write):
    images = np.random.default_rng(0).integers(0, 1024, (6, 5, 7, 3))
    for n, image in enumerate(images):
        (tmp_path / "ab"[n % 2]).mkdir(exist_ok=True)
        (tmp_path / "ab"[n % 2] / f"{n}.png").write_bytes(write(image))
    splits = ktgraph.load_data(tmp_path).split()
    expected = images[[int(Path(name).stem) for name in splits.names]] * 255 / 1023
    np.testing.assert_allclose(splits.images, expected, atol=0.501)


@pytest.mark.parametrize("shape", [(3, 64), (64, 64), (100, 192), (5, 784)])
def test_flattened_images_are_refused(tmp_path, shape):
    model = ktgraph.train("supervised", "digits", out=tmp_path, **samples.QUICK)
    with pytest.raises(ktgraph.InputError, match="flattened"):
        model.predict(np.zeros(shape, np.uint8))
    assert (
        len(model.predict([np.zeros(shape, np.uint8)]))
        == len(model.predict(np.zeros((20, 30), np.uint8)))
        == 1
    )
