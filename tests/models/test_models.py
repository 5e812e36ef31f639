import pytest
import torch

from ktgraph.models.registry import find_model

PARAMETERS = {"resnet32": 470_004, "resnet110": 1_733_812, "wrn28_2": 1_479_220, "wrn28_6": 13_179_444}
PARAMETERS["resnet18"] = 11_220_132


@pytest.mark.parametrize("name", PARAMETERS)
def test_parameter_counts_at_a_hundred_classes(name):
    assert sum(each.numel() for each in find_model(name).build(3, 100).parameters()) == PARAMETERS[name]


@pytest.mark.parametrize("name", ["tiny", "resnet32", "wrn28_2", "resnet18"])
def test_a_model_takes_any_size_in_grey(name):
    network = find_model(name).build(1, 7)
    for size in ((4, 4), (9, 21), (50, 35)):
        assert network(torch.rand(2, 1, *size)).shape == (2, 7)
