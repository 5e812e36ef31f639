"""Self-supervised graphs: their views, the probe that scores them, and the models that they work with."""

import numpy as np
import onnxruntime
import pytest
import samples
import torch
from commands import refusal
from internals import Engine, assert_same_weights, with_dropout
from sklearn.neighbors import KNeighborsClassifier
from torch import nn

import ktgraph
from ktgraph.config.images import AUGMENTATIONS
from ktgraph.engine import scoring
from ktgraph.inference.loading import classifier_of
from ktgraph.models.classifier import NearestNeighbours
from ktgraph.searching.planning.budget import FEWEST_KNOWN

LABEL_FREE = {"simclr", "byol", "simsiam"}


def test_the_probe_is_a_weighted_vote_of_the_nearest_labelled_images():
    generator = torch.Generator().manual_seed(0)
    known, new = (torch.rand(count, 5, generator=generator) for count in (90, 40))
    labels = torch.arange(90) % 4 % 3  # the first class has twice as many
    plain = KNeighborsClassifier(20, metric="cosine", weights=lambda distance: np.exp(-distance / 0.07))
    expected = plain.fit(known - known.mean(0), labels).predict_proba(new - known.mean(0))
    for balanced, worth in ((False, 1), (True, 1 / np.bincount(labels))):
        probe, votes = NearestNeighbours.fit("", known, labels, 3, balanced), expected * worth
        np.testing.assert_allclose(probe(new).softmax(1), votes / votes.sum(1, keepdims=True), atol=1e-5)


def test_of_very_many_labels_the_probe_keeps_all_of_a_rare_class(monkeypatch):
    monkeypatch.setattr(scoring, "MOST_REMEMBERED", 12)
    monkeypatch.setattr(scoring, "FEWEST_OF_A_CLASS", 1)
    splits = Engine(samples.splits(labelled=30)).trainer.splits
    rare = splits.labels[splits.labelled] == 2
    labelled = np.concatenate([splits.labelled[~rare], splits.labelled[rare][:2]])
    assert np.bincount(splits.labels[scoring.remembered(splits, labelled)]).tolist() == [5, 5, 2]


@pytest.mark.parametrize("draws", [3, 6])
def test_a_pair_is_two_different_cached_draws_of_one_image(backbone, draws):
    engine = Engine(model="mlp", backbone=backbone, image_size=32, draws=draws)
    data = engine.trainer.data[0]
    (features,) = map(torch.from_numpy, engine.trainer.features.values())
    cached = data.standardise(*engine.trainer.models.layers, whitens=False)(features.flatten(0, 1))
    for batch in engine.batches():
        views, rows = np.divmod(torch.cdist(batch["pair"], cached).argmin(1).numpy(), features.shape[1])
        assert rows.tolist() == data.fold.pool[batch["images"]].tolist() * 2
        first, second = views.reshape(2, -1)
        assert (first != second).all()
        assert (views if draws > 3 else first).min() >= draws - draws // 2


def test_a_pair_is_two_different_draws_of_one_image():
    plain, augmented = (
        next(Engine(no_augment=off).batches())["pair"].chunk(2) for off in (AUGMENTATIONS, ())
    )
    assert torch.equal(*plain)
    assert (augmented[0] != augmented[1]).flatten(1).any(1).all()


def test_labels_change_the_probe_and_not_the_weights():
    data, renamed = samples.splits(), samples.splits()
    renamed["train"][1][:12] = (renamed["train"][1][:12] + 1) % 3
    (one,), (other,) = (Engine(each).train("byol") for each in (data, renamed))
    assert_same_weights(one.weights, other.weights, 0)
    assert ((one.answers.predictions + 1) % 3 == other.answers.predictions).all()


@pytest.mark.parametrize("ema", [False, True])
def test_projectors_resume_and_each_node_of_a_stack_has_its_own_probe(ema):
    engine = Engine(samples.splits(val=90), steps=5, lr=0.02, ema=ema)
    frozen = (
        ktgraph.load_graph("supervised")
        .with_node("teacher")
        .with_edge("teacher", "target", loss="cosine", view="pair")
    )
    graphs = [*sorted(LABEL_FREE), frozen, "noisy-student", "mean-teacher"]
    for expected, resumed in zip(engine.train(*graphs), engine.train_apart_from(2, *graphs), strict=True):
        assert_same_weights(resumed.weights, expected.weights)
        assert (resumed.answers.predictions == expected.answers.predictions).all()


