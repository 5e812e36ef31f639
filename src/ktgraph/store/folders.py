"""The names of a run's files, and the lock on a run, a study or a comparison."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from ktgraph.store.cache import cache_root
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import ABANDONED_AFTER, remove_leftovers

LOCK = ".ktgraph.lock"
GRAPH, WEIGHTS = "graph.yaml", "model.safetensors"
SPLITS, HISTORY, SEEN, SIGNATURES = "splits.json", "history.json", "seen.json", "seen.safetensors"
RUN_FILES = (GRAPH, WEIGHTS, SPLITS, HISTORY, SEEN, SIGNATURES, "run.json")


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
