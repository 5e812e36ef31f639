"""Searches of solved heads on several backbones, through the command."""

import time

import numpy as np
import onnxruntime
import pytest
import samples
import torch
from commands import answer, refusal, run
from internals import Engine

import ktgraph
from ktgraph.engine.plan import plan_of
from ktgraph.graph.canonical import canonical
from ktgraph.models.networks import as_input
from ktgraph.searching.coordinator import Coordinator
from ktgraph.searching.planning.plan import new_plan, with_default_model
from ktgraph.training import defaults, limits


@pytest.fixture(scope="module")
def hard(tmp_path_factory):
    parts = samples.splits(labelled=36, unlabelled=60, test=90, side=24, contrast=12)
    del parts["val"]
    return samples.write_npz(tmp_path_factory.mktemp("hard") / "data.npz", parts)


@pytest.fixture(scope="module")
def searched(hard, solved, tmp_path_factory):
    folder = tmp_path_factory.mktemp("solved")
    return folder, answer("search", data=hard, out=folder, **solved)


@pytest.fixture
def as_defaults(solved, monkeypatch):
    """The test backbones stand for the published ones."""
    names = tuple(solved["backbone"].split(","))
    monkeypatch.setattr(defaults, "DEFAULT_BACKBONES", names)
    monkeypatch.setattr(defaults, "BACKBONE_SIDE", 32)
    monkeypatch.setattr(defaults, "is_to_be_had", names.__contains__)
    return {"precision": "fp32", "device": "cpu"}


def test_the_leaders_are_blended_into_one_head(searched):
    folder, result = searched
    best, weights = result["best"], [each["weight"] for each in result["best"]["members"]]
    assert (best["method"], best["graph_key"]) == (None, best["members"][0]["graph_key"])
    assert len(weights) > 1
    assert weights == sorted(weights, reverse=True)
    assert sum(weights) == pytest.approx(1)
    assert (result["model"]["name"], result["model"]["networks"]) == ("ridge", 1)
    assert best["interval"][0] < best["score"] < best["interval"][1]
    assert ktgraph.graph_key(ktgraph.Run(folder).graph) == best["graph_key"]


def test_the_delivered_model_is_the_weighted_sum_of_its_members(hard, solved, searched, tmp_path):
    study, images = ktgraph.Run(searched[0]), np.load(hard)["test_images"]
    parts = np.load(hard)
    everything = {
        "train": (parts["train_images"], parts["train_labels"]),
        "val": samples.images(6, 9, side=24),
    }

    def logits(run):
        found = ktgraph.module(run).model(as_input(torch.tensor(images))).numpy()  # before calibration
        return found - found.mean(1, keepdims=True)

    members = [
        each["weight"]
        * logits(ktgraph.train(each["graph"], everything, out=tmp_path / each["graph_key"], **solved))
        for each in study.result["members"]
    ]
    assert np.corrcoef(logits(study).ravel(), sum(members).ravel())[0, 1] > 0.97


def test_evaluate_export_and_the_module_agree_with_the_search(hard, searched, tmp_path):
    (folder, result), images = searched, np.load(hard)["test_images"]
    assert answer("evaluate", folder, data=hard)["accuracy"] == result["best"]["test_accuracy"]
    expected = [list(each["probabilities"].values()) for each in ktgraph.predict(folder, images)]
    answer("export", folder, out=tmp_path / "model.onnx")
    exported, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": images})
    np.testing.assert_allclose(exported, expected, atol=2e-3)
    np.testing.assert_allclose(
        ktgraph.module(folder)(torch.from_numpy(images)).softmax(1), expected, atol=1e-3
    )


def test_it_stops_early_unless_trials_are_asked_for(hard, solved, searched, tmp_path):
    folder, result = searched
    assert result["seconds"] < 300
    again = run("search", out=folder)
    assert "is finished" in again.err
    more = result["trials"] + 30
    assert answer("search", data=hard, out=tmp_path, trials=more, **solved)["trials"] == more


