import shutil
import sys

import numpy as np
import pytest
from PIL import Image

from ktgraph.config.images import Preparation
from ktgraph.data.dataset import load_data
from ktgraph.data.scoring import labelled_images, listing_to_score
from ktgraph.utils.errors import InputError


def counts(data):
    summary = data.split(validate=False).summary()
    return [summary[part] for part in ("labelled", "unlabelled", "val", "test")]


def test_splits_in_any_spelling_among_clutter(photos):
    root = photos({"Train/01": 3, "Train/01/more": 2, "Train/猫": 4, "Train/Unlabeled": 2, "UNLABELLED/x": 5})
    photos({"valid/01": 1, "valid/猫": 1, "TEST/猫": 3, "__MACOSX/Train/01": 1, "Train/.cache": 1})
    photos({"scripts": 0, "Train/empty": 0})
    (root / "scripts" / "run.py").touch()
    (root / "Train" / "01" / "Thumbs.db").touch()
    data = load_data(root)
    assert data.classes == ("01", "猫")
    assert counts(data) == list(data.counts.values()) == [9, 7, 2, 3]
    assert data.summary()["skipped"] == []
    assert data.split().class_counts()["猫"] == {"labelled": 4, "val": 1, "test": 3}


@pytest.mark.parametrize("classes", [("bus", "train"), ("invalid", "valid"), ("control", "test")])
def test_a_class_may_have_the_name_of_a_split(photos, classes):
    assert load_data(photos(dict.fromkeys(classes, 2))).classes == classes


def test_a_test_folder_beside_the_classes_is_a_split(photos):
    assert counts(load_data(photos({"a": 2, "b": 2, "test/a": 1, "test/b": 2}))) == [4, 0, 0, 3]


def test_images_without_a_class_are_left_out_and_mentioned(photos):
    data = load_data(photos({"train/a": 2, "train/b": 2, "test": 3, "": 1}))
    assert counts(data) == [4, 0, 0, 0]
    notes = " ".join(data.split().notes)
    assert "1 images are in no class folder" in notes
    assert "3 val or test images have no label" in notes


def test_accents_have_one_spelling(photos):
    root = photos({"train/caf\u00e9": 2, "train/tea": 2, "test/cafe\u0301": 1})
    assert load_data(root).classes == ("caf\u00e9", "tea")


@pytest.mark.skipif(sys.platform == "win32", reason="links need privileges")
def test_links_are_followed_but_not_in_circles(photos, tmp_path):
    root = photos(a=2, b=2)
    (root / "b").rename(tmp_path / "elsewhere")
    (root / "b").symlink_to(tmp_path / "elsewhere")
    (root / "a" / "loop").symlink_to(root)
    assert counts(load_data(root)) == [4, 0, 0, 0]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        ({"cat": 3}, "only the class 'cat'"),
        ({"": 3}, "no labelled images"),
        ({"unlabelled": 3}, "no labelled images"),
        ({"train": 3, "test": 3}, "no labelled images"),
        ({"cat": 0}, "holds no images"),
        ({"train/a": 2, "train/b": 2, "test/Cat": 1}, "No training image is labelled 'Cat'"),
        ({"train/a": 2, "train/b": 2, "extra": 1}, "extra/ holds images.*--unlabelled"),
    ],
)
def test_layouts_that_cannot_train(photos, layout, message):
    with pytest.raises(InputError, match=message):
        load_data(photos(layout))


@pytest.mark.parametrize(("name", "count"), [("unsorted", 6), ("camera", 40)])
def test_a_folder_that_dwarfs_the_classes_is_ambiguous(photos, name, count):
    root = photos({"a": 2, "b": 2, name: count})
    with pytest.raises(InputError, match=f'--unlabelled ".*{name}".*--unlabelled none'):
        load_data(root)
    assert counts(load_data(root, unlabelled=root / name)) == [4, count, 0, 0]
    assert counts(load_data(root, unlabelled="none")) == [4 + count, 0, 0, 0]


def test_two_very_unequal_classes_are_not_ambiguous(photos):
    assert counts(load_data(photos(ok=100, defect=2))) == [102, 0, 0, 0]


def test_origin_and_options_load_the_same_data_from_anywhere(photos, monkeypatch):
    root = photos(a=5, b=5, more=3)
    monkeypatch.chdir(root)
    data = load_data(".", unlabelled="more", labels=4, split_seed=3)
    monkeypatch.chdir(root.parent)
    assert data.options["unlabelled"] == str(root / "more")
    assert load_data(data.origin, **data.options).split().assignment() == data.split().assignment()
    assert data.with_options(labels=6).counts["labelled"] == 6
    assert data.with_options(unlabelled=None).classes == ("a", "b", "more")


def test_default_size_and_channels(photos, noise):
    root = photos(a=0, b=0)
    for number, (height, width) in enumerate([(90, 120), (100, 150), (400, 300)]):
        Image.fromarray(noise(height, width)).save(root / "ab"[number % 2] / f"{number}.JPG")
    data = load_data(root)
    assert (data.native_size, data.split().images.shape) == ((100, 150), (3, 64, 64, 1))
    assert load_data(photos(colour=1)).channels == 3


def test_unreadable_images_are_listed_and_others_take_their_place(photos):
    root = photos(a=20, b=20)
    whole = (root / "a" / "0.png").read_bytes()
    damaged = {"a/empty.png": b"", "a/cut.png": whole[:90], "a/page.jpg": b"<html>", "b/page.jpg": b"<html>"}
    for name, content in damaged.items():
        (root / name).write_bytes(content)
    for seed in range(6):
        splits = load_data(root, labels=20, val=10, split_seed=seed).split()
        assert {item.path for item in splits.skipped} == {str(root / name) for name in damaged}
        assert all(item.reason.startswith("unreadable") for item in splits.skipped)
        assert (len(splits.labelled), len(splits.val), len(splits.images)) == (20, 10, 40)
        np.testing.assert_array_equal([Image.open(root / name) for name in splits.names], splits.images)


@pytest.mark.parametrize("identical", [False, True])
def test_many_unreadable_labelled_images_stop_the_reading(photos, identical):
    root = photos(a=6, b=6, unlabelled=100)
    for number in range(8):
        (root / "ab"[number % 2] / f"bad{number}.jpg").write_text("oops" if identical else str(number))
    with pytest.raises(InputError, match=r"8 of 20 labelled images are unreadable.*bad"):
        load_data(root).split()


def test_a_class_with_no_readable_image_is_named(photos):
    root = photos(a=6, b=6, c=0)
    (root / "c" / "bad.jpg").write_text("oops")
    with pytest.raises(InputError, match=r"'c'.*bad\.jpg"):
        load_data(root).split()


def test_scoring_takes_test_then_val_then_all(photos):
    root = photos({"train/a": 4, "val/a": 2, "val/b": 1, "test/b": 2, "unlabelled": 3})
    for part, classes in (("test", "bb"), ("val", "aab"), ("all", "aaaa")):
        scored = labelled_images(listing_to_score(root, (), {}), (8, 8), 3, Preparation())
        assert scored.part == part
        assert sorted(scored.classes[label] for label in scored.labels) == list(classes)
        np.testing.assert_array_equal([Image.open(root / name) for name in scored.names], scored.images)
        shutil.rmtree(root / part.replace("all", "train"))
    with pytest.raises(InputError, match="no labelled images"):
        listing_to_score(root, (), {})
