"""Copies are found by their pixels."""

import io

import numpy as np
import pytest
import samples
from commands import answer, refusal
from PIL import Image

import ktgraph
from ktgraph.data.images.copies import alike_images, signatures_of


def blot(seed, side=96):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 255, (4, 4, 3), np.uint8)).resize(
        (side, side)
    )


def put(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path, **options)


COPIERS = {
    "png": lambda path, image: put(path.with_suffix(".png"), image, compress_level=1),
    "jpeg": lambda path, image: put(path.with_suffix(".jpg"), image, quality=60),
    "smaller": lambda path, image: put(path.with_suffix(".webp"), image.resize((40, 40))),
    "larger": lambda path, image: put(path.with_suffix(".jpg"), image.resize((300, 300))),
    "stretched": lambda path, image: put(path.with_suffix(".bmp"), image.resize((160, 120))),
}


def originals(root, count=20):
    for n in range(count):
        put(root / "ab"[n % 2] / f"{n}.png", blot(n))
    return root


def pictures(splits, rows):
    return {splits.names[row].rpartition("/")[2].partition(".")[0].partition("-")[0] for row in rows}


@pytest.mark.parametrize("copier", COPIERS)
@pytest.mark.parametrize("options", [{}, {"labels": 6}])
def test_copies_stay_on_one_side(tmp_path, copier, options):
    root = originals(tmp_path)
    for n in range(20):
        COPIERS[copier](root / "ab"[n % 2] / f"{n}-copy", blot(n))
        COPIERS[copier](root / "unlabelled" / f"{n}-again", blot(n).resize((90, 90)))
    for cross_validate in (False, True):
        splits = ktgraph.load_data(root, **options).split(cross_validate=cross_validate)
        assert len(splits.labelled) == options.get("labels", 40 - len(splits.val))
        for fold in splits.folds:
            assert not pictures(splits, fold.val) & pictures(splits, fold.pool)
        assert len(set(splits.groups)) == 20
    assert len(set(ktgraph.load_data(root, copies="bytes").split().groups)) > 50


@pytest.mark.parametrize("copier", COPIERS)
def test_copies_count_as_seen_and_never_train_for_a_test(tmp_path, copier):
    root = originals(tmp_path / "data" / "train").parent
    run = ktgraph.train("supervised", root, out=tmp_path / "run", backbone="none", val=2, **samples.QUICK)
    trained = ktgraph.load_data(root, val=2).split().assignment()["labelled"]
    for n in range(14, 26):
        COPIERS[copier](root / "test" / "ab"[n % 2] / str(n), blot(n))
    seen = sum(f"train/{'ab'[n % 2]}/{n}.png" in trained for n in range(14, 26))
    assert answer("evaluate", run.folder, data=root)["seen"] == seen >= 4

    skipped = answer("data", root)["skipped"]
    assert len(skipped) == 6
    assert all("copy of the test image" in each["reason"] for each in skipped)
    options = {"aux_models": f"run:{run.folder}", "val": 2, **samples.QUICK}
    assert "test images" in refusal("train", "distillation", data=root, out=tmp_path / "student", **options)


def test_a_test_split_of_nothing_but_copies_is_refused(tmp_path):
    originals(tmp_path / "train")
    for n in range(20):
        COPIERS["png"](tmp_path / "test" / "ab"[n % 2] / str(n), blot(n))
    assert "copy of the test image" in refusal("data", tmp_path)


def test_the_same_pixels_under_two_labels_are_dropped(tmp_path):
    COPIERS["png"](originals(tmp_path) / "b" / "wrong", blot(0))
    assert [each["reason"] for each in answer("data", tmp_path)["skipped"]] == [
        "copies are labelled both 'a' and 'b'"
    ] * 2


@pytest.mark.parametrize("count", [6, 40])
def test_a_fixed_cameras_photos_are_not_copies(tmp_path, count):
    random = np.random.default_rng(0)
    for n in range(2 * count):
        pixels = np.asarray(blot(n % 2)) + random.normal(0, 3, (96, 96, 3))
        put(tmp_path / "ab"[n % 2] / f"{n}.png", Image.fromarray(pixels.clip(0, 255).astype(np.uint8)))
    assert len(set(ktgraph.load_data(tmp_path).split().groups)) == 2 * count


def test_validation_is_the_same_whatever_of_the_pool_is_decoded(tmp_path):
    root = originals(tmp_path, 40)
    for n in range(40):
        COPIERS["jpeg"](root / "ab"[n % 2] / f"{n}-copy", blot(n))
    data = ktgraph.load_data(root, labels=20)
    assert data.split(max_unlabelled=0).assignment() == data.split().assignment()


def test_copies_are_found_among_many_images():
    def again(image):
        image.save(file := io.BytesIO(), "JPEG", quality=75)
        return np.asarray(Image.open(file))

    images = [blot(n, 32) for n in range(3000)]
    first = alike_images(signatures_of([*map(np.asarray, images), *map(again, images[:200])], [(32, 32)]))
    np.testing.assert_array_equal(first[:3000], np.arange(3000))
    assert np.mean(first[3000:] == np.arange(200)) >= 0.98
