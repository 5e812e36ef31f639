import gzip
import io
import json
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from commands import answer, refusal, run
from PIL import Image

from ktgraph.data.dataset import load_data
from ktgraph.data.splits import UNLABELLED
from ktgraph.utils.errors import InputError

LABELS = np.array([0, 1, 2] * 4)


def assert_holds(data, images, labels, part="labelled"):
    splits = data.split(validate=False)
    found = {
        splits.images[row].tobytes(): splits.classes[splits.labels[row]] for row in getattr(splits, part)
    }
    assert found == {image.tobytes(): str(label) for image, label in zip(images, labels, strict=True)}


def write_parquet(path, images, labels):
    def png(image):
        file = io.BytesIO()
        Image.fromarray(image).save(file, "PNG")
        return {"bytes": file.getvalue(), "path": None}

    features = {"fine_label": {"names": ["z", "y", "x", "unused"]}, "coarse_label": {"names": ["all"]}}
    columns = {"img": list(map(png, images)), "coarse_label": labels * 0, "fine_label": labels}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    pq.write_table(table, path, row_group_size=5)


def write_idx(path, array):
    content = (
        bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.astype("u1").tobytes()
    )
    path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)


def test_digits_are_scikit_learns_with_a_fixed_test_split():
    from sklearn.datasets import load_digits

    first, second = (load_data("digits", labels=30, split_seed=seed).split() for seed in (0, 1))
    expected = np.rint(load_digits().images * 255 / 16).astype(np.uint8)
    assert sorted(map(np.ndarray.tobytes, first.images)) == sorted(map(np.ndarray.tobytes, expected))
    assert (len(first.val), len(first.test)) == (259, 500)
    assert {counts["labelled"] for counts in first.class_counts().values()} == {3}
    assert first.fingerprint(first.test) == second.fingerprint(second.test)
    assert first.fingerprint(first.labelled) != second.fingerprint(second.labelled)


def test_loading_the_digits_imports_nothing_heavy():
    script = "import sys, ktgraph; ktgraph.load_data('digits').split(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"torch", "sklearn", "scipy", "pyarrow", "huggingface_hub"} & set(modules)


@pytest.mark.parametrize("names", [("{}_images", "{}_labels"), ("x_{}", "y_{}"), ("X_{}", "Y_{}")])
def test_npz(tmp_path, noise, names):
    train, test = noise(14, 6, 6), noise(12, 6, 6)
    arrays = {"train": (train, np.append(LABELS, [-1, -1])[:, None]), "test": (test, LABELS)}
    named = {name.format(split): pair[i] for split, pair in arrays.items() for i, name in enumerate(names)}
    np.savez(tmp_path / "data.npz", **named)
    data = load_data(tmp_path / "data.npz")
    assert (data.channels, data.counts["unlabelled"]) == (1, 2)
    assert_holds(data, train[:12], LABELS)
    assert_holds(data, test, LABELS, "test")


