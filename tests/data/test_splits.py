import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ktgraph.data.dataset import load_data
from ktgraph.data.splits import UNLABELLED
from ktgraph.utils.errors import InputError


def numbered(numbers):
    """Images whose content is their number."""
    return np.asarray(numbers, "<u4").view(np.uint8).reshape(-1, 2, 2)


def numbers_in(splits, rows):
    return set(splits.images[rows].reshape(-1, 4).view("<u4").ravel().tolist())


def classes_of(*sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    return numbered(range(len(labels))), labels


def per_class(splits, part):
    return [counts[part] for counts in splits.class_counts().values()]


def test_a_holdout_is_a_stratified_fifth_and_all_labels_has_it_back():
    splits = load_data(classes_of(10, 5, 2, 1)).split()
    assert per_class(splits, "val") == [2, 1, 1, 0]
    assert per_class(splits, "labelled") == [8, 4, 1, 1]
    assert len(splits.all_labels.labelled) == len(splits.all_labels.pool) == 18
    assert "No image validates '3'" in splits.notes[0]


def test_validation_has_an_exact_size_when_asked_and_a_cap():
    assert per_class(load_data(classes_of(60, 30, 3), val=10).split(cross_validate=True), "val") == [6, 3, 1]
    assert len(load_data(classes_of(30_000, 30_000)).split().val) == 10_000


def test_without_validation_every_label_trains():
    splits = load_data(classes_of(3, 3)).split(validate=False, cross_validate=True)
    (fold,) = splits.folds
    assert (len(fold.labelled), len(fold.val), splits.all_labels) == (6, 0, None)
    assert len(load_data(classes_of(50, 50), labels=4).split(validate=False).val) == 20


def test_label_subsets_nest_share_their_validation_and_hide_the_rest():
    data = load_data(classes_of(300, 150, 2))
    small, large = (data.with_options(labels=count).split(cross_validate=True) for count in (10, 91))
    assert per_class(small, "labelled") == [6, 3, 1]
    assert per_class(large, "labelled") == [60, 30, 1]
    assert per_class(small, "val") == [59, 30, 1]
    assert numbers_in(small, small.labelled) < numbers_in(large, large.labelled)
    assert numbers_in(small, small.val) == numbers_in(large, large.val)
    assert (small.labels[small.unlabelled] == UNLABELLED).all()
    assert (len(small.unlabelled), len(small.folds), small.all_labels) == (352, 1, None)


def test_a_few_hidden_labels_validate_every_class():
    splits = load_data(classes_of(2, 2, 2), labels=3).split()
    assert per_class(splits, "labelled") == per_class(splits, "val") == [1, 1, 1]


def test_keeping_every_label_is_the_same_as_hiding_none():
    data = load_data(classes_of(10, 10))
    assert data.with_options(labels=20).split().assignment() == data.split().assignment()


def test_the_datas_own_validation_split_is_used():
    data = load_data({"train": classes_of(5, 5), "val": (numbered(range(50, 58)), [0, 1] * 4)})
    splits = data.split(cross_validate=True)
    assert (numbers_in(splits, splits.validated), splits.all_labels) == (set(range(50, 58)), None)
    fewer = data.with_options(val=4).split()
    assert (per_class(fewer, "val"), len(fewer.images)) == ([2, 2], 14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": 2}, "--labels: 2 must be from 3.* to 30"),
        ({"labels": 31}, "--labels: 31"),
        ({"labels": 2.5}, "--labels: 2.5"),
        ({"val": 28}, "--val: 28 .*at most 27"),
        ({"labels": 20, "val": 11}, "--val: 11 .*at most 10"),
        ({"split_seed": -1}, "--split-seed"),
        ({"group_by": "folder"}, "--group-by reads file names"),
    ],
)
def test_impossible_options_are_refused_on_loading(options, message):
    with pytest.raises(InputError, match=message):
        load_data(classes_of(10, 10, 10), **options)


@pytest.mark.parametrize(
    ("sizes", "folds"), [((10, 10, 1), 5), ((3, 3), 3), ((2, 2), 2), ((1500, 6), 5), ((600, 600), 1)]
)
def test_few_labels_are_cross_validated(sizes, folds):
    splits = load_data(classes_of(*sizes)).split(cross_validate=True)
    assert len(splits.folds) == folds
    assert len(splits.all_labels.labelled) == sum(sizes)
    if folds > 1:
        assert len(splits.val) == 0
        assert sorted(splits.validated) == [row for row in splits.labelled if sizes[splits.labels[row]] > 1]
        assert all(set(splits.labels[fold.val]) == {0, 1} for fold in splits.folds)


