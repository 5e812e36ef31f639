"""The baselines must do the work that our engine does, and every benchmark must at least start."""

from importlib import import_module

import pytest
import torch
import typer
from typer.testing import CliRunner

from benchmarks.__main__ import benchmarks
from benchmarks.baselines import models as plain_models
from ktgraph.models.networks import profile
from ktgraph.models.registry import MODELS


@pytest.mark.parametrize("name", ["resnet32", "wrn28_2", "tiny", "linear", "mlp"])
def test_a_baselines_model_has_the_parameters_and_the_arithmetic_of_ours(name):
    shape = (384,) if MODELS[name].is_head else (32, 32, 3)
    with torch.random.fork_rng(devices=[]):
        ours, theirs = MODELS[name].build(shape[-1], 100), plain_models.build(name, shape[-1], 100)
    assert profile(theirs, shape, name) == profile(ours, shape, name)


@pytest.mark.parametrize("words", benchmarks(), ids=" ".join)
def test_a_benchmark_imports_and_takes_its_arguments(words):
    (app := typer.Typer()).command()(import_module(".".join(("benchmarks", *words))).main)
    assert CliRunner().invoke(app, ["--help"]).exit_code == 0
