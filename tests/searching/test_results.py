import numpy as np
import pytest
import samples
from commands import answer, printed

import ktgraph
from ktgraph.inference.loading import seen_by
from ktgraph.searching.verdict import FEWEST_VALIDATED


def test_the_json_of_a_search(finished):
    _, result = finished
    assert result["seconds"] > 0
    counts = {"labelled": 12, "unlabelled": 24, "val": 30, "test": 15}
    assert result["data"].items() >= (counts | {"classes": ["0", "1", "2"], "skipped": []}).items()
    assert result["baseline"]["method"] in ktgraph.known_methods()
    assert result["supervised"]["graph_key"] == answer("show", "supervised", model="tiny")["graph_key"]
    assert result["best"]["score"] >= result["baseline"]["score"] >= result["supervised"]["score"]
    for entry in (result[name] for name in ("best", "baseline", "supervised")):
        low, high = entry["interval"]
        assert 0 <= low <= entry["score"] <= high <= 1
        assert entry["val_accuracy"] == pytest.approx(entry["score"])  # the classes are equal
        assert 0 <= entry["test_accuracy"] <= 1


def test_finalists_train_again_on_the_same_fresh_seeds_and_those_runs_are_reported(finished):
    folder, result = finished
    trials = answer("trials", folder)
    assert trials[0].keys() >= {
        "id",
        "round",
        "origin",
        "graph_key",
        "state",
        "steps",
        "seed",
        "score",
        "seconds",
    }
    search_seeds = {trial["seed"] for trial in trials if trial["origin"] != "final"}
    for entry in (*result["finalists"], result["best"], result["baseline"], result["supervised"]):
        finals = [t for t in trials if t["origin"] == "final" and t["graph_key"] == entry["graph_key"]]
        assert [trial["seed"] for trial in finals] == result["seeds"]
        assert entry["score"] == pytest.approx(np.mean([trial["score"] for trial in finals]))
    assert len(set(result["seeds"]) - search_seeds) == 2
    assert any(entry["method"] is None for entry in result["finalists"])


def test_the_winners_folder_is_a_run_that_can_be_trained_again(finished, data, tmp_path):
    best = ktgraph.Study(finished[0]).best
    seed = best.manifest.settings.seed
    again = ktgraph.train(best.folder / "graph.yaml", data, out=tmp_path, seed=seed, **samples.QUICK)
    assert again.result["graph_key"] == finished[1]["best"]["graph_key"]
    for name, value in samples.learned(again.folder).items():
        np.testing.assert_allclose(samples.weights(best.folder)[name], value, atol=2e-3)
    assert answer("evaluate", finished[0], data=data)["accuracy"] == best.result["test_accuracy"]


def test_the_test_split_decides_nothing(finished, tmp_path):
    data = samples.splits()
    data["test"] = data["test"][0], (data["test"][1] + 1) % 3
    study = ktgraph.search(data, out=tmp_path, strategy="random", **samples.SEARCH)
    assert samples.identical(samples.weights(study.best.folder), samples.weights(finished[0] / "best"))
    assert study.result["best"]["test_accuracy"] != finished[1]["best"]["test_accuracy"]


def test_the_result_in_words_and_the_trials_as_a_table(study, finished):
    text = printed("search", out=study)
    for words in (
        "The model is ",
        "learns from",
        "Supervised",
        "95% interval",
        "30 validation images",
        " of 10",
    ):
        assert words in text
    count = len(answer("trials", study))
    assert (
        len(printed("trials", study).splitlines())
        == len(printed("trials", study, "--csv").splitlines())
        == count + 1
    )


def test_without_finals_the_result_says_that_it_flatters(data, tmp_path):
    result = answer("search", data=data, out=tmp_path, **samples.SEARCH | {"finals": 0})
    assert "final" not in {trial["origin"] for trial in answer("trials", tmp_path)}
    assert "likely too high" in " ".join(result["notes"])
    assert result["best"]["interval"][0] < result["best"]["score"]


def test_validation_on_the_users_labels_ends_with_training_on_all_of_them(tmp_path):
    data = samples.images(FEWEST_VALIDATED + 5)
    study = ktgraph.search(data, out=tmp_path / "study", **samples.SEARCH | {"trials": 3, "finals": 1})
    assert "measured before" in " ".join(study.result["notes"])
    assert len(seen_by(study.best)[0]) == len(data[0])
    assert study.result["best"]["test_accuracy"] is None
    run = ktgraph.train("supervised", data, out=tmp_path / "run", **samples.QUICK)
    assert len(seen_by(run)[0]) == len(data[0]) - run.result["data"]["val"] < len(data[0])


def test_twelve_images_get_what_the_prior_favours_and_an_honest_statement(tmp_path):
    photos = samples.write_photos(tmp_path / "photos", 12)
    samples.write_photos(photos, 9, 1, ["unlabelled"] * 3)
    result = answer("search", data=photos, out=tmp_path / "study", **samples.SEARCH | {"finals": 1})
    assert "no search" in result["verdict"]
    assert "average-start" in {entry["method"] for entry in result["finalists"]}
    assert result["best"]["interval"][1] - result["best"]["interval"][0] > 0.2
    assert {trial["origin"] for trial in answer("trials", tmp_path / "study")} == {
        "known",
        "proposed",
        "final",
    }
    assert len(answer("predict", tmp_path / "study", photos)) == 21


def test_the_demo_searches_the_digits(tmp_path):
    result = ktgraph.demo(tmp_path, budget=None, trials=9, finals=0, steps=4, batch_size=4).result
    assert (result["trials"], result["data"]["labelled"], len(result["data"]["classes"])) == (9, 30, 10)
