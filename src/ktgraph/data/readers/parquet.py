"""Parquet files in the Hugging Face layout."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ktgraph.config.options import Reading
from ktgraph.data.images.cache import load_arrays, save_arrays, stamp
from ktgraph.data.listing import Listing
from ktgraph.data.names import PARTS, TRAIN, UNLABELLED_NAMES, parts_of
from ktgraph.data.readers.labels import join_splits, list_rows
from ktgraph.data.readers.tables.columns import NO_COLUMN
from ktgraph.data.sources import Failures, Source
from ktgraph.utils.errors import InputError, at, one_of
from ktgraph.utils.hashing import Hashes, Indices, as_hashes, hash_bytes
from ktgraph.utils.text import quoted

SUFFIXES = (".parquet",)
IMAGE_COLUMNS = ("image", "img")
LABEL_COLUMNS = ("label", "labels", "fine_label")
MORE_TRAINING = "extra"  # as in SVHN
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

    def sample(self, rows: Indices) -> Iterator[bytes]:
        return self.originals(np.arange(len(rows)))  # rows further on would mean reading the whole file


def read_file(path: Path, reading: Reading) -> Listing:
    return read(path.parent, [path.name], reading)


def read(root: Path, files: list[str], reading: Reading) -> Listing:
    splits = {file: split_of(file) for file in files}
    named = {file: split for file, split in splits.items() if split is not None}
    if len(sets := sorted({set_of(file) for file in named})) > 1:
        raise InputError(f"there are several data sets here: {', '.join(sets)}. Name the folder of one.")
    if reading.labelled and named and len(named) < len(files):
        odd = next(file for file in files if file not in named)
        raise InputError(
            f"{odd} names no split. Start its name with train, val, test or unlabelled, or leave it out with "
            "--exclude."
        )
    parts, listings = parts_of(PARTS.keys() & set(named.values())), []
    for file, split in splits.items():
        with at(file):
            own = replace(reading, labelled=reading.labelled and split not in UNLABELLED_NAMES)
            listings.append(_list_file(root, file, parts.get(split or ""), own))
    notes = []
    if partial := sorted(
        {name for file in files for name in (root / file).parts[-2:-1] if "partial-" in name}
    ):
        notes.append(
            f"The Hub converted only the first part of this data set ({quoted(partial)}), so images and even "
            "classes may be missing. For all of it, download the original files and give their folder."
        )
    if MORE_TRAINING in named.values():
        notes.append(
            f"The split {MORE_TRAINING!r} trains too. To leave it out, add --exclude '*{MORE_TRAINING}*'."
        )
    return join_splits(listings).noting(*notes)


def split_of(file: str) -> str | None:
    """The split that a file's name or else its folder names."""
    for name in file.lower().split("/")[:-3:-1]:
        for word in re.split("[^a-z]+", name):
            if word in (*PARTS, *UNLABELLED_NAMES):
                return word
    return MORE_TRAINING if re.search(rf"(?i)(^|[/-]){MORE_TRAINING}([-_.][^/]*|/[^/]*)?$", file) else None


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


def _list_file(root: Path, name: str, part: int | None, reading: Reading) -> Listing:
    """Where the file's name gives no `part`, a column may."""
    with _opened(root / name) as file:
        schema = file.schema_arrow
        about = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
        features = about.get("info", {}).get("features", {})
        images = [field.name for field in schema if _holds_bytes(field.type)]
        usual = [name for name in IMAGE_COLUMNS if name in images]
        image = _choose("path", reading.path_column, usual[:1] or images, schema.names)
        if image not in images:
            raise InputError(f"--path-column: {image!r} holds no images.")
        label, class_names = None, ()
        if reading.labelled:
            classes = {name: found for name in schema.names if (found := _class_names(features.get(name)))}
            usual = [name for name in LABEL_COLUMNS if name in schema.names]
            label = _choose("label", reading.label_column, usual[:1] or list(classes), schema.names)
            class_names = classes.get(label, ())
        group = _optional("group", reading.group_column, schema.names)
        takes_splits = reading.labelled and (reading.split_column or (part is None and not reading.literal))
        split = _optional("split", reading.split_column, schema.names) if takes_splits else None
        columns = file.read(list({label, group, split} - {None})).to_pydict()
        source = ParquetSource(root / name, image, file.metadata.num_rows)
    shard = name.removeprefix(f"{set_of(name)}/").removesuffix(".parquet").partition("-of-")[0]
    labels = label and [_single(value, label, row) for row, value in enumerate(columns[label])]
    listing = list_rows(source, shard, part or TRAIN, labels, columns.get(group), class_names)
    if not split:
        return listing
    words = [str(value or "train").lower() for value in columns[split]]
    parts = parts_of(one_of(f"the column {split!r}", word, PARTS) for word in sorted(set(words)))
    return replace(listing, parts=np.array([parts[word] for word in words], np.int8))


def _class_names(feature: Any) -> Any:
    """Of a column of classes, or of lists of them."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    return isinstance(feature, dict) and (feature.get("names") or _class_names(feature.get("feature")))


def _single(value: Any, column: str, row: int) -> Any:
    if not isinstance(value, list | dict):
        return value
    if len(value) > 1 or isinstance(value, dict):
        raise InputError(
            f"the column {column!r} has a list of labels for each image, like {value} in row {row}, and ktgraph "
            "gives each image one class. Name a column with one label in each row as --label-column."
        )
    return _single(next(iter(value), None), column, row)


def _holds_bytes(column_type: Any) -> bool:
    from pyarrow import types

    if types.is_struct(column_type):
        return column_type.get_field_index("bytes") >= 0
    return types.is_binary(column_type) or types.is_large_binary(column_type)


def _choose(role: str, given: str | None, candidates: list[str], columns: list[str]) -> str:
    if given:
        return one_of(f"--{role}-column", given, columns)
    if len(candidates) != 1:
        held = "images" if role == "path" else "labels"
        raise InputError(
            f"it is not clear which of the columns {', '.join(columns)} holds the {held}. "
            f"Name it with --{role}-column."
        )
    return candidates[0]


def _optional(role: str, given: str | None, columns: list[str]) -> str | None:
    if given == NO_COLUMN or not (given or role in columns):
        return None
    return _choose(role, given, [role], columns)
