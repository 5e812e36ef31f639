"""Folders and archives as people and their tools lay them out, through the command."""

import shutil
import tarfile
import zipfile

import numpy as np
import pytest
import samples
from commands import answer, refusal
from layouts import names_in, pets, read
from PIL import Image

import ktgraph


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("trainval", "holdout"),
        ("trn", "tst"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train_images", "test_images"),
        ("Train Data", "Test Data"),
        ("trainset", "TestSet"),
        ("train2017", "test2017"),
        ("Training", "final_test"),
        ("archive/pets/train/images", "archive/pets/test/images"),
    ],
)
def test_splits_by_other_names(photos, train, test):
    assert read(photos(pets(train, count=3) | pets(test)))[0] == {"cat": (3, 2), "dog": (3, 2)}


@pytest.mark.parametrize("layout", ["{name}/{split}", "{name}_{split}"])
def test_splits_inside_the_classes(photos, layout):
    folders = {
        layout.format(name=name, split=split): 2 for name in ("cat", "dog") for split in ("train", "test")
    }
    counts, _, said = read(photos(folders))
    assert counts == {"cat": (2, 2), "dog": (2, 2)}
    assert "--literal" in said


@pytest.mark.parametrize(
    "classes", [("freight_train", "passenger_train"), ("test_tube", "train_station"), ("label", "no_label")]
)
def test_classes_that_only_sound_like_splits(photos, classes):
    assert tuple(read(photos(dict.fromkeys(classes, 2)))[0]) == classes


@pytest.mark.parametrize("name", ["unlabelled_images", "Unlabeled Data", "unlabeled-2", "-1"])
def test_the_pool_by_other_names(photos, name):
    root = photos({"cat": 2, "dog": 2, name: 5})
    assert read(root)[:2] == ({"cat": (2, 0), "dog": (2, 0)}, 5)
    assert name in read(root, "--literal")[0]


def test_kaggles_images_to_predict_join_the_pool(photos):
    root = photos(pets("seg_train/seg_train", "seg_test/seg_test") | {"seg_pred/seg_pred": 3})
    assert read(root)[:2] == ({"cat": (2, 2), "dog": (2, 2)}, 3)


def test_labelled_beside_unlabelled(photos):
    assert read(photos(pets("labelled") | {"unlabelled": 3}))[:2] == ({"cat": (2, 0), "dog": (2, 0)}, 3)


@pytest.mark.parametrize("other", ["Café noir", "café noir ", "cafe\u0301_noir", "CAFÉ  NOIR"])
def test_spellings_of_a_class_are_one(photos, other):
    root = photos({"café noir": 3, other: 2, "tea": 2})
    counts, _, said = read(root)
    assert counts == {"café noir": (5, 0), "tea": (2, 0)}
    assert "one class" in said
    assert len(read(root, "--literal")[0]) == 3


def test_single_letters_keep_their_case(photos):
    assert list(read(photos(A=2, a=2, b=2))[0]) == ["A", "a", "b"]


def test_nested_classes_and_their_depth(photos, tmp_path):
    root = photos(dict.fromkeys(["fruit/apple", "fruit/pear", "dairy/milk", "dairy/yoghurt"], 3))
    counts, _, said = read(root)
    assert list(counts) == ["dairy", "fruit"]
    assert "--class-depth 2" in said
    assert list(read(root, class_depth=2)[0]) == ["apple", "milk", "pear", "yoghurt"]
    assert next(iter(read(root, class_depth="1,2")[0])) == "dairy/milk"

    answer("train", "supervised", data=root, out=tmp_path / "run", class_depth=2, **samples.QUICK)
    assert ktgraph.train("supervised", out=tmp_path / "run", class_depth=2).classes[0] == "apple"
    assert "--class-depth" in refusal("train", "supervised", out=tmp_path / "run", class_depth=1)
    (root / "fruit" / "pear").rename(root / "fruit" / "Pear")
    assert answer("evaluate", tmp_path / "run", data=root)["recall"]["pear"][1] == 3


