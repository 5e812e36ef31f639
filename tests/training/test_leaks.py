"""What must never reach a training, and what must."""

import shutil

import numpy as np
import pytest
import samples
import torch

import ktgraph
from ktgraph.config.images import AUGMENTATIONS

EVERY_KIND = {
    "nodes": {"target": {}, "teacher": {}, "average": {"ema_of": "target"}},
    "edges": [
        {"from": "label", "to": "target"},
        {"from": "teacher", "to": "target", "loss": "kl", "view": "strong"},
        {"from": "teacher", "to": "target", "loss": "kl", "view": "labelled", "gate": "correct"},
        {"from": "average", "to": "target", "loss": "pseudo", "view": "weak"},
    ],
}


@pytest.fixture
def trained(reading, empty_cache, tmp_path_factory):
    def train(data, graph=EVERY_KIND, **options):
        shutil.rmtree(empty_cache / "teachers", ignore_errors=True)  # a cached one would hide a leak
        options = samples.QUICK | reading | {"steps": 10} | options
        return samples.learned(
            ktgraph.train(graph, data, out=tmp_path_factory.mktemp("run"), **options).folder
        )

    return train


def test_validation_and_test_images_leave_no_trace(trained):
    data = samples.splits()
    expected = trained(data)
    assert samples.identical(
        trained(data | {"val": samples.images(21, 7), "test": samples.images(9, 8)}), expected
    )
    data["train"][0][-1] //= 2
    assert not samples.identical(trained(data), expected)


def test_hidden_labels_leave_no_trace(trained):
    data = samples.splits(labelled=36, unlabelled=0)
    pixels, labels = data["train"]
    split = ktgraph.load_data(data, labels=9).split()
    kept = np.isin(digests(pixels), digests(split.images[split.labelled]))
    assert kept.sum() == 9
    assert samples.identical(
        trained(data, labels=9), trained(data | {"train": (pixels, np.where(kept, labels, -1))})
    )


@pytest.mark.parametrize("source", ["target", "teacher", "average"])
@pytest.mark.parametrize(("loss", "view"), [("kl", "weak"), ("pseudo", "strong"), ("mse", "strong")])
def test_an_unlabelled_edge_gives_a_gradient(trained, source, loss, view):
    """Both runs make the same passes, so batch statistics cannot explain a difference."""

    def last_layer(weight):
        edge = {"from": source, "to": "target", "loss": loss, "view": view, "weight": weight}
        graph = EVERY_KIND | {"edges": [EVERY_KIND["edges"][0], edge]}
        return trained(samples.splits(val=3, test=3), graph, steps=4)["members.0.network.classifier.weight"]

    assert np.abs(last_layer(10) - last_layer(1e-12)).max() > 1e-4


def digests(images):
    return [hash(np.ascontiguousarray(image).tobytes()) for image in images]


@pytest.fixture
def spy():
    """Makes networks that note the images of their train-mode passes, in one set for each network."""
    from ktgraph.models.networks import as_input

    class Spy(torch.nn.Linear):
        def __init__(self, channels, classes):
            super().__init__(channels * 64, classes)

        def forward(self, x):
            if self.training:
                Spy.seen.setdefault(self, set()).update(digests(x.numpy()))
            return super().forward(x.flatten(1))

        @staticmethod
        def of(split, rows):
            return set(digests(as_input(torch.tensor(split.images[rows])).numpy()))

        @staticmethod
        def trainings(split):
            known = Spy.of(split, slice(None))
            return [seen & known for seen in Spy.seen.values() if seen & known]

    Spy.seen = {}
    return Spy


UNCHANGED = samples.QUICK | {"no_augment": AUGMENTATIONS, "steps": 12, "lr": 0.001}


def test_with_hidden_labels_the_teacher_sees_the_labelled_and_the_target_the_pool(spy, empty_cache, tmp_path):
    data = ktgraph.load_data({"train": samples.images(60), "test": samples.images(9, 1)}, labels=9, val=15)
    ktgraph.train(EVERY_KIND, data, out=tmp_path, **UNCHANGED | {"model": spy})
    split = data.split()
    labelled, unlabelled = spy.of(split, split.labelled), spy.of(split, split.unlabelled)
    assert (len(labelled), len(unlabelled), len(split.val)) == (9, 36, 15)
    pool = labelled | unlabelled
    assert spy.trainings(split) == [labelled, pool, pool]  # the teacher, the target and its average


def test_in_cross_validation_each_label_validates_once_and_no_network_crosses_folds(
    spy, empty_cache, tmp_path
):
    data = ktgraph.load_data({"train": samples.images(45), "unlabelled": samples.images(12, 1)[0]})
    options = UNCHANGED | {"model": spy, "aux_models": [spy], "batch_size": 12}
    study = ktgraph.search(data, out=tmp_path, trials=8, finals=0, prior="none", **options)
    split = data.split(cross_validate=True)
    folds = split.folds
    assert study.result["validation"] == {"images": 45, "folds": len(folds)}
    assert len(folds) > 1
    assert sorted(np.concatenate([fold.val for fold in folds])) == sorted(split.all_labels.labelled)

    trainings = spy.trainings(split)
    within = [seen for seen in trainings if any(not seen & spy.of(split, fold.val) for fold in folds)]
    refitted = trainings[len(within) :]
    assert trainings[: len(within)] == within
    assert 1 <= len(refitted) <= 2  # the winner's nodes, on all the labels
    assert all(seen >= spy.of(split, split.all_labels.labelled) for seen in refitted)
    assert len(list((empty_cache / "teachers").iterdir())) >= len(folds)
    # In each fold: the supervised target, the distilled one and its teacher, and the two mutual learners.
    assert [within.count(spy.of(split, fold.labelled)) for fold in folds] == [5] * len(folds)


def test_a_teacher_is_reused_only_for_the_same_labels_settings_and_seed(empty_cache, tmp_path_factory):
    def teachers_after(method="distillation", data=None, **changes):
        out = tmp_path_factory.mktemp("run")
        ktgraph.train(method, data or samples.splits(), out=out, **samples.QUICK | changes)
        return {path: path.stat().st_ino for path in (empty_cache / "teachers").iterdir()}

    first = teachers_after()
    assert teachers_after("noisy-student") == teachers_after(data=samples.splits(val=6)) == first
    relabelled = samples.splits()
    relabelled["train"][1][:2] = 1, 0
    changes = [{"data": relabelled}, {"seed": 1}, {"lr": 0.01}, {"steps": 5}, {"flip": False}]
    assert [len(teachers_after(**change)) for change in changes] == [2, 3, 4, 5, 6]
