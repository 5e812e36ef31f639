import itertools
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import samples
from commands import answer, flags, printed, refusal

import ktgraph
from ktgraph.engine.cohort import Cohort
from ktgraph.inference.loading import seen_by
from ktgraph.store.folders import locked

MORTAL = """
import itertools, os, signal
import torch
import ktgraph

passes = itertools.count()

@ktgraph.register_model
class Mortal(torch.nn.Sequential):
    def __init__(self, channels, classes):
        nn = torch.nn
        super().__init__(nn.BatchNorm2d(channels), nn.Flatten(), nn.Dropout(0.2), nn.Linear(192, classes))

    def forward(self, x):
        if self.training and str(next(passes)) == os.environ.get("FATAL_PASS"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().forward(x)
"""


@pytest.fixture
def data(tmp_path):
    return samples.write_npz(tmp_path / "data.npz", samples.splits())


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_run_learns_and_reports(data, tmp_path, precision):
    result = answer(
        "train",
        "fixmatch",
        data=data,
        out=tmp_path / "run",
        **samples.QUICK | {"steps": 30, "precision": precision},
    )
    assert result["graph_key"] == answer("show", tmp_path / "run" / "graph.yaml")["graph_key"]
    assert (result["steps"], result["resumed_from_step"], result["data"]["val"]) == (30, 0, 30)
    assert min(result["score"], result["val_accuracy"], result["test_accuracy"]) > 0.8
    assert result["train_seconds"] > 0
    assert np.sum(result["confusion"]) == sum(total for _, total in result["recall"].values()) == 30
    stored = samples.weights(tmp_path / "run")
    assert {value.dtype for value in stored.values()} == {np.dtype("float32")}
    assert not any("target" in name for name in stored)