@pytest.mark.parametrize(
    "place",
    [
        "{name}/{n}.png",
        "{name}/{n}_mask.png",
        "{name}/masks/{n}.png",
        "ground_truth/{name}/{n}_gt.bmp",
        "{name}/{n}_lesion.bmp",
        "{name}/{n}.jpg.png",
        "{name}/{n}_mask_1.png",
        "{name} GT/{n}.png",
    ],
)
def test_masks_do_not_train(tmp_path, noise, place):
    for n, name in enumerate(["cat", "dog"] * 4):
        for path, pixels in (
            (f"{name}/{n}.jpg", noise(16, 16, 3)),
            (place, (noise(16, 16) > 200) * np.uint8(255)),
        ):
            (path := tmp_path / path.format(name=name, n=n)).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(path)
    counts, _, said = read(tmp_path)
    assert counts == {"cat": (4, 0), "dog": (4, 0)}
    assert "8 images are masks" in said


def test_drawings_and_photos_of_masks_are_not_masks(tmp_path, noise):
    for name, suffix in (("mask", "jpg"), ("images", "jpg"), ("sketch", "png")):
        (tmp_path / name).mkdir()
        for n in range(3):
            pixels = (noise(16, 16) > 99) * np.uint8(255) if name == "sketch" else noise(16, 16, 3)
            Image.fromarray(pixels).save(tmp_path / name / f"{n}.{suffix}")
    assert read(tmp_path)[0] == dict.fromkeys(["images", "mask", "sketch"], (3, 0))


@pytest.mark.parametrize("glob", ["old", "old/", "*/old/*", "**/old/**", "photos/*/old", "OLD/*.PNG"])
def test_exclude(photos, glob):
    root = photos({"cat": 2, "dog": 2, "cat/old": 3, "dog/golden": 1})
    assert read(root, exclude=glob)[0] == {"cat": (2, 0), "dog": (3, 0)}
    (root / "all.csv").write_text("".join(f"{name},{name[:3]}\n" for name in names_in(root)))
    assert read(root / "all.csv", "--exclude", glob, "--exclude", "golden")[0] == {
        "cat": (2, 0),
        "dog": (2, 0),
    }


@pytest.mark.parametrize("format", ["zip", "tar", "gztar"])
def test_an_archive(photos, tmp_path, cache, format):
    root = photos({"train/猫": 3, "train/dog": 3, "test/dog": 1})
    archive = shutil.make_archive(tmp_path / "data", format, tmp_path, root.name)
    expected = {"dog": (3, 1), "猫": (3, 0)}
    assert read(archive)[0] == expected
    next(cache.rglob("*.png")).write_bytes(b"")
    assert read(archive)[0] == expected
    assert read(shutil.make_archive(tmp_path / "data", format, photos({"test/猫": 2})))[0]["猫"] == (3, 2)
    answer("cache", "--clear")
    assert not list(cache.rglob("*.png"))


def test_an_archive_writes_only_inside_the_cache(photos, tmp_path, cache):
    files = sorted(photos(cat=2, dog=2).rglob("*.png"))
    with zipfile.ZipFile(tmp_path / "up.zip", "w") as zipped, tarfile.open(tmp_path / "up.tar", "w") as tar:
        for file in files:
            name = f"../../../{file.parent.name}/{file.name}"
            zipped.writestr(name, file.read_bytes())
            tar.add(file, name)
    for name in ("up.zip", "up.tar"):
        assert read(tmp_path / name)[0] == {"cat": (2, 0), "dog": (2, 0)}
    assert all("files" in path.parts for path in cache.rglob("*.png"))
    (tmp_path / "up.zip").write_bytes((tmp_path / "up.zip").read_bytes()[:300])
    assert "cut short" in refusal("data", tmp_path / "up.zip")
