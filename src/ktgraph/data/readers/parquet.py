"""Parquet files in the Hugging Face layout."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from ktgraph.data.cache import load_arrays, save_arrays
from ktgraph.data.hashing import Hashes, as_hashes, hash_bytes
from ktgraph.data.images import Shape
from ktgraph.data.listing import PARTS, TRAIN, UNLABELLED_NAMES, Listing
from ktgraph.data.readers.labels import join_splits, list_rows
from ktgraph.data.sources import Failures, Source, stamp
from ktgraph.data.splits import Indices
from ktgraph.errors import InputError, at

SUFFIXES = (".parquet",)
IMAGE_COLUMNS = ("image", "img")
LABEL_COLUMNS = ("label", "labels", "fine_label")
BATCH_BYTES = 2**22


@dataclass(frozen=True, eq=False)
class ParquetSource(Source):
    path: Path
    column: str
    count: int

    def __len__(self) -> int:
        return self.count

    def originals(self, rows: Indices) -> Iterator[bytes]:
        with _opened(self.path) as file:
            start = 0
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                wanted = rows[slice(*np.searchsorted(rows, [start, start + group.num_rows]))] - start
                start += group.num_rows
                if len(wanted):
                    batch_size = max(1, BATCH_BYTES * group.num_rows // max(1, group.total_byte_size))
                    yield from _pick(file.iter_batches(batch_size, [number], [self.column]), wanted)

    def digests(self, rows: Indices) -> tuple[Hashes, Failures]:
        now = np.array(stamp(str(self.path)))
        known = load_arrays(str(self.path))
        if known is None or known["stamp"] != now:
            known = {
                "stamp": now,
                "digests": as_hashes(map(hash_bytes, self.originals(np.arange(len(self))))),
            }
            save_arrays(str(self.path), **known)
        return known["digests"][rows], {}

    def shapes(self, rows: Indices) -> list[Shape | str]:
        return super().shapes(np.arange(len(rows)))  # rows further on would mean reading the whole file


def read_file(path: Path, *, labelled: bool) -> Listing:
    return read(path.parent, [path.name], labelled=labelled)


def read(root: Path, files: list[str], *, labelled: bool) -> Listing:
    splits = {file: split_of(file) for file in files}
    named = {file: split for file, split in splits.items() if split is not None}
    if len(sets := sorted({set_of(file) for file in named})) > 1:
        raise InputError(f"there are several data sets here: {', '.join(sets)}. Name the folder of one.")
    if labelled and named and len(named) < len(files):
        odd = next(file for file in files if file not in named)
        raise InputError(
            f"{odd} names no split. Start its name with train, val, test or unlabelled, or move it."
        )
    listings = []
    for file, split in splits.items():
        with at(file):
            has_labels = labelled and split not in UNLABELLED_NAMES
            listings.append(_list_file(root, file, PARTS.get(split or "", TRAIN), labelled=has_labels))
    return join_splits(listings)


def split_of(file: str) -> str | None:
    """The split that a file's name or else its folder names."""
    for name in file.lower().split("/")[:-3:-1]:
        for word in re.split("[^a-z]+", name):
            if word in PARTS or word in UNLABELLED_NAMES:
                return word
    return None


def set_of(file: str) -> str:
    """The folder of the data set, or configuration, that a file belongs to."""
    return "/".join(name for name in file.split("/")[:-1] if split_of(name) is None) or "."


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=BATCH_BYTES, pre_buffer=False) as file:
            yield file
    except (OSError, pyarrow.ArrowException) as error:
        raise InputError(f"{path.name} is not a readable parquet file: {error}") from None


def _pick(batches: Iterator[Any], rows: Indices) -> Iterator[bytes]:
    start = 0
    for batch in batches:
        column = batch.column(0)
        if column.type.num_fields:
            column = column.flatten()[column.type.get_field_index("bytes")]
        contents = column.to_pylist()
        for row in rows[slice(*np.searchsorted(rows, [start, start + len(contents)]))].tolist():
            yield contents[row - start] or b""
        start += len(contents)
        if start > rows[-1]:
            return


def _list_file(root: Path, name: str, part: int, *, labelled: bool) -> Listing:
    with _opened(root / name) as file:
        schema = file.schema_arrow
        about = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        features = about.get("info", {}).get("features", {})
        images = [field.name for field in schema if _holds_bytes(field.type)]
        image = _choose(
            "image", [name for name in IMAGE_COLUMNS if name in images][:1] or images, schema.names
        )
        label, class_names = None, ()
        if labelled:
            declared = [name for name in schema.names if "names" in features.get(name, ())]
            usual = [name for name in LABEL_COLUMNS if name in schema.names]
            label = _choose("label", usual[:1] or declared, schema.names)
            class_names = features[label]["names"] if label in declared else ()
        columns = file.read([name for name in (label, "group") if name in schema.names]).to_pydict()
        source = ParquetSource(root / name, image, file.metadata.num_rows)
    shard = name.removeprefix(f"{set_of(name)}/").removesuffix(".parquet").partition("-of-")[0]
    return list_rows(source, shard, part, columns.get(label), columns.get("group"), class_names)


def _holds_bytes(column_type: Any) -> bool:
    from pyarrow import types

    if types.is_struct(column_type):
        return column_type.get_field_index("bytes") >= 0
    return types.is_binary(column_type) or types.is_large_binary(column_type)


def _choose(kind: str, candidates: list[str], columns: list[str]) -> str:
    if len(candidates) != 1:
        raise InputError(
            f"it is not clear which of the columns {', '.join(columns)} holds the {kind}s. Name it {kind!r}."
        )
    return candidates[0]