@pytest.mark.skipif(not hasattr(signal, "SIGKILL"), reason="needs POSIX signals")
def test_a_killed_run_resumes_to_identical_weights(data, tmp_path, monkeypatch):
    (plugin := tmp_path / "mortal.py").write_text(MORTAL)
    options = samples.QUICK | {"model": "Mortal", "plugin": plugin, "data": data, "steps": 40, "lr": 0.005}
    words = ["train", "mean-teacher", *flags(**options, out=tmp_path / "killed", checkpoint_every="0.00001s")]
    with monkeypatch.context() as patch:
        patch.setenv("FATAL_PASS", "23")
        killed = subprocess.run([sys.executable, "-m", "ktgraph", *words], capture_output=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert "not finished" in refusal("predict", tmp_path / "killed", data)

    assert 0 < answer(*words)["resumed_from_step"] < 40
    answer("train", "mean-teacher", **options, out=tmp_path / "whole")
    assert samples.identical(samples.weights(tmp_path / "killed"), samples.weights(tmp_path / "whole"))
    assert ktgraph.Run(tmp_path / "killed").history == ktgraph.Run(tmp_path / "whole").history


@pytest.mark.parametrize("fatal_step", [3, 9], ids=["in the teacher", "in the student"])
def test_a_run_with_a_teacher_resumes_to_identical_weights(data, tmp_path, monkeypatch, fatal_step):
    advance, steps = Cohort.advance, itertools.count()
    options = samples.QUICK | {"data": data, "checkpoint_every": "0.00001s"}

    def mortal(cohort, stop):
        if next(steps) == fatal_step:
            raise SystemExit  # like a kill, it leaves no time to save
        advance(cohort, stop)

    monkeypatch.setenv("KTGRAPH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(Cohort, "advance", mortal)
    with pytest.raises(SystemExit):
        ktgraph.train("distillation", out=tmp_path / "killed", **options)
    ktgraph.train("distillation", out=tmp_path / "killed", **options)
    assert next(steps) == 6 + 6 + 1
    monkeypatch.setenv("KTGRAPH_CACHE", str(tmp_path / "other cache"))
    ktgraph.train("distillation", out=tmp_path / "whole", **options)
    assert samples.identical(samples.weights(tmp_path / "killed"), samples.weights(tmp_path / "whole"))


def test_a_finished_run_is_not_trained_again_and_conflicts_are_refused(data, tmp_path):
    out = tmp_path / "run"
    assert "ktgraph predict" in printed("train", "supervised", data=data, out=out, **samples.QUICK)
    written = (out / "model.safetensors").stat().st_ino
    assert answer("train", "supervised", out=out)["resumed_from_step"] == 6
    assert "another graph" in refusal("train", "fixmatch", out=out)
    assert "--steps was 6 and is now 9" in refusal("train", "supervised", out=out, steps=9)
    assert (out / "model.safetensors").stat().st_ino == written


def test_a_diverged_run_says_so_and_its_folder_can_be_used_again(data, tmp_path):
    options = samples.QUICK | {"data": data, "out": tmp_path / "run"}
    assert "diverged at --lr" in refusal("train", "supervised", **options | {"lr": 1e30})
    assert answer("train", "supervised", **options)["resumed_from_step"] == 0


def test_the_callback_and_the_history_hold_each_edges_loss_and_pass_rate(tmp_path):
    graph = {
        "target": "pupil",
        "nodes": {"pupil": {}},
        "edges": [{"from": "label", "to": "pupil", "gate": "negative_linear"}],
    }
    calls = {}
    run = ktgraph.train(graph, samples.splits(), out=tmp_path, callback=calls.__setitem__, **samples.QUICK)
    (edge,) = run.history["edges"]
    assert list(calls) == run.history["step"] == [1, 2, 3, 4, 5, 6]
    assert edge["pass_rate"] == pytest.approx([1 - t / 6 for t in range(6)], abs=1e-3)
    for name, key in (("loss", "mean_loss"), ("pass_rate", "pass_rate")):
        assert [scalars[f"{name}/label-to-pupil-negative_linear"] for scalars in calls.values()] == edge[key]


def test_notes_name_a_gate_that_never_opened_and_a_class_that_is_never_predicted(tmp_path):
    data = samples.splits()
    stuck = ktgraph.train(
        "fixmatch", data, out=tmp_path / "stuck", **samples.QUICK | {"lr": 1e-9, "steps": 2}
    )
    gate, never = stuck.result["notes"]
    assert "threshold gate on target → target never opened" in gate
    unpredicted = np.flatnonzero(np.sum(stuck.result["confusion"], 0) == 0)
    assert f"never predicts {', '.join(repr(str(number)) for number in unpredicted)} " in never
    assert not ktgraph.train(
        "pi-model", data, out=tmp_path / "sound", **samples.QUICK | {"steps": 30}
    ).result["notes"]


def test_images_keep_their_splits_when_others_are_added(tmp_path):
    photos = samples.write_photos(tmp_path / "photos", 30)
    old = ktgraph.train("supervised", photos, out=tmp_path / "old", **samples.QUICK)
    before = ktgraph.load_data(photos).split()
    samples.write_photos(photos, 60, seed=1)
    new = ktgraph.train("supervised", photos, out=tmp_path / "new", keep_splits=old.folder, **samples.QUICK)
    assert set(seen_by(old)[0].tolist()) < set(seen_by(new)[0].tolist())
    assert not set(before.digests[before.val].tolist()) & set(seen_by(new)[0].tolist())
    assert ktgraph.train("supervised", out=new.folder).result["resumed_from_step"] == 6


def test_a_run_from_a_newer_version_or_with_damaged_weights_is_refused(data, tmp_path):
    out, photos = tmp_path / "run", samples.write_photos(tmp_path / "photos", 3)
    answer("train", "supervised", data=data, out=out, **samples.QUICK)
    (out / "model.safetensors").write_bytes(b"half a file")
    assert "model.safetensors is missing or damaged" in refusal("predict", out, photos)
    (out / "run.json").write_text(json.dumps({"format": 99}))
    assert "Upgrade" in refusal("predict", out, photos)


def test_a_finished_run_is_read_without_its_lock(data, tmp_path):
    first = ktgraph.train("supervised", data, out=tmp_path / "run", **samples.QUICK)
    with locked(first.folder):
        assert ktgraph.train("supervised", out=first.folder).result["score"] == first.result["score"]
