"""On many images, predict runs the backbones in fewer bits, and gives fp32's labels."""

import json
import shutil

import numpy as np
import pytest
import samples
import torch
from commands import answer, refusal

import ktgraph
from ktgraph.devices.kinds import CPU, Cpu
from ktgraph.inference import shortcut
from ktgraph.inference.predict import FEW_IMAGES

pytestmark = pytest.mark.skipif(not CPU.has_int8, reason="needs int8")
DOUBTFUL = samples.images(2 * FEW_IMAGES, 7, side=32, contrast=4)[0]


@pytest.fixture(scope="module")
def run(solved, tmp_path_factory):
    options = solved | {"model": "ridge", "precision": "int8"}
    return ktgraph.train("supervised", samples.splits(side=32), out=tmp_path_factory.mktemp("run"), **options)


@pytest.fixture(autouse=True)
def without_bf16(monkeypatch):
    monkeypatch.setattr(Cpu, "bf16_pays", lambda *_: False)


def column(predictions, key):
    return [each[key] for each in predictions]


def test_the_labels_are_fp32s_in_any_order(run):
    fast, exact = ktgraph.predict(run, DOUBTFUL), ktgraph.predict(run, DOUBTFUL, precision="fp32")
    assert column(fast, "label") == column(exact, "label")
    assert 0 < np.abs(np.subtract(column(fast, "confidence"), column(exact, "confidence"))).max() < 0.1
    backwards = ktgraph.predict(run, DOUBTFUL[::-1])[::-1]
    np.testing.assert_allclose(column(backwards, "confidence"), column(fast, "confidence"), atol=0.01)


def test_a_backbone_that_rounding_harms_changes_no_label(run, monkeypatch):
    extractor, random = shortcut.extractor, torch.Generator().manual_seed(0)

    def noisy(*arguments):
        extract = extractor(*arguments)
        return lambda x: (found := extract(x)) + found.std(0) * torch.randn(found.shape, generator=random)

    monkeypatch.setattr(shortcut, "extractor", noisy)
    exact = column(ktgraph.predict(run, DOUBTFUL, precision="fp32"), "label")
    assert column(ktgraph.predict(run, DOUBTFUL), "label") == exact
    monkeypatch.setattr(shortcut, "SAFETY", 0)
    assert column(ktgraph.predict(run, DOUBTFUL), "label") != exact


def test_few_images_and_earlier_models_stay_in_fp32(run, tmp_path):
    assert ktgraph.predict(run, DOUBTFUL[:20]) == ktgraph.predict(run, DOUBTFUL[:20], precision="fp32")
    path = shutil.copytree(run.folder, tmp_path / "earlier") / "run.json"
    del (manifest := json.loads(path.read_text()))["settings"]["predicts_fast"]
    path.write_text(json.dumps(manifest))
    assert ktgraph.predict(path.parent, DOUBTFUL) == ktgraph.predict(run, DOUBTFUL, precision="fp32")


def test_the_command_takes_a_precision(run, tmp_path):
    photos = samples.write_photos(tmp_path, 60, side=32, contrast=4)
    fast, exact = (answer("predict", run.folder, photos, precision=each) for each in ("int8", "fp32"))
    assert column(fast, "label") == column(exact, "label")
    assert fast != exact
    assert "--precision" in refusal("predict", run.folder, photos, precision="fp8")
