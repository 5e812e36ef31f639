"""Which files in a folder are images."""

import fnmatch
import os
import re
from collections.abc import Iterable, Iterator
from operator import attrgetter
from pathlib import Path

from ktgraph.config.options import Reading
from ktgraph.utils.errors import InputError

SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".gif", ".bmp", ".tif", ".tiff"),
    *(".heic", ".heif", ".avif", ".jp2", ".ppm", ".pgm", ".pbm"),
)
# Hidden entries, and what archivers, file servers and Windows leave behind.
IGNORED_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "~$")
EVERYTHING = Reading()


def find_images(paths: Iterable[str | Path], reading: Reading = EVERYTHING) -> Iterator[Path]:
    """The files among `paths`, and the images anywhere under its folders, in order of name."""
    given = [Path(path).expanduser() for path in paths]
    for path in given:
        if not path.exists():
            raise InputError(f"{path}: there is no such file or folder.")
    for path in given:
        if path.is_dir():
            for folder, files in walk(str(path)):
                yield from map(
                    path.joinpath, kept(reading, path.absolute(), [folder + file for file in files])
                )
        else:
            yield path


def files_under(root: Path, suffixes: tuple[str, ...], apart: str | None = None) -> list[str]:
    """The relative paths of such files."""
    return [folder + file for folder, files in walk(str(root), suffixes, apart) for file in files]


def walk(
    root: str, suffixes: tuple[str, ...] = SUFFIXES, apart: str | None = None
) -> Iterator[tuple[str, list[str]]]:
    """Each folder that holds such files, as "" or "a/b/", with their names. `apart` is not entered."""
    left_out = {os.path.realpath(apart)} if apart else set()

    def visit(folder: str, relative: str, ancestors: set[str]) -> Iterator[tuple[str, list[str]]]:
        files, folders = [], []
        try:
            with os.scandir(folder) as entries:
                for entry in entries:
                    if entry.name.startswith(IGNORED_PREFIXES):
                        continue
                    if entry.is_dir():
                        folders.append(entry)
                    elif entry.name.lower().endswith(suffixes):
                        files.append(entry.name)
        except OSError as error:
            raise InputError(f"{folder} cannot be listed: {error.strerror}.") from None
        if files:
            yield relative, sorted(files)
        for entry in sorted(folders, key=attrgetter("name")):
            real = os.path.realpath(entry.path)
            if real not in ancestors:  # links are followed, but not in circles
                yield from visit(entry.path, f"{relative}{entry.name}/", ancestors | {real})

    return visit(root, "", left_out | {os.path.realpath(root)})


def kept(reading: Reading, root: Path, names: list[str]) -> list[str]:
    """The relative paths that `exclude` leaves. A pattern may match a name, a folder or a path."""
    for glob in reading.exclude:
        core = re.sub(r"^(\./|\*\*/|/)+|(/\*\*|/)+$", "", glob.replace("\\", "/"))
        matches = re.compile(fnmatch.translate(f"*/{core}/*"), re.IGNORECASE).match
        # As typed in a shell, a path starts above the data's folder.
        above = root.as_posix() if f"/{root.name}/" in f"/{core}" else ""
        names = [name for name in names if not matches(f"{above}/{name}/")]
    return names
