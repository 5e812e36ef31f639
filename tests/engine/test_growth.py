"""A ResNet's default recipe: Muon, branches that start small, and images that grow."""

import pytest
import samples
import torch
from internals import Engine, assert_same_weights

import ktgraph
from ktgraph.models.resnets import ChannelMeans

RESNET = {"model": "resnet32", "image_size": 32, "batch_size": 4, "pool_ratio": 1, "steps": 10}


@pytest.fixture
def last_sides(monkeypatch):
    """For each pass of a ResNet that is not a check of its shape: whether it trains, and its last map's side."""
    seen, forward = [], ChannelMeans.forward

    def noting(self, x):
        seen.extend([(self.training, x.shape[2])] * (len(x) > 1))
        return forward(self, x)

    monkeypatch.setattr(ChannelMeans, "forward", noting)
    return seen


@pytest.mark.parametrize(
    ("options", "optimiser", "grows"),
    [
        ({}, "muon", True),
        ({"optimiser": "sgd"}, "sgd", False),
        ({"grow_images": False}, "muon", False),
        ({"image_size": 16}, "muon", False),
        ({"model": "tiny"}, "sgd", False),
    ],
)
def test_the_default_suits_the_model(options, optimiser, grows):
    settings = Engine(**RESNET | options).settings
    assert (settings.optimiser, settings.grow_images) == (optimiser, grows)


@pytest.mark.parametrize(("steps", "sides"), [(10, [4] * 4 + [6] * 3 + [8] * 3), (1, [8])])
def test_images_grow_to_their_full_size(steps, sides, last_sides):
    Engine(**RESNET | {"steps": steps}).train("supervised")
    assert [side for trains, side in last_sides if trains] == sides
    assert last_sides[-1] == (False, 8)


def test_a_frozen_teacher_sees_whole_images(last_sides):
    engine = Engine(**RESNET)
    engine.train("distillation")
    taught = last_sides[last_sides.index((False, 8)) :][:20]
    assert sorted(set(taught)) == [(False, 8), (True, 4), (True, 6), (True, 8)]


def test_a_graph_resumes_exactly_in_another_stage_and_cohort():
    engine = Engine(**RESNET)
    resumed = engine.train_apart_from(5, "mean-teacher", "supervised")
    assert_same_weights(resumed[0].weights, engine.train("mean-teacher")[0].weights, 0)


def test_only_muon_starts_the_branches_small_and_a_finished_teacher_keeps_its_own(tmp_path):
    def scales(weights):
        return torch.cat([value for name, value in weights.items() if name.endswith("norm2.weight")])

    still = RESNET | {"steps": 1, "lr": 1e-9}
    assert scales(Engine(**still).train("supervised")[0].weights).allclose(torch.tensor(0.2))
    run = ktgraph.train("supervised", samples.splits(), out=tmp_path, **still, optimiser="sgd")
    engine = Engine(**still, aux_models=f"run:{run.folder}")
    engine.train(ktgraph.load_graph("distillation", [f"run:{run.folder}"]))
    assert scales(engine.trainer.models.build(f"run:{run.folder}").state_dict()).allclose(torch.tensor(1.0))
