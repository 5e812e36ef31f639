"""The 8×8 digits that come with scikit-learn."""

import importlib.util
from pathlib import Path

import numpy as np

from ktgraph.data.listing import Listing
from ktgraph.data.readers import memory
from ktgraph.data.stratify import stratified_subset
from ktgraph.utils.hashing import lottery

NAME = "digits"
TEST_IMAGES = 500
WHITE = 16


def read() -> Listing:
    # Straight from the file, because importing scikit-learn takes a second.
    package = importlib.util.find_spec("sklearn")
    assert package is not None and package.origin is not None
    table = np.loadtxt(Path(package.origin).parent / "datasets/data/digits.csv.gz", delimiter=",")
    images = np.rint(table[:, :-1].reshape(-1, 8, 8) * (255 / WHITE)).astype(np.uint8)
    labels = table[:, -1].astype(np.int64)
    draw = lottery(np.arange(len(labels), dtype=np.uint64), seed=0)
    is_test = np.zeros(len(labels), bool)
    is_test[stratified_subset(labels, draw, TEST_IMAGES, np.bincount(labels))] = True
    return memory.read(
        {"train": (images[~is_test], labels[~is_test]), "test": (images[is_test], labels[is_test])}
    )
