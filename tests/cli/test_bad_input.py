"""Each refusal has exit status 2 and one message, and leaves no folder behind."""

import pytest
import samples
from commands import refusal

NODES = "nodes: {target: {}, other: {}}\n"
EDGE = NODES + "edges:\n- {from: label, to: target}\n- {from: other, to: target, %s}"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return samples.write_npz(tmp_path_factory.mktemp("data") / "data.npz", samples.splits())


def check(words, tmp_path, *arguments, **options):
    message = refusal(*arguments, out=tmp_path / "out", **options)
    assert [word for word in words.split("|") if word not in message] == [], message
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (EDGE % "loss: kld, view: weak", "edge 2|loss|'kld'|kl, pseudo, mse"),
        (EDGE % "loss: kl, view: medium", "edge 2|view|'medium'|labelled, weak, strong"),
        (EDGE % "loss: kl, view: weak, gate: open", "edge 2|gate|'open'|through, cutoff"),
        (EDGE % "view: weak", "edge 2|needs a loss|kl, pseudo"),
        (EDGE % "loss: kl", "edge 2|needs a view|strong"),
        (EDGE % "loss: kl, view: weak, gate: correct", "edge 2|'correct'|'labelled'|'weak'"),
        (EDGE % "loss: kl, view: weak, wieght: 2", "edge 2|'wieght'|weight"),
        (EDGE % "loss: kl, view: weak, weight: -1", "edge 2|weight|-1|from 0"),
        (EDGE % "loss: kl, view: weak, weight: nan", "edge 2|weight|nan"),
        (EDGE % "loss: kl, view: weak, weight: heavy", "edge 2|weight|'heavy'|number"),
        (EDGE % "loss: kl, view: weak, temperature: 0", "edge 2|temperature|0.01"),
        (EDGE % "loss: kl, view: weak, threshold: 95", "edge 2|threshold|95|0 to 1"),
        (EDGE % "loss: [kl, mse], view: weak", "edge 2|loss|single"),
        (EDGE % "loss: kl, loss: mse, view: weak", "line 4|'loss'|twice"),
        (NODES + "edges: [{from: nobody, to: target}]", "edge 1|from|'nobody'|label, target, other"),
        (NODES + "edges: [{from: label}]", "edge 1|'to'"),
        (NODES + "edges: [{from: label, to: target, loss: kl}]", "edge 1|'kl'|cross-entropy"),
        (NODES + "edges: [{from: label, to: other}]", "no label information|'target'"),
        (NODES + "edges: {from: label, to: target}", "edges|list"),
        (NODES + "target: student", "target|'student'|target, other"),
        (NODES + "egdes: []", "'egdes'|edges"),
        (
            "nodes: {target: {model: resnet33}}\nedges: [{from: label, to: target}]",
            "'target'|'resnet33'|resnet32",
        ),
        ("nodes: {target: {ema_of: a}, a: {}}", "'target'|ema_of"),
        ("nodes: {target: {}, a: {ema_of: b}}", "'a'|ema_of|'b'"),
        ("nodes: {target: {}, a: {ema_of: target}}\nedges: [{from: label, to: a}]", "edge 1|'a'|ema"),
        ("nodes: {target: {}, label: {}}", "'label'|labels"),
        ("nodes: {target: {}, " + ", ".join(f"n{n}: {{}}" for n in range(20)) + "}", "nodes|21|12"),
        ("nodes: [target", "line|YAML"),
        ("- a list", "mapping"),
        ("", "nodes|at least one"),
    ],
)
def test_a_bad_graph(text, words, data, tmp_path):
    (path := tmp_path / "graph.yaml").write_text(text)
    check(f"graph.yaml|{words}", tmp_path, "train", path, data=data)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("base: paper3", "base|'paper3'|semi-supervised|extended|collaborative, dcl"),
        ("base: DCL", "base|'DCL'|Did you mean 'dcl'"),
        ("# nothing yet", "empty|base, nodes"),
        ("nodes: 2.5", "nodes|2.5|whole"),
        ("colour: red", "'colour'|base, nodes"),
        ("choices: {aux-to-target.gate: [open]}", "aux-to-target.gate|'open'|through"),
        ("choices: {aux-to-target.gate: [correct]}", "aux1-to-target.gate|'correct'|'labelled'"),
        ("choices: {aux-to-target.weight: [-1]}", "aux-to-target.weight|-1|from 0"),
        ("choices: {aux.modle: [tiny]}", "'aux.modle'|aux.model"),
        ("choices: {aux.model: []}", "aux.model|one or more"),
        ("choices: {aux.model: [resnet33]}", "aux.model|'resnet33'|resnet32"),
        ("keep: {aux.model: tiny}", "aux1.model|'tiny'|wrn28_2"),
    ],
)
def test_a_bad_space_file(text, words, data, tmp_path):
    (path := tmp_path / "space.yaml").write_text(text)
    check(f"space.yaml|{words}", tmp_path, "search", data=data, space=path)


