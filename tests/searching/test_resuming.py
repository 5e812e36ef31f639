import itertools
import shutil
import signal
from types import SimpleNamespace

import pytest
import samples
from commands import answer, refusal, run

import ktgraph
from ktgraph.engine.cohort import Cohort
from ktgraph.searching import rounds
from ktgraph.store.folders import locked


def outcomes(study):
    keys = ("round", "origin", "graph_key", "state", "seed", "score")
    return [tuple(trial[key] for key in keys) for trial in answer("trials", study)]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_finished_search_trains_nothing_more(study, finished):
    assert answer("search", out=study) == finished[1]
    assert answer("trials", study) == answer("trials", finished[0])


def test_more_trials_extend_it_and_its_finals_take_new_seeds(study, finished):
    before = outcomes(study)
    result = answer("search", out=study, trials=15, strategy="auto")
    assert result["trials"] == 15
    assert outcomes(study)[: len(before)] == before
    assert not set(result["seeds"]) & set(finished[1]["seeds"])


@pytest.mark.parametrize(
    ("option", "value"),
    [
        *{"steps": 7, "lr": 0.01, "model": "resnet32", "seed": 3, "split_seed": 1, "labels": 6}.items(),
        *{"nodes": 3, "space": "dcl", "keep": "aux.model=ema", "finals": 1, "aux_models": "tiny"}.items(),
        *{"metric": "accuracy", "precision": "bf16", "image_size": 16, "no_augment": "flip"}.items(),
    ],
)
def test_a_conflict_is_refused_by_name_and_changes_nothing(study, option, value):
    before = contents(study)
    assert f"--{option.replace('_', '-')} was" in refusal("search", out=study, **{option: value})
    assert contents(study) == before


def test_data_may_move_and_the_new_place_is_remembered(study, data, tmp_path):
    moved = shutil.copy(data, tmp_path / "moved.npz")
    assert answer("search", out=study, data=moved, trials=13)["trials"] == 13
    moved.unlink()
    assert "moved.npz" in refusal("search", out=study)


@pytest.mark.parametrize("column", [0, 1], ids=["an image", "a label"])
def test_changed_data_is_refused(study, tmp_path, column):
    changed = samples.splits()
    changed["train"][column][1] //= 2
    before = contents(study)
    assert "--data is not what" in refusal(
        "search", out=study, data=samples.write_npz(tmp_path / "x.npz", changed)
    )
    assert contents(study) == before


def test_a_second_coordinator_is_refused_and_readers_are_not(study):
    with locked(study):
        assert "another ktgraph" in refusal("search", out=study, trials=20)
        assert answer("trials", study)


def test_a_study_and_a_run_do_not_overwrite_each_other(study, data):
    assert "is not a run" in refusal("train", "supervised", data=data, out=study)
    assert "is not a study" in refusal("search", data=data, out=study / "best")


@pytest.mark.parametrize("origin", ["known", "uniform", "final"])
def test_ctrl_c_keeps_the_work_and_the_search_resumes_to_the_same_end(
    data, finished, tmp_path, monkeypatch, origin
):
    advance, steps = Cohort.advance, itertools.count()

    def interrupting(cohort, stop):
        if ktgraph.Study(tmp_path).trials()[-1]["origin"] == origin and next(steps) == 3:
            signal.raise_signal(signal.SIGINT)
        advance(cohort, stop)

    with monkeypatch.context() as patch:
        patch.setattr(Cohort, "advance", interrupting)
        stopped = run("search", data=data, out=tmp_path, strategy="random", **samples.SEARCH)
    assert stopped.status == 130
    assert "resume" in stopped.err
    assert (origin, "running") in {(trial["origin"], trial["state"]) for trial in answer("trials", tmp_path)}
    assert "no winner yet" in refusal("predict", tmp_path, data)
    assert answer("search", out=tmp_path)["best"] == finished[1]["best"]
    assert outcomes(tmp_path) == outcomes(finished[0])


def test_a_narrowed_round_draws_afresh_from_its_own_space(study):
    before = outcomes(study)
    answer("narrow", study, keep="aux.model=ema")
    result = answer("search", out=study, trials=4)
    assert (result["round"], result["trials"]) == ("B", 4)
    later = outcomes(study)[len(before) :]
    assert {trial[:2] for trial in later} == {("B", "uniform"), ("B", "final")}
    with ktgraph.Study(study).records() as records:
        graphs = [records.graph(trial[2]) for trial in later if trial[1] == "uniform"]
    assert all(node.follows for graph in graphs for node in graph.nodes[1:])
    first, second = answer("analyze", study)["rounds"]
    assert (first["name"], second["name"]) == ("A", "B")
    assert 4 <= second["n"] < 4 + first["n"]


def test_rounds_follow_the_suggestions_until_there_are_none(data, tmp_path, monkeypatch):
    advice = iter([[SimpleNamespace(keep="aux.model=ema")], []])
    monkeypatch.setattr(rounds, "analyze", lambda study: SimpleNamespace(suggestions=next(advice)))
    result = run("search", data=data, out=tmp_path, rounds=4, **samples.SEARCH | {"trials": 9, "finals": 1})
    assert result.status == 0
    assert "no clear signal" in result.err
    study = ktgraph.Study(tmp_path)
    assert [(each.name, each.keep) for each in study.rounds] == [("A", ()), ("B", ("aux.model=ema",))]
    assert {trial["round"] for trial in study.trials() if trial["origin"] == "final"} == {"B"}
