"""Tables of images and their labels."""

import os
from functools import partial
from pathlib import Path

import numpy as np

from ktgraph.config.options import Reading
from ktgraph.data import finding
from ktgraph.data.listing import Listing, join
from ktgraph.data.names import PARTS, TRAIN, composed, parts_of, split_word
from ktgraph.data.readers.tables.cells import Sheet, read_sheets
from ktgraph.data.readers.tables.columns import Columns, NoLabels, likeness
from ktgraph.data.readers.tables.matching import Images, split_in
from ktgraph.data.sources import FileSource
from ktgraph.utils.errors import InputError, at
from ktgraph.utils.text import quoted


def read_file(path: Path, reading: Reading) -> Listing:
    return _read(Images(path.parent), [path], reading, alone=True)[0]


def read_files(root: Path, tables: list[str], images: list[str], reading: Reading) -> tuple[Listing, bool]:
    """The tables among a folder's images, and whether the column of labels was a mere guess."""
    listing, is_guess = _read(Images(root, images), [root / file for file in tables], reading, alone=False)
    if unlisted := sorted(set(map(composed, images)) - set(listing.names)):
        listing = listing.noting(
            f"{len(unlisted):,} images are in no table of labels and are left out, like {unlisted[0]}. "
            "To learn from them, give them as --unlabelled."
        )
    return listing, is_guess


def _read(images: Images, files: list[Path], reading: Reading, *, alone: bool) -> tuple[Listing, bool]:
    """Several tables or sheets join if each has images of its own. Those that hold no labels are passed over."""
    read: dict[str, tuple[Listing, bool]] = {}
    faults: dict[str, NoLabels] = {}
    for file in files:
        name = "" if alone else file.relative_to(images.root).as_posix()
        with at(name):
            sheets = read_sheets(file, reading.encoding, partial(likeness, reading=reading))
        by_name = split_word(file.name) if len(files) > 1 else None  # a lone `blood_test.csv` is no split
        for sheet in sheets:
            title = ", ".join(filter(None, (name, sheet.name and f"sheet {sheet.name}")))
            split = split_word(sheet.name) or by_name or split_in(name)
            with at(title):
                try:
                    read[title] = _list(sheet, file, split, images, reading)
                except NoLabels as error:
                    faults[title] = error
    if not read:
        title, fault = next(iter(faults.items()))
        raise NoLabels(f"{title}: {fault}" if title else str(fault))
    listing = join([each for each, _ in read.values()])
    if len(set(listing.names)) < sum(len(set(each.names)) for each, _ in read.values()):
        raise InputError(
            f"{quoted(read)} label some of the same images. Give one of them as the data, or leave the others "
            "out with --exclude."
        )
    passed = [
        f"{title} is not read: {fault}" for title, fault in faults.items() if not title.endswith(".txt")
    ]
    return listing.noting(*passed[:3]), any(is_guess for _, is_guess in read.values())


def _list(
    sheet: Sheet, file: Path, split: str | None, images: Images, reading: Reading
) -> tuple[Listing, bool]:
    """`split` is the one that the table's own name or folder gives."""
    columns = Columns(sheet.rows, reading, partial(images.has, folder=file.parent))
    values, groups, splits = columns.paths(), columns.groups(), columns.splits()
    labels = columns.labels() if reading.labelled else [None] * len(values)
    if not all(values):
        raise InputError(
            f"line {columns.lines[values.index('')]} has no path. Fill it in, or remove the line."
        )
    words = splits or [split or "train"] * len(values)
    paths = images.locate(values, file.parent, [PARTS.get(word, TRAIN) for word in words], labels)
    prefix = os.path.join(images.root, "").replace("\\", "/")  # noqa: PTH118
    names = [composed(path.replace("\\", "/").removeprefix(prefix).removeprefix("./")) for path in paths]

    if not (splits or split or reading.split_column or reading.literal):
        by_folder = {
            folder: split_in(f"{folder}/") or "train" for folder in {n.rpartition("/")[0] for n in names}
        }
        if len(parts := {PARTS[word] for word in by_folder.values()}) > 1 and TRAIN in parts:
            words = [by_folder[name.rpartition("/")[0]] for name in names]
            columns.guesses.append("splits by the images' folders (--split-column none)")
    kept = set(finding.kept(reading, images.root, names))
    rows = [row for row, name in enumerate(names) if name in kept]
    excluded = len(names) - len(rows)
    if not reading.literal:  # a table of boxes has a row for each object in an image
        rows = list({(names[row], labels[row], words[row], groups[row]): row for row in rows}.values())
    part_of = parts_of(PARTS.keys() & set(words))
    notes = [*sheet.notes, *columns.notes]
    if columns.guesses:
        notes.append(f"From {file.name}: {'; '.join(columns.guesses)}. The options in brackets change that.")
    if excluded:
        notes.append(f"--exclude leaves out {excluded:,} rows of {file.name}.")
    listing = Listing(
        (FileSource(f"{file} {sheet.name}", [paths[row] for row in rows]),),
        [names[row] for row in rows],
        [labels[row] if words[row] in PARTS else None for row in rows],
        np.array([part_of.get(words[row], TRAIN) for row in rows], np.int8),
        [groups[row] for row in rows],
    )
    return listing.noting(*notes), columns.label_is_guess
