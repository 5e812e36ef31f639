"""The options that say how data is read."""

import codecs
import fnmatch
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

from ktgraph.errors import InputError, in_range, one_of


class ReadingOptions(TypedDict, total=False):
    """Keyword arguments of whatever reads data. Each is the command-line option of the same name."""

    exclude: str | Sequence[str] | None
    class_depth: int | str | Sequence[int] | None
    path_column: str | None
    label_column: str | None
    split_column: str | None
    group_column: str | None
    encoding: str | None
    literal: bool | None


READING_OPTIONS = tuple(ReadingOptions.__annotations__)


@dataclass(frozen=True)
class Reading:
    exclude: Sequence[str] = ()
    class_depth: Sequence[int] = ()
    path_column: str | None = None
    label_column: str | None = None
    split_column: str | None = None
    group_column: str | None = None
    encoding: str | None = None
    literal: bool = False  # take every name as it is written, and guess nothing
    # The rest follow from what the data is wanted for.
    labelled: bool = True
    apart: str | None = None  # a folder inside the data that is not part of it
    doubts_large_classes: bool = False
    known_classes: Sequence[str] = ()  # of the model that is to be scored

    def kept(self, root: Path, names: list[str]) -> list[str]:
        """The relative paths that `exclude` leaves. A pattern may match a name, a folder or a path."""
        for glob in self.exclude:
            core = re.sub(r"^(\./|\*\*/|/)+|(/\*\*|/)+$", "", glob.replace("\\", "/"))
            matches = re.compile(fnmatch.translate(f"*/{core}/*"), re.IGNORECASE).match
            # As typed in a shell, a path starts above the data's folder.
            above = root.as_posix() if f"/{root.name}/" in f"/{core}" else ""
            names = [name for name in names if not matches(f"{above}/{name}/")]
        return names


def checked_reading(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, in the form that manifests store."""
    given = {one_of("option", name, READING_OPTIONS): v for name, v in options.items() if v is not None}
    if isinstance(globs := given.get("exclude"), str | Path):
        globs = [globs]
    if globs is not None:
        given["exclude"] = list(map(str, globs))
    if (depths := given.get("class_depth")) is not None:
        if isinstance(depths, str):
            depths = [int(each) if each.strip().isdecimal() else each for each in depths.split(",")]
        given["class_depth"] = list(depths) if isinstance(depths, Sequence) else [depths]
        for depth in given["class_depth"]:
            in_range("--class-depth", depth, 1, whole=True)
    try:
        codecs.lookup(given.get("encoding", "utf-8"))
    except LookupError:
        raise InputError(f"--encoding: {given['encoding']!r} is not a name such as cp932 or gbk.") from None
    return given
