"""A backbone's inner layers, and its linear layers in int8."""

import numpy as np
import pytest
import samples
import torch
from PIL import Image

import ktgraph
from ktgraph.data.images.decode import fit_image
from ktgraph.devices.kinds import CPU
from ktgraph.inputs.features import extractor
from ktgraph.models.backbones import load_backbone
from ktgraph.models.frames import filled
from ktgraph.models.layout import LAYERS
from ktgraph.models.networks import as_input
from ktgraph.training.defaults import resolve


@pytest.fixture
def vit(solved):
    return load_backbone(solved["backbone"].split(",")[1], 64, LAYERS)


def test_inner_layers_are_pooled_over_the_image_and_not_over_the_bars_beside_it(vit):
    images = torch.from_numpy(samples.images(2, side=64)[0])
    images[1, :, :16] = images[1, :, 48:] = 128
    found = dict(zip(LAYERS, vit.by_layer(x := as_input(images)), strict=True))
    (middle,) = vit.network.forward_intermediates(vit.normalise(x), [len(vit.network.blocks) // 2 - 1])[1]
    torch.testing.assert_close(found["output"], vit.network(vit.normalise(x)))
    for number, covered in enumerate((middle[0], middle[1, :, :, 1:3])):
        torch.testing.assert_close(found["mean1"][number], covered.mean((1, 2)), atol=1e-4, rtol=1e-4)
        torch.testing.assert_close(found["max1"][number], covered.amax((1, 2)))


def test_an_image_that_is_all_grey_has_features(vit):
    assert vit(as_input(torch.full((1, 64, 64, 3), 128))).isfinite().all()


@pytest.mark.skipif(not CPU.has_int8, reason="needs AVX2")
def test_int8_features_are_near_the_exact_ones_whatever_the_batch(vit):
    images = torch.from_numpy(samples.images(12, side=64)[0])
    exact, whole = (extractor(vit, CPU, precision) for precision in ("fp32", "int8"))
    expected, found = exact(images), whole(images)
    assert not torch.equal(found, expected)
    assert torch.cosine_similarity(found - expected.mean(0), expected - expected.mean(0)).min() > 0.98
    torch.testing.assert_close(whole(images[:1]), found[:1], atol=0.02, rtol=0.02)
    assert torch.equal(exact(images), expected)


@pytest.mark.parametrize("size", [(48, 20), (13, 48), (48, 48)])
def test_filling_the_frame_stretches_the_image_as_pillow_would(size):
    image = samples.scene(0).resize(size)
    found = filled(as_input(torch.from_numpy(fit_image(image, (48, 48), 3))[None]), 32)
    expected = as_input(torch.tensor(np.array(image.resize((32, 32), Image.BILINEAR)))[None])
    torch.testing.assert_close(found, expected, atol=1.1 / 64, rtol=0)
    assert not filled(torch.zeros(1, 3, 48, 48), 32).any()


@pytest.mark.parametrize("has_many_shapes", [True, False])
def test_only_images_of_many_shapes_are_stretched_and_never_for_the_first_backbone(
    has_many_shapes, solved, tmp_path
):
    for number in range(18):
        size = (40 + 5 * number, 70) if has_many_shapes else ((80, 60), (60, 80))[number % 2]
        samples.put(
            tmp_path / "photos" / samples.CLASSES[number % 3] / f"{number}.png",
            samples.scene(number).resize(size),
        )
    run = ktgraph.train("supervised", tmp_path / "photos", out=tmp_path / "run", model="ridge", **solved)
    assert [each.fills for each in run.layout.backbones] == [False, has_many_shapes]


def test_a_teacher_keeps_its_own_frames_and_so_reads_cached_features(solved, tmp_path):
    photos, labels = (
        [samples.scene(number).resize((40 + 5 * number, 70)) for number in range(18)],
        np.arange(18) % 3,
    )
    ktgraph.train("supervised", (photos, labels), out=tmp_path, model="linear", steps=2, **solved)
    given = {"model": "ridge", "aux_models": (f"run:{tmp_path}",), "draws": 1}
    assert resolve(given, ktgraph.load_data((photos, labels))).models.model(f"run:{tmp_path}").is_head
