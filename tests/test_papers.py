"""The papers' commands, as they are printed. Of an option that is given twice, the last counts."""

import shlex
from pathlib import Path

import pytest
import samples
from commands import flags, printed
from test_docs import ROOT, blocks

import ktgraph

SHORT = {"steps": 2, "batch_size": 2, "pool_ratio": 1, "val": 27, "lr": 1e-4, "precision": "fp32"}


@pytest.fixture
def commands(tmp_path, monkeypatch):
    """The words of each block's commands."""
    monkeypatch.chdir(tmp_path)
    Path("examples").symlink_to(ROOT / "examples")
    samples.write_npz(
        "cifar.npz", {"train": samples.images(60, side=4), "test": samples.images(3, 1, side=4)}
    )
    return [
        [
            shlex.split(line)[1:]
            for line in code.replace("\\\n", "").replace("$CIFAR", "cifar.npz").splitlines()
        ]
        for _, code in blocks("docs/papers.md", "sh")
    ]


def test_paper_1(commands):
    (table,), (graph,), _ = commands
    printed(
        *table, *flags(labels=6, seeds=1, trials=10, finals=0, aux_models="tiny,ema", model="tiny", **SHORT)
    )
    rows = ktgraph.Comparison("paper1").rows
    assert [row["state"] for row in rows] == ["complete"] * 7
    assert [row["search"]["graphs"] for row in rows[5:]] == [10, 10]

    printed(*graph, *flags(labels=6, seeds=1, **SHORT))
    (row,) = ktgraph.Comparison("paper1-graph").rows
    assert row["state"] == "complete"
    assert [node["model"] for node in row["graph"]["nodes"].values()] == ["resnet32", "wrn28_6"]


def test_paper_2(commands):
    first, *rest = commands[2]
    printed(*first, *flags(trials=1, finals=0, **SHORT))
    for words in rest:
        printed(*words, *["--trials", 1] * (words[0] == "search"))
    rounds = ktgraph.Study("paper2").rounds
    assert [round.space.combinations for round in rounds] == [78_732, 19_683, 2_187, 972]
    assert [round.space.distinct for round in rounds[2:]] == [857, 513]
    assert all(round.result for round in rounds)
    assert Path("paper2.html").exists()
