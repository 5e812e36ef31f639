"""Takes out of the pool the unlabelled images that have nothing to do with the task."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ktgraph.data.splits import Splits
from ktgraph.models.familiarity import distances, farthest_known, outputs
from ktgraph.models.layout import OUTPUT, Layer
from ktgraph.utils.console import say
from ktgraph.utils.hashing import Indices

UNRELATED = "unlike the labelled images"
MOST_COMPARED, ROUNDS = 1000, 6
LENIENCY = 1.3  # over the distance of an unknown image, as the related images are not all known yet
MOST_LENIENT = 1.0  # a cosine of a half; further off, one stranger would bring in all of its kind


def without_unrelated(splits: Splits, features: Mapping[str, Any], layers: Sequence[Layer]) -> Splits:
    """The related images are the labelled ones, those that lie as near to them as they do to each other, and then
    any that the related ones so far would not call unknown. No label is read."""
    own, pool = (splits.all_labels or splits).labelled, splits.unlabelled
    if not len(pool):
        return splits
    rows = np.concatenate([own, pool])
    described, groups = cached_outputs(features, layers, rows), torch.from_numpy(splits.groups[rows])

    def sample(places: Indices) -> Indices:
        return places[np.argsort(splits.digests[rows[places]])[:MOST_COMPARED]]

    labelled = sample(np.arange(len(own)))
    nearest = distances(described, described[labelled], groups, groups[labelled], 1).numpy()
    is_related = (nearest <= np.median(nearest[: len(own)])) | (np.arange(len(rows)) < len(own))
    for _ in range(ROUNDS):
        known, rest = sample(np.flatnonzero(is_related)), np.flatnonzero(~is_related)
        asked = np.concatenate([known, rest])
        found = distances(described[asked], described[known], groups[asked], groups[known])
        limit = farthest_known(found[: len(known)])
        limit = limit.maximum((LENIENCY * limit).clamp(max=MOST_LENIENT))
        is_related[rest] = near = (found[len(known) :] <= limit).numpy()
        if near.all() or not near.any():
            break
    if is_related.all():
        return splits
    say(*screening_notes(splits := splits.without(rows[~is_related], UNRELATED)))
    return splits


def cached_outputs(features: Mapping[str, Any], layers: Sequence[Layer], rows: Indices) -> Tensor:
    """Of all the backbones, on the host."""
    layers = [layer for layer in layers if layer.name == OUTPUT]
    tables = {
        each.backbone: torch.from_numpy(features[each.backbone][0, rows, each.columns]) for each in layers
    }
    return outputs(tables, layers)


def unrelated_paths(splits: Splits) -> list[str]:
    return [each.path for each in splits.skipped if each.reason == UNRELATED]


def screening_notes(splits: Splits) -> list[str]:
    if not (paths := unrelated_paths(splits)):
        return []
    return [
        f"Unlabelled images left out as {UNRELATED}: {len(paths):,}, such as {paths[0]}. "
        "To learn from them, label a few, or add --no-screen-pool."
    ]
