"""The tensors of a finished run: its model, and the images whose labels it saw."""

import json
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ktgraph.config import plugins
from ktgraph.data.images.copies import WIDTH, Signatures, has_copy_among
from ktgraph.models.classifier import Classifier, restored_classifier
from ktgraph.models.weights import load_tensors
from ktgraph.store.folders import SEEN, SIGNATURES, WEIGHTS
from ktgraph.store.results import RunFolder
from ktgraph.utils.console import say
from ktgraph.utils.hashing import Hashes

_loaded: WeakKeyDictionary[RunFolder, Classifier] = WeakKeyDictionary()


def classifier_of(run: RunFolder) -> Classifier:
    """In fp32. It is read once, and kept for as long as `run` is."""
    if run not in _loaded:
        model, then = run.layout.model, run.manifest.dependencies
        if any(then.get(name, now) != now for name, now in plugins.source_hashes([model], "model").items()):
            say(
                f"The code of the model {model!r} has been edited since {run.folder} was trained. If the edit "
                "changes what the model computes, its answers are not those that were scored."
            )
        _loaded[run] = restored_classifier(run.layout, len(run.classes), load_tensors(run.folder / WEIGHTS))
    return _loaded[run]


def seen_by(run: RunFolder) -> tuple[Hashes, Signatures]:
    """The images whose labels the run saw, itself or through a teacher. Formats 1 and 2 have no signatures."""
    digests = np.array([int(text, 16) for text in json.loads((run.folder / SEEN).read_bytes())], np.uint64)
    if run.manifest.data.options["copies"] == "bytes" and not (run.folder / SIGNATURES).exists():
        return digests, np.empty((0, WIDTH), np.uint8)
    return digests, load_tensors(run.folder / SIGNATURES)["signatures"].numpy()


def has_seen(
    run: RunFolder, digests: Hashes, signatures: Signatures, *, by_pixels: bool
) -> NDArray[np.bool_]:
    """Which of these images, or copies of them, had their labels seen."""
    its_digests, its_signatures = seen_by(run)
    return np.isin(digests, its_digests) | (by_pixels and has_copy_among(signatures, its_signatures))
