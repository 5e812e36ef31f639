"""The user's own models, gates, losses and methods, and their finished runs as teachers."""

import functools
import shutil

import numpy as np
import pytest
import samples
import torch
from commands import answer, refusal
from internals import Engine, assert_same_weights, with_dropout

import ktgraph
from ktgraph.config.plugins import load_plugins
from ktgraph.inference.loading import classifier_of, seen_by

PLUGIN = """
import torch
import ktgraph

@ktgraph.register_model
def flat(channels, classes):
    return torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(channels * 64, classes))

@ktgraph.register_gate
def every_other(signal):
    return torch.arange(len(signal.probabilities)) % 2

@ktgraph.register_loss
def absolute(source, receiver, temperature):
    return (source.exp() - receiver.exp()).abs().sum(1)

@ktgraph.register_method
def my_method(aux):
    supervised = ktgraph.load_graph("supervised")
    return supervised.with_edge("target", "target", loss="absolute", gate="every_other", view="weak")
"""


@pytest.fixture
def data(tmp_path):
    return samples.write_npz(tmp_path / "data.npz", samples.splits())


def test_a_plugins_parts_are_stored_by_name_and_need_it_again(data, tmp_path, forget_plugins):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    out, options = tmp_path / "run", samples.QUICK | {"model": "flat", "plugin": plugin}
    result = answer("train", "my-method", data=data, out=out, **options)
    edge = ktgraph.Run(out).history["edges"][1]
    assert edge["pass_rate"] == [0.5] * 6
    assert max(edge["mean_loss"]) > 0

    forget_plugins()
    assert "--plugin" in refusal("evaluate", out, data=data)
    assert answer("evaluate", out, data=data, plugin=plugin)["accuracy"] == result["test_accuracy"]
    plugin.write_text(PLUGIN.replace("% 2", "% 3"))
    assert "has changed" in refusal("train", "my-method", out=out, plugin=plugin)


SCRIPT = """
import ktgraph

def level():
    return LEVEL + 0.1

@ktgraph.register_gate
def sure(signal):
    return signal.confidence > level() * 1.0

LEVEL = 0.4
"""


@pytest.mark.parametrize("edit", [("* 1.0", "* 1.1"), ("+ 0.1", "+ 0.2"), ("= 0.4", "= 0.5")])
@pytest.mark.parametrize("given_as", ["plugin", "script", "prompt"])
def test_an_edited_gate_never_reuses_old_scores(tmp_path, given_as, edit):
    def train(text, name):
        (path := tmp_path / name).write_text(text)
        if given_as == "plugin":
            load_plugins([path])
        else:
            exec(compile(text, path if given_as == "script" else "<stdin>", "exec"), {})
        graph = ktgraph.load_graph("supervised").with_edge(
            "target", "target", loss="kl", gate="sure", view="weak"
        )
        return ktgraph.train(graph, samples.splits(), out=tmp_path / "run", **samples.QUICK | {"steps": 1})

    manifest = train(SCRIPT, "first.py").manifest
    assert "gate 'sure'" in manifest.dependencies
    assert manifest.versions["torch"].startswith(torch.__version__.partition("+")[0])
    assert train(SCRIPT, "same.py").result["resumed_from_step"] == 1
    with pytest.raises(ktgraph.InputError, match=r"gate 'sure'.* has changed"):
        train(SCRIPT.replace(*edit), "edited.py")


def test_a_study_refuses_an_edited_gate_of_its_space(data, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(SCRIPT)
    (space := tmp_path / "space.yaml").write_text("choices: {node-to-node.gate: [sure, cutoff]}")
    options = samples.SEARCH | {"out": tmp_path / "study", "plugin": plugin, "finals": 0, "steps": 2}
    answer("search", data=data, space=space, **options)
    assert "gate 'sure'" in ktgraph.Run(tmp_path / "study").manifest.dependencies
    plugin.write_text(SCRIPT.replace("= 0.4", "= 0.5"))
    assert "has changed" in refusal("search", **options | {"trials": 20})


def test_a_plugins_method_runs_with_the_known_ones(data, tmp_path):
    (plugin := tmp_path / "mine.py").write_text(PLUGIN)
    answer(
        "search",
        data=data,
        out=tmp_path / "study",
        plugin=plugin,
        **samples.SEARCH | {"finals": 0, "trials": 9},
    )
    assert ("my-method", "known") in {
        (t["method"], t["origin"]) for t in answer("trials", tmp_path / "study")
    }


def test_own_copies_of_a_gate_and_a_loss_train_as_the_built_in_ones_do():
    @ktgraph.register_gate
    def sure(signal):
        return signal.probabilities.amax(1) > signal.threshold

    @ktgraph.register_loss
    def hard(source, receiver, temperature):
        return torch.nn.functional.nll_loss(receiver, source.argmax(1), reduction="none")

    graphs = [
        ktgraph.load_graph("supervised").with_edge(
            "target", "target", loss=loss, gate=gate, view="weak", threshold=0.5
        )
        for loss, gate in (
            ("pseudo", "threshold"),
            ("hard", "threshold"),
            ("hard", "sure"),
            ("pseudo", "sure"),
        )
    ]
    expected, *others = Engine(lr=0.01).train(*graphs)
    for outcome in others:
        assert_same_weights(outcome.weights, expected.weights)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("1 / 0", "ZeroDivisionError"),
        ("import ktgraph\n@ktgraph.register_loss\ndef kl(p, q, t): ...", "'kl' is a built-in loss"),
    ],
)
def test_a_broken_plugin_is_refused(tmp_path, text, words):
    (plugin := tmp_path / "mine.py").write_text(text)
    assert words in refusal("show", plugin=plugin)


