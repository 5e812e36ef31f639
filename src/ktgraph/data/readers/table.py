"""A CSV file of paths and labels, as a spreadsheet saves it."""

import csv
import io
import os
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np

from ktgraph.data.finding import composed
from ktgraph.data.listing import PARTS, TRAIN, UNLABELLED_NAMES, Listing
from ktgraph.data.sources import FileSource
from ktgraph.errors import InputError, one_of

COLUMNS = ("path", "label", "split", "group")
SEPARATORS = ",;\t|"
TITLE_LINES = 50


def read(path: Path, *, labelled: bool) -> Listing:
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise InputError('the file is not UTF-8 text. Save it as "CSV UTF-8".') from None
    paths: list[str] = []
    names: list[str] = []
    labels: list[str | None] = []
    parts: list[int] = []
    groups: list[str | None] = []
    folder, prefix = str(path.parent), f"{path.parent.as_posix()}/"
    for line, row in _records(text, COLUMNS[:2] if labelled else COLUMNS[:1]):
        file, label, split, group = (row.get(column, "") for column in COLUMNS)
        if not file:
            raise InputError(f"line {line} has no path. Fill it in, or remove the line.")
        split = one_of(f"line {line}, split", split.lower() or "train", [*PARTS, *UNLABELLED_NAMES])
        file = file.replace("\\", "/")
        paths.append(_as_on_disk(os.path.join(folder, file)))  # noqa: PTH118
        names.append(composed(file.removeprefix(prefix).removeprefix("./")))
        labels.append(_tidied(label) if split in PARTS else None)
        parts.append(PARTS.get(split, TRAIN))
        groups.append(_tidied(group))
    if not paths:
        raise InputError("there are no rows below the header.")
    source = FileSource(str(path), paths)
    return Listing((source,), names, labels, np.array(parts, np.int8), groups, notes=_lookalikes(labels))


def _tidied(cell: str) -> str | None:
    """One spelling for text that looks the same, such as with a non-breaking space."""
    return composed(" ".join(cell.split())) or None


def _as_on_disk(file: str) -> str:
    """Accented names change their spelling on the way from macOS, in the table or on the disk."""
    if file.isascii():
        return file
    spellings = (file, composed(file), unicodedata.normalize("NFD", file))
    return next(filter(os.path.exists, spellings), file)


def _records(text: str, required: tuple[str, ...]) -> Iterator[tuple[int, dict[str, str]]]:
    """The filled rows below the header, by line number. The header shows which separator is in use."""
    for separator in SEPARATORS:
        rows = _rows(text, separator)
        for _, cells in islice(rows, TITLE_LINES):
            header = [cell.lower() for cell in cells]
            if all(column in header for column in required):
                return _below(header, rows, separator)
    first = text.strip().partition("\n")[0][:100]
    raise InputError(
        f"no header row has the column{'s' * (len(required) > 1)} {' and '.join(required)}. "
        f"The file starts with {first!r}."
    )


def _rows(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}. Check the quotation marks above it.") from None


def _below(
    header: list[str], rows: Iterator[tuple[int, list[str]]], separator: str
) -> Iterator[tuple[int, dict[str, str]]]:
    for column in COLUMNS:
        if header.count(column) > 1:
            raise InputError(f"the header has two columns named {column}. Rename one.")
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"line {line} has more cells than the header. Put quotes around a value with {separator!r}."
            )
        row = {column: cell for column, cell in zip(header, cells, strict=False) if column in COLUMNS}
        if any("\n" in cell for cell in row.values()):
            raise InputError(
                f"the row that ends on line {line} has a line break in a value. Check its quotes."
            )
        if any(row.values()) and any(cell.lower() != column for column, cell in row.items()):
            yield line, row


def _lookalikes(labels: list[str | None]) -> tuple[str, ...]:
    spellings: dict[str, list[str]] = {}
    for name in sorted(filter(None, set(labels))):
        spellings.setdefault(name.casefold(), []).append(name)
    return tuple(
        f"{names[0]!r} and {names[1]!r} are read as two classes. If they are one, spell them alike."
        for names in spellings.values()
        if len(names) > 1
    )[:3]
