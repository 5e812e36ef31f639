"""An image's features are computed once, whichever target asks."""

import numpy as np
import pytest
import samples

import ktgraph
from ktgraph.inputs.features import FeatureCache


@pytest.mark.parametrize("has_many_shapes", [False, True])
def test_a_network_is_taught_from_the_features_of_a_head(
    has_many_shapes, solved, tmp_path, empty_cache, monkeypatch
):
    random, passes, extract = np.random.default_rng(0), [], FeatureCache._extract
    for number in range(18):
        size = tuple(random.integers(200, 400, 2)) if has_many_shapes else (240, 240)
        samples.put(
            tmp_path / "photos" / ("a", "b", "unlabelled")[number % 3] / f"{number}.png",
            samples.scene(number).resize(size),
        )
    monkeypatch.setattr(
        FeatureCache, "_extract", lambda self, rows, name: passes.extend(rows) or extract(self, rows, name)
    )
    options = {"backbone": solved["backbone"], "device": "cpu"}

    ktgraph.train("supervised", tmp_path / "photos", out=tmp_path / "head", model="ridge", **options)
    assert len(passes) == 2 * 18
    student = options | {"model": "tiny", "steps": 2, "batch_size": 2}
    run = ktgraph.train("noisy-student", tmp_path / "photos", out=tmp_path / "student", **student)
    assert len(passes) == 2 * 18
    assert run.settings.decoded_size == (128, 128) and not run.layout.backbones
