"""What the table holds, and how it is written."""

import csv
import json
import statistics
from xml.etree import ElementTree

import numpy as np
import pytest
import samples
from commands import answer, printed, refusal
from samples import QUICK

import ktgraph

SUPERVISED = "nodes: {target: {}}\nedges:\n- {from: label, to: target, weight: %s}\n"


def test_each_seed_is_what_train_gives_with_both_seeds_moved(tmp_path):
    options = QUICK | {"data": "digits", "steps": 12}
    result = answer(
        "compare",
        methods="supervised,fixmatch",
        labels="40,20",
        seeds=2,
        seed=5,
        split_seed=7,
        out=tmp_path / "c",
        **options,
    )
    rows = result["rows"]
    assert [(row["method"], row["labels"]) for row in rows] == [
        (method, labels) for method in ("supervised", "fixmatch") for labels in (20, 40)
    ]
    for row, shift in ((rows[0], 0), (rows[3], 1)):
        place = {"labels": row["labels"], "seed": 5 + shift, "split_seed": 7 + shift}
        alone = answer("train", row["method"], out=tmp_path / row["method"], **place, **options)
        assert row["accuracies"][shift] == pytest.approx(alone["test_accuracy"], abs=0.003)
        assert row["scores"][shift] == pytest.approx(alone["score"], abs=0.005)
        assert (row["val"], row["graph_key"]) == (alone["data"]["val"], alone["graph_key"])
        assert row["mean"] == pytest.approx(statistics.mean(row["accuracies"]))
        assert row["std"] == pytest.approx(statistics.stdev(row["accuracies"]))
        assert row["train_seconds"] > 0
    assert ktgraph.Comparison(tmp_path / "c").result == result


def test_the_defaults_are_the_known_methods_and_the_datas_own_labels(tmp_path):
    data = samples.write_npz(
        tmp_path / "data.npz", {k: v for k, v in samples.splits().items() if k != "test"}
    )
    text = printed("compare", data=data, out=tmp_path / "c", seeds=1, **QUICK)
    assert "Validation accuracy in percent, as the data has no test split" in text
    rows = ktgraph.Comparison(tmp_path / "c").rows
    assert [row["method"] for row in rows] == list(ktgraph.known_methods())
    for row in rows:
        assert (row["labels"], row["val"], row["std"]) == (12, 30, None)
        assert row["mean"] == pytest.approx(row["scores"][0])  # the classes are equal


def test_self_supervised_methods_need_a_head_with_a_hidden_layer(data, tmp_path, backbone):
    options = {"data": data, "backbone": backbone, "image_size": 32, "labels": 9, "steps": 2, "seeds": 1}
    default = answer("compare", out=tmp_path / "default", **options)
    assert default["model"] == "linear" and "simclr" not in [row["method"] for row in default["rows"]]
    assert "simclr: the model 'linear'" in refusal("compare", out=tmp_path / "default", methods="simclr")
    named = answer("compare", out=tmp_path / "named", methods="supervised,simclr", **options)
    assert named["model"] == "mlp" and [row["state"] for row in named["rows"]] == ["complete"] * 2
    assert any(note.endswith("probe: simclr.") for note in named["notes"])


