"""The baselines must do the work that our engine does."""

import pytest
import torch

from benchmarks import plain_models
from ktgraph.models import MODELS
from ktgraph.training.cost import profile


@pytest.mark.parametrize("name", ["resnet32", "wrn28_2", "tiny", "linear", "mlp"])
def test_a_baselines_model_has_the_parameters_and_the_arithmetic_of_ours(name):
    shape = (32, 32, 3) if MODELS[name].reads == "pixels" else (384,)
    with torch.random.fork_rng(devices=[]):
        ours, theirs = MODELS[name].build(shape[-1], 100), plain_models.build(name, shape[-1], 100)
    assert profile(theirs, shape, name) == profile(ours, shape, name)
