"""Photos of one scene are found with no groups given, and products that merely look alike are not."""

from pathlib import Path

import numpy as np
import pytest
from commands import answer, refusal, run
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from samples import put, scene

import ktgraph


def captioned(image):
    ImageDraw.Draw(image := image.copy()).rectangle((4, 4, 60, 16), "white")
    return image


SHOTS = {
    "darker": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
    "crop": lambda image: image.crop((14, 3, 92, 81)),
    "narrow crop": lambda image: image.crop((20, 0, 92, 96)),
    "next frame": lambda image: image.transform(image.size, Image.AFFINE, (1, 0, 8, 0, 1, -5)),
    "tilted": lambda image: image.rotate(4, Image.BILINEAR).crop((5, 5, 91, 91)),
    "mirrored": ImageOps.mirror,
    "on its side": lambda image: image.rotate(90),
    "captioned": captioned,
}


def exposures(folder, scenes=12, each=4):
    """Each file's name starts with its scene's number. The classes mean nothing."""
    for number in range(scenes):
        for shot in range(each):
            image = ImageEnhance.Brightness(scene(number)).enhance(0.6 + 0.2 * shot)
            put(folder / "ab"[number % 2] / f"{number}-{shot}.png", image)
    return folder


def scenes_of(splits, rows):
    return {Path(splits.names[row]).stem.split("-")[0] for row in rows}


def test_each_kind_of_shot_joins_its_scene_and_nothing_else_does(tmp_path):
    paths = [put(tmp_path / "photos" / "ab"[n % 2] / f"{n}.png", scene(n)) for n in range(40)]
    expected = [
        sorted([paths[n], put(Path(paths[n]).with_stem(name), shot(scene(n)))])
        for n, (name, shot) in enumerate(SHOTS.items())
    ]
    found = answer("data", tmp_path / "photos")
    assert sorted(map(sorted, found["groups"])) == sorted(expected)
    assert found["found_groups"] == len(SHOTS)
    assert answer("data", tmp_path / "photos", copies="pixels")["groups"] == []


@pytest.mark.parametrize("options", [{}, {"labels": 8}], ids=["own labels", "hidden labels"])
@pytest.mark.parametrize("split", [{}, {"cross_validate": True}, {"max_unlabelled": 9}])
def test_no_scene_is_on_both_sides_of_a_split(tmp_path, options, split):
    splits = ktgraph.load_data(exposures(tmp_path), **options).split((16, 16), **split)
    for fold in splits.folds:
        assert len(fold.val) and not scenes_of(splits, fold.val) & scenes_of(splits, fold.pool)
    if "max_unlabelled" not in split:
        assert not splits.skipped


def test_the_groups_are_the_same_at_any_image_size(tmp_path):
    data = ktgraph.load_data(exposures(tmp_path))
    small, large = data.split((8, 8)), data.split((96, 96))
    assert small.found_groups == large.found_groups and len(small.found_groups) == 12
    assert small.assignment() == large.assignment()


def test_a_training_photo_of_a_test_scene_is_left_out_by_name(tmp_path):
    exposures(tmp_path / "train", each=1)
    put(tmp_path / "test" / "a" / "again.png", SHOTS["darker"](scene(0)))
    put(tmp_path / "test" / "b" / "new.png", scene(99))
    (skipped,) = answer("data", tmp_path)["skipped"]
    assert skipped["path"].endswith("0-0.png")
    assert skipped["reason"] == "same scene as the test image test/a/again.png"


def test_a_class_that_loses_every_photo_that_way_names_the_option(tmp_path):
    exposures(tmp_path / "train", each=1)
    put(tmp_path / "train" / "c" / "only.png", scene(50))
    put(tmp_path / "test" / "c" / "again.png", SHOTS["darker"](scene(50)))
    assert "--copies pixels" in refusal("data", tmp_path)


