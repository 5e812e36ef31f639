import numpy as np
import pytest
import samples
import torch
from internals import Engine, assert_same_weights, augmented, with_dropout

import ktgraph
from ktgraph.config.images import AUGMENTATIONS
from ktgraph.engine import cohort

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
METHODS = list(ktgraph.known_methods())
ON_GPU = {"device": "cuda", "steps": 8, "lr": 0.005}
ROUNDING = 2e-3


@pytest.fixture(autouse=True)
def full_precision():
    with torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False):
        yield


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_augmentation_on_the_device_is_that_on_the_cpu(name):
    pixels = samples.images(64, side=32)[0]
    there, here = (augmented(pixels, [name], strong=True, device=device) for device in ("cuda", "cpu"))
    assert (np.abs(there.astype(int) - here) > 2).mean() < 0.005


@pytest.mark.parametrize("method", METHODS)
def test_training_on_the_device_is_that_on_the_cpu(method):
    options = ON_GPU | {"no_augment": [name for name in AUGMENTATIONS if name not in ("shift", "cutout")]}
    (there,), (here,) = (Engine(**options | {"device": device}).train(method) for device in ("cuda", "cpu"))
    assert_same_weights(there.weights, here.weights, ROUNDING)


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize("model", ["tiny", "wrn28_2"])
def test_captured_equals_uncaptured(model, precision, monkeypatch, capsys):
    engine = Engine(model=model, precision=precision, **ON_GPU)
    captured = engine.train(*METHODS)
    assert "uncaptured" not in capsys.readouterr().err
    monkeypatch.setattr(cohort, "Replayed", lambda step, recorder: step)
    for one, other in zip(captured, engine.train(*METHODS), strict=True):
        assert_same_weights(one.weights, other.weights, ROUNDING)


@pytest.mark.parametrize("model", ["tiny", "wrn28_2", with_dropout])
def test_a_cohort_on_streams_equals_each_graph_alone(model):
    engine = Engine(model=model, **ON_GPU)
    for method, together in zip(METHODS, engine.train(*METHODS), strict=True):
        assert_same_weights(together.weights, engine.train(method)[0].weights, ROUNDING)


def test_a_whole_training_gives_a_model_that_works_on_the_cpu(reading, tmp_path):
    data, options = samples.splits(), reading | {"device": "cuda", "steps": 60}
    run = ktgraph.train("fixmatch", data, out=tmp_path, **options)
    assert run.result["score"] > 0.5
    for device in ("cuda", "cpu"):
        accuracy = ktgraph.evaluate(tmp_path, data, device=device)["accuracy"]
        assert accuracy == pytest.approx(run.result["test_accuracy"], abs=0.07)


def test_a_whole_search(tmp_path):
    options = samples.SEARCH | {"device": "cuda", "precision": "auto", "strategy": "asha", "steps": 64}
    study = ktgraph.search(samples.splits(), out=tmp_path, **options)
    assert {trial["state"] for trial in study.trials()} <= {"complete", "pruned"}
    assert study.result["best"]["test_accuracy"] > 0.8


@pytest.mark.parametrize("method", ["second-opinion", "sure-exchange"])
def test_solved_heads_on_the_device_are_those_on_the_cpu(method, solved):
    there, here = (
        Engine(**solved | {"model": "ridge", "device": device}).train(method)[0] for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(there.answers.margins, here.answers.margins, atol=0.1)


def test_a_head_is_delivered_when_its_features_were_all_cached(solved, tmp_path):
    options = solved | {"device": "cuda"}
    cold, warm = (
        ktgraph.train("second-opinion", samples.splits(), out=tmp_path / n, **options) for n in "ab"
    )
    assert cold.result["score"] == warm.result["score"]
