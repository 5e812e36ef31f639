"""Solved nodes and blends, against plain NumPy, and beside nodes that take steps."""

import math

import numpy as np
import pytest
import samples
import torch
from internals import Engine, assert_same_weights

import ktgraph
from ktgraph import Graph, Network
from ktgraph.engine.solving import regression
from ktgraph.graph.gates import surer
from ktgraph.graph.methods import supervised

TAUGHT = {"loss": "pseudo", "gate": "surer", "view": "weak"}


def ridge(**settings):
    return Graph((Network("target", "ridge", **settings),)).with_edge("label", "target")


@pytest.fixture
def engine(solved):
    data = samples.splits(labelled=11, unlabelled=40, contrast=25)
    return Engine(data, **solved | {"model": "ridge", "aux_models": "linear"})


class Plain:
    """A solved head, written out from the manual."""

    def __init__(self, engine, layers, focus=0.0):
        trainer, self.splits = engine.trainer, engine.trainer.splits
        self.labelled, self.truth = self.splits.labelled, self.splits.labels[self.splits.labelled]
        parts, shares = [], []
        for layer in layers:
            x = trainer.features[layer.backbone][0][:, layer.columns].astype(float)
            pool = self.splits.folds[0].pool
            x -= x[pool].mean(0)
            variances, directions = np.linalg.eigh(x[pool].T @ x[pool])
            x = x @ directions / (variances / variances.mean() + 1) ** 0.25
            parts.append(x / np.linalg.norm(x, axis=1, keepdims=True))
            usual = 1 if layer.name == "output" else {"1": 0.1, "2": 0.3, "3": 0.5}[layer.name[-1]]
            shares.append(usual * math.exp(focus * self.fit_to_labels(parts[-1])))
        self.x = np.hstack(
            [part * math.sqrt(share / sum(shares)) for part, share in zip(parts, shares, strict=True)]
        )

    def fit_to_labels(self, x):
        one, other = np.triu_indices(len(self.labelled), 1)
        sizes, x = np.bincount(self.truth)[self.truth], x[self.labelled]
        pairs = [(x[one] * x[other]).sum(1), self.truth[one] == self.truth[other]]
        covariance = np.cov(pairs, aweights=1 / sizes[one] / sizes[other])
        return covariance[0, 1] / math.sqrt(covariance[0, 0] * covariance[1, 1])

    def lesson(self, rows, classes, total):
        return rows, classes, total / len(set(classes)) / np.bincount(classes)[classes]

    def outputs(self, *lessons, penalty=0.3):
        own = self.lesson(self.labelled, self.truth, len(self.labelled))
        rows, classes, weights = map(np.concatenate, zip(own, *lessons, strict=True))
        x, targets = self.x[rows], np.eye(3)[classes] - 1 / 3
        gram = x.T @ (weights[:, None] * x) + penalty * np.eye(x.shape[1])
        outputs = self.x @ np.linalg.solve(gram, x.T @ (weights[:, None] * targets))
        return outputs * (math.log(2) + 1.5) / (1.5 * outputs[self.splits.folds[0].pool].max(1).mean())

    def surer(self, logits, share, weight):
        pool = self.splits.unlabelled
        confidence, classes = torch.tensor(logits[pool]).softmax(1).max(1)
        kept = []
        for each in range(3):
            own = sorted(np.flatnonzero(classes == each), key=lambda place: -confidence[place])
            kept += own[: math.ceil(share * len(own))]
        return self.lesson(
            pool[kept], classes.numpy()[kept], weight * len(self.labelled) * len(kept) / len(pool)
        )

    def check(self, outcome, logits):
        logits, truth = logits[self.splits.val], self.splits.labels[self.splits.val]
        margins = logits[np.arange(len(truth)), truth] - np.where(np.eye(3)[truth], -np.inf, logits).max(1)
        np.testing.assert_allclose(outcome.answers.margins, margins, atol=5e-3)


def test_a_solved_head_is_ridge_regression_with_even_classes(engine):
    plain = Plain(engine, [each for each in engine.trainer.models.layers if each.name == "output"])
    weak, strong = engine.train(ridge(focus=0), ridge(focus=0, decay=10))
    plain.check(weak, plain.outputs())
    plain.check(strong, plain.outputs(penalty=3))


def test_layers_are_weighted_by_how_well_they_fit_the_labels(engine):
    layers = [
        each
        for each in engine.trainer.models.layers
        if each.backbone == engine.trainer.models.backbones[1].key
    ]
    plain = Plain(engine, layers, focus=10)
    assert len(layers) == 7
    for name in ("2", "4", "test_vit"):
        plain.check(*engine.train(ridge(layers="all", backbones=name)), plain.outputs())


def test_a_node_that_teaches_itself_is_solved_in_rounds(engine):
    plain = Plain(engine, engine.trainer.models.layers, focus=10)
    logits = plain.outputs()
    for _ in range(2):
        logits = plain.outputs(plain.surer(logits, 0.3, 2))
    graph = ridge(layers="all").with_edge("target", "target", share=0.3, weight=2, **TAUGHT)
    plain.check(*engine.train(graph), logits)


