"""The rows of a label file, as text: CSV and its relatives, workbooks and JSON lines."""

import codecs
import csv
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from ktgraph.data import finding
from ktgraph.data.names import decode_text
from ktgraph.utils.errors import InputError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", *WORKBOOKS)
SEPARATORS = ",;\t| "
FIRST_LINES = 60  # the header is among them
IMAGE_AND_REST = re.compile(rf"(.+?(?:{'|'.join(map(re.escape, finding.SUFFIXES))}))\s+(.*)", re.IGNORECASE)

Row = tuple[int, list[str]]  # a line's number, and its cells


class Sheet(NamedTuple):
    name: str  # in a workbook with several
    rows: list[Row]
    notes: tuple[str, ...] = ()


class Several(str):
    """A cell that held a list of values."""


def read_sheets(path: Path, encoding: str | None, likeness: Callable[[list[str]], int]) -> list[Sheet]:
    """`likeness` says how much a row looks like a header, which shows the separator."""
    suffix = path.suffix.lower()
    if suffix in WORKBOOKS:
        return _workbook(path)
    if suffix == ".parquet":
        import pyarrow.parquet

        return [Sheet("", _records(list(enumerate(pyarrow.parquet.read_table(path).to_pylist(), 1))))]
    text, used = decode_text(path.read_bytes() or b"\n", encoding)
    if encoding and not used.startswith("utf") and codecs.lookup(used) != codecs.lookup(encoding):
        raise InputError(f"--encoding: the file is not in {encoding}.")
    if "\0" in text:
        raise InputError(
            "it holds zero bytes. If it is UTF-16 with no byte-order mark, add --encoding utf-16-le."
        )
    guess = f"{path.name} is not UTF-8, and is read as {used}. If names look wrong, give --encoding, such as cp932."
    notes = (guess,) * (not encoding and not used.startswith("utf"))
    if suffix == ".jsonl":
        return [Sheet("", _records(list(_objects(text))), notes)]

    def merit(separator: str) -> tuple[int, int]:
        rows = [cells for _, cells in islice(_rows(text, separator), FIRST_LINES)]
        widths = Counter(len(cells) for cells in rows if len(cells) > 1)
        # A space stands in many a value, so it separates only where nothing else does.
        agreeing = max(widths.values(), default=0)
        return max(map(likeness, rows), default=0), agreeing // 2 if separator == " " else agreeing

    return [Sheet("", list(_rows(text, max(SEPARATORS, key=merit))), notes)]


def _rows(text: str, separator: str) -> Iterator[Row]:
    lines = io.StringIO(text, newline=None)
    if separator == " ":  # a file's name may hold spaces, and so may the label after it
        for number, line in enumerate(map(str.strip, lines), 1):
            found = IMAGE_AND_REST.fullmatch(line)
            is_name = line.lower().endswith(finding.SUFFIXES)
            yield number, list(found.groups()) if found else [line] if is_name else line.split(None, 1)
        return
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for cells in reader:
            yield reader.line_num, [cell.strip() for cell in cells]
    except csv.Error as error:
        raise InputError(f"line {reader.line_num}: {error}. Check the quotation marks above it.") from None


def _workbook(path: Path) -> list[Sheet]:
    from python_calamine import CalamineError, load_workbook

    def cells(name: str) -> list[list[Any]]:
        """A cell that is merged down a column holds for each of its rows."""
        sheet = book.get_sheet_by_name(name, load_merged_cells=merges)
        rows = sheet.to_python(skip_empty_area=False)
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if merges else ():
            for row in rows[top + 1 : bottom + 1]:
                row[left : left + 1] = rows[top][left : left + 1]
        return rows

    merges = path.suffix.lower() != ".ods"  # for which the library cannot list them
    try:
        with load_workbook(path) as book:
            sheets = {name: cells(name) for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"the workbook cannot be read: {error}.") from None
    filled = {name: rows for name, rows in sheets.items() if rows} or {"": []}
    return [
        Sheet(name * (len(filled) > 1), [(line, list(map(_text, row))) for line, row in enumerate(rows, 1)])
        for name, rows in filled.items()
    ]


def _objects(text: str) -> Iterator[tuple[int, dict[str, Any]]]:
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        try:
            if line.strip():
                yield number, {**json.loads(line)}
        except (ValueError, TypeError, RecursionError):
            raise InputError(f"line {number} is not a JSON object.") from None


def _records(records: list[tuple[int, dict[str, Any]]]) -> list[Row]:
    header = list(dict.fromkeys(key for _, record in records for key in record))
    return [(0, header), *((line, [_text(record.get(key)) for key in header]) for line, record in records)]


def _text(value: Any) -> str:
    if isinstance(value, list):
        return Several(value) if len(value) > 1 else _text(next(iter(value), None))
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()
