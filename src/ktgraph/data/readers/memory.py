"""Data given from Python: arrays, tensors, lists of images or of paths, and torch data sets."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ktgraph.config.images import Preparation
from ktgraph.data.images.arrays import as_array, as_batch, as_pixels, refuse_normalised
from ktgraph.data.images.decode import Original
from ktgraph.data.listing import Listing
from ktgraph.data.names import PARTS, TRAIN, UNLABELLED_NAMES
from ktgraph.data.readers.labels import join_splits, list_rows
from ktgraph.data.sources import ArraySource, Failures, FileSource, Source
from ktgraph.utils.errors import InputError, at, one_of
from ktgraph.utils.hashing import Hashes, Indices, as_hashes, hash_bytes


@dataclass(frozen=True, eq=False)
class ItemSource(Source):
    """Anything with a length and an index whose items are images or (image, label)."""

    items: Any
    # Kept, so that every split of a data set with random transforms is the same.
    hashes: dict[Preparation | None, dict[int, bytes]] = field(default_factory=dict)
    preparation: Preparation | None = None

    def __len__(self) -> int:
        return len(self.items)

    def originals(self, rows: Indices) -> Iterator[Original]:
        for row in rows.tolist():
            item = self.items[row]
            image = item[0] if isinstance(item, tuple | list) else item
            with at(f"item {row}"):
                if not isinstance(image, Image.Image):
                    batch = refuse_normalised(as_batch(as_array(image)[None]))
                    image = (as_pixels(batch, self.preparation) if self.preparation else batch)[0]
            yield image

    def digests(self, rows: Indices) -> tuple[Hashes, Failures]:
        hashes = self.hashes.setdefault(self.preparation, {})
        new = rows[~np.isin(rows, list(hashes))]
        for row, image in zip(new.tolist(), self.originals(new), strict=True):
            hashes[row] = hash_bytes(_content(image))
        return as_hashes(hashes[row] for row in rows.tolist()), {}

    def scaled(self, preparation: Preparation) -> Source:
        return replace(self, preparation=preparation)


def read(data: Any, *, labelled: bool = True) -> Listing:
    if not isinstance(data, Mapping):
        return join_splits([_read_split(data, "train", TRAIN, labelled=labelled)])
    if not data:
        raise InputError("the dict is empty. It needs at least 'train'.")
    listings = []
    for split, value in data.items():
        name = one_of("split", str(split).lower(), [*PARTS, *UNLABELLED_NAMES])
        with at(name):
            has_labels = labelled and name in PARTS
            listings.append(_read_split(value, name, PARTS.get(name, TRAIN), labelled=has_labels))
    return join_splits(listings)


def _read_split(data: Any, split: str, part: int, *, labelled: bool) -> Listing:
    images, labels, groups = data, None, None
    if _is_columns(data, labelled=labelled):
        images, labels, groups = (*data, None)[:3]
    source = _source(images)
    if not labelled:
        return list_rows(source, split, part, None, groups)
    if images is data and isinstance(source, ItemSource):
        labels = [_label(data[row], row) for row in range(len(source))]
    # After a target_transform the labels no longer index the names.
    class_names = () if getattr(data, "target_transform", None) else getattr(data, "classes", ())
    return list_rows(source, split, part, labels, groups, [str(name) for name in class_names])


def _is_columns(data: Any, *, labelled: bool) -> bool:
    """Whether this is (images, labels) or (images, labels, groups), rather than two or three items."""
    if isinstance(data, list):
        return labelled and len(data) in (2, 3) and hasattr(data[0], "shape")
    return isinstance(data, tuple) and len(data) in (2, 3)


def _source(images: Any) -> Source:
    if isinstance(images, list | tuple) and images and all(isinstance(each, str | Path) for each in images):
        paths = [str(Path(each).absolute()) for each in images]
        return FileSource(f"files from {paths[0]}", paths)
    if hasattr(images, "shape") and getattr(images, "dtype", None) != np.dtype(object):
        return ArraySource(refuse_normalised(as_batch(images)))
    if hasattr(images, "__len__") and hasattr(images, "__getitem__"):
        return ItemSource(images)
    raise InputError(
        f"a value of type {type(images).__name__} is not data. Give a path, (images, labels), a dict of "
        "those by split, or a Dataset of (image, label) that has a length."
    )


def _label(item: Any, row: int) -> Any:
    if not isinstance(item, tuple | list) or len(item) < 2:
        raise InputError(f"item {row} is of type {type(item).__name__}, and must be (image, label).")
    return item[1]


def _content(image: Any) -> bytes:
    is_palette = isinstance(image, Image.Image) and image.mode == "P"
    return (image.convert("RGBA") if is_palette else image).tobytes()