def test_every_file_states_the_facts_and_keeps_names_as_text(data, tmp_path, monkeypatch, backbone):
    monkeypatch.chdir(tmp_path)
    name = "=[red]_a|<b>&$x$%\\\x1b.yaml"
    (tmp_path / name).write_text(SUPERVISED % 2)
    options = {"backbone": backbone, "image_size": 32, "steps": 7, "seeds": 2}
    shown = printed("compare", data=data, methods=f"distillation,{name}", labels="6,12", out="c", **options)
    files = {path.name: path.read_text(encoding="utf-8") for path in (tmp_path / "c").glob("*.*")}
    plotted = " ".join(ElementTree.fromstring(files["plot.svg"]).itertext())
    row = ktgraph.Comparison("c").rows[-1]
    assert row["method"] == name

    safe = name.replace("\x1b", "�")
    assert safe in shown and safe in plotted
    assert r"| =\[red\]\_a\|\<b\>\&\$x\$%\\�.yaml |" in files["table.md"]
    assert (
        r"={[}red]\_a\textbar{}\textless{}b\textgreater{}\&\$x\$\%\textbackslash{}?.yaml &"
        in files["table.tex"]
    )
    for text in (shown, files["table.md"], files["table.tex"], plotted):
        for fact in ("Validation has 30 images", "7 steps", backbone.name, "no search cost"):
            assert fact in " ".join(text.split())
    assert f"{100 * row['mean']:.2f} ± {100 * row['std']:.2f} |" in files["table.md"]
    line = list(csv.DictReader(files["table.csv"].splitlines()))[-1]
    assert (line["method"], line["val"], line["steps"]) == (f"'{safe}", "30", "7")
    assert (line["backbone"], line["search_graphs"]) == (str(backbone), "0")
    assert [float(line[key]) for key in ("mean", "seed_0", "seed_1")] == [row["mean"], *row["accuracies"]]


def test_a_method_that_diverges_or_fails_does_not_stop_the_rest(data, tmp_path):
    @ktgraph.register_loss
    def infinite(source, receiver, temperature):
        return receiver.sum(-1) * np.inf

    @ktgraph.register_gate
    def fragile(signal):
        if len(signal.probabilities) > 3:
            raise ZeroDivisionError("on a real batch")
        return signal.confidence

    base, edge = ktgraph.load_graph("supervised"), {"source": "target", "receiver": "target", "view": "weak"}
    methods = {
        "wild": base.with_edge(**edge, loss="infinite"),
        "broken": base.with_edge(**edge, loss="kl", gate="fragile"),
        "sound": "fixmatch",
    }
    rows = ktgraph.compare(data, methods=methods, labels=9, seeds=2, out=tmp_path, **QUICK).rows
    assert [(row["state"], row["mean"] is None) for row in rows] == [
        ("diverged", True),
        ("failed", True),
        ("complete", False),
    ]
    table = (tmp_path / "table.md").read_text(encoding="utf-8")
    assert "| wild | diverged |" in table and "ZeroDivisionError: on a real batch" in table
    json.loads((tmp_path / "comparison.json").read_text(), parse_constant=pytest.fail)


def test_graph_files_choose_the_target_if_they_agree(data, tmp_path):
    for model in ("tiny", "resnet32"):
        (tmp_path / model).write_text(SUPERVISED.replace("{}", f"{{model: {model}}}") % 1)
    options = {"data": data, "out": tmp_path / "c", "steps": 1, "seeds": 1, "batch_size": 2}
    assert "--model" in refusal("compare", methods=f"{tmp_path / 'tiny'},{tmp_path / 'resnet32'}", **options)
    rows = answer("compare", methods=f"supervised,{tmp_path / 'resnet32'}", **options)["rows"]
    assert [row["graph"]["nodes"]["target"]["model"] for row in rows] == ["resnet32"] * 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"methods": "supervised,fixmach"}, "'fixmach' is neither a graph file nor"),
        ({"methods": ","}, "--methods names no method"),
        ({"methods": "searched-99"}, "searched-99"),
        ({"labels": "9,many"}, "--labels: 'many'"),
        ({"labels": "9,900"}, "--labels: 900"),
        ({"workers": 0}, "--workers: 0"),
        ({"seeds": 0}, "--seeds: 0"),
        ({"trials": 20}, "--trials is an option of searches"),
        ({"methods": "searched", "space": "nowhere"}, "--space: 'nowhere'"),
        ({"methods": "searched-2", "keep": "aux2.model=ema"}, "aux2.model"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(data, tmp_path, options, words):
    assert words in refusal("compare", data=data, out=tmp_path / "c", **QUICK, **options)
    assert not (tmp_path / "c").exists()