@settings(max_examples=150, deadline=None)
@given(
    rows=st.lists(st.tuples(st.integers(0, 200), st.integers(0, 12), st.booleans()), max_size=60),
    cross_validate=st.booleans(),
    val=st.none() | st.just(3),
    seed=st.integers(0, 9),
)
def test_nothing_leaks_and_every_class_trains(rows, cross_validate, val, seed):
    rows = [(number, number, True) for number in range(6)] + rows
    numbers, groups, has_label = map(np.array, zip(*rows, strict=True))
    source = numbered(numbers), np.where(has_label, numbers % 3, -1), groups
    splits = load_data(source, val=val, split_seed=seed).split(cross_validate=cross_validate)
    given_rows = np.array([int(name.split("/")[1]) for name in splits.names])
    assert len(splits.labelled) + len(splits.unlabelled) + len(splits.val) + len(splits.skipped) == len(rows)
    assert len(set(splits.validated)) == len(splits.validated)
    for fold in splits.folds:
        assert set(splits.labels[fold.labelled]) == {0, 1, 2}
        assert set(fold.labelled) <= set(fold.pool)
        for shared in (numbers[given_rows], groups[given_rows], splits.groups):
            assert not set(shared[fold.pool]) & set(shared[fold.val])


@pytest.mark.parametrize("options", [{}, {"val": 20}, {"labels": 20}])
def test_a_rare_class_in_two_mixed_groups_is_on_both_sides(options):
    images, labels = classes_of(98, 2)
    for seed in range(10):
        splits = load_data((images, labels, np.arange(100) % 20), split_seed=seed, **options).split()
        assert splits.class_counts()["1"] == {"labelled": 1, "val": 1, "test": 0}


def test_copies_of_held_out_images_are_dropped_wherever_they_are():
    source = {
        "train": (numbered([1, 2, 2, 3, 3, 10, 20]), [0, 1, 1, 0, 1, 0, 1]),
        "val": (numbered([10, 11, 21]), [0, 1, 0]),
        "test": (numbered([20, 21]), [0, 0]),
    }
    splits = load_data(source, unlabelled=numbered([11, 21, 30])).split()
    assert {item.path: item.reason for item in splits.skipped} == {
        "train/3": "copies are labelled both '0' and '1'",
        "train/4": "copies are labelled both '0' and '1'",
        "train/5": "copy of the validation image val/0",
        "train/6": "copy of the test image test/0",
        "val/2": "copy of the test image test/1",
        "unlabelled/train/0": "copy of the validation image val/1",
        "unlabelled/train/1": "copy of the test image test/1",
    }
    assert numbers_in(splits, splits.folds[0].pool) == {1, 2, 30}


def test_groups_from_folders_reach_across_classes_and_into_the_pool(photos):
    root = photos({f"{top}/part{part}": 2 for top in ("ok", "bad", "unlabelled") for part in range(5)})
    for group_by in ("folder", r"part(\d)"):
        splits = load_data(root, group_by=group_by).split(cross_validate=True)
        assert len(splits.folds) == 5
        for fold in splits.folds:
            val, pool = ({splits.names[row].split("/")[1] for row in rows} for rows in (fold.val, fold.pool))
            assert (len(val), len(pool), len(val | pool), len(fold.pool)) == (1, 4, 5, 24)


@pytest.mark.parametrize(
    ("group_by", "message"),
    [
        ("folder", "finds no group"),
        ("x", "finds no group"),
        ("(", "regular expression"),
        ("png", "one group"),
    ],
)
def test_useless_groupings_are_refused(photos, group_by, message):
    with pytest.raises(InputError, match=message):
        load_data(photos(a=2, b=2), group_by=group_by)


def test_splits_ignore_order_place_and_image_size(photos, tmp_path):
    images, labels = classes_of(40, 25)
    forward, backward = (load_data((images[::way], labels[::way]), labels=10).split() for way in (1, -1))
    for part in ("labelled", "unlabelled", "val"):
        assert forward.fingerprint(getattr(forward, part)) == backward.fingerprint(getattr(backward, part))

    root = photos(a=10, b=10)
    moved = shutil.copytree(root, tmp_path / "moved")
    assignment = load_data(root).split().assignment()
    assert load_data(moved).split((3, 3)).assignment() == assignment
    assert load_data(root, split_seed=1).split().assignment() != assignment


def test_large_classes_keep_their_split_when_images_are_added():
    old, new = (load_data((numbered(range(count)), np.arange(count) % 2)).split() for count in (2000, 3000))
    assert numbers_in(old, old.val) == numbers_in(new, new.val) & set(range(2000))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(
    ("options", "cross_validate"), [({}, False), ({}, True), ({"val": 6}, False), ({"labels": 6}, False)]
)
def test_an_earlier_assignment_pins_its_images(options, cross_validate, seed):
    def assignment(count, previous=None):
        data = load_data((numbered(range(count)), np.arange(count) % 3), split_seed=seed, **options)
        return data.split(cross_validate=cross_validate, previous=previous).assignment()

    old = json.loads(json.dumps(assignment(21)))
    new = assignment(60, old)
    assert set(old["labelled"]) <= set(new["labelled"])
    assert set(old["val"]) <= set(new["val"])
    assert all(set(before) <= set(after) for before, after in zip(old["folds"], new["folds"], strict=True))
    assert assignment(21, old) == old
