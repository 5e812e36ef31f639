"""Runs and studies that released versions wrote must still open, predict the same, resume and extend."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from commands import answer, printed
from PIL import Image

import ktgraph
from ktgraph.engine import jobs

FIXTURES = Path(__file__).parents[1] / "fixtures"
ARCHIVES = sorted(FIXTURES.glob("*.zip"))
PHOTOS = sorted(FIXTURES.glob("photos/*.zip"))
PLUGIN = {"plugin": "plugin.py"}


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem)
def expected(request, tmp_path, monkeypatch):
    """What that version said. The working folder holds a copy of its files."""
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    studies = [name for name in ("study", "interrupted") if Path(name).exists()]
    outdated = {name: trials_with_an_ema(name) * (request.param.stem == "0.1.0") for name in studies}
    return json.loads(Path("expected.json").read_text()) | {"outdated": outdated}


def trials_with_an_ema(study):
    with ktgraph.Study(study).records() as records:
        graphs = records.graphs()
        return [t.id for t in records.trials() if any(node.follows for node in graphs[t.graph_key].nodes)]


def probabilities(predictions):
    return np.array([list(each["probabilities"].values()) for each in predictions])


def restricted(found, stored):
    """Later versions may add keys."""
    return [{key: each[key] for key in stored[0]} for each in found]


def test_there_are_fixtures():
    assert ARCHIVES and PHOTOS


@pytest.mark.parametrize("name", ["run", "study"])
def test_predictions_are_the_same(expected, name):
    found, stored = answer("predict", name, "images", **PLUGIN), expected["predictions"][name]
    assert [each["label"] for each in found] == [each["label"] for each in stored]
    np.testing.assert_allclose(probabilities(found), probabilities(stored), atol=1e-4)


def test_a_run_is_evaluated_exported_and_used_as_a_teacher(expected):
    stored = answer("train", "mean-teacher", out="run")
    assert stored["resumed_from_step"] == stored["steps"]
    assert answer("evaluate", "run", data="digits")["accuracy"] == pytest.approx(
        stored["test_accuracy"], abs=0.003
    )
    options = {"data": "digits", "labels": 100, "val": 100, "steps": 2}
    assert (
        answer("train", "distillation", aux_models="run:run", out="student", **options)["score"] is not None
    )

    onnxruntime = pytest.importorskip("onnxruntime")
    answer("export", "run", out="model.onnx")
    pixels = np.stack([Image.open(path).convert("RGB") for path in sorted(Path("images").iterdir())])
    found, *unknown = onnxruntime.InferenceSession("model.onnx").run(None, {"image": pixels})
    assert len(unknown) == ("unknown" in expected["predictions"]["run"][0])
    np.testing.assert_allclose(found, probabilities(expected["predictions"]["run"]), atol=1e-4)


@pytest.mark.parametrize("expected", PHOTOS, ids=lambda archive: archive.stem, indirect=True)
def test_work_on_photos_keeps_its_reading_and_preparation(expected):
    stored = probabilities(expected["predictions"])
    np.testing.assert_allclose(probabilities(answer("predict", "run", "images", **PLUGIN)), stored, atol=1e-4)
    assert answer("train", "supervised", out="run", **PLUGIN)["resumed_from_step"] == 30
    assert ktgraph.train("supervised", ktgraph.load_data("photos"), out="run", **PLUGIN).result["steps"] == 30
    assert answer("evaluate", "run", "--literal", data="photos", **PLUGIN)["seen"]
    rows = answer("compare", out="comparison", methods="supervised,fixmatch", **PLUGIN)["rows"]
    assert restricted(rows[:1], expected["rows"]) == expected["rows"]

    onnxruntime = pytest.importorskip("onnxruntime")
    answer("export", "run", out="model.onnx", **PLUGIN)
    tall = np.asarray(Image.open("images/tall.png"))
    (found,) = onnxruntime.InferenceSession("model.onnx").run(["probabilities"], {"image": tall[None]})
    np.testing.assert_allclose(found, stored[-1:], atol=1e-4)


def test_a_study_is_read_whole(expected):
    assert restricted(answer("trials", "study"), expected["trials"]) == expected["trials"]
    assert {round["name"]: round["n"] for round in answer("analyze", "study")["rounds"]} == expected["draws"]
    printed("report", "study", out="report.html")
    assert f"{expected['result']['best']['score']:.1%}" in Path("report.html").read_text(encoding="utf-8")
    answer("narrow", "study", "--undo")
    assert json.loads(Path("study/best/run.json").read_text())["round"] == "A"
    assert len(answer("predict", "study", "images", **PLUGIN)) == 5


def test_a_finished_study_stays_as_it_is_until_it_is_extended(expected):
    assert restricted([answer("search", out="study", **PLUGIN)], [expected["result"]]) == [expected["result"]]
    more = expected["result"]["trials"] + 2
    assert answer("search", out="study", trials=more, **PLUGIN)["trials"] == more
    before = expected["trials"]
    after, outdated = restricted(answer("trials", "study"), before)[: len(before)], expected["outdated"]
    assert [old["id"] for old, new in zip(before, after, strict=True) if old != new] == outdated["study"]
    assert {trial["state"] for trial in after} == {"complete"}


def test_an_interrupted_study_resumes_from_its_checkpoints(expected, monkeypatch):
    restored, restore = [], jobs.restore
    monkeypatch.setattr(jobs, "restore", lambda path, state: restored.append(path) or restore(path, state))
    trials = {trial["graph_key"]: trial["id"] for trial in ktgraph.Study("interrupted").trials()}
    outdated = {key for key, number in trials.items() if number in expected["outdated"]["interrupted"]}
    saved = [path.name for path in Path("interrupted/checkpoints").iterdir()]
    answer("search", out="interrupted", **PLUGIN)
    assert sorted(path.name for path in restored) == sorted(
        name for name in saved if name[:16] not in outdated
    )

    def scores(trials):
        return {t["graph_key"]: t["score"] for t in trials if t["origin"] != "final"}

    then, now = scores(expected["resumed_trials"]), scores(answer("trials", "interrupted"))
    # Another processor rounds differently, which can move an image or two of the hundred.
    assert all(now[key] == pytest.approx(then[key], abs=0.031) for key in then.keys() - outdated)

    options = {
        "data": "digits",
        "labels": 100,
        "val": 100,
        "steps": 30,
        "batch_size": 16,
        "precision": "fp32",
    }
    for key in outdated:
        with ktgraph.Study("interrupted").records() as records:
            graph = records.graph(key)
        settings = ktgraph.Study("interrupted").manifest.settings
        recipe = {"lr": settings.lr, "weight_decay": settings.weight_decay, "model": "speck"}
        fresh = ktgraph.train(graph, out=key, **options | recipe | PLUGIN)
        assert now[key] == pytest.approx(fresh.result["score"], abs=0.011)


def test_an_extension_that_was_cut_short_goes_on(expected):
    study, more = ktgraph.Study("study"), expected["result"]["trials"] + 2
    with study.records() as records:
        records.save_round(replace(records.current_round(), trials=more))
    assert answer("search", out="study", **PLUGIN)["trials"] == more


def test_a_result_never_rests_on_trials_that_were_trained_again(expected):
    assert answer("search", out="study", workers=1, **PLUGIN)["seeds"] == expected["result"]["seeds"]
    result = answer("search", out="study", strategy="asha", **PLUGIN)
    assert (result["seeds"] != expected["result"]["seeds"]) == bool(expected["outdated"]["study"])


@pytest.mark.parametrize("archive", sorted(FIXTURES.glob("heads/*.zip")), ids=lambda archive: archive.stem)
def test_heads_predict_the_same_teach_and_extend(archive, tmp_path, monkeypatch):
    shutil.unpack_archive(archive, tmp_path)
    monkeypatch.chdir(tmp_path)
    for name, stored in json.loads(Path("expected.json").read_text())["predictions"].items():
        np.testing.assert_allclose(
            probabilities(answer("predict", name, "images")), probabilities(stored), atol=1e-4
        )
    options = {"data": "digits", "labels": 100, "val": 100, "pool_size": 100, "steps": 4, "model": "tiny"}
    assert answer("train", "noisy-student", out="student", aux_models="run:study", **options)["score"]
    assert answer("search", out="study", trials=20)["trials"] == 20
