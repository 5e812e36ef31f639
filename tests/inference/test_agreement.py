"""predict, evaluate and export need only the run's folder, and agree."""

import json
import shutil

import numpy as np
import pytest
import samples
import torch
from commands import answer
from PIL import Image

import ktgraph
from ktgraph.config.images import Preparation
from ktgraph.data.images.decode import fit_image
from ktgraph.inference.module import Fit

onnxruntime = pytest.importorskip("onnxruntime")


@pytest.fixture(scope="module")
def large_photo(tmp_path_factory):
    """12 megapixels, with stripes so fine that a resize without antialiasing would give another image."""
    pixels = np.array(Image.fromarray(samples.images(1, 5)[0][0]).resize((4000, 3000), Image.BILINEAR))
    pixels[:, ::2] //= 2
    path = tmp_path_factory.mktemp("large") / "photo.jpg"
    Image.fromarray(pixels).save(path, quality=90)
    return path


@pytest.mark.parametrize("kind", ["colour", "grey", "head"])
def test_from_a_moved_folder(kind, backbone, large_photo, tmp_path, empty_cache):
    photos, weights = tmp_path / "photos", shutil.copytree(backbone, tmp_path / "weights")
    for seed, part in enumerate(("train", "val", "test")):
        samples.write_photos(photos / part, 15, seed, side=20, channels=1 if kind == "grey" else 3)
    options = {"model": "linear", "backbone": weights, "image_size": 32} if kind == "head" else {}
    trained = ktgraph.train("supervised", photos, out=tmp_path / "run", **samples.QUICK | options).result
    run = (tmp_path / "run").rename(tmp_path / "moved")
    shutil.rmtree(weights)
    ktgraph.clear_cache()

    predicted = answer("predict", run, photos / "test", large_photo)
    right = [f"/{each['label']}/" in each["path"].replace("\\", "/") for each in predicted[:-1]]
    assert np.mean(right) == answer("evaluate", run, data=photos)["accuracy"] == trained["test_accuracy"]

    answer("export", run, out=tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == list(samples.CLASSES)
    assert str(tmp_path).encode() not in (tmp_path / "model.onnx").read_bytes()
    for batch in (predicted[:-1], predicted[-1:]):
        pixels = np.stack([Image.open(each["path"]).convert("RGB") for each in batch])
        expected = [[each["probabilities"][name] for name in samples.CLASSES] for each in batch]
        np.testing.assert_allclose(session.run(None, {"image": pixels})[0], expected, atol=1e-4)


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("preparation", [Preparation(), Preparation("stretch", resizing="pillow")])
def test_the_exported_resize_gives_decodings_very_pixels(channels, preparation):
    random, fit = np.random.default_rng(0), Fit((19, 23), channels, preparation)
    for height, width in [(19, 23), (1, 1), (2, 700), (38, 46), *random.integers(1, 120, (60, 2))]:
        image = random.integers(0, 256, (height, width, 3), np.uint8)
        expected = fit_image(image, (19, 23), channels, preparation)
        np.testing.assert_array_equal(fit(torch.from_numpy(image[None]))[0], expected)
