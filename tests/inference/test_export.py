"""Exports at a fixed size and in fewer bits, and what they say of themselves."""

import json
import shutil

import numpy as np
import pytest
import samples
import torch
from commands import answer, printed, refusal
from PIL import Image

import ktgraph
from benchmarks.inference.exports import RUNTIMES, prepared
from ktgraph.models import timm_models

onnx = pytest.importorskip("onnx")
onnx_files = pytest.importorskip("ktgraph.inference.onnx_files")
# Runtimes lack these, or differ in what they make of them.
DOUBTFUL = {"Resize", "If", "Loop", "Shape", "Range", "NonZero", "DequantizeLinear"}


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    for number, (pixels, label) in enumerate(zip(*samples.images(24, side=90), strict=True)):
        image = Image.fromarray(pixels[:, : 50 + number])
        samples.put(folder / samples.CLASSES[label] / f"{number}.png", image)
    return folder


@pytest.fixture(scope="module")
def run(photos, solved, tmp_path_factory):
    first, second = solved["backbone"].split(",")
    first = shutil.copytree(first, tmp_path_factory.mktemp("licensed") / "weights")
    config = {"architecture": "test_resnet", "pretrained_cfg": {"license": "cc-by-nc-4.0"}}
    (first / "config.json").write_text(json.dumps(config))
    options = solved | {"backbone": f"{first},{second}", "model": "ridge"}
    return ktgraph.train("supervised", photos, out=tmp_path_factory.mktemp("run"), **options)


@pytest.fixture(scope="module")
def fixed(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    return {
        name: answer("export", run.folder, "--fixed-size", out=folder / f"{name}.onnx", precision=name)
        for name in ("fp32", "fp16", "int8")
    }


def metadata(path):
    return {each.key: json.loads(each.value) for each in onnx.load(path).metadata_props}


@pytest.mark.parametrize("runtime", RUNTIMES)
@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-3), ("fp16", 0.02), ("int8", 0.2)])
def test_an_image_prepared_as_the_metadata_says_gets_predicts_answer(
    run, photos, fixed, runtime, precision, tolerance
):
    pytest.importorskip(runtime)
    path, predicted = fixed[precision]["out"], run.predict(photos)
    answer_to, how = RUNTIMES[runtime](path), metadata(path)["input"]
    found = [answer_to(prepared(Image.open(each["path"]), how))[0] for each in predicted]
    expected = [[each["probabilities"][name] for name in run.classes] for each in predicted]
    np.testing.assert_allclose(found, expected, atol=tolerance)


def test_a_fixed_size_needs_only_common_operators(fixed):
    for written in fixed.values():
        nodes = onnx.load(written["out"]).graph.node
        assert {node.domain for node in nodes} == {""}
        assert not DOUBTFUL & {node.op_type for node in nodes}


def test_fewer_bits_make_a_smaller_file(fixed):
    assert fixed["int8"]["bytes"] < 0.8 * fixed["fp16"]["bytes"] < 0.6 * fixed["fp32"]["bytes"]


def test_licences_travel_in_the_run_and_in_the_file(run, fixed):
    expected = {"test_resnet": "cc-by-nc-4.0", "test_vit": "unknown"}
    assert run.result["model"]["licences"] == metadata(fixed["int8"]["out"])["licences"] == expected


def test_an_export_checks_itself_on_the_runs_images(fixed):
    check = fixed["fp32"]["check"]
    assert (check["are_own"], check["images"], check["same_label"]) == (True, 24, 24)
    assert check["largest_difference"] < 2e-5 < fixed["int8"]["check"]["largest_difference"]


@pytest.fixture(scope="module")
def from_memory(tmp_path_factory):
    return ktgraph.train("supervised", samples.splits(), out=tmp_path_factory.mktemp("run"), **samples.QUICK)


def test_without_those_images_it_says_so(from_memory, tmp_path):
    assert "images of noise" in printed("export", from_memory.folder, "--fixed-size", out=tmp_path / "m.onnx")


def test_weights_too_large_for_one_file_go_to_a_second(from_memory, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_files, "LARGEST_FILE", 1000)
    (data := tmp_path / "m.onnx.data").write_text("mine")
    assert "exists" in refusal("export", from_memory.folder, "--fixed-size", out=tmp_path / "m.onnx")
    assert data.read_text() == "mine"
    data.unlink()
    written = ktgraph.export(from_memory, tmp_path / "m.onnx", fixed_size=True)
    assert sorted(map(str, tmp_path.iterdir())) == written["files"]
    assert data.stat().st_size > written["bytes"] / 2
    assert written["check"]["largest_difference"] < 1e-4


@pytest.mark.parametrize(("before", "after"), [(8, 32), (33, 48), (40, 17)])
def test_the_exported_bicubic_is_torchs(before, after):
    x, matrix = torch.randn(1, 2, before, before), timm_models._bicubic(before, after)
    expected = torch.nn.functional.interpolate(x, after, mode="bicubic")
    torch.testing.assert_close(matrix @ x @ matrix.T, expected, atol=1e-4, rtol=0)
