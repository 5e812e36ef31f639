"""Frozen backbones, and timm's models as nodes."""

import json
import shutil

import huggingface_hub
import numpy as np
import pytest
import samples
from commands import answer, refusal, run
from safetensors.numpy import load_file
from timm.layers import PatchEmbed

import ktgraph
from ktgraph.models.backbones import Backbone

HEAD = samples.QUICK | {"model": "linear", "image_size": 32, "draws": 3}


@pytest.fixture
def hub(monkeypatch):
    """Stands in for Hugging Face, which is out of reach until the test gives it a file to serve."""
    files = []

    def download(*_):
        if not files:
            raise ConnectionError
        return str(files[0])

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    return files


@pytest.fixture
def data(tmp_path):
    return samples.write_npz(tmp_path / "data.npz", samples.splits(val=6, test=3))


def test_photos_get_a_backbone_and_offline_the_message_names_the_way_out(hub, tmp_path):
    photos = samples.write_photos(tmp_path / "photos", 9, side=80)
    result = run("search", data=photos, out=tmp_path / "out")
    assert result.status == 2
    assert "Downloading" in result.err
    assert "--backbone none" in result.err
    assert not (tmp_path / "out").exists()
    assert answer("train", "supervised", data=photos, out=tmp_path / "out", backbone="none", **samples.QUICK)


def test_features_are_computed_once_for_each_image(backbone, empty_cache, tmp_path, monkeypatch):
    forward, passes = Backbone.forward, []
    monkeypatch.setattr(Backbone, "forward", lambda self, x: passes.append(len(x)) or forward(self, x))

    def passes_for(name, **counts):
        passes.clear()
        ktgraph.train("fixmatch", samples.splits(**counts), out=tmp_path / name, backbone=backbone, **HEAD)
        return sum(passes)

    cold, warm, larger = passes_for("cold"), passes_for("warm"), passes_for("larger", unlabelled=29)
    assert cold - warm == 3 * 36 + 30 + 15
    assert larger - warm == 3 * 5
    assert samples.identical(samples.weights(tmp_path / "cold"), samples.weights(tmp_path / "warm"))


def test_a_search_on_a_backbone_has_heads_as_its_nodes(backbone, data, tmp_path):
    options = {name: value for name, value in HEAD.items() if name != "model"}
    study = ktgraph.search(
        samples.splits(), out=tmp_path / "study", backbone=backbone, trials=12, finals=1, **options
    )
    with study.records() as records:
        assert {model for graph in records.graphs().values() for model in graph.models} <= {"linear", "mlp"}
    assert study.result["model"]["backbone"] == "test_resnet"


def test_a_small_network_taught_by_a_head_is_delivered_without_the_backbone(backbone, data, tmp_path):
    options = HEAD | {"model": "tiny", "backbone": backbone}
    result = answer("train", "noisy-student", data=data, out=tmp_path / "run", **options)
    assert ktgraph.Run(tmp_path / "run").graph.node("teacher").model == "ridge"
    assert (result["model"]["name"], result["model"]["backbone"]) == ("tiny", None)
    assert not any("backbone" in name for name in samples.weights(tmp_path / "run"))


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({}, "config.json"),
        ({"architecture": "test_resnot"}, "'test_resnot'"),
        ({"architecture": "test_vit"}, "test_vit"),
        (
            {"architecture": "test_resnet", "model_args": {"checkpoint_path": "other.pth"}},
            "'checkpoint_path'",
        ),
    ],
)
def test_a_bad_weights_folder_is_refused(backbone, data, tmp_path, config, words):
    folder = shutil.copytree(backbone, tmp_path / "weights")
    (folder / "config.json").write_text(json.dumps(config))
    assert words in refusal("train", "supervised", data=data, out=tmp_path / "out", backbone=folder, **HEAD)