@pytest.mark.parametrize(
    ("option", "value", "words"),
    [
        ("steps", 0, "from 1"),
        ("steps", "many", "whole number"),
        ("lr", "0,1", "number"),
        ("batch_size", 1, "from 2"),
        ("pool_ratio", 0, "from 1"),
        ("lr", -1, "at least"),
        ("lr", "nan", "number"),
        ("weight_decay", "inf", "number"),
        ("seed", -1, "from 0"),
        ("labels", 999, "12"),
        ("metric", "f1", "balanced-accuracy, accuracy"),
        ("precision", "fp16", "fp32, bf16"),
        ("device", "tpu", "cpu"),
        ("model", "resnet33", "resnet32"),
        ("aux_models", "resnet33", "resnet32"),
        ("image_size", 100000, "1,024"),
        ("no_augment", "blur", "cutout"),
        ("checkpoint_every", "often", "90s"),
        ("plugin", "absent.py", "Python file"),
        ("keep_splits", "absent", "run or a study"),
        ("budget", "30", "30m"),
        ("trials", 0, "at least 1"),
        ("finals", -1, "at least 0"),
        ("strategy", "genetic", "auto, random, asha"),
        ("space", "paper3", "semi-supervised"),
        ("nodes", 13, "1 to 12"),
    ],
)
def test_a_bad_option(option, value, words, data, tmp_path):
    options = samples.SEARCH | {option: value}
    check(f"--{option.replace('_', '-')}|{value}|{words}", tmp_path, "search", data=data, **options)


@pytest.mark.parametrize(
    ("keep", "words"),
    [
        ("aux.model", "CHOICE=V1,V2"),
        ("aux.size=big", "'aux.size'|aux.model"),
        ("aux.model=ema", "'ema'|resnet32, wrn28_2"),
        ("node-to-target.gate=cutoff|label-to-target.gate=cutoff", "no label information"),
    ],
)
def test_a_bad_restriction(keep, words, data, tmp_path):
    restrictions = [word for each in keep.split("|") for word in ("--keep", each)]
    check(f"--keep|{words}", tmp_path, "search", *restrictions, data=data, space="collaborative")


def test_things_that_are_not_there(data, tmp_path):
    check("'fixmach'|fixmatch", tmp_path, "train", "fixmach", data=data)
    check("--data", tmp_path, "train", "fixmatch")
    check("--data|absent", tmp_path, "search", data=tmp_path / "absent")
    check("'linear'|--backbone", tmp_path, "train", "fixmatch", data=data, model="linear", backbone="none")
    check(
        "absent|not a run", tmp_path, "train", "distillation", data=data, aux_models=f"run:{tmp_path}/absent"
    )
    assert "not a study" in refusal("trials", tmp_path)
    assert "not a run" in refusal("predict", tmp_path, data)


def test_a_folder_of_other_things_is_not_written_to(data, tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    assert "--out" in refusal("train", "supervised", data=data, out=tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]
