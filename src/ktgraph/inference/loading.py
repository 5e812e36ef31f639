"""The tensors of a finished run: its model, and the images whose labels it saw."""

import json

import numpy as np
from numpy.typing import NDArray

from ktgraph.config import plugins
from ktgraph.data.album import listing_again
from ktgraph.data.images.copies import WIDTH, Signatures, has_copy_among
from ktgraph.data.listing import Listing
from ktgraph.models.classifier import DeliveredModel, restored_classifier
from ktgraph.models.weights import load_tensors
from ktgraph.store.folders import SEEN, SIGNATURES, SPLITS, WEIGHTS
from ktgraph.store.migrations import migrated_weights
from ktgraph.store.results import RunFolder
from ktgraph.utils.console import say
from ktgraph.utils.hashing import Hashes, Indices


def classifier_of(run: RunFolder) -> DeliveredModel:
    """In fp32. It is read once, and kept for as long as `run` is."""
    if run.loaded is None:
        then = run.manifest.dependencies
        for model in dict.fromkeys(member.model for member in run.layout.members):
            if any(
                then.get(name, now) != now for name, now in plugins.source_hashes([model], "model").items()
            ):
                say(
                    f"The code of the model {model!r} has been edited since {run.folder} was trained. If the "
                    "edit changes what the model computes, its answers are not those that were scored."
                )
        weights = migrated_weights(load_tensors(run.folder / WEIGHTS))
        run.loaded = restored_classifier(run.layout, len(run.classes), weights)
    return run.loaded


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


def taught_listing(run: RunFolder) -> tuple[Listing, Indices] | None:
    """The run's data, if it is still there, and the rows whose labels it trained or validated on."""
    if not (listing := listing_again(run.manifest.data.origin, run.manifest.data.options)):
        return None
    parts = json.loads((run.folder / SPLITS).read_bytes())
    names = {*parts["labelled"], *parts["val"]}
    rows = [row for row, name in enumerate(listing.names) if name in names and listing.labels[row]]
    return listing, np.array(rows, np.int64)
