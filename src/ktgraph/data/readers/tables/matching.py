"""The files that a table's rows mean: by their paths, or else by names and ids that leave something out."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ktgraph.data import finding
from ktgraph.data.names import PARTS, TRAIN, composed, other_words, split_word
from ktgraph.utils.errors import InputError

SAMPLED = 50


class Images:
    """The images below a folder. They are listed only if some table needs it."""

    def __init__(self, root: Path, listed: list[str] | None = None) -> None:
        self.root, self._listed = root, listed

    def has(self, value: str, folder: Path) -> bool:
        is_name = bool(value) and "\0" not in value
        return is_name and (os.path.isfile(_direct(value, folder)) or bool(self._candidates(value)))  # noqa: PTH113

    def locate(
        self, values: Sequence[str], folder: Path, parts: Sequence[int], labels: Sequence[str | None]
    ) -> list[str]:
        """A path for each value, whether or not there is such a file. `folder` is the table's."""
        paths = [_direct(value, folder) for value in values]
        sample = paths[:: max(1, len(paths) // SAMPLED)]
        if 2 * sum(map(os.path.isfile, sample)) > len(sample):
            return paths
        found = [self._candidates(value, label) for value, label in zip(values, labels, strict=True)]
        if any(len({part_in(name) for name in names}) > 1 for names in found):  # each split has its own 1.jpg
            found = [
                [n for n in names if part_in(n) == part] for names, part in zip(found, parts, strict=True)
            ]
        for row, (value, names) in enumerate(zip(values, found, strict=True)):
            as_written = [name for name in names if f"/{name}".endswith(f"/{value}")]
            if len(names := as_written or names) > 1:
                raise InputError(
                    f"{value!r} could be {names[0]} or {names[1]}. Give the paths in full, or leave one of those "
                    "out with --exclude."
                )
            paths[row] = str(self.root / names[0]) if names else paths[row]
        return paths

    def _candidates(self, value: str, label: str | None = None) -> list[str]:
        """The value may lack the file's folders or its suffix, or name folders above ours."""
        wanted = _key(value)
        if label and len(wanted) == 1 and (in_class := self._index.get(_key(f"{label}/{value}"))):
            return [name for name, _ in in_class]
        near = self._index.get(wanted[-2:]) or self._index.get(("", *wanted[-1:]), [])
        return [name for name, its in near if its[-len(wanted) :] == wanted or wanted[-len(its) :] == its]

    @cached_property
    def _index(self) -> dict[tuple[str, ...], list[tuple[str, tuple[str, ...]]]]:
        """By each file's name, and by its folder and name."""
        index = defaultdict(list)
        for name in (
            finding.files_under(self.root, finding.SUFFIXES) if self._listed is None else self._listed
        ):
            key = _key(name)
            index[key[-1:]].append((name, key))
            index[("", *key)[-2:]].append((name, key))
        return dict(index)


def split_in(name: str) -> str | None:
    """The split that one of a relative path's folders plainly names."""
    folders = (folder for folder in name.split("/")[:-1] if not other_words(folder))
    return next(filter(None, map(split_word, folders)), None)


def part_in(name: str) -> int:
    return PARTS.get(split_in(name) or "", TRAIN)


def _direct(value: str, folder: Path) -> str:
    """Accented names change their spelling on the way from macOS, in the table or on the disk."""
    file = os.path.join(folder, value.replace("\\", "/"))  # noqa: PTH118
    if file.isascii():
        return file
    spellings = (file, unicodedata.normalize("NFC", file), unicodedata.normalize("NFD", file))
    return next(filter(os.path.exists, spellings), file)


def _key(path: str) -> tuple[str, ...]:
    """Without the suffix, letter case, or the leading zeros that a spreadsheet drops."""
    *folders, name = composed(path).casefold().replace("\\", "/").split("/")
    name = name.rpartition(".")[0] if name.endswith(finding.SUFFIXES) else name
    name = name.lstrip("0") or name[:1] if name.isdecimal() else name
    return *(each for each in folders if each not in ("", ".", "..")), name