def test_a_factory_and_a_torch_dataset_from_python(tmp_path):
    pixels, labels = samples.images(30)
    dataset = torch.utils.data.TensorDataset(
        torch.tensor(pixels).permute(0, 3, 1, 2) / 255, torch.tensor(labels)
    )
    run = ktgraph.train(
        "mutual-learning", dataset, out=tmp_path, **samples.QUICK | {"model": with_dropout, "steps": 40}
    )
    assert np.mean([int(each["label"]) for each in run.predict(pixels)] == labels) > 0.8


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (torch.nn.Linear(2, 2), "function that builds"),
        (lambda channels, classes: "resnet", "torch.nn.Module"),
        (lambda channels, classes: with_dropout(channels, 5), "5 outputs, for 3 classes"),
        (lambda channels, classes: with_dropout(1, classes), "the model"),
    ],
)
def test_a_model_that_does_not_fit_is_refused_before_training(tmp_path, model, words):
    with pytest.raises(ktgraph.InputError, match=words):
        ktgraph.train(
            "supervised", samples.splits(), out=tmp_path / "out", **samples.QUICK | {"model": model}
        )
    assert not (tmp_path / "out").exists()


def perceptron(channels, classes, *, width):
    nn = torch.nn
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * 64, width), nn.Linear(width, classes))


def test_one_factory_with_other_arguments_is_another_model(tmp_path):
    small, large = (functools.partial(perceptron, width=width) for width in (2, 9))
    options = samples.QUICK | {"model": small, "aux_models": large, "lr": 0.001}
    run = ktgraph.train("distillation", samples.splits(), out=tmp_path, **options)
    assert len(run.graph.models) == 2
    assert classifier_of(run).members[0].network[1].out_features == 2


def test_two_factories_of_one_name_are_refused():
    small, large = (lambda *shape, width=width: perceptron(*shape, width=width) for width in (2, 9))
    with pytest.raises(ktgraph.InputError, match="register_model"):
        ktgraph.show("distillation", model=small, aux_models=[large])


@pytest.mark.parametrize("edge", [{"loss": "averaged"}, {"loss": "kl", "gate": "by_class"}])
def test_a_loss_or_gate_of_the_wrong_shape_is_refused_before_training(tmp_path, edge):
    @ktgraph.register_loss
    def averaged(source, receiver, temperature):
        return torch.nn.functional.mse_loss(receiver, source)

    @ktgraph.register_gate
    def by_class(signal):
        return signal.probabilities > 0.5

    graph = ktgraph.load_graph("supervised").with_edge("target", "target", view="weak", **edge)
    with pytest.raises(
        ktgraph.InputError, match=f"{edge.get('gate', 'averaged')}.*one value for each example"
    ):
        ktgraph.train(graph, samples.splits(), out=tmp_path / "out", **samples.QUICK)
    assert not (tmp_path / "out").exists()


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """It has an extra class that comes first, and sees larger images."""
    folder = tmp_path_factory.mktemp("teacher")
    photos = samples.write_photos(folder / "photos", 30, seed=9, side=12)
    samples.write_photos(photos, 6, seed=8, side=12, channels=1, names=["aardvark"] * 3)
    return ktgraph.train(
        "supervised", photos, out=folder / "run", **samples.QUICK | {"steps": 40, "batch_size": 12}
    )


def test_a_finished_run_teaches_a_target_that_has_no_label_edge(teacher, tmp_path):
    shutil.copytree(teacher.folder, tmp_path / "old")
    (graph := tmp_path / "graph.yaml").write_text(
        "nodes: {target: {}, old: {checkpoint: old}}\nedges: [{from: old, to: target, loss: kl, view: weak}]"
    )
    photos = samples.write_photos(tmp_path / "photos", 45)
    run = ktgraph.train(graph, photos, out=tmp_path / "run", **samples.QUICK | {"steps": 30})
    assert run.result["score"] > 0.8
    assert set(seen_by(teacher)[0].tolist()) < set(seen_by(run)[0].tolist())
    shutil.rmtree(tmp_path / "old")
    assert len(ktgraph.predict(run.folder, photos)) == 45


def test_a_finished_run_as_an_auxiliary_model_of_a_search(teacher, tmp_path):
    photos = samples.write_photos(tmp_path / "photos", 60)
    options = samples.SEARCH | {"aux_models": f"run:{teacher.folder}", "finals": 0, "labels": 9, "val": 30}
    answer("search", data=photos, out=tmp_path / "study", **options)
    study = ktgraph.Study(tmp_path / "study")
    with study.records() as records:
        assert f"run:{teacher.folder}" in {
            node.network for graph in records.graphs().values() for node in graph.nodes
        }
    assert {trial["state"] for trial in study.trials()} == {"complete"}


@pytest.mark.parametrize(("part", "word"), [("val", "validation"), ("test", "test")])
def test_a_teacher_that_saw_scored_images_is_refused_by_name(teacher, tmp_path, part, word):
    for seed, name in enumerate(("train", "val", "test")):
        samples.write_photos(tmp_path / "photos" / name, 9, seed=9 if name == part else seed, side=12)
    options = samples.QUICK | {"aux_models": f"run:{teacher.folder}", "data": tmp_path / "photos"}
    message = refusal("train", "distillation", out=tmp_path / "out", **options)
    assert str(teacher.folder) in message
    assert f"{word} images" in message
    assert not (tmp_path / "out").exists()


def test_a_teacher_that_lacks_a_class_is_refused(teacher, data, tmp_path):
    options = {"aux_models": f"run:{teacher.folder}", "data": data, "out": tmp_path / "out"}
    assert "does not know the class '0'" in refusal("train", "distillation", **options)
