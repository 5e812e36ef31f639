"""The labels that were given in the page: one table in the images' folder, which overrides all else there."""

import csv
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from ktgraph.data.listing import Listing
from ktgraph.data.names import TRAIN, composed
from ktgraph.data.readers.tables.cells import read_sheets
from ktgraph.data.sources import FileSource
from ktgraph.utils.errors import InputError, at
from ktgraph.utils.files import write_text
from ktgraph.utils.text import inert, live

NAME, COLUMNS = "ktgraph-labels.csv", ("path", "label")
NONE_OF_THESE = "(none of these)"
OTHERS = "*"  # as a path, it says that no folder or other table gives a label


class LabelFile:
    """A person may edit it, so each change reads it again, and keeps any columns of theirs."""

    def __init__(self, root: Path, encoding: str | None = None) -> None:
        self.path, self._encoding = root / NAME, encoding

    def read(self) -> dict[str, str]:
        """Labels by the images' names."""
        _, rows, (name, label) = self._table()
        found: dict[str, str] = {}
        for row in (row for row in rows if row[label] or row[name] == OTHERS):
            if found.setdefault(key(row[name]), row[label]) != row[label]:
                raise InputError(f"{self.path} gives {row[name]} two labels. Remove one of its lines.")
        return found

    def put(self, image: str, text: str | None) -> None:
        """None removes the image's line. The change is on the disk when this returns."""
        header, rows, (name, label) = self._table()
        old = next((row for row in rows if key(row[name]) == key(image)), [""] * len(header))
        rows = [row for row in rows if key(row[name]) != key(image)]
        if text is not None:
            old[name], old[label] = image, text
            rows.append(old)
        csv.writer(content := io.StringIO(), lineterminator="\n").writerows(
            map(inert, row) for row in (header, *rows)
        )
        write_text(self.path, "\ufeff" + content.getvalue())  # the mark tells Excel that it is UTF-8

    def _table(self) -> tuple[list[str], list[list[str]], tuple[int, int]]:
        """The header, the rows, and the places of our two columns."""
        if not self.path.exists():
            return list(COLUMNS), [], (0, 1)
        with at(str(self.path)):
            (sheet,) = read_sheets(
                self.path, self._encoding, lambda row: sum(c.lower() in COLUMNS for c in row)
            )
            lines = [list(map(live, cells)) for _, cells in sheet.rows if any(cells)] or [list(COLUMNS)]
            # Above the header, Excel may have put `sep=,`.
            start = next((n for n, row in enumerate(lines) if {*COLUMNS} <= {c.lower() for c in row}), None)
            if start is None:
                raise InputError("its first line must name the columns path and label.")
        header, *rows = lines[start:]
        name, label = map([each.lower() for each in header].index, COLUMNS)
        return header, [row + [""] * (len(header) - len(row)) for row in rows], (name, label)


def key(name: str) -> str:
    return composed(name.strip()).replace("\\", "/").removeprefix("./")


def relabelled(everything: Listing, own: Listing | None, labels: Mapping[str, str]) -> Listing:
    """`everything` has all of a folder's images, and `own` those that its layout labels. The rest are unlabelled."""
    said = {} if own is None or OTHERS in labels else dict(zip(own.names, range(len(own)), strict=True))
    given = [labels.get(key(name)) for name in everything.names] if labels else [None] * len(everything)
    rows = [row for row, label in enumerate(given) if label != NONE_OF_THESE]
    places = [said.get(everything.names[row]) for row in rows]
    own = own or everything
    notes = [note for note in own.notes if said and "are left out" not in note]
    if labels:
        found = sum(label is not None for label in given)
        notes.append(
            f"{NAME} labels {len(rows) - len(given) + found:,} images, and leaves out {len(given) - len(rows):,}."
        )
        if missing := len(labels.keys() - {OTHERS}) - found:
            notes.append(f"{missing:,} of its lines name no image in the folder.")
    (source,) = everything.sources
    assert isinstance(source, FileSource)
    return Listing(
        (FileSource(source.origin, [source.paths[row] for row in rows]),),
        [everything.names[row] for row in rows],
        [
            given[row] or (None if at is None else own.labels[at])
            for row, at in zip(rows, places, strict=True)
        ],
        np.array([TRAIN if at is None else own.parts[at] for at in places], np.int8),
        [None if at is None else own.groups[at] for at in places],
        own.class_order if said else (),
        tuple(notes),
    )
