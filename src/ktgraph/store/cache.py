"""The cache of decoded images, backbone features and pretrained nodes."""

import os
import shutil
from pathlib import Path

import platformdirs

from ktgraph.utils.files import OURS, TEMPORARY

CACHE_KINDS = ("images", "features", "teachers")


def cache_root() -> Path:
    return Path(os.environ.get("KTGRAPH_CACHE") or platformdirs.user_cache_dir("ktgraph", appauthor=False))


def cache_folder(kind: str) -> Path:
    folder = cache_root() / kind
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cache_entry(kind: str, name: str) -> Path:
    """A file or a folder in the cache."""
    return cache_folder(kind) / (OURS + name)


def cache_entries(kind: str, pattern: str = "*") -> list[Path]:
    return list((cache_root() / kind).glob(OURS + pattern))


def cache_sizes() -> dict[str, int]:
    """The bytes that each kind of cached thing takes."""

    def size(entry: Path) -> int:
        return sum(path.stat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())

    return {kind: sum(map(size, cache_entries(kind))) for kind in CACHE_KINDS}


def clear_cache() -> None:
    for kind in CACHE_KINDS:
        for entry in [*cache_entries(kind), *(cache_root() / kind).glob(TEMPORARY)]:
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
