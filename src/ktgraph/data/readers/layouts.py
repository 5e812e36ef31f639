"""What a folder holds: parquet or IDX files, images with a label file, or folders of classes."""

import re
from contextlib import suppress
from pathlib import Path

from ktgraph.config.options import Reading
from ktgraph.data import finding
from ktgraph.data.listing import Listing
from ktgraph.data.names import are_batches
from ktgraph.data.readers import archive, folders, idx, label_file, masks, parquet
from ktgraph.data.readers.tables import cells, table
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import quoted

FORMS = (
    "a folder of class folders, of parquet or of IDX files; a CSV, Excel or npz file; an archive; digits; "
    "or hf:OWNER/NAME"
)
ILLUSTRATIONS = 100  # a downloaded data set may come with a few pictures beside its files
MOST_TABLES = 20  # in one folder; more are notes on single images
# As Hugging Face and Roboflow name a folder's own table.
COMPANION = re.compile(r"(?i)(^|/)(metadata\.(csv|jsonl|parquet)|_classes\.csv)$")
OTHER_SUFFIXES = (*cells.SUFFIXES, *parquet.SUFFIXES, *idx.SUFFIXES, *archive.SUFFIXES)


def read(root: Path, reading: Reading) -> Listing:
    images: list[str] = []
    others: list[str] = []
    for folder, files in finding.walk(str(root), (*finding.SUFFIXES, *OTHER_SUFFIXES), reading.apart):
        rest = {file for file in files if file.lower().endswith(OTHER_SUFFIXES)}
        images += [folder + file for file in files if file not in rest]
        crowded = sum(file.lower().endswith(cells.SUFFIXES) for file in rest) > MOST_TABLES
        others += [folder + file for file in sorted(rest) if not (crowded and file.lower().endswith(".txt"))]
    listed = len(images) + len(others)
    images, others = finding.kept(reading, root, images), finding.kept(reading, root, others)
    notes = [f"--exclude leaves out {listed - len(images) - len(others):,} files."] * bool(reading.exclude)

    if len(images) < ILLUSTRATIONS:
        for reader in (parquet, idx):
            files = [f for f in others if f.lower().endswith(reader.SUFFIXES) and not COMPANION.search(f)]
            if files and (not images or any(map(parquet.split_of, files))):
                return reader.read(root, files, reading).noting(*notes)
    if not images:
        packed = [file for file in others if file.lower().endswith(archive.SUFFIXES)]
        advice = f"Unpack {quoted(packed, 3)}, or give one as the data" if packed else f"Give {FORMS}"
        raise InputError(" ".join([f"the folder holds no images. {advice}.", *notes]))
    if not reading.literal and (found := masks.find(root, images)):
        images = [image for image in images if image not in found]
        notes.append(
            f"{len(found):,} images are masks of the photos with the same names, like {min(found)}, and are left "
            "out. If they are images to learn from, add --literal."
        )
    tables = [f for f in others if f.lower().endswith(cells.SUFFIXES) or COMPANION.search(f)]
    ours = [file for file in tables if Path(file).name == label_file.NAME]
    for inner in (file.removesuffix(label_file.NAME) for file in ours):
        if inner and all(image.startswith(inner) for image in images):  # as an archive wraps it
            return read(root / inner, reading)
    notes += [f"{file} is not read. Give its folder as the data." for file in ours if file != label_file.NAME]
    tables = [file for file in tables if file not in ours]
    if reading.labelled and not (reading.is_pile or label_file.NAME in ours):
        return _labelled(root, images, tables, reading).noting(*notes)
    labels = label_file.LabelFile(root, reading.encoding).read() if label_file.NAME in ours else {}
    everything, own = folders.read_flat(root, images), None
    if not reading.labelled:
        labels = {name: each for name, each in labels.items() if each == label_file.NONE_OF_THESE}
        return (label_file.relabelled(everything, None, labels) if labels else everything).noting(*notes)
    # Where folders give no labels, they still give the splits.
    with suppress(InputError if label_file.OTHERS in labels else table.NoLabels):
        own = _labelled(root, images, tables, reading)
    return label_file.relabelled(everything, own, labels).noting(*notes)


def _labelled(root: Path, images: list[str], tables: list[str], reading: Reading) -> Listing:
    """The labels come from the folders' names, unless those say nothing or a table is plainly meant."""
    tables = [file for file in tables if not re.search("submission|readme|licen[cs]e", file, re.IGNORECASE)]
    companions = list(filter(COMPANION.search, tables))
    if tables and (reading.label_column or reading.path_column):
        return table.read_files(root, companions or tables, images, reading)[0]
    if reading.class_depth or not tables:
        return folders.read(root, images, reading)

    try:
        by_folders: Listing | InputError = folders.read(root, images, reading)
    except InputError as error:
        by_folders = error
    classes = by_folders.classes if isinstance(by_folders, Listing) else ()
    has_classes = len(classes) > 1 or bool(set(classes) & set(reading.known_classes))
    in_batches = are_batches(classes)
    if (
        isinstance(by_folders, Listing)
        and has_classes
        and (reading.literal or not (companions or in_batches))
    ):
        near = [file for file in tables if file.count("/") < 2 and not file.lower().endswith(".txt")]
        advice = f"The classes are the folders' names, and do not come from {quoted(near, 3)}."
        return by_folders.noting(
            *[f"{advice} To read labels from a table, give it as the data."] * bool(near)
        )
    try:
        by_table, is_guess = table.read_files(root, companions or tables, images, reading)
    except table.NoLabels as error:
        if isinstance(by_folders, InputError):
            raise by_folders from None
        if not has_classes:
            raise
        return by_folders.noting(f"The classes are the folders' names, as {error}")
    if not has_classes:
        return by_table
    if isinstance(by_folders, Listing) and is_guess and not in_batches:
        return by_folders.noting(
            f"The classes are the folders' names. To take them from {companions[0]}, give --label-column."
        )
    return by_table.noting(
        f"The labels come from {(companions or tables)[0]}. To take the folders' names instead, add --class-depth 1."
    )
