import numpy as np
import pytest
import samples
import torch
from internals import Engine, assert_same_weights, augmented, states_by_gate, with_dropout

import ktgraph
from ktgraph.config.images import AUGMENTATIONS
from ktgraph.devices.kinds import Cuda
from ktgraph.graph import gates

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


@pytest.fixture
def replays(monkeypatch):
    """Each graph that is replayed, once for each time."""
    found, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: found.append(graph) or replay(graph))
    return found


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
@pytest.mark.parametrize(
    ("model", "optimiser"), [("tiny", "sgd"), ("tiny", "muon"), ("tiny", "adamw"), ("wrn28_2", "muon")]
)
def test_captured_equals_uncaptured(model, optimiser, precision, replays, monkeypatch, capsys):
    engine = Engine(model=model, optimiser=optimiser, precision=precision, **ON_GPU)
    captured = engine.train(*METHODS)
    assert "uncaptured" not in capsys.readouterr().err
    assert replays.count(replays[-1]) == ON_GPU["steps"]  # those that are checked, and the rest
    monkeypatch.setattr(Cuda, "recorder", lambda *_: None)
    for one, other in zip(captured, engine.train(*METHODS), strict=True):
        assert_same_weights(one.weights, other.weights, ROUNDING)


@pytest.mark.parametrize("fault", ["frozen", "read"])
def test_a_step_that_cannot_be_replayed_runs_plainly(fault, monkeypatch, capsys):
    graph = ktgraph.load_graph("supervised").with_edge(
        "target", "target", loss="pseudo", gate="threshold", view="weak"
    )
    engine, seen = Engine(**ON_GPU), []

    def gate(signal):
        """Shut in the first step alone, which it knows by a read or by Python's memory."""
        if fault == "read":
            return signal.progress.new_ones(()) * (signal.progress.item() > 0)
        seen.append(None)
        return signal.progress.new_ones(()) * (len(seen) > 2)  # there is a rehearsal

    monkeypatch.setitem(gates.GATES, "threshold", gate)
    (fallen_back,) = engine.train(graph)
    assert "uncaptured" in capsys.readouterr().err
    seen.clear()
    monkeypatch.setattr(Cuda, "recorder", lambda *_: None)
    assert_same_weights(fallen_back.weights, engine.train(graph)[0].weights, ROUNDING)
    monkeypatch.undo()
    Engine(**ON_GPU).train("fixmatch")
    assert "uncaptured" not in capsys.readouterr().err


def test_folds_share_their_memory_and_not_their_results(replays):
    engine = Engine(samples.images(60), cross_validate=True, model="wrn28_2", **ON_GPU)
    folds = range(len(engine.trainer.folds))
    (together,) = engine.train("mean-teacher", folds=folds)
    assert len(set(replays)) == len(folds) > 1
    assert len({graph.pool() for graph in replays}) == 1
    apart = [engine.train("mean-teacher", folds=[fold])[0].answers.margins for fold in folds]
    np.testing.assert_allclose(together.answers.margins, np.concatenate(apart), atol=0.02)


def test_a_worker_that_breaks_its_device_is_replaced(tmp_path):
    @ktgraph.register_gate
    def out_of_bounds(signal):
        return signal.confidence[(signal.progress * 1e6).long() * signal.confidence.is_cuda]

    space = ktgraph.load_space("semi-supervised", nodes=1)
    space = space.with_choices({"target-to-target.gate": ("out_of_bounds", "through", "cutoff")})
    options = samples.SEARCH | {"device": "cuda", "strategy": "random", "trials": 9, "finals": 0}
    study = ktgraph.search(samples.splits(), out=tmp_path, space=space, workers=2, **options)
    assert states_by_gate(study, "out_of_bounds") == {(True, "failed"), (False, "complete")}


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
