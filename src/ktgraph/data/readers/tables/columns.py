"""Which column of a table holds the paths, the labels, the splits and the groups."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

from ktgraph.config.options import Reading
from ktgraph.data import finding
from ktgraph.data.names import (
    PARTS,
    TRAIN,
    UNLABELLED_NAMES,
    means_unlabelled,
    other_words,
    split_word,
    tidied,
)
from ktgraph.data.readers.tables.cells import FIRST_LINES, Row, Several
from ktgraph.utils.errors import InputError, one_of
from ktgraph.utils.text import quoted

# As `key` spells them, the likeliest first.
PATH_NAMES = (
    *("path", "filepath", "filepaths", "imagepath", "imgpath", "filename", "file", "imagename", "imagefile"),
    *("image", "images", "img", "fname", "photo", "imageid", "imgid", "id", "name"),
)
LABEL_NAMES = (
    *("label", "labels", "labelname", "class", "classname", "classlabel", "classes", "category", "target"),
    *("classid", "categoryid", "labelid"),
)
SPLIT_NAMES = ("split", "set", "subset", "partition", "dataset", "usage", "phase")
NO_COLUMN = "none"
YES, NO = ("1", "1.0", "true", "yes"), ("0", "0.0", "false", "no", "")
NO_CLASS = "none"  # of a row that says no in the column of every class
SAMPLED = 50
FEW_ROWS = 8  # in a longer table, a column whose values all differ holds captions or ids


class NoLabels(InputError):
    """The table does not say which image has which label. Beside a folder's images, it may be about something else."""


def key(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())


def likeness(cells: list[str], reading: Reading) -> int:
    """How much a row looks like a header: a point for a heading of paths, and one for a heading of labels."""
    keys = set(map(key, cells))
    wanted = ((reading.path_column, PATH_NAMES), (reading.label_column, LABEL_NAMES))
    points = sum(not keys.isdisjoint([key(given)] if given else usual) for given, usual in wanted)
    has_image = any(cell.lower().endswith(finding.SUFFIXES) for cell in cells)
    return 0 if has_image or (reading.labelled and sum(map(bool, cells)) < 2) else points


