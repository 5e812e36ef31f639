import numpy as np
import samples

import ktgraph
from ktgraph.engine import scoring


def faint(counts, seed):
    """Noise, in which class 1 is a little brighter in its top half."""
    labels = np.arange(2).repeat(counts)
    images = np.random.default_rng(seed).normal(110, 40, (len(labels), 8, 8, 3))
    images[labels == 1, :4] += 25
    return images.clip(0, 255).astype(np.uint8), labels


def train(out, counts=(150, 3), **changes):
    data = {"train": faint(counts, 0), "val": faint((100, 100), 1)}
    options = samples.QUICK | {"steps": 80, "batch_size": 32, "no_augment": "shift,flip"} | changes
    return ktgraph.train("supervised", data, out=out, **options)


def test_a_rare_class_is_found_more_often_than_even_draws_alone_would_find_it(tmp_path, monkeypatch):
    run = train(tmp_path / "default")
    assert ktgraph.evaluate(run, faint((100, 100), 1))["recall"] == run.result["recall"]
    monkeypatch.setattr(scoring, "NEGLIGIBLE_SHARE", 1)
    without = train(tmp_path / "without")
    assert run.result["recall"]["1"][0] > without.result["recall"]["1"][0] + 10
    assert run.result["score"] > without.result["score"] + 0.05


def test_equal_classes_and_plain_accuracy_have_no_offsets(tmp_path):
    assert "offsets" not in samples.weights(train(tmp_path / "equal", (20, 20), steps=2).folder)
    assert "offsets" not in samples.weights(train(tmp_path / "plain", metric="accuracy", steps=2).folder)
