"""Scoring finished runs on labelled images."""

import itertools
from dataclasses import replace
from typing import Any, Unpack

import numpy as np
from numpy.typing import NDArray

from ktgraph.analysis.intervals import Validation, gain, interval
from ktgraph.config.options import COPIES, GroupingOptions, checked
from ktgraph.data.dataset import Dataset
from ktgraph.data.images.arrays import dark_notes, is_dark
from ktgraph.data.listing import Listing
from ktgraph.data.names import class_key
from ktgraph.data.readers import origin_of
from ktgraph.data.scoring import LabelledImages, labelled_images, listing_to_score
from ktgraph.inference.findings import change_notes, coverage, mistakes
from ktgraph.inference.loading import has_seen
from ktgraph.inference.predictor import Predictor
from ktgraph.inputs.features import FeatureCache
from ktgraph.store.results import RunFolder, RunLike, open_run
from ktgraph.utils.console import progress, say
from ktgraph.utils.errors import InputError
from ktgraph.utils.hashing import look_up
from ktgraph.utils.metrics import accuracy, class_notes, positions, score, tally
from ktgraph.utils.text import quoted

BALANCED = "balanced-accuracy"


def evaluate(
    run: RunLike,
    data: Any,
    *,
    against: RunLike | None = None,
    device: str | None = None,
    **options: Unpack[GroupingOptions],
) -> dict[str, Any]:
    """Score on the data's test split, or else its val split, or else all its labelled images.

    `against` is an older model, which is compared on the images whose labels neither saw.
    """
    run, given = open_run(run), checked(GroupingOptions, options)
    copies = given.get("copies", COPIES[0])
    listing = _in_the_models_spelling(listing_to_score(data, run.classes, given), run)
    for note in listing.notes:
        say(note)

    def images_for(model: RunFolder) -> tuple[LabelledImages, NDArray[np.bool_]]:
        size, preparation = model.settings.decoded_size, model.settings.preparation
        found = labelled_images(listing, size, model.layout.channels, preparation, copies)
        return found, has_seen(model, found.digests, found.signatures, by_pixels=copies != "bytes")

    images, seen = images_for(run)
    classes = list(dict.fromkeys([*run.classes, *images.classes]))
    truth = positions(images.classes, classes)[images.labels]
    predicted, confidence, is_unusual, is_unknown = _classify(run, images, classes, device)

    def among(kept: NDArray[np.bool_] | slice) -> Validation:
        return Validation(BALANCED, truth[kept], images.groups[kept].view(np.int64))

    notes = class_notes(classes, truth, predicted)
    notes += dark_notes(is_dark(images.images), images.names)
    notes += change_notes(len(truth), is_unusual.sum(), is_unknown.sum())
    if unknown := [classes[number] for number in np.unique(truth[truth >= len(run.classes)])]:
        notes.append(f"The model does not know {quoted(unknown, 5)}, so those images count as wrong.")
    result = {
        "part": images.part,
        **_scores(among(slice(None)), predicted),
        **tally(classes, truth, predicted),
        "mean_confidence": float(confidence.mean()),
        "unknown": int(is_unknown.sum()),
        "unknown_images": list(itertools.compress(images.paths, is_unknown)),
        "coverage": coverage(truth == predicted, confidence),
        "mistakes": mistakes(images.paths, classes, truth, predicted, confidence),
    }
    result |= {"classes": classes, "seen": int(seen.sum()), "unseen": None}
    if seen.any():
        result["unseen"] = _scores(among(~seen), predicted[~seen]) if not seen.all() else None
        notes.append(
            f"The model was trained on the labels of {seen.sum():,} of these images, which flatters it."
        )
    if against is not None:
        other = open_run(against)
        its_images, it_saw = images_for(other)
        places = look_up(images.rows.astype(np.uint64), its_images.rows.astype(np.uint64))
        classes = list(dict.fromkeys([*classes, *other.classes]))
        fair = ~(seen | it_saw[places]) & (places >= 0)
        if not fair.any():
            raise InputError("--against: one model or the other was trained on every one of these images.")
        result["against"] = _compare(
            among(fair), predicted[fair], _classify(other, its_images, classes, device)[0][places[fair]]
        )
    source = {"origin": data.origin if isinstance(data, Dataset) else origin_of(data), "options": dict(given)}
    result |= {"model": run.identity, "data": source}
    return result | {"notes": notes, "skipped": [vars(item) for item in images.skipped]}


def _classify(
    run: RunFolder, images: LabelledImages, classes: list[str], device: str | None
) -> tuple[NDArray[Any], ...]:
    """Each image's place among `classes`, its confidence, and whether it is unusual and unknown."""
    if not set(images.classes) & set(run.classes):
        raise InputError(
            f"--data has the classes {quoted(images.classes, 5)}, and {run.folder} knows none of "
            f"them. Its own are {quoted(run.classes, 5)}."
        )
    predictor, places = Predictor(run, device), positions(run.classes, classes)
    found, rows = [], np.arange(len(images.labels))
    # Cached, as the same images often score one model after another.
    settings = replace(run.settings, draws=1, backbone_precision="fp32", device=str(predictor.device.torch))
    features = {
        backbone.spec.key: FeatureCache(backbone, images, settings, rows[:0], rows).fill(lambda: None)[0]
        for backbone in predictor.model.backbones
    }
    with progress("Scoring", len(rows)) as advance:
        for batch in (slice(start, start + predictor.batch) for start in rows[:: predictor.batch]):
            known = {key: table[batch] for key, table in features.items()}
            probabilities, *flags = predictor(images.images[batch], known)
            found.append((places[probabilities.argmax(1)], probabilities.max(1), *flags))
            advance(len(probabilities))
    return tuple(map(np.concatenate, zip(*found, strict=True)))


def _in_the_models_spelling(listing: Listing, run: RunFolder) -> Listing:
    known = {class_key(name): name for name in run.classes}
    names = {name: known.get(class_key(name), name) for name in set(listing.classes) - set(run.classes)}
    if not names:
        return listing
    return replace(listing, labels=[label and names.get(label, label) for label in listing.labels])


def _scores(images: Validation, predicted: NDArray[np.int64]) -> dict[str, Any]:
    return {
        "images": len(predicted),
        "accuracy": accuracy(images.truth, predicted),
        "balanced_accuracy": score(BALANCED, images.truth, predicted),
        "interval": list(interval(images, (images.truth == predicted)[None])),
    }


def _compare(images: Validation, ours: NDArray[np.int64], theirs: NDArray[np.int64]) -> dict[str, Any]:
    # Either model may lead, so there are two claims to guard against.
    lead, noise = gain(images, (images.truth == ours)[None], (images.truth == theirs)[None], graphs=2)
    return {"this": _scores(images, ours), "other": _scores(images, theirs), "lead": lead, "noise": noise}