def test_a_probed_run_predicts_evaluates_exports_and_teaches(reading, tmp_path):
    data, options = samples.splits(), samples.QUICK | reading
    run = ktgraph.train("simclr", data, out=tmp_path / "run", **options)
    pixels, labels = data["test"]
    assert "nearest-neighbour probe" in run.result["notes"][0]
    assert not any("project" in name for name in samples.weights(run.folder))
    predicted = ktgraph.predict(run.folder, pixels)
    right = np.mean([int(each["label"]) for each in predicted] == labels)
    assert right == run.result["test_accuracy"] == ktgraph.evaluate(run.folder, data)["accuracy"]
    assert right > 0.5 or reading["model"] != "tiny"

    ktgraph.export(run.folder, tmp_path / "model.onnx")
    exported, _ = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"image": pixels})
    np.testing.assert_allclose(
        exported, [list(each["probabilities"].values()) for each in predicted], atol=2e-3
    )

    graph = ktgraph.load_graph("distillation", [f"run:{run.folder}"])
    graph = graph.with_edge("teacher", "target", loss="cosine", view="pair")
    assert not classifier_of(ktgraph.train(graph, data, out=tmp_path / "student", **options)).members[0].probe


@pytest.mark.parametrize("model", ["resnet32", "timm:test_resnet:scratch", with_dropout])
def test_other_models_learn_below_their_classifier(model):
    engine = Engine(model=model, steps=2, image_size=8, precision="bf16" if model == "resnet32" else "fp32")
    (outcome,) = engine.train("byol")
    (first, before), *_, (last, untouched) = engine.network().named_parameters()
    assert not outcome.diverged
    assert not torch.equal(outcome.weights[first], before)
    assert torch.equal(outcome.weights[last], untouched)


def convolutional(channels, classes):
    return nn.Sequential(nn.Conv2d(channels, classes, 8), nn.Flatten())


def test_a_model_without_features_to_learn_is_refused_and_a_backbone_gets_the_head_with_some(
    backbone, tmp_path
):
    data, heads = samples.splits(), {"backbone": backbone, "image_size": 32, "steps": 2}
    for options, words in (
        ({"model": convolutional}, "torch.nn.Linear"),
        (heads | {"model": "linear"}, "'mlp'"),
    ):
        with pytest.raises(ktgraph.InputError, match=words):
            ktgraph.train("simsiam", data, out=tmp_path / "out", **options)
        with pytest.raises(ktgraph.InputError, match=words):
            ktgraph.search(
                data, out=tmp_path / "out", space="self-supervised", trials=9, **options | {"steps": 2}
            )
    assert not (tmp_path / "out").exists()
    assert ktgraph.train("simsiam", data, out=tmp_path / "out", **heads).result["model"]["name"] == "mlp"


@pytest.mark.parametrize(
    ("edge", "words"),
    [
        ("{from: other, to: target, loss: contrastive, view: pair}", "from a node to itself"),
        ("{from: target, to: target, loss: cosine, view: strong}", "needs the view 'pair'"),
        ("{from: other, to: target, loss: kl, view: weak}", "no label information"),
    ],
)
def test_an_impossible_graph_is_refused(tmp_path, edge, words):
    (path := tmp_path / "graph.yaml").write_text(
        f"nodes: {{target: {{}}, other: {{}}}}\nedges: [{edge}, {{from: other, to: other, loss: cosine, view: pair}}]"
    )
    assert words in refusal("show", path)


def test_an_own_loss_on_embeddings_trains_as_the_built_in_one_does():
    def apart(source, receiver, temperature):
        return 1 - nn.functional.cosine_similarity(source, receiver)

    ktgraph.register_loss(apart, embeddings=True)
    graph = ktgraph.Graph((ktgraph.Network("target"),)).with_edge(
        "target", "target", loss="apart", view="pair"
    )
    ours, own = Engine(lr=0.01).train("simsiam", graph)
    assert_same_weights(own.weights, ours.weights)


def test_a_search_trains_label_free_methods_only_in_their_space_and_few_methods_in_few_trials(tmp_path):
    def known(name, **options):
        changes = {"finals": 0, "steps": 2, "strategy": "random"} | options
        study = ktgraph.search(samples.splits(), out=tmp_path / name, **samples.SEARCH | changes)
        assert {trial["state"] for trial in study.trials()} == {"complete"}
        return {study.known_methods[t["graph_key"]] for t in study.trials() if t["origin"] == "known"}

    few = known("few", space="self-supervised")
    assert few > LABEL_FREE | {"supervised", "fixmatch"}
    assert len(few) == FEWEST_KNOWN
    assert known("few", trials=14) == few
    assert known("many", trials=42, nodes=1) == set(ktgraph.known_methods()) - LABEL_FREE