class Columns:
    """`is_file` says whether a value names an image. Without a header, the columns are called 1, 2, …"""

    def __init__(self, rows: list[Row], reading: Reading, is_file: Callable[[str], bool]) -> None:
        self._reading, self._is_file = reading, is_file
        self.headings, body = self._below_header([row for row in rows if any(row[1])])
        if not body:
            raise NoLabels("there are no rows below the header.")
        self.lines = [line for line, _ in body]
        width = len(self.headings)
        for line, cells in body:
            if any(cells[width:]):
                raise InputError(
                    f"line {line} has more cells than the header. Put quotes around such a value."
                )
        self._values = list(
            zip(*(cells[:width] + [""] * (width - len(cells)) for _, cells in body), strict=True)
        )
        self._free = [place for place in range(width) if any(self._values[place])]
        self.guesses: list[str] = []
        self.notes: list[str] = []
        self.label_is_guess = False

    def paths(self) -> Sequence[str]:
        place = self._named("path", self._reading.path_column)
        if place is None:
            by_name = sorted(self._free, key=lambda each: _rank(self.headings[each], PATH_NAMES))
            place = next(filter(self._names_files, by_name), None)
            if place is None:
                raise NoLabels(
                    f"none of the columns {quoted(self.headings)} names image files that lie beside or below the "
                    "table. Name the column of paths with --path-column."
                )
            self.guesses.append(f"paths in the column {self.headings[place]!r} (--path-column)")
        return self._take(place)

    def groups(self) -> Sequence[str | None]:
        place = self._named("group", self._reading.group_column)
        return (
            [None] * len(self.lines)
            if place is None
            else _each(self._take(place), lambda v: tidied(v) or None)
        )

    def splits(self) -> Sequence[str] | None:
        """For each row a word of PARTS, or `unlabelled`."""
        place = self._named("split", self._reading.split_column)
        if place is None and not (self._reading.split_column or self._reading.literal):
            place = next(filter(self._holds_splits, self._free), None)
            if place is not None:
                self.guesses.append(f"splits in the column {self.headings[place]!r} (--split-column)")
            elif odd := [
                self.headings[each] for each in self._free if key(self.headings[each]) in SPLIT_NAMES
            ]:
                self.notes.append(
                    f"{odd[0]!r} is not read as the split, as it does not say train, val or test."
                )
        if place is None:
            return None
        values = self._take(place)
        if flag := self._flag(place):
            other = "test" if PARTS[flag] == TRAIN else "train"
            return _each(values, lambda value: flag if value.lower() in YES else other)

        def split(value: str) -> str:
            word = UNLABELLED_NAMES[0] if means_unlabelled(value) else split_word(value or "train")
            where = f"line {self.lines[values.index(value)]}, split"
            return word or one_of(where, value.lower(), [*PARTS, *UNLABELLED_NAMES])

        return _each(values, split)

    def labels(self) -> Sequence[str | None]:
        """Ask for them last: they are found among the columns that are left."""
        place = self._named("label", self._reading.label_column)
        if place is None:
            free = [each for each in self._free if self.headings[each]]  # pandas leaves its index unnamed
            binary = list(filter(self._is_binary, free))
            usual = [each for each in free if key(self.headings[each]) in LABEL_NAMES]
            distinct = {each: len(set(self._values[each])) for each in free}
            few = [each for each in free if 1 < distinct[each] <= max(2, len(self.lines) / 2)]
            named = [each for each in few if each not in binary]
            ticked = [
                each for each in binary if any(value.lower() in YES for value in set(self._values[each]))
            ]
            is_one_hot = set(usual) <= set(binary) and self._is_one_hot(binary)
            if len(binary) > 1 and (is_one_hot or not (usual or named or len(ticked) == 1)):
                return self._from_one_hot(binary)
            repeating = [each for each in free if distinct[each] < max(len(self.lines), FEW_ROWS)]
            usual.sort(key=lambda each: _rank(self.headings[each], LABEL_NAMES))
            candidates = usual[:1] or (named if len(binary) > 1 else []) or few or repeating
            if len(candidates) != 1:
                raise NoLabels(
                    f"it is not clear which of the columns {quoted(self.headings)} holds the labels. "
                    "Name it with --label-column."
                )
            place, self.label_is_guess = candidates[0], not usual
            self.guesses.append(f"labels in the column {self.headings[place]!r} (--label-column)")
        for line, value in zip(self.lines, values := self._take(place), strict=True):
            if isinstance(value, Several):
                raise InputError(
                    f"line {line} has several labels, {value}, and ktgraph gives each image one class."
                )
        return _each(values, lambda value: tidied(value) or None)

    def _below_header(self, rows: list[Row]) -> tuple[list[str], list[Row]]:
        first = [cells for _, cells in rows[:FIRST_LINES]]
        if not first:
            raise NoLabels("the table is empty.")
        start = max(range(len(first)), key=lambda place: likeness(first[place], self._reading))
        if not likeness(first[start], self._reading):  # then it is the row above the first image, if any
            rows_of_images = (place for place, cells in enumerate(first) if any(map(self._is_file, cells)))
            start = next(rows_of_images, 1) - 1
            width = Counter(map(len, first[start + 1 :] or first)).most_common(1)[0][0]
            if start < 0 or sum(map(bool, first[start])) < min(width, 2):
                return [str(number + 1) for number in range(width)], rows[start + 1 :]
        header, again = first[start], list(map(str.lower, first[start]))
        return header, [row for row in rows[start + 1 :] if list(map(str.lower, row[1])) != again]

    def _named(self, role: str, given: str | None) -> int | None:
        places = [place for place, heading in enumerate(self.headings) if key(heading) == key(given or role)]
        if len(places) > 1:
            raise InputError(f"the header has two columns named {given or role}. Rename one.")
        if given and not places and not (given == NO_COLUMN and role in ("split", "group")):
            raise NoLabels(
                f"--{role}-column: {given!r} is not one of the columns {quoted(self.headings, 20)}."
            )
        reading = self._reading
        taken = (reading.path_column, reading.label_column, reading.split_column, reading.group_column)
        return places[0] if places and (given or role not in map(key, filter(None, taken))) else None

    def _take(self, place: int) -> Sequence[str]:
        self._free = [each for each in self._free if each != place]
        for line, value in zip(self.lines, self._values[place], strict=True):
            if "\n" in value:
                raise InputError(
                    f"the row that ends on line {line} has a line break in a value. Check its quotes."
                )
        return self._values[place]

    def _names_files(self, place: int) -> bool:
        """The labels 0 and 1 may be the names of two files as well, so the values must mostly differ."""
        sample = self._values[place][:: max(1, len(self.lines) // SAMPLED)]
        files = list(filter(self._is_file, set(sample)))
        has_suffixes = all(file.lower().endswith(finding.SUFFIXES) for file in files)
        return 2 * len(files) > len(set(sample) if has_suffixes else sample)

    def _is_binary(self, place: int) -> bool:
        return {value.lower() for value in set(self._values[place])} <= {*YES, *NO}

    def _holds_splits(self, place: int) -> bool:
        heading, values = key(self.headings[place]), set(self._values[place]) - {""}
        if heading in LABEL_NAMES or heading == key(self._reading.label_column or "label"):
            return False
        if heading in SPLIT_NAMES:
            return any(map(split_word, values))
        all_are_splits = all(split_word(value) and not other_words(value) for value in values)
        return bool(self._flag(place)) or (len(self._free) > 1 and all_are_splits)

    def _flag(self, place: int) -> str | None:
        """The split that a column like fastai's `is_valid` marks. A plain `test` could also be a class."""
        heading = key(self.headings[place])
        has_labels = any(key(each) in LABEL_NAMES for each in self.headings) or self._reading.label_column
        is_flag = heading.startswith("is") or (has_labels and heading != "valid")
        return split_word(heading.removeprefix("is")) if is_flag and self._is_binary(place) else None

    def _hot(self, places: list[int]) -> list[list[str]]:
        names = [tidied(self.headings[place]) for place in places]
        rows = zip(*(self._values[place] for place in places), strict=True)
        return [[name for name, cell in zip(names, row, strict=True) if cell.lower() in YES] for row in rows]

    def _is_one_hot(self, places: list[int]) -> bool:
        return all(len(names) == 1 for names in self._hot(places))

    def _from_one_hot(self, places: list[int]) -> list[str | None]:
        hot = self._hot(places)
        for line, names in zip(self.lines, hot, strict=True):
            if len(names) > 1:
                raise NoLabels(
                    f"line {line} has several labels, {quoted(names)}, and ktgraph gives each image one class. "
                    "To learn one of these columns as yes or no, name it with --label-column."
                )
        self.guesses.append("labels in a column for each class (--label-column)")
        filled = map(any, zip(*(self._values[place] for place in places), strict=True))
        labels = [
            names[0] if names else NO_CLASS if said else None for names, said in zip(hot, filled, strict=True)
        ]
        if NO_CLASS in labels and [] in hot:
            self.notes.append(
                f"Rows with 0 for every class are the class {NO_CLASS!r}. If they are unlabelled, empty those cells."
            )
        return labels


def _rank(heading: str, names: Sequence[str]) -> int:
    return names.index(key(heading)) if key(heading) in names else len(names) + (not heading)


def _each(values: Sequence[str], convert: Callable[[str], str | None]) -> list:
    converted = {value: convert(value) for value in dict.fromkeys(values)}
    return [converted[value] for value in values]