@pytest.mark.parametrize(
    ("labelled", "unlabelled", "jitter"),
    [(4, 0, 0), (10, 0, 0), (10, 0, 6), (3, 40, 0), (3, 40, 6), (40, 0, 6)],
)
def test_products_that_all_look_the_same_are_not_one_scene(tmp_path, labelled, unlabelled, jitter):
    random = np.random.default_rng(0)
    for kind, number in np.ndindex(2, labelled + unlabelled):
        part = np.roll(np.array(scene(kind), float), random.integers(-jitter, jitter + 1, 2), (0, 1))
        photo = (part * random.uniform(0.8, 1.2) + random.normal(0, 6, part.shape)).clip(0, 255)
        folder = "ab"[kind] if number < labelled else "unlabelled"
        put(tmp_path / folder / f"{kind}-{number}.png", Image.fromarray(photo.astype(np.uint8)))
    splits = ktgraph.load_data(tmp_path).split(cross_validate=True)
    assert set(splits.labels[splits.validated]) == {0, 1}
    assert "more than once" not in " ".join(splits.notes)


def disc(random):
    image, (x, y), side = Image.new("L", (96, 96), 200), random.integers(8, 40, 2), random.integers(30, 50)
    ImageDraw.Draw(image).ellipse((x, y, x + side, y + side), 40)
    return Image.fromarray((np.array(image) + random.normal(0, 4, (96, 96))).astype(np.uint8))


def squares(resample):
    return lambda random: Image.fromarray(random.integers(0, 256, (6, 6), np.uint8)).resize(
        (96, 96), resample
    )


@pytest.mark.parametrize(
    "make", [disc, squares(Image.BICUBIC), squares(Image.NEAREST)], ids=["discs", "blurs", "squares"]
)
def test_pictures_with_little_detail_seldom_agree_by_chance(make):
    random = np.random.default_rng(0)
    splits = ktgraph.load_data(([make(random) for _ in range(80)], np.arange(80) % 2)).split()
    assert len(np.unique(splits.groups)) >= 76


def test_one_odd_photo_does_not_make_the_rest_of_a_uniform_class_a_scene(tmp_path):
    for kind, number in np.ndindex(4, 10):
        photo = ImageEnhance.Brightness(scene(kind if number else 50 + kind)).enhance(0.5 + number / 10)
        put(tmp_path / "abcd"[kind] / f"{number}.png", photo)
    assert len(ktgraph.load_data(tmp_path).split(cross_validate=True).folds) == 5


def test_a_small_pool_takes_nothing_from_the_labels_or_from_validation(tmp_path):
    exposures(tmp_path / "train", scenes=60, each=1)
    for number in range(20):
        put(tmp_path / "test" / "ab"[number % 2] / f"{number}.png", SHOTS["darker"](scene(number)))
    for pool in (0, 5, None):
        splits = ktgraph.load_data(tmp_path, labels=16).split(max_unlabelled=pool)
        assert (len(splits.labelled), len(splits.val)) == (16, 12)
        assert not scenes_of(splits, splits.test) & scenes_of(splits, [*splits.folds[0].pool, *splits.val])


def test_given_groups_win(tmp_path):
    splits = ktgraph.load_data(exposures(tmp_path), group_by=r"(\d+-\d)").split()
    assert len(np.unique(splits.groups)) == 48


def test_the_user_is_told_how_many_there_are_and_can_see_them(tmp_path):
    result = run("data", exposures(tmp_path / "photos"), groups=tmp_path / "groups.png")
    assert "48 images show 12 scenes" in result.err and "Groups found: 12, of 48 images" in result.out
    sheet = np.array(Image.open(tmp_path / "groups.png").convert("L"), float)
    first, second, fifth = (sheet[24:120, 4 + 100 * n : 100 + 100 * n].ravel() for n in (0, 1, 4))
    assert np.corrcoef(first, second)[0, 1] > 0.95 and (fifth == 255).all()


def test_a_search_is_not_flattered_by_exposures_of_one_scene(tmp_path, solved):
    exposures(tmp_path / "photos", scenes=30)
    found, blind = (
        answer("search", data=tmp_path / "photos", out=tmp_path / copies, copies=copies, trials=3, **solved)[
            "best"
        ]
        for copies in ("scenes", "pixels")
    )
    assert found["interval"][0] < 0.5 < blind["interval"][0]
