"""Searches as rows."""

import json
import shutil

import pytest
import samples
from commands import answer, refusal
from samples import QUICK

import ktgraph

TRIALS = len(ktgraph.known_methods()) + 3
OPTIONS = QUICK | {"labels": 9, "seeds": 2, "trials": TRIALS, "finals": 1, "aux_models": "tiny,ema"}


@pytest.fixture(scope="module")
def finished(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    return folder, answer("compare", data=data, out=folder, methods="searched-2,searched-3", **OPTIONS)


@pytest.fixture
def folder(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "c")


def test_the_row_is_the_best_searched_graph_trained_like_any_other(finished, data, tmp_path):
    folder, result = finished
    for row, nodes in zip(result["rows"], (2, 3), strict=True):
        study = ktgraph.Study(folder / row["search"]["study"])
        assert study.manifest.search.nodes == nodes
        assert not study.result["gain"]["claimed"]
        assert row["graph_key"] == study.result["gain"]["graph_key"] != study.result["best"]["graph_key"]
        assert {name: getattr(study.manifest.settings, name) for name in QUICK} == QUICK
        assert not {trial["seed"] for trial in study.trials()} & set(result["seeds"])
        assert study.manifest.data.options["split_seed"] not in result["split_seeds"]
        (note,) = (note for note in result["notes"] if note.startswith(row["method"]))
        assert f"trained {TRIALS} graphs in" in note and "validated on 30 further labels" in note
        assert f"lead over {study.result['baseline']['method']} there could be luck" in note

    options = QUICK | {"labels": 9, "seeds": 2, "methods": folder / row["search"]["file"]}
    (again,) = answer("compare", data=data, out=tmp_path, **options)["rows"]
    assert (again["graph_key"], again["accuracies"]) == (row["graph_key"], row["accuracies"])


def test_the_search_has_no_test_images_nor_copies_of_them(tmp_path):
    train = samples.images(150, 1)
    data = {"train": train, "test": (train[0][:15], train[1][:15])}
    (row,) = ktgraph.compare(data, out=tmp_path, methods="searched", **OPTIONS | {"seeds": 1}).rows
    study = ktgraph.Study(tmp_path / row["search"]["study"])
    counts = study.result["data"]
    assert (counts["test"], counts["labelled"] + counts["unlabelled"] + counts["val"]) == (0, 135)
    assert study.result["best"]["test_accuracy"] is None
    assert json.loads((study.folder / "splits.json").read_text())["test"] == []


def test_without_a_test_split_a_search_is_refused(tmp_path):
    data = samples.write_npz(tmp_path / "data.npz", {"train": samples.images(150)})
    assert "needs a test split" in refusal(
        "compare", data=data, out=tmp_path / "c", methods="searched", **OPTIONS
    )


def test_searches_are_kept_extended_and_guarded(finished, folder, trained):
    assert answer("compare", out=folder)["rows"] == finished[1]["rows"]
    assert "--finals was 1" in refusal("compare", out=folder, finals=2)
    assert "--space was" in refusal("compare", out=folder, space="collaborative")
    assert "--keep was" in refusal("compare", out=folder, keep="aux.model=ema")
    assert not trained
    (row,) = answer("compare", out=folder, methods="searched-2", trials=TRIALS + 2)["rows"]
    assert row["search"]["graphs"] == TRIALS + 2
    assert answer("analyze", folder / row["search"]["study"])["rounds"]


def test_a_refused_budget_leaves_the_folder_free(data, tmp_path):
    options = {"data": data, "out": tmp_path, "methods": "searched", "labels": 9, "seeds": 1}
    assert "--budget" in refusal("compare", budget="1s", **options, **QUICK | {"steps": 10**6})
    notes = answer("compare", trials=2, finals=0, **options, **QUICK)["notes"]
    assert "It gave no graph of its own, so the row is the known method" in notes[-1]


def test_a_search_in_which_all_diverge_is_a_failed_row(data, tmp_path):
    options = OPTIONS | {"lr": 1e30, "seeds": 1, "trials": 2}
    rows = answer("compare", data=data, out=tmp_path, methods="supervised,searched", **options)["rows"]
    assert [row["state"] for row in rows] == ["diverged", "failed"]


def test_a_comparison_of_solved_heads_can_be_run_again(data, solved, tmp_path):
    options = {"methods": "supervised,searched", "seeds": 1, "trials": 14}
    first = ktgraph.compare(data, out=tmp_path, model="ridge", **solved | options)
    assert ktgraph.compare(out=tmp_path).rows == first.rows
