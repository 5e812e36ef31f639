"""Running a comparison again: after a kill, with more to do, or with something changed."""

import json
import os
import shutil
import signal
import subprocess
import sys

import pytest
import samples
from commands import answer, flags, refusal, run
from samples import QUICK

import ktgraph
from ktgraph.engine.cohort import Cohort
from ktgraph.store.folders import locked

GRAPH = """
nodes: {target: {}}
edges:
- {from: label, to: target}
- {from: target, to: target, loss: kl, view: weak, gate: %s}
"""
GATE = """
import os, ktgraph

@ktgraph.register_gate
def own(signal):
    if os.environ.get("DIE") and 0.6 < signal.progress:
        os.kill(os.getpid(), 9)
    return signal.confidence * %s
"""


def scores(result):
    return {(row["method"], row["labels"]): (row["accuracies"], row["scores"]) for row in result["rows"]}


def test_only_what_is_new_is_trained(data, tmp_path, trained):
    first = answer("compare", data=data, out=tmp_path, methods="supervised", labels=9, seeds=1, **QUICK)
    for more, count in (
        ({}, 0),
        ({"seeds": 2}, 1),
        ({"labels": "9,18"}, 2),
        ({"methods": "supervised,fixmatch"}, 4),
    ):
        trained.clear()
        result = answer("compare", out=tmp_path, **more)
        assert len(trained) == count
    assert len(result["rows"]) == 4
    trained.clear()
    assert answer("compare", out=tmp_path, methods="supervised", labels=9, seeds=1)["rows"] == first["rows"]
    assert not trained


def test_an_edited_graph_file_or_plugin_is_trained_again(data, tmp_path, trained, forget_plugins):
    graph, plugin, out = tmp_path / "graph.yaml", tmp_path / "plugin.py", tmp_path / "c"
    graph.write_text(GRAPH % "threshold")
    plugin.write_text(GATE % 1)
    answer("compare", data=data, out=out, methods=f"supervised,{graph}", labels=9, seeds=1, **QUICK)
    for path, text, count in ((graph, GRAPH % "own", 1), (plugin, GATE % 10, 1), (plugin, GATE % 1, 0)):
        path.write_text(text)
        trained.clear()
        answer("compare", out=out, plugin=plugin)
        assert len(trained) == count
    forget_plugins()
    assert "'own'" in refusal("compare", out=out)


def test_it_resumes_after_a_kill(data, tmp_path, trained):
    (tmp_path / "graph.yaml").write_text(GRAPH % "own")
    (tmp_path / "plugin.py").write_text(GATE % 1)
    options = QUICK | {"data": data, "labels": 9, "seeds": 2, "plugin": tmp_path / "plugin.py"}
    options |= {"methods": f"mean-teacher,{tmp_path / 'graph.yaml'}", "checkpoint_every": "0.0001s"}
    command = [sys.executable, "-m", "ktgraph", "compare", *flags(out=tmp_path / "killed", **options)]
    assert subprocess.run(command, env=os.environ | {"DIE": "1"}, capture_output=True).returncode == -9

    resumed = answer("compare", out=tmp_path / "killed", plugin=options["plugin"])
    assert [(seed, start > 0) for seed, start in trained] == [(0, True), (0, True), (1, False), (1, False)]
    assert scores(resumed) == scores(answer("compare", out=tmp_path / "whole", **options))
    assert not list((tmp_path / "killed" / "checkpoints").iterdir())


def test_workers_give_the_same_table(data, tmp_path, trained):
    options = QUICK | {"data": data, "labels": 9, "seeds": 1, "methods": "distillation,fixmatch,mean-teacher"}
    shared = answer("compare", out=tmp_path / "shared", workers=2, **options)
    assert not trained  # in this process
    assert scores(shared) == scores(answer("compare", out=tmp_path / "alone", workers=1, **options))
    assert trained


def test_ctrl_c_writes_the_table_so_far(data, tmp_path, monkeypatch):
    advance, steps = Cohort.advance, iter(range(100))

    def interrupted(self, stop):
        if next(steps) == QUICK["steps"] + 2:
            signal.raise_signal(signal.SIGINT)
        advance(self, stop)

    monkeypatch.setattr(Cohort, "advance", interrupted)
    assert (
        run("compare", data=data, out=tmp_path, methods="fixmatch", labels="9,18", seeds=1, **QUICK).status
        == 130
    )
    assert [row["state"] for row in ktgraph.Comparison(tmp_path).rows] == ["complete", "unfinished"]
    assert "unfinished" in (tmp_path / "plot.svg").read_text(encoding="utf-8")
    assert [row["state"] for row in answer("compare", out=tmp_path)["rows"]] == ["complete"] * 2


def test_conflicts_are_refused_by_name(data, tmp_path):
    out = tmp_path / "c"
    answer("compare", data=data, out=out, methods="supervised", labels=9, seeds=1, **QUICK)
    before = (out / "comparison.json").read_text()
    for name, value in {"steps": 7, "seed": 1, "split_seed": 1, "val": 12, "model": "resnet32"}.items():
        assert f"--{name.replace('_', '-')} was" in refusal("compare", out=out, **{name: value})
    other = samples.write_npz(
        tmp_path / "other.npz", {"train": samples.images(150, 2), "test": samples.images(60, 3)}
    )
    assert "--data is not what" in refusal("compare", out=out, data=other)
    assert "is not a run" in refusal("train", "supervised", data=data, out=out)
    with locked(out):
        assert "another ktgraph" in refusal("compare", out=out)
    assert (out / "comparison.json").read_text() == before

    answer("compare", out=shutil.move(out, tmp_path / "moved"), data=shutil.copy(data, tmp_path), seeds=2)
    (tmp_path / "moved" / "comparison.json").write_text(json.dumps(json.loads(before) | {"format": 99}))
    assert "format version 99" in refusal("compare", out=tmp_path / "moved")


def test_a_teacher_that_saw_a_later_seeds_validation_images_is_refused_first(data, tmp_path, trained):
    teacher = ktgraph.train("supervised", data, labels=60, out=tmp_path / "teacher", **QUICK).folder
    options = {"methods": "distillation", "aux_models": f"run:{teacher}", "labels": 60, **QUICK}
    trained.clear()
    with pytest.raises(ktgraph.InputError, match="was trained on the labels"):
        ktgraph.compare(data, seeds=2, out=tmp_path / "c", **options)
    assert not trained
    assert ktgraph.compare(data, seeds=1, out=tmp_path / "c", **options).rows[0]["state"] == "complete"
