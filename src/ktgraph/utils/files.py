"""Naming files by content, and writing them so that a crash never leaves half of one."""

import hashlib
import io
import json
import math
import os
import shutil
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock

# KTGRAPH_CACHE may name a place that holds other things, so all that we put there starts so.
OURS = "ktgraph-"
TEMPORARY = f".{OURS}*"  # what `replacing` names a file while it is written
SCRATCH = "ktgraph-scratch-"
ABANDONED_AFTER = 3600.0  # seconds


def digest(*values: Any) -> str:
    """A short name for JSON-like values that is the same in every process."""
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=8).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return content_digest(file)


def content_digest(file: io.BufferedIOBase) -> str:
    return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path that takes the place of `path` once the block has written it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{OURS}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
        sync_folder(path.parent)
    except OSError as error:
        if error.errno and error.filename in (None, str(temporary)):  # a full disk names no file
            error.filename = str(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode())


def write_bytes(path: Path, content: bytes) -> None:
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def sync_folder(folder: Path) -> None:
    """Make a rename outlast a power cut. Windows and some network disks cannot be asked to."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove_leftovers(folder: Path, older_than: float = -math.inf) -> None:
    """Remove the files that killed processes were writing. Where others may be writing now, give an age."""
    for path in folder.rglob(TEMPORARY):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > older_than:
                path.unlink()


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder. If its process is killed, the next call removes it."""
    for lock in Path(tempfile.gettempdir()).glob(f"{SCRATCH}*/held"):
        with (
            suppress(OSError),
            filelock.FileLock(lock.with_name("lock"), timeout=0),
        ):  # a timeout is an OSError
            shutil.rmtree(lock.parent)
    with (
        tempfile.TemporaryDirectory(prefix=SCRATCH, ignore_cleanup_errors=True) as name,
        filelock.FileLock(Path(name, "lock")),
    ):
        Path(name, "held").touch()  # only now may others test the lock
        try:
            yield Path(name)
        finally:
            Path(name, "held").unlink(missing_ok=True)
