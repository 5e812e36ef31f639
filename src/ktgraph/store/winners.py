"""A study's `best/` folder, and the earlier winners that it keeps, one for each round.

A folder is replaced by two renames. Between them, and after a kill there, the old one stands in for it.
"""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ktgraph.store.folders import LOCK, RUN_FILES
from ktgraph.store.manifests import RunManifest
from ktgraph.utils.files import OURS, TEMPORARY, replacing, sync_folder

BEST, EARLIER = "best", "earlier"


def winner_of(study: Path) -> Path | None:
    places = (study / BEST, _hidden(study / BEST, "old"))
    return next((place for place in places if RunManifest.path(place).exists()), None)


@contextmanager
def replacing_winner(study: Path) -> Iterator[Path]:
    """A place in which to write the run that becomes the winner when the block ends."""
    with _replacing(study / BEST) as new:
        yield new
        _keep(study)


def restore_winner(study: Path, round: str | None) -> None:
    """Make that round's winner `best/` again. With no round, there is no winner."""
    tidy(study / BEST)
    if winner_of(study) and RunManifest.read(study / BEST).round == round:
        return
    if round and RunManifest.path(study / EARLIER / round).exists():
        with replacing_winner(study) as new:
            _copy(study / EARLIER / round, new)
        _remove(study / EARLIER / round)
    elif winner_of(study):
        _keep(study)
        _remove(study / BEST)


def tidy(folder: Path) -> None:
    """Undo a replacement that was cut short, and delete the runs in the hidden places. The rest is the user's."""
    if _hidden(folder, "old").exists() and not folder.exists():
        _hidden(folder, "old").rename(folder)
    for hidden in (_hidden(folder, "new"), _hidden(folder, "old")):
        for path in list(hidden.glob("*")):
            if path.name in (*RUN_FILES, LOCK) or path.match(TEMPORARY):
                path.unlink()
            elif not (folder / path.name).exists():
                folder.mkdir(exist_ok=True)
                path.rename(folder / path.name)
        with suppress(OSError):
            hidden.rmdir()


@contextmanager
def _replacing(folder: Path) -> Iterator[Path]:
    tidy(folder)
    try:
        yield _hidden(folder, "new")
        if folder.exists():
            folder.rename(_hidden(folder, "old"))
        _hidden(folder, "new").rename(folder)
        sync_folder(folder.parent)
    finally:
        tidy(folder)


def _keep(study: Path) -> None:
    """A copy, made before the winner is replaced, so that no kill can lose it."""
    if winner_of(study):
        with _replacing(study / EARLIER / str(RunManifest.read(study / BEST).round)) as new:
            _copy(study / BEST, new)


def _copy(source: Path, target: Path) -> None:
    for name in RUN_FILES:
        if (source / name).exists():
            with replacing(target / name) as temporary:
                shutil.copyfile(source / name, temporary)


def _remove(folder: Path) -> None:
    """Its name goes first, so there is never half of it."""
    folder.rename(_hidden(folder, "new"))
    tidy(folder)


def _hidden(folder: Path, role: str) -> Path:
    return folder.with_name(f".{OURS}{role}-{folder.name}")
