import itertools

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("KTGRAPH_CACHE", str(folder))
    return folder


@pytest.fixture
def noise():
    """Makes images that all differ."""
    generator = np.random.default_rng(0)
    return lambda *shape: generator.integers(0, 256, shape, np.uint8)


@pytest.fixture
def photos(tmp_path, noise):
    """Adds images to a folder, as `photos(cat=3)` or `photos({"train/cat": 3})`, and returns the folder."""
    numbers = itertools.count()

    def add(counts=(), **classes):
        for folder, count in {**dict(counts), **classes}.items():
            (tmp_path / "photos" / folder).mkdir(parents=True, exist_ok=True)
            for _ in range(count):
                Image.fromarray(noise(8, 8, 3)).save(tmp_path / "photos" / folder / f"{next(numbers)}.png")
        return tmp_path / "photos"

    return add


@pytest.fixture
def decoded(monkeypatch):
    """Everything that gets decoded."""
    from ktgraph.data.images import parallel

    seen, decode = [], parallel.decode

    def record(original, *arguments):
        seen.append(original)
        return decode(original, *arguments)

    monkeypatch.setattr(parallel, "decode", record)
    return seen
