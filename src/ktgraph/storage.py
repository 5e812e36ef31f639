"""Where files are cached, and how they are written so that a crash never leaves half of one."""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import platformdirs

CACHE_KINDS = ("images", "features", "teachers")


def cache_root() -> Path:
    return Path(os.environ.get("KTGRAPH_CACHE") or platformdirs.user_cache_dir("ktgraph", appauthor=False))


def cache_folder(kind: str) -> Path:
    folder = cache_root() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_sizes() -> dict[str, int]:
    """The bytes that each kind of cached thing takes."""
    return {
        kind: sum(path.stat().st_size for path in (cache_root() / kind).rglob("*") if path.is_file())
        for kind in CACHE_KINDS
    }


def clear_cache() -> None:
    # Only our own folders: KTGRAPH_CACHE may name a place that holds other things.
    for kind in CACHE_KINDS:
        shutil.rmtree(cache_folder(kind))


def digest(*values: Any) -> str:
    """A short name for JSON-like values that is the same in every process."""
    return hashlib.blake2b(json.dumps(values, sort_keys=True).encode(), digest_size=8).hexdigest()


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a temporary path that takes the place of `path` once the block has written it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8")
