import itertools

import numpy as np
import pytest
import samples
import torch
from internals import Engine, augmented, operate
from PIL import Image, ImageEnhance, ImageOps

from ktgraph.config.images import AUGMENTATIONS, RANDAUGMENT

STRENGTHS = np.array([0.0, 0.2, 0.45, 0.7, 0.99], np.float32)
GREY = 128


def enhance(kind):
    return lambda image, s: kind(image).enhance(0.1 + 1.8 * s)


def affine(matrix):
    def warp(image, s):
        fill = (GREY,) * len(image.getbands())
        return image.transform(image.size, Image.AFFINE, matrix(0.6 * s - 0.3, *image.size), fillcolor=fill)

    return warp


# Pillow's version, and how far a pixel may be from it. Pillow truncates where we round.
COLOUR = {
    "autocontrast": (lambda image, s: ImageOps.autocontrast(image), 1),
    "equalize": (lambda image, s: ImageOps.equalize(image), 0),
    "brightness": (enhance(ImageEnhance.Brightness), 1),
    "colour": (enhance(ImageEnhance.Color), 2),
    "contrast": (enhance(ImageEnhance.Contrast), 2),
    "sharpness": (enhance(ImageEnhance.Sharpness), 2),
    "posterize": (lambda image, s: ImageOps.posterize(image, 4 + int(4 * s)), 0),
    "solarize": (lambda image, s: ImageOps.solarize(image, int(256 * s)), 0),
}
GEOMETRY = {
    ("rotate", 0): lambda image, s: image.rotate(60 * s - 30, fillcolor=(GREY,) * len(image.getbands())),
    ("shear", 0): affine(lambda v, width, height: (1, v, -v * height / 2, 0, 1, 0)),
    ("shear", 1): affine(lambda v, width, height: (1, 0, 0, v, 1, -v * width / 2)),
    ("translate", 0): affine(lambda v, width, height: (1, 0, v * width, 0, 1, 0)),
    ("translate", 1): affine(lambda v, width, height: (1, 0, 0, 0, 1, v * height)),
}


def distance_from_pillow(name, variant, pillow, channels):
    pixels = (
        np.random.default_rng(0).triangular(20, 60, 230, (len(STRENGTHS), 28, 36, channels)).astype(np.uint8)
    )
    pixels[1] //= 2
    theirs = [pillow(Image.fromarray(x.squeeze()), float(s)) for x, s in zip(pixels, STRENGTHS, strict=True)]
    return np.abs(operate(name, variant, pixels, STRENGTHS) - np.array(theirs, int).reshape(pixels.shape))


def test_every_operation_has_a_reference():
    assert {*COLOUR, *(name for name, _ in GEOMETRY)} == set(RANDAUGMENT)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("name", COLOUR)
def test_colour_operations_match_pillow(name, channels):
    pillow, tolerance = COLOUR[name]
    assert distance_from_pillow(name, 0, pillow, channels).max() <= tolerance


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize(("name", "variant"), GEOMETRY)
def test_geometric_operations_match_pillow_apart_from_ties_between_pixels(name, variant, channels):
    assert (distance_from_pillow(name, variant, GEOMETRY[name, variant], channels) > 0).mean() < 0.03


@pytest.mark.parametrize("name", ["autocontrast", "equalize"])
def test_a_flat_image_stays_as_it_is(name):
    flat = np.full((1, 20, 20, 3), 77, np.uint8)
    assert np.array_equal(operate(name, 0, flat, STRENGTHS[:1]), flat)


def copies(count, side=16):
    return samples.images(1, side=side)[0].repeat(count, 0)


def test_weak_is_every_shift_of_up_to_an_eighth_with_reflection_and_a_flip():
    pixels = copies(600)
    padded = np.pad(pixels[0], ((2, 2), (2, 2), (0, 0)), "reflect")
    crops = (padded[top : top + 16, left : left + 16] for top, left in itertools.product(range(5), repeat=2))
    expected = {each.tobytes() for crop in crops for each in (crop, crop[:, ::-1])}
    assert {
        each.tobytes() for each in augmented(pixels, ("shift", "flip", *RANDAUGMENT), strong=False)
    } == expected


def test_cutout_is_one_grey_box_of_up_to_half_the_side():
    sides = []
    for image in augmented(np.zeros((200, 32, 32, 3), np.uint8), ["cutout"], strong=True):
        rows, columns = image.any((1, 2)), image.any((0, 2))
        assert (image[np.ix_(rows, columns)] == GREY).all()
        sides += [rows.sum(), columns.sum()]
    assert 15 <= max(sides) <= 16


def test_each_image_has_its_own_draws_whatever_else_is_in_the_batch():
    pixels = copies(64)
    whole = augmented(pixels, AUGMENTATIONS, strong=True)
    assert len({image.tobytes() for image in whole}) == 64
    assert np.array_equal(augmented(pixels[:9], AUGMENTATIONS, strong=True), whole[:9])
    assert np.array_equal(pixels, copies(64))


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_each_augmentation_has_an_effect(name):
    pixels = copies(16, side=32)
    assert not np.array_equal(augmented(pixels, [name], strong=True), pixels)


def test_only_colour_images_flip_by_default():
    grey = samples.splits(channels=1)
    engines = Engine(), Engine(flip=False), Engine(grey), Engine(grey, flip=True)
    assert ["flip" in engine.settings.augmentations for engine in engines] == [True, False, False, True]


def test_a_view_depends_on_neither_the_other_views_nor_the_first_step(reading):
    engine = Engine(**reading)
    everything = list(engine.batches())
    for name in ("labelled", "source", "weak", "strong"):
        for alone, among_all in zip(engine.batches([name], first=2), everything[2:], strict=True):
            torch.testing.assert_close(alone[name], among_all[name], atol=1e-6, rtol=0)
    for one, other in itertools.combinations(("source", "weak", "strong"), 2):
        assert not torch.equal(everything[0][one], everything[0][other])


def test_the_pools_views_are_of_the_same_images_and_each_pass_visits_them_all():
    batches = list(Engine(no_augment=AUGMENTATIONS, steps=3).batches())
    assert all(torch.equal(batch["source"], batch[view]) for batch in batches for view in ("weak", "strong"))
    assert len(torch.cat([batch["source"] for batch in batches]).unique(dim=0)) == 36


@pytest.mark.parametrize(
    ("metric", "expected"), [("balanced-accuracy", [100, 100, 100]), ("accuracy", [270, 20, 10])]
)
def test_classes_are_drawn_evenly_unless_the_metric_is_plain_accuracy(metric, expected):
    labels = np.repeat([0, 1, 2], [27, 2, 1])
    data = {"train": (samples.images(30)[0], labels), "val": samples.images(3, 1)}
    batches = list(Engine(data, metric=metric, steps=50, no_augment=AUGMENTATIONS).batches(["labelled"]))
    assert torch.cat([batch["labels"] for batch in batches]).bincount().tolist() == expected
    assert len(torch.cat([batch["labelled"] for batch in batches]).unique(dim=0)) == 30