def test_a_study_of_solved_heads_is_narrowed_and_reported(hard, solved, tmp_path):
    answer("search", data=hard, out=tmp_path / "study", trials=50, **solved)
    assert "target.layers" in {each["choice"] for each in answer("analyze", tmp_path / "study")["effects"]}
    answer("narrow", tmp_path / "study", "--keep", "target.layers=all")
    result = answer("search", out=tmp_path / "study")
    searched = [
        each
        for each in result["finalists"]
        if each["graph_key"] not in ktgraph.Study(tmp_path / "study").known_methods
    ]
    assert {each["graph"]["nodes"]["target"].get("layers") for each in searched} == {"all"}
    answer("report", tmp_path / "study", out=tmp_path / "report.html")
    assert "all layers" in (tmp_path / "report.html").read_text()


def test_with_few_labels_the_prior_chooses(solved, tmp_path):
    pixels, labels = samples.images(66, side=24)
    labels[6:] = -1
    study = ktgraph.search((pixels, labels), out=tmp_path / "study", **solved)
    assert "There was no search" in study.result["verdict"]
    assert {each["graph_key"] for each in study.result["best"]["members"]} <= set(
        study.manifest.search.belief.keys
    )
    assert study.result["trials"] > 10
    assert (
        ktgraph.search((pixels, labels), out=tmp_path / "none", prior="none", **solved).result["trials"] == 2
    )


def test_the_finals_draw_other_labels_and_the_model_has_the_studys_own(solved, tmp_path):
    data = {
        "train": samples.images(240, side=24, contrast=12),
        "test": samples.images(60, 1, side=24, contrast=12),
    }
    options = solved | {"labels": 9, "val": 90}
    study = ktgraph.search(data, out=tmp_path / "study", trials=1, **options)
    own, *redrawn = (trial["score"] for trial in study.trials() if trial["origin"] == "final")
    alone = ktgraph.train("supervised", data, out=tmp_path / "run", model="ridge", **options)
    assert (
        own == alone.result["score"] == study.result["best"]["score"] == study.result["supervised"]["score"]
    )
    assert set(redrawn) != {own}
    assert samples.identical(samples.weights(study.best.folder), samples.weights(alone.folder))


def test_compare_takes_solved_heads(hard, solved, tmp_path):
    rows = answer("compare", data=hard, out=tmp_path, model="ridge", seeds=1, **solved)["rows"]
    assert {"supervised", "fixmatch"} <= {row["method"] for row in rows if row["state"] == "complete"}
    assert "mean-teacher" not in {row["method"] for row in rows}


def test_small_images_get_backbones_unless_a_network_is_named_or_none_can_be_had(
    hard, as_defaults, monkeypatch
):
    def model(data=hard, **given):
        return with_default_model(given, ktgraph.load_data(data)).get("model")

    assert (model(), model(model="tiny"), model(steps=9), model(backbone="none")) == (
        "ridge",
        "tiny",
        None,
        None,
    )
    assert model("digits") is None
    monkeypatch.setattr(defaults, "is_to_be_had", lambda name: False)
    assert model() is None


def test_a_small_budget_drops_backbones_before_the_pool(hard, as_defaults, tmp_path, monkeypatch):
    monkeypatch.setattr(
        defaults.Setup, "feature_seconds", lambda setup, passes: passes * len(setup.backbones)
    )
    result = answer("search", data=hard, out=tmp_path, budget="6m", trials=2, **as_defaults)
    assert (result["model"]["backbone"], result["data"]["unlabelled"]) == ("test_resnet", 60)


def test_a_size_limit_drops_a_backbone_which_still_teaches(hard, solved, searched, tmp_path):
    limit = searched[1]["model"]["bytes"] - 100_000
    result = answer("search", data=hard, out=tmp_path, max_size=f"{limit}B", trials=40, **solved)
    assert result["model"]["backbone"] == "test_resnet"
    assert result["model"]["bytes"] <= limit
    nodes = [each["graph"]["nodes"] for each in result["finalists"]]
    assert all(each["target"]["backbones"] == "1" for each in nodes)
    assert any("backbones" not in node for each in nodes for node in each.values())


