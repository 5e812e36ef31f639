"""Default augmentations keep the classes apart, and teach a network frames of other shapes."""

import numpy as np
import pytest
import samples
from commands import answer, printed, run
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from sklearn.datasets import load_digits

import ktgraph

DIGITS = load_digits()
TRAINING = samples.QUICK | {"steps": 60, "batch_size": 32}


def twos(root, change):
    """Two classes of the digit 2, in colour. The second is changed."""
    for n, image in enumerate(DIGITS.images[DIGITS.target == 2][:100]):
        two = Image.fromarray((255 - 15 * image).astype(np.uint8)).resize((16, 16))
        two = ImageOps.colorize(two, (110, 10, 10), "white")
        (folder := root / ("train" if n < 60 else "test") / ("plain", "changed")[n % 2]).mkdir(
            parents=True, exist_ok=True
        )
        (change(two) if n % 2 else two).save(folder / f"{n}.png")
    return root


def augmentations(folder):
    return set(ktgraph.Run(folder).manifest.settings.augmentations)


def test_mirrored_classes_are_not_flipped_unless_asked(tmp_path):
    root = twos(tmp_path / "data", ImageOps.mirror)
    result = run("train", "supervised", data=root, out=tmp_path / "run", **TRAINING)
    assert "flip is off" in result.err
    assert ktgraph.Run(tmp_path / "run").result["test_accuracy"] > 0.95
    assert "flip is off" in run("data", root, preview=tmp_path / "sheet.png").err
    for number, words in enumerate([["--flip"], ["--augment", "flip"]]):
        printed("train", "supervised", *words, data=root, out=tmp_path / str(number), **samples.QUICK)
        assert "flip" in augmentations(tmp_path / str(number))


@pytest.mark.parametrize(
    ("change", "off"),
    [
        (lambda image: ImageEnhance.Brightness(image).enhance(0.6), {"brightness", "autocontrast"}),
        (lambda image: ImageEnhance.Color(image).enhance(0.5), {"colour"}),
    ],
)
def test_classes_of_colour_keep_their_colours_in_searches_and_comparisons(tmp_path, change, off):
    root = twos(tmp_path / "data", change)
    answer("search", data=root, out=tmp_path / "study", **samples.SEARCH | {"trials": 3})
    assert not off & augmentations(tmp_path / "study")
    assert {"flip", "rotate"} <= augmentations(tmp_path / "study")
    comparison = ktgraph.compare(root, out=tmp_path / "table", methods="fixmatch", seeds=1, **samples.QUICK)
    assert not off & set(comparison.manifest.settings.augmentations)


def test_grey_pictures_get_the_same_augmentations_however_they_are_stored(tmp_path):
    found = []
    for mode in ("L", "RGB"):
        for path in samples.write_photos(tmp_path / mode, 30, channels=1).rglob("*.png"):
            Image.open(path).convert(mode).save(path)
        ktgraph.train("supervised", tmp_path / mode, out=tmp_path / f"{mode} run", **samples.QUICK)
        found.append(
            (augmentations(tmp_path / f"{mode} run"), ktgraph.Run(tmp_path / f"{mode} run").layout.channels)
        )
    assert found[0] == found[1] == ({"warp", "noise", "cutout"}, 1)


def test_two_mirrored_classes_among_ten_are_found(tmp_path):
    images, labels = (
        np.repeat((15 * DIGITS.images[:600, ..., None]).astype(np.uint8), 3, 3),
        DIGITS.target[:600].copy(),
    )
    result = ktgraph.train("supervised", (images, labels), out=tmp_path / "as is", **samples.QUICK)
    assert "flip" in augmentations(result.folder)
    sevens = np.flatnonzero(labels == 7)[::2]
    images[sevens], labels[sevens] = images[sevens, :, ::-1], 10
    assert "flip" not in augmentations(
        ktgraph.train("supervised", (images, labels), out=tmp_path / "run", **samples.QUICK).folder
    )


@pytest.mark.parametrize("frame", [(57, 32), (48, 72)])
def test_a_model_trained_on_squares_knows_shapes_in_other_frames(tmp_path, frame):
    random = np.random.default_rng(0)
    for n in range(100):
        name, (width, height) = ("round", "oval")[n % 2], (32, 32) if n < 80 else frame
        down = random.uniform(0.28, 0.4) * min(width, height)
        across, image = down * (0.55 if n % 2 else 1), Image.new("RGB", (width, height))
        ImageDraw.Draw(image).ellipse(
            (width / 2 - across, height / 2 - down, width / 2 + across, height / 2 + down), "white"
        )
        (folder := tmp_path / ("train" if n < 80 else "new") / name).mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{n}.png")
    answer("train", "supervised", data=tmp_path / "train", out=tmp_path / "run", **TRAINING | {"steps": 150})
    assert answer("evaluate", tmp_path / "run", data=tmp_path / "new")["accuracy"] >= 0.9
