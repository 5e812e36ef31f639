"""NumPy archives with the array names of MedMNIST or Keras."""

import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from ktgraph.config.options import Reading
from ktgraph.data.listing import Listing
from ktgraph.data.names import PARTS, UNLABELLED_NAMES
from ktgraph.data.readers import memory
from ktgraph.utils.errors import InputError

KINDS = {"images": "images", "x": "images", "labels": "labels", "y": "labels", "groups": "groups"}


def read(path: Path, reading: Reading) -> Listing:
    labelled = reading.labelled
    if not zipfile.is_zipfile(path):
        raise InputError("this is not an npz archive, or it is cut short.")
    splits: dict[str, dict[str, Any]] = {}
    with np.load(path, allow_pickle=False) as archive:
        for key in archive:
            if meaning := _meaning(key):
                split, kind = meaning
                try:
                    splits.setdefault(split, {})[kind] = archive[key]
                except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                    raise InputError(
                        f"{key} cannot be read ({error}). Save it again as a plain array of numbers or text."
                    ) from None
        expected = (
            f"Expected train_images and train_labels, or x_train and y_train, and the same for val and "
            f"test. The file has {', '.join(archive) or 'no arrays'}."
        )
    if not splits:
        raise InputError(f"no array has a known name. {expected}")
    for split, arrays in splits.items():
        for kind in ("images", "labels") if labelled and split in PARTS else ("images",):
            if kind not in arrays:
                raise InputError(f"the {split} split has no {kind}. {expected}")
    columns = {split: (got["images"], got.get("labels"), got.get("groups")) for split, got in splits.items()}
    return memory.read(columns, labelled=labelled)


def _meaning(key: str) -> tuple[str, str] | None:
    """The split and the kind of array that a key names, in either order."""
    words = re.split("[_-]", key.lower())
    kinds = [KINDS[word] for word in words if word in KINDS]
    splits = [word for word in words if word not in KINDS] or ["train"]
    is_known = len(kinds) == len(splits) == 1 and splits[0] in (*PARTS, *UNLABELLED_NAMES)
    return (splits[0], kinds[0]) if is_known else None
