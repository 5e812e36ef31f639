"""One reader a data form, and the choice between them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ktgraph.config.options import Reading
from ktgraph.data.listing import Listing
from ktgraph.data.names import TRAIN
from ktgraph.data.readers import archive, digits, hub, label_file, layouts, memory, npz, parquet
from ktgraph.data.readers.labels import unified
from ktgraph.data.readers.tables import cells, table
from ktgraph.data.splits import UNLABELLED
from ktgraph.utils.errors import InputError, at

FILE_READERS = {
    ".npz": npz.read,
    ".parquet": parquet.read_file,
    **dict.fromkeys(cells.SUFFIXES, table.read_file),
    **dict.fromkeys(archive.SUFFIXES, lambda path, reading: layouts.read(archive.unpacked(path), reading)),
}


def origin_of(source: Any) -> str | None:
    """What names `source` from any directory, or None if it is in memory."""
    if isinstance(source, str) and (source == digits.NAME or source.startswith(hub.PREFIX)):
        return source
    if source == "" if isinstance(source, str) else not isinstance(source, os.PathLike):
        return None
    return os.path.abspath(Path(source).expanduser())  # noqa: PTH100


def read(source: Any, reading: Reading) -> Listing:
    listing = _read(source, reading)
    listing = listing if reading.literal else unified(listing)
    unscorable = np.flatnonzero((listing.class_numbers == UNLABELLED) & (listing.parts != TRAIN))
    if not len(unscorable):
        return listing
    return listing.noting(
        f"{len(unscorable):,} val or test images have no label and are left out, like "
        f"{listing.names[unscorable[0]]}. To learn from them, give them as --unlabelled."
    )


def read_unlabelled(source: Any, reading: Reading) -> Listing:
    """The options that name columns belong to the labelled data."""
    plain = Reading(reading.exclude, encoding=reading.encoding, literal=reading.literal)
    return _read(source, replace(plain, labelled=False)).as_unlabelled()


def _read(source: Any, reading: Reading) -> Listing:
    origin = origin_of(source)
    if origin is None:
        if isinstance(source, str):
            raise InputError(f"the name is empty. Give {layouts.FORMS}.")
        return memory.read(source, labelled=reading.labelled)
    if origin == digits.NAME:
        return digits.read()
    with at(origin):
        if origin.startswith(hub.PREFIX):
            return hub.read(origin, reading)
        path = Path(origin)
        if path.is_dir():
            return layouts.read(path, reading)
        if path.name == label_file.NAME and path.exists():  # it says nothing of the unlabelled images
            return layouts.read(path.parent, reading)
        if not path.exists():
            raise InputError(f"there is no such file or folder. Give {layouts.FORMS}.")
        suffix = next((each for each in FILE_READERS if path.name.lower().endswith(each)), None)
        if suffix is None:
            raise InputError(f"this is not a form of data that ktgraph reads. Give {layouts.FORMS}.")
        if not os.access(path, os.R_OK):
            raise InputError("the file cannot be read: permission denied.")
        return FILE_READERS[suffix](path, reading)
