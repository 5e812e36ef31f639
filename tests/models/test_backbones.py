"""A backbone's inner layers, and its linear layers in int8."""

import pytest
import samples
import torch

from ktgraph.devices.kinds import CPU
from ktgraph.inputs.features import extractor
from ktgraph.models.backbones import load_backbone
from ktgraph.models.layout import LAYERS
from ktgraph.models.networks import as_input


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
