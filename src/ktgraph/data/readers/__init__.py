"""One reader a data form, and the choice between them."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ktgraph.data.finding import files_under, walk
from ktgraph.data.listing import TRAIN, Listing
from ktgraph.data.readers import digits, folders, hub, idx, memory, npz, parquet, table
from ktgraph.data.splits import UNLABELLED
from ktgraph.errors import InputError, at

FILE_READERS = {
    ".csv": table.read,
    ".tsv": table.read,
    ".txt": table.read,
    ".npz": npz.read,
    ".parquet": parquet.read_file,
}
ILLUSTRATIONS = 100  # a downloaded data set may come with a few pictures beside its files
FORMS = "a folder of class folders, of parquet or of IDX files; a CSV or npz file; digits; or hf:OWNER/NAME"


def origin_of(source: Any) -> str | None:
    """What names `source` from any directory, or None if it is in memory."""
    if isinstance(source, str) and (source == digits.NAME or source.startswith(hub.PREFIX)):
        return source
    if source == "" if isinstance(source, str) else not isinstance(source, os.PathLike):
        return None
    return os.path.abspath(Path(source).expanduser())  # noqa: PTH100


def read(source: Any, apart: str | None = None) -> Listing:
    """List `source`. A folder `apart` inside it is left out."""
    listing = _read(source, apart, labelled=True)
    unscorable = np.flatnonzero((listing.class_numbers == UNLABELLED) & (listing.parts != TRAIN))
    if not len(unscorable):
        return listing
    note = (
        f"{len(unscorable):,} val or test images have no label and are left out, like "
        f"{listing.names[unscorable[0]]}. To learn from them, give them as --unlabelled."
    )
    return replace(listing, notes=(*listing.notes, note))


def read_unlabelled(source: Any) -> Listing:
    return _read(source, None, labelled=False).as_unlabelled()


def _read(source: Any, apart: str | None, *, labelled: bool) -> Listing:
    origin = origin_of(source)
    if origin is None:
        if isinstance(source, str):
            raise InputError(f"the name is empty. Give {FORMS}.")
        return memory.read(source, labelled=labelled)
    if origin == digits.NAME:
        return digits.read()
    with at(origin):
        if origin.startswith(hub.PREFIX):
            return hub.read(origin, labelled=labelled)
        path = Path(origin)
        if path.is_dir():
            return _read_folder(path, apart, labelled=labelled)
        if not path.exists():
            raise InputError(f"there is no such file or folder. Give {FORMS}.")
        if path.suffix.lower() not in FILE_READERS:
            raise InputError(f"this is not a form of data that ktgraph reads. Give {FORMS}.")
        try:
            return FILE_READERS[path.suffix.lower()](path, labelled=labelled)
        except OSError as error:
            raise InputError(f"the file cannot be read: {error.strerror or error}.") from None


def _read_folder(root: Path, apart: str | None, *, labelled: bool) -> Listing:
    images = dict(walk(str(root), apart=apart))
    if sum(map(len, images.values())) < ILLUSTRATIONS:
        for reader in (parquet, idx):
            files = files_under(root, reader.SUFFIXES, apart)
            if files and (not images or any(map(parquet.split_of, files))):
                return reader.read(root, files, labelled=labelled)
    if not images:
        raise InputError(f"the folder holds no images. Give {FORMS}.")
    return folders.read(root, images) if labelled else folders.read_flat(root, images)