def test_a_blend_of_heads_on_unlike_backbones_teaches(engine):
    outputs = [each for each in engine.trainer.models.layers if each.name == "output"]
    one, other = (Plain(engine, [layer]).outputs() for layer in outputs)
    graph = ridge(focus=0).with_node("mix", blend="mean").with_edge("mix", "target", **TAUGHT)
    for number, weight in (("1", 3), ("2", 1)):
        graph = graph.with_node(f"on{number}", "ridge", backbones=number).with_edge(
            f"on{number}", "mix", weight=weight
        )
    plain = Plain(engine, outputs)
    plain.check(*engine.train(graph), plain.outputs(plain.surer(0.75 * one + 0.25 * other, 0.5, 1)))


@pytest.mark.parametrize("limit", ["LARGEST_KERNEL", "LARGEST_LAYER_KERNEL"])
@pytest.mark.parametrize("reads", [{"layers": "all"}, {"layers": "mean1", "backbones": "1"}])
def test_large_pools_are_solved_to_the_same_weights(solved, monkeypatch, limit, reads):
    def weights():
        engine = Engine(samples.splits(unlabelled=120, contrast=25), **solved | {"model": "ridge"})
        return engine.train(ridge(**reads).with_edge("target", "target", loss="kl", view="weak"))[0].weights

    expected = weights()
    monkeypatch.setattr(regression, limit, 0)
    assert_same_weights(weights(), expected, 2e-3)


def mixed_graphs():
    student = Graph((Network("target", "linear", layers="all"),)).with_node("teacher", "ridge", layers="all")
    student = student.with_edge("teacher", "target", loss="kl", view="weak")
    taught = ridge().with_node("net", "linear").with_edge("label", "net").with_edge("net", "target", **TAUGHT)
    blend = Graph((ktgraph.Blend("target", "mean"),)).with_node("a", "ridge").with_node("b", "linear")
    blend = blend.with_edge("label", "b").with_edge("a", "target").with_edge("b", "target", weight=3)
    return student, taught, taught.with_edge("target", "net", loss="kl", view="weak"), blend, ridge()


def test_a_node_depends_on_its_upstream_alone_through_cohorts_and_resumes(engine):
    graphs = mixed_graphs()
    for others in (engine.train(*graphs), engine.train_apart_from(3, *graphs)):
        for graph, outcome in zip(graphs, others, strict=True):
            assert_same_weights(outcome.weights, engine.train(graph)[0].weights, 1e-3)


def test_a_solved_teacher_gives_a_stepped_student_its_answers(solved):
    engine = Engine(
        samples.splits(unlabelled=60), **solved | {"model": "linear", "aux_models": "ridge", "steps": 150}
    )
    student, teacher = engine.train(mixed_graphs()[0], ridge(layers="all"))
    assert np.mean(student.answers.predictions == teacher.answers.predictions) > 0.8


def test_a_solved_head_learns_from_the_last_state_of_a_stepped_teacher(engine):
    linear = Graph((Network("target", "linear"),)).with_edge("label", "target")
    graph = (
        Graph((Network("target", "ridge", decay=0.01),)).with_node("net", "linear").with_edge("label", "net")
    )
    (outcome,) = engine.train(graph.with_edge("net", "target", loss="pseudo", view="weak"))
    truth = engine.trainer.validation.truth
    assert (
        np.mean(outcome.answers.predictions == truth)
        >= np.mean(engine.train(linear)[0].answers.predictions == truth) - 0.2
    )
    assert outcome.weights["weight"].any()


def test_a_blend_of_one_stepped_node_teaches_as_that_node_does():
    engine = Engine()
    base = supervised().with_node("peer").with_edge("label", "peer")
    lesson = {"loss": "kl", "view": "strong"}
    blended = (
        base.with_node("mix", blend="mean")
        .with_edge("peer", "mix", weight=2)
        .with_edge("mix", "target", **lesson)
    )
    direct, through, alone = engine.train(base.with_edge("peer", "target", **lesson), blended, supervised())
    assert_same_weights(through.weights, direct.weights)
    assert not torch.equal(through.weights["stem.weight"], alone.weights["stem.weight"])


def test_a_nodes_rate_and_decay_multiply_the_runs():
    own = Graph((Network("target", lr=3, decay=10),)).with_edge("label", "target")
    outcome, plain = Engine().train(own, supervised())
    assert_same_weights(outcome.weights, Engine(lr=0.15, weight_decay=5e-3).train(supervised())[0].weights)
    assert_same_weights(plain.weights, Engine().train(supervised())[0].weights)


def test_the_surer_gate_passes_a_share_of_each_predicted_class():
    logits = torch.randn(2, 40, 4, generator=torch.Generator().manual_seed(0)).log_softmax(-1)
    passed = surer(ktgraph.Signal(logits, None, torch.tensor(0.0), 0.95, share=0.3))
    for rows, kept in zip(logits, passed, strict=True):
        top, classes = rows.max(1)
        for each in classes.unique():
            own = sorted((classes == each).nonzero()[:, 0].tolist(), key=lambda place: -top[place])
            assert kept[own].tolist() == [
                place < math.ceil(round(0.3 * len(own), 6)) for place in range(len(own))
            ]
