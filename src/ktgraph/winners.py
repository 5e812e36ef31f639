"""A study's `best/` folder, and the earlier winners that it keeps, one for each round."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ktgraph.folders import read_manifest
from ktgraph.storage import replacing, sync_folder

BEST, EARLIER = "best", "earlier"
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # macOS's RENAME_SWAP is 2 as well


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden place beside `folder`, in which to write what will replace it."""
    staged = folder.with_name(f".{folder.name}")
    shutil.rmtree(staged, ignore_errors=True)
    try:
        yield staged
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def install(study: Path, run: Path) -> None:
    """Make `run` the winner, in one step."""
    _keep(study)
    _replace(study / BEST, run)


def restore(study: Path, round: str | None) -> None:
    """Make that round's winner `best/` again. With no round, there is no winner."""
    if (study / BEST).exists() and read_manifest(study / BEST, "run")["round"] == round:
        return
    if round and (study / EARLIER / round).exists():
        with staging(study / BEST) as staged:
            _copy(study / EARLIER / round, staged)
            install(study, staged)
        _remove(study / EARLIER / round)
    elif (study / BEST).exists():
        _keep(study)
        _remove(study / BEST)


def _keep(study: Path) -> None:
    """A copy, made before the winner is replaced, so that no kill can lose it."""
    if (study / BEST).exists():
        place = study / EARLIER / read_manifest(study / BEST, "run")["round"]
        with staging(place) as staged:
            _copy(study / BEST, staged)
            _replace(place, staged)


def _copy(source: Path, target: Path) -> None:
    for file in filter(Path.is_file, source.rglob("*")):
        with replacing(target / file.relative_to(source)) as temporary:
            shutil.copyfile(file, temporary)


def _remove(folder: Path) -> None:
    """Its name goes first, so there is never half of it."""
    hidden = folder.with_name(f".{folder.name}.old")
    shutil.rmtree(hidden, ignore_errors=True)
    folder.rename(hidden)
    shutil.rmtree(hidden, ignore_errors=True)


def _replace(folder: Path, new: Path) -> None:
    if folder.exists() and _exchanged(new, folder):
        shutil.rmtree(new)
    else:
        if folder.exists():
            _remove(folder)
        new.rename(folder)
    sync_folder(folder.parent)


def _exchanged(one: Path, other: Path) -> bool:
    """Swap two folders atomically. Windows and NFS cannot, and there a moment passes with neither."""
    if sys.platform == "win32":
        return False
    libc, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if hasattr(libc, "renameat2"):
        return libc.renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(first, second, RENAME_EXCHANGE) == 0
