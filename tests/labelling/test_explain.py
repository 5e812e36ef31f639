import numpy as np
import samples
from PIL import Image

import ktgraph


def test_the_heat_lies_on_what_tells_the_classes_apart(tmp_path):
    for number in range(40):
        pixels = np.random.default_rng(number).integers(90, 130, (24, 24, 3), np.uint8)
        pixels[1:7, 17:23, number % 2] = 255
        samples.put(
            tmp_path / "photos" / ("red", "green")[number % 2] / f"{number}.png", Image.fromarray(pixels)
        )
    options = samples.QUICK | {"steps": 40, "backbone": "none", "flip": False}
    run = ktgraph.train("supervised", tmp_path / "photos", out=tmp_path / "run", **options)
    found = ktgraph.explain(run, path := tmp_path / "photos" / "red" / "0.png")
    (predicted,) = run.predict(path)
    assert (found["label"], found["confidence"]) == ("red", predicted["confidence"])
    assert np.unravel_index(np.argmax(found["heat"]), (6, 6)) == (0, 5)
    assert [each["label"] for each in found["nearest"]] == ["red"] * 5
    assert str(path) not in [each["path"] for each in found["nearest"]]

    (tmp_path / "photos").rename(tmp_path / "moved")
    assert ktgraph.explain(run, pixels)["nearest"] == []
