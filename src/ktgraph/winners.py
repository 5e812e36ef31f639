"""A study's `best/` folder, and the earlier winners that it keeps, one for each round."""

import ctypes
import os
import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ktgraph.folders import LOCK, RUN_FILES, manifest_path, read_manifest
from ktgraph.storage import OURS, TEMPORARY, replacing, sync_folder

BEST, EARLIER = "best", "earlier"
AT_FDCWD, RENAME_EXCHANGE = -100, 2  # macOS's RENAME_SWAP is 2 as well


def has_winner(study: Path) -> bool:
    return manifest_path(study / BEST, "run").exists()


@contextmanager
def staging(folder: Path) -> Iterator[Path]:
    """A hidden place beside `folder`, in which to write what will replace it."""
    _clear_beside(folder)
    try:
        yield _hidden(folder, "new")
    finally:
        _clear_beside(folder)


def install(study: Path, run: Path) -> None:
    """Make `run`, which is from `staging`, the winner, in one step."""
    _keep(study)
    _replace(study / BEST, run)


def restore(study: Path, round: str | None) -> None:
    """Make that round's winner `best/` again. With no round, there is no winner."""
    if has_winner(study) and read_manifest(study / BEST, "run")["round"] == round:
        return
    if round and manifest_path(study / EARLIER / round, "run").exists():
        with staging(study / BEST) as staged:
            _copy(study / EARLIER / round, staged)
            install(study, staged)
        _remove(study / EARLIER / round)
    elif has_winner(study):
        _keep(study)
        _remove(study / BEST)


def _keep(study: Path) -> None:
    """A copy, made before the winner is replaced, so that no kill can lose it."""
    if has_winner(study):
        place = study / EARLIER / read_manifest(study / BEST, "run")["round"]
        with staging(place) as staged:
            _copy(study / BEST, staged)
            _replace(place, staged)


def _copy(source: Path, target: Path) -> None:
    for name in RUN_FILES:
        if (source / name).exists():
            with replacing(target / name) as temporary:
                shutil.copyfile(source / name, temporary)


def _remove(folder: Path) -> None:
    """Its name goes first, so there is never half of it."""
    with staging(folder) as hidden:
        folder.rename(hidden)


def _replace(folder: Path, new: Path) -> None:
    if not (folder.exists() and _exchanged(new, folder)):
        if folder.exists():
            folder.rename(_hidden(folder, "old"))
        new.rename(folder)
    sync_folder(folder.parent)


def _hidden(folder: Path, role: str) -> Path:
    return folder.with_name(f".{OURS}{role}-{folder.name}")


def _clear_beside(folder: Path) -> None:
    """Delete the runs in the hidden places. Anything else there is the user's, and goes back to `folder`."""
    for hidden in (_hidden(folder, "new"), _hidden(folder, "old")):
        for path in list(hidden.glob("*")):
            if path.name in (*RUN_FILES, LOCK) or path.match(TEMPORARY):
                path.unlink()
            elif not (folder / path.name).exists():
                folder.mkdir(exist_ok=True)
                path.rename(folder / path.name)
        with suppress(OSError):
            hidden.rmdir()


def _exchanged(one: Path, other: Path) -> bool:
    """Swap two folders atomically. Windows and NFS cannot, and there a moment passes with neither."""
    if sys.platform == "win32":
        return False
    libc, first, second = ctypes.CDLL(None), os.fsencode(one), os.fsencode(other)
    if hasattr(libc, "renameat2"):
        return libc.renameat2(AT_FDCWD, first, AT_FDCWD, second, RENAME_EXCHANGE) == 0
    return hasattr(libc, "renamex_np") and libc.renamex_np(first, second, RENAME_EXCHANGE) == 0
