"""A user's edited model never meets a stale teacher or old scores."""

import linecache
import sys

import pytest
import samples

import ktgraph
from ktgraph.config.fingerprints import reach_hash
from ktgraph.graph.gates import threshold

SCRIPT = """
import argparse, torch
from torch import nn
import layers

WIDTH, SIZES, CONFIG, ACTIVATION = 8, [5], {"gain": 1.5}, nn.ReLU
args = argparse.Namespace(shift=0.25, budget="1m")
LOG, COUNTS = [], {"passes": 0}

class Base(nn.Module):
    SCALE = 2.0

    def forward(self, x):
        LOG.append(len(x))
        COUNTS["passes"] += 1
        return self.body(x.flatten(1)) * self.SCALE * CONFIG["gain"] + layers.offset() + args.shift

class Net(Base):
    def __init__(self, channels, classes, *, slope=0.5):
        super().__init__()
        first, second = nn.Linear(64 * channels, WIDTH), nn.Linear(WIDTH, SIZES[0])
        self.body = nn.Sequential(first, ACTIVATION(), second, nn.LeakyReLU(slope), nn.Linear(SIZES[0], classes))

def mine(channels, classes):
    return Net(channels, classes)
"""
LAYERS = "OFFSET = 0.125\n\ndef offset():\n    return OFFSET\n"
EDITS = [
    ("x.flatten(1)", "-x.flatten(1)"),
    ("= 8,", "= 9,"),
    ("[5]", "[6]"),
    ("1.5", "0.7"),
    ("nn.ReLU", "nn.Tanh"),
    ("0.25", "0.35"),
    ("2.0", "3.0"),
    ("slope=0.5", "slope=0.6"),
    ("0.125", "0.225"),
]


@pytest.fixture(params=["script", "prompt"])
def train(request, tmp_path, monkeypatch, empty_cache):
    def load(name, text):
        (path := tmp_path / f"{name}.py").write_text(text)
        linecache.clearcache()
        monkeypatch.setitem(sys.modules, name, module := type(sys)(name))
        module.__file__ = str(path)
        exec(compile(text, path if request.param == "script" else "<stdin>", "exec"), vars(module))
        return module

    def train(out, edit=("", ""), factory="mine"):
        load("layers", LAYERS.replace(*edit))
        options = samples.QUICK | {
            "model": getattr(load("script", SCRIPT.replace(*edit)), factory),
            "steps": 2,
            "lr": 1e-3,
        }
        return ktgraph.train("distillation", samples.splits(), out=tmp_path / out, **options)

    return train


@pytest.mark.parametrize("factory", ["mine", "Net"])
def test_every_edit_is_noticed(train, empty_cache, factory):
    train("run", factory=factory)
    for number, edit in enumerate(EDITS, 2):
        with pytest.raises(ktgraph.InputError, match="has changed"):
            train("run", edit, factory)
        train(str(number), edit, factory)
        assert len(list(empty_cache.rglob("*.safetensors"))) == number, edit


def test_what_the_model_does_not_use_may_change(train, empty_cache):
    train("run")
    assert train("run", ('"1m"', '"2m"')).result["resumed_from_step"] == 2
    train("other", ("[], {", "[1], {"))
    assert len(list(empty_cache.rglob("*.safetensors"))) == 1


def test_predicting_with_an_edited_model_says_so(train, capsys):
    folder = train("run").folder
    ktgraph.predict(folder, samples.images(1)[0])
    assert "edited" not in capsys.readouterr().err
    train("other", EDITS[0])
    ktgraph.predict(folder, samples.images(1)[0])
    assert "has been edited" in capsys.readouterr().err


WIDTH = 4


def wide(channels, classes):
    import torch

    return torch.nn.Sequential(
        torch.nn.Flatten(), torch.nn.Linear(64 * channels, WIDTH), torch.nn.Linear(WIDTH, classes)
    )


def test_a_constant_changed_in_one_process_builds_a_new_network(tmp_path, monkeypatch):
    for width in (4, 6):
        monkeypatch.setitem(globals(), "WIDTH", width)
        ktgraph.train(
            "supervised", samples.splits(), out=tmp_path / str(width), **samples.QUICK | {"model": wide}
        )
        assert len(samples.weights(tmp_path / str(width))["members.0.network.1.bias"]) == width


def test_ktgraphs_own_code_is_not_taken_for_the_users():
    def gate(signal):
        return threshold(signal)

    # With a function of the user's there, its source would count too.
    assert reach_hash(gate) is None