def test_faulty_npz(tmp_path, noise):
    path, images = tmp_path / "data.npz", noise(12, 6, 6)
    for arrays, message in [
        ({"x_train": images, "y_train": LABELS.astype(object)}, "y_train cannot be read"),
        ({"x_train": images}, "train split has no labels"),
        ({"arr_0": images}, "The file has arr_0"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(InputError, match=message):
            load_data(path)
    path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(InputError, match="cut short"):
        load_data(path)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_idx(tmp_path, noise, suffix):
    images = {"train": noise(12, 6, 5), "t10k": noise(12, 6, 5)}
    for split in images:
        write_idx(tmp_path / f"{split}-images-idx3-ubyte{suffix}", images[split])
        write_idx(tmp_path / f"{split}-labels-idx1-ubyte{suffix}", LABELS)
    assert_holds(load_data(tmp_path), images["train"], LABELS)
    assert_holds(load_data(tmp_path), images["t10k"], LABELS, "test")
    damaged = tmp_path / f"train-images-idx3-ubyte{suffix}"
    damaged.write_bytes(damaged.read_bytes()[:-9])
    with pytest.raises(InputError, match=r"train-images.*cut short"):
        load_data(tmp_path)


def test_parquet_shards_beside_illustrations(photos, noise):
    root, images = photos(assets=1, figures=1), noise(36, 6, 6, 3)
    for number, name in enumerate(["train-00000-of-00002", "train-00001-of-00002", "test-00000-of-00001"]):
        write_parquet(root / "data" / f"{name}.parquet", images[12 * number :][:12], LABELS)
    data = load_data(root)
    assert data.classes == ("z", "y", "x")
    assert_holds(data, images[:24], "zyx" * 8)
    assert_holds(data, images[24:], "zyx" * 4, "test")

    write_parquet(root / "data" / "test-00000-of-00001.parquet", changed := noise(12, 6, 6, 3), LABELS)
    assert_holds(load_data(root), changed, "zyx" * 4, "test")


def test_faulty_parquet(tmp_path, noise):
    for folder in ("a", "b"):
        write_parquet(tmp_path / folder / "train.parquet", noise(12, 6, 6), LABELS)
    with pytest.raises(InputError, match="several data sets here: a, b"):
        load_data(tmp_path)
    (tmp_path / "a" / "train.parquet").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(InputError, match="not a readable parquet file"):
        load_data(tmp_path / "a")
    pq.write_table(pa.table({"text": ["x"], "label": [0]}), tmp_path / "b" / "train.parquet")
    with pytest.raises(InputError, match="columns text, label holds the images"):
        load_data(tmp_path / "b")


def test_the_hub_falls_back_to_its_converted_copy(tmp_path, noise, monkeypatch):
    images = noise(12, 6, 6)
    write_parquet(tmp_path / "converted" / "default" / "train" / "0000.parquet", images, LABELS)

    def download(repo_id, *, repo_type, revision, allow_patterns):
        if repo_id != "owner/name":
            raise OSError("404 Not Found\nand advice")
        assert (repo_type, allow_patterns) == ("dataset", "*.parquet")
        return tmp_path / ("converted" if revision == "refs/convert/parquet" else "main")

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    data = load_data("hf:owner/name")
    assert data.origin == "hf:owner/name"
    assert_holds(data, images, "zyx" * 4)
    for name, message in (("hf:owner/other", r"\(404 Not Found\)"), ("hf:name", "hf:OWNER/NAME")):
        with pytest.raises(InputError, match=message):
            load_data(name)


def test_arrays_tensors_and_data_sets_read_alike(noise):
    import torch

    images = noise(12, 6, 5, 3)
    tensor = torch.from_numpy(images).permute(0, 3, 1, 2) / 255
    pictures = list(map(Image.fromarray, images))
    for source in [
        (images, LABELS),
        (images.astype(np.float32), LABELS.astype(float)),
        (images.astype(np.uint16) * 257, LABELS.tolist()),
        (tensor, torch.from_numpy(LABELS)),
        (pictures, LABELS.astype(str)),
        {"Train": (images, LABELS)},
        list(zip(pictures, LABELS, strict=True)),
        torch.utils.data.TensorDataset(tensor, torch.from_numpy(LABELS)),
    ]:
        data = load_data(source)
        assert data.origin is None
        assert_holds(data, images, LABELS)


def test_a_data_set_names_its_classes_and_splits_alike_despite_random_transforms(noise):
    class Augmented:
        classes = ("z", "y", "x")

        def __len__(self):
            return len(LABELS)

        def __getitem__(self, row):
            return noise(4, 4), LABELS[row]

    data = load_data(Augmented())
    assert data.classes == Augmented.classes
    assert data.split().names == data.split((2, 2)).names


def test_numbered_classes_keep_their_order(noise):
    assert load_data((noise(3, 4, 4), [10, 2, 1])).classes == ("1", "2", "10")


def test_any_form_joins_as_unlabelled(photos, noise):
    for pool in (noise(7, 8, 8), (noise(7, 4, 4, 3), np.arange(7)), photos({"test/a": 7})):
        data = load_data((noise(12, 8, 8, 3), LABELS), unlabelled=pool)
        splits = data.split()
        assert splits.labels[splits.unlabelled].tolist() == [UNLABELLED] * 7
        json.dumps(data.options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((np.zeros((12, 4, 4)), LABELS[:5]), r"12 images.*\(5,\)"),
        ((np.zeros((12, 4, 4)), np.eye(3)[LABELS]), "one-hot"),
        ((np.zeros((12, 4, 4)), LABELS / 2), "label 0.5"),
        ((np.full((12, 4, 4), -2.0), LABELS), "without normalisation"),
        ((np.zeros((12, 64)), LABELS), r"shape \(64,\)"),
        ((np.zeros((12, 4, 4)), np.full(12, -1)), "no labelled images"),
        ((np.zeros((25_001, 1, 1)), np.arange(25_001)), "limit is 25,000"),
        ({"trian": (np.zeros((12, 4, 4)), LABELS)}, "Did you mean 'train'"),
        (np.zeros((12, 4, 4)), "no labelled images"),
        (7, "type int"),
        ("no/such/place", "no such file or folder"),
        (__file__, "not a form of data"),
    ],
)
def test_faulty_sources(source, message):
    with pytest.raises(InputError, match=message):
        load_data(source)


@pytest.mark.parametrize(
    ("splits", "counts"),
    [
        (("train", "extra", "test"), [24, 0, 12]),
        (("train", "dev"), [12, 12, 0]),
        (("train", "eval"), [12, 12, 0]),
        (("train", "dev", "eval"), [12, 12, 12]),
    ],
)
def test_parquet_splits_by_other_names(tmp_path, noise, splits, counts):
    for split in splits:
        write_parquet(tmp_path / f"{split}-00000-of-00001.parquet", noise(12, 6, 6), LABELS)
    summary = load_data(tmp_path).split(validate=False).summary()
    assert [summary[part] for part in ("labelled", "val", "test")] == counts


def test_parquet_with_lists_of_labels(tmp_path, noise):
    write_parquet(path := tmp_path / "train.parquet", noise(12, 6, 6), LABELS)
    images = pq.read_table(path)["img"]
    pq.write_table(pa.table({"img": images, "labels": LABELS[:, None].tolist()}), path)
    assert len(answer("data", path)["classes"]) == 3
    pq.write_table(pa.table({"img": images, "labels": [[0, 1]] * 12, "kind": LABELS}), path)
    assert "list of labels for each image" in refusal("data", path)
    assert len(answer("data", path, label_column="kind")["classes"]) == 3


@pytest.mark.parametrize("revision", ["main", "refs/convert/parquet"])
def test_a_cached_set_is_read_offline_and_a_partial_one_says_so(tmp_path, noise, monkeypatch, revision):
    repository, commit = tmp_path / "datasets--owner--name", "a" * 40
    write_parquet(
        repository / f"snapshots/{commit}/default/partial-train/0000.parquet", noise(12, 6, 6), LABELS
    )
    (repository / "refs" / revision).parent.mkdir(parents=True)
    (repository / "refs" / revision).write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    result = run("data", "hf:owner/name")
    assert result.status == 0, result.err
    assert "only the first part" in result.err