def test_where_no_backbone_fits_they_teach_a_small_network(hard, solved, tmp_path):
    options = solved | {"max_size": "150kB", "steps": 6, "finals": 1, "trials": 4}
    result = answer("search", data=hard, out=tmp_path / "study", **options)
    assert (result["model"]["name"], result["model"]["backbone"]) == ("tiny", None)
    assert result["model"]["bytes"] <= 150_000
    with ktgraph.Study(tmp_path / "study").records() as records:
        assert any("ridge" in graph.models for graph in records.graphs().values())


def test_a_latency_limit_counts_every_backbone(hard, solved, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "latency", lambda *_: 0.01)
    options = {"data": hard, "model": "ridge", **solved}
    assert (
        answer("train", "supervised", out=tmp_path / "a", max_latency="20ms", **options)["model"]["backbone"]
        == "test_resnet"
    )
    assert "--max-latency" in refusal("train", "supervised", out=tmp_path / "b", max_latency="5ms", **options)
    assert "such as 20ms" in refusal("train", "supervised", out=tmp_path / "b", max_latency="20", **options)


def test_a_backbone_that_changes_no_answer_is_dropped(solved, tmp_path):
    data = samples.splits(labelled=30, unlabelled=240, side=24)
    result = ktgraph.train("supervised", data, out=tmp_path, model="ridge", **solved).result
    assert "," not in result["model"]["backbone"]
    assert result["test_accuracy"] == 1


def test_a_blended_target_is_scored_with_the_heads_among_its_members(solved, tmp_path):
    graph = {
        "nodes": {"target": {"blend": "mean"}, "net": {"model": "tiny"}, "head": {"model": "ridge"}},
        "edges": [
            {"from": "label", "to": "net"},
            {"from": "net", "to": "target"},
            {"from": "head", "to": "target", "weight": 50},
        ],
    }
    run = ktgraph.train(graph, samples.splits(side=24), out=tmp_path, model="tiny", steps=2, **solved)
    assert run.result["model"]["networks"] == 2
    assert run.result["test_accuracy"] == ktgraph.evaluate(run, samples.splits(side=24))["accuracy"] > 0.8


def test_extending_a_search_that_had_room_only_for_known_methods_tries_the_priors_graphs(
    hard, solved, tmp_path
):
    ktgraph.search(hard, out=tmp_path, trials=3, **solved)
    study = ktgraph.search(out=tmp_path, trials=30)
    assert set(study.manifest.search.belief.keys) <= {trial["graph_key"] for trial in study.trials()}


def test_solving_for_many_labels_is_expected_to_take_time_in_proportion_to_them(solved):
    costs = Engine(**solved | {"model": "ridge"}).trainer.costs
    plan = plan_of(canonical(ktgraph.load_graph("pseudo-label").with_model("ridge")))
    assert costs.solve_seconds(plan, 100_000, 100_000) < 2.1 * costs.solve_seconds(plan, 50_000, 50_000)


def test_finals_that_lose_the_seed_with_the_studys_own_labels_still_deliver(solved, tmp_path, monkeypatch):
    finish = Coordinator.finish

    def without_the_first_seed(coordinator, trials):
        finish(coordinator, [trial for trial in trials if trial.origin != "final" or trial.seed != 1])
        coordinator.abandon([trial for trial in trials if trial.origin == "final" and trial.seed == 1])

    monkeypatch.setattr(Coordinator, "finish", without_the_first_seed)
    result = ktgraph.search(samples.images(150, side=24), out=tmp_path, labels=9, trials=2, **solved).result
    assert "before the finals" in " ".join(result["notes"])


def test_small_images_train_from_scratch_where_the_budget_has_no_room_for_a_backbone(
    hard, as_defaults, monkeypatch
):
    monkeypatch.setattr(
        defaults.Setup, "feature_seconds", lambda setup, passes: 100.0 * passes * len(setup.backbones)
    )
    monkeypatch.setattr("ktgraph.searching.planning.budget.uncached_seconds", lambda *_: 1e4)
    plan = new_plan(ktgraph.load_data(hard), as_defaults | {"budget": 600}, [], time.monotonic())
    assert (plan.setup.settings.backbone, plan.search.first_round.space.name) == ("none", "semi-supervised")
