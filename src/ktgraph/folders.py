"""The folders of runs, studies and comparisons: their manifest, format version and lock."""

import errno
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import filelock

from ktgraph.errors import InputError
from ktgraph.migrations import migrated
from ktgraph.storage import ABANDONED_AFTER, cache_root, remove_leftovers, write_text

FORMAT = 3
LOCK = ".ktgraph.lock"
GRAPH, WEIGHTS = "graph.yaml", "model.safetensors"
SPLITS, HISTORY, SEEN, SIGNATURES = "splits.json", "history.json", "seen.json", "seen.safetensors"
RUN_FILES = (GRAPH, WEIGHTS, SPLITS, HISTORY, SEEN, SIGNATURES, "run.json")
Kind = Literal["run", "study", "comparison"]


def manifest_path(folder: Path, kind: Kind) -> Path:
    return folder / f"{kind}.json"


def read_manifest(folder: Path, kind: Kind) -> dict[str, Any]:
    path = manifest_path(folder, kind)
    if not path.is_file():
        raise InputError(f"{folder} is not a {kind}: it has no {path.name}.")
    try:
        manifest = json.loads(path.read_text(encoding="utf-8"))
        newer, manifest = manifest["format"] > FORMAT, migrated(manifest)
    except (ValueError, KeyError, TypeError):
        raise InputError(f"{path} is damaged, or was not written by ktgraph.") from None
    if newer:
        raise InputError(
            f"{folder} has format version {manifest['format']}, and this ktgraph reads up to {FORMAT}. "
            "Upgrade ktgraph to open it."
        )
    return manifest


def write_manifest(folder: Path, kind: Kind, content: dict[str, Any]) -> None:
    write_text(manifest_path(folder, kind), json.dumps({**content, "format": FORMAT}, indent=1) + "\n")


def earlier_manifest(folder: Path, kind: Kind) -> dict[str, Any] | None:
    """The manifest of the work that `--out` resumes, or None if the folder is free for new work."""
    if manifest_path(folder, kind).exists():
        return read_manifest(folder, kind)
    if folder.is_file() or (folder.is_dir() and any(p.name[0] != "." for p in folder.iterdir())):
        raise InputError(f"--out: {folder} exists and is not a {kind}. Name a new or empty folder.")
    return None


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock when the process dies, however it dies."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        held = _lock(folder).acquire(timeout=1)
    except filelock.Timeout:
        raise InputError(f"another ktgraph is working in {folder}. Stop it, or wait for it to end.") from None
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
            raise InputError(
                f"--out: the disk of {folder} has no file locks, so two writers could damage it. Use another disk, "
                "or mount this one with locks: `flock` on Lustre, and without `nolock` on NFS."
            ) from None
        raise InputError(f"--out: cannot write to {folder}: {error.strerror}.") from None
    with held:
        remove_leftovers(folder)
        for kind in ("features", "teachers"):
            remove_leftovers(cache_root() / kind, ABANDONED_AFTER)
        yield


def is_locked(folder: Path) -> bool:
    try:
        with _lock(folder).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # a read-only copy
        return False


def _lock(folder: Path) -> filelock.BaseFileLock:
    # A soft lock is a mere file, which a dead writer on another machine would leave in the way.
    return filelock.FileLock(folder / LOCK, fallback_to_soft=False)