def test_damaged_backbone_weights_are_refused(backbone, data, tmp_path):
    folder = shutil.copytree(backbone, tmp_path / "weights")
    (folder / "model.safetensors").write_bytes(b"version https://git-lfs")
    assert "--backbone" in refusal(
        "train", "supervised", data=data, out=tmp_path / "out", backbone=folder, **HEAD
    )


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
def test_a_timm_model_trains_from_scratch_with_no_network(hub, data, tmp_path, name):
    options = samples.QUICK | {"model": f"timm:{name}:scratch", "steps": 2, "batch_size": 2, "image_size": 32}
    result = answer("train", "mean-teacher", data=data, out=tmp_path / "run", **options)
    assert answer("evaluate", tmp_path / "run", data=data)["accuracy"] == result["test_accuracy"]


def test_a_transformer_is_fitted_to_the_images_and_not_they_to_it(hub, data, tmp_path, monkeypatch):
    sides, forward = set(), PatchEmbed.forward
    monkeypatch.setattr(PatchEmbed, "forward", lambda self, x: sides.add(x.shape[-1]) or forward(self, x))
    options = samples.QUICK | {"model": "timm:test_vit:scratch", "steps": 1, "image_size": 50}
    ktgraph.train("supervised", data, out=tmp_path / "run", **options).predict(samples.images(1)[0])
    assert sides == {48}  # whole patches of 16, where its own side is 160


def test_a_timm_model_starts_from_its_published_weights_and_then_needs_them_no_more(
    hub, backbone, data, tmp_path
):
    options = samples.QUICK | {"model": "timm:test_resnet", "lr": 1e-6, "image_size": 32, "data": data}
    assert "timm:test_resnet:scratch" in refusal("train", "supervised", out=tmp_path / "run", **options)
    hub.append(backbone / "model.safetensors")
    answer("train", "supervised", out=tmp_path / "run", **options)
    first_layer = samples.weights(tmp_path / "run")["members.0.network.network.conv1.0.weight"]
    np.testing.assert_allclose(first_layer, load_file(hub.pop())["conv1.0.weight"], atol=1e-3)
    assert answer("evaluate", tmp_path / "run", data=data)["images"] == 3


def test_an_unknown_timm_name_is_refused_with_near_ones(data, tmp_path):
    message = refusal("train", "supervised", data=data, out=tmp_path / "out", model="timm:resnet19")
    assert "'resnet19'" in message
    assert "resnet" in message.replace("resnet19", "")


def test_a_depthwise_network_trains_in_fp32_on_a_cpu_that_has_bf16(tmp_path, monkeypatch):
    monkeypatch.setattr("torch.cpu._is_avx512_bf16_supported", lambda: True)
    monkeypatch.setattr("torch.ops.mkldnn._is_mkldnn_bf16_supported", lambda: True)
    options = samples.QUICK | {"precision": "auto", "steps": 1, "image_size": 32}
    precisions = [
        ktgraph.train(
            "supervised", samples.splits(), out=tmp_path / name, **options | {"model": f"timm:{name}:scratch"}
        ).manifest.settings.precision
        for name in ("test_efficientnet", "test_resnet")
    ]
    assert precisions == ["fp32", "bf16"]


def test_a_published_network_starts_undecided_so_that_its_first_gradients_are_small(
    hub, backbone, data, tmp_path
):
    hub.append(backbone / "model.safetensors")
    options = samples.QUICK | {"model": "timm:test_resnet", "lr": 1e-9, "steps": 1, "image_size": 32}
    ktgraph.train("supervised", data, out=tmp_path / "run", **options)
    assert np.abs(samples.weights(tmp_path / "run")["members.0.network.network.fc.weight"]).max() < 0.002


@pytest.mark.parametrize("prefix", ["timm/", "hf-hub:timm/", "hf_hub:timm/", "timm:"])
def test_a_backbone_as_the_hub_spells_it(hub, backbone, data, tmp_path, prefix):
    hub.append(backbone / "model.safetensors")
    result = answer(
        "train", "supervised", data=data, out=tmp_path / "run", backbone=f"{prefix}test_resnet", **HEAD
    )
    assert result["model"]["backbone"] == "test_resnet"
