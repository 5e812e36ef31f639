"""The labels that were given in the page: one table in the images' folder, which overrides all else there."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ktgraph.data.listing import Listing
from ktgraph.data.names import class_key, composed
from ktgraph.data.readers.tables.cells import read_sheets
from ktgraph.data.readers.tables.matching import part_in
from ktgraph.data.sources import FileSource
from ktgraph.utils.errors import InputError, at
from ktgraph.utils.files import write_text
from ktgraph.utils.text import inert, live, plural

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
            text = NONE_OF_THESE if class_key(row[label]) == NONE_OF_THESE else live(row[label])
            if found.setdefault(key(live(row[name])), text) != text:
                raise InputError(f"{self.path} gives {row[name]} two labels. Remove one of its lines.")
        return found

    def put(self, image: str, text: str | None) -> None:
        """None removes the image's label. The change is on the disk when this returns."""
        header, rows, (name, label) = self._table()
        own = [row for row in rows if key(live(row[name])) == key(image)]
        if not own:
            rows += (own := [[""] * len(header)])
        for row in own:
            row[name], row[label] = "", inert(text or "")
            row[name] = inert(image) if text is not None or any(row) else ""
        csv.writer(content := io.StringIO(), lineterminator="\n").writerows(filter(any, [header, *rows]))
        write_text(self.path, "\ufeff" + content.getvalue())  # the mark tells Excel that it is UTF-8

    def _table(self) -> tuple[list[str], list[list[str]], tuple[int, int]]:
        """The header, the rows, and the places of our two columns."""
        lines = []
        with at(str(self.path)):
            if self.path.exists():
                (sheet,) = read_sheets(
                    self.path, self._encoding, lambda row: sum(c.lower() in COLUMNS for c in row)
                )
                lines = [cells for _, cells in sheet.rows if any(cells) and cells[0] != "sep="]
            header, *rows = lines or [list(COLUMNS)]
            if not {*COLUMNS} <= {*(titles := [each.lower() for each in header])}:
                raise InputError("its first line must name the columns path and label.")
        name, label = map(titles.index, COLUMNS)
        return header, [row + [""] * (len(header) - len(row)) for row in rows], (name, label)


def key(name: str) -> str:
    return composed(name.strip()).replace("\\", "/").removeprefix("./")


def relabelled(everything: Listing, own: Listing | None, labels: Mapping[str, str]) -> Listing:
    """`own` is what the folder's layout gives. The rest of `everything` joins it, as unlabelled images."""
    own, known = own or everything, set((own or everything).names)
    rest = [row for row, name in enumerate(everything.names) if name not in known]
    names = [*own.names, *(everything.names[row] for row in rest)]
    paths = [*own.paths(np.arange(len(own))), *everything.paths(np.array(rest, np.int64))]
    parts = np.array([*own.parts, *(part_in(everything.names[row]) for row in rest)], np.int8)
    before = [*(own.labels if OTHERS not in labels else [None] * len(own)), *[None] * len(rest)]
    given, groups = [labels.get(key(name)) for name in names], [*own.groups, *[None] * len(rest)]
    rows = [row for row, label in enumerate(given) if label != NONE_OF_THESE]
    notes = [note for note in own.notes if OTHERS not in labels and "are left out" not in note]
    if rest and own.classes:
        notes.append(
            f"{len(rest):,} images are in no class, like {names[len(own)]}, and are read as unlabelled."
        )
    if labels:
        found, rejected = sum(map(bool, given)), len(given) - len(rows)
        notes.append(f"{NAME} labels {plural(found - rejected, 'image')}, and leaves out {rejected:,}.")
        if missing := len(labels.keys() - {OTHERS, *map(key, names)}):
            notes.append(f"{missing:,} of its lines name no image in the folder.")
    source = everything.sources[0]
    assert isinstance(source, FileSource)
    return Listing(
        (FileSource(source.origin, [paths[row] for row in rows]),),
        [names[row] for row in rows],
        [given[row] or before[row] for row in rows],
        parts[rows],
        [groups[row] for row in rows],
        own.class_order,
        tuple(notes),
    )


def has_answer(files: Sequence[Path]) -> list[bool]:
    """Whether a label file in a folder above each one labels it, or leaves it out."""
    files = [file.absolute() for file in files]
    folders = {above for folder in {file.parent for file in files} for above in (folder, *folder.parents)}
    answered = {key(str(folder / name)) for folder in folders for name in LabelFile(folder).read()}
    return [key(str(file)) in answered for file in files]
