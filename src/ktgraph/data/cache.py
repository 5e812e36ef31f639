"""The cache of decoded images.

A pack is the images of one request, in order, in a file that never changes once it is written. Its index
names each row by content, so a new pack copies what earlier ones hold and only the rest is decoded.
"""

import json
import shutil
import zipfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray

from ktgraph.data.hashing import Hashes, hash_bytes, look_up
from ktgraph.data.images import Shape
from ktgraph.data.pixels import Pixels
from ktgraph.data.splits import Indices
from ktgraph.errors import InputError
from ktgraph.storage import cache_folder, digest, replacing

DECODING = 1, PIL.__version__  # raise the number whenever the same file would give other pixels
PACKS_KEPT = 3  # for one data set at one size

Results = Iterable[tuple[int, Pixels | str]]  # a place in the request, and its pixels or why it has none


@dataclass(frozen=True, eq=False)
class Pack:
    images: Pixels  # the readable ones, in the order asked for
    digests: Hashes
    failures: dict[int, str]  # by place in the request


def load_arrays(name: str) -> dict[str, NDArray[Any]] | None:
    return _load(_arrays_file(name))


def save_arrays(name: str, **arrays: NDArray[Any]) -> None:
    _save(_arrays_file(name), arrays)


def cached_pack(
    origin: str | None, digests: Hashes, shape: Shape, decode: Callable[[Indices], Results]
) -> Pack:
    """The images with these digests. `decode` is given the places of those that the cache lacks."""
    folder = cache_folder("images") / digest(origin, shape, DECODING)
    index = folder / f"{hash_bytes(digests.tobytes()).hex()}.npz"
    if pack := _open_pack(index, shape):
        return pack

    from filelock import FileLock

    folder.mkdir(exist_ok=True)
    with FileLock(folder / "lock"):
        if pack := _open_pack(index, shape):  # another process wrote it while this one waited
            return pack
        _tidy(folder)
        _require_space(folder, len(digests), shape)
        _write_pack(index, digests, shape, _reused_or_decoded(folder, digests, shape, decode))
        pack = _open_pack(index, shape)
        assert pack is not None
        return pack


def _arrays_file(name: str) -> Path:
    return cache_folder("images") / f"{digest(name)}.npz"


def _load(path: Path) -> dict[str, NDArray[Any]] | None:
    try:
        with path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
    except (OSError, ValueError, EOFError, zipfile.BadZipFile):
        return None


def _save(path: Path, arrays: dict[str, Any]) -> None:
    # Windows refuses to replace a file that another process is reading. That copy serves as well.
    with suppress(PermissionError), replacing(path) as temporary:
        np.savez(temporary, **arrays)


def _open_pack(index: Path, shape: Shape) -> Pack | None:
    arrays = _load(index)
    if arrays is None:
        return None
    count = len(arrays["digests"])
    images: Pixels = np.empty((0, *shape), np.uint8)
    try:
        if count:
            images = np.memmap(index.with_suffix(".pixels"), np.uint8, "r", shape=(count, *shape))
    except (OSError, ValueError):  # deleted or cut short
        return None
    return Pack(images, arrays["digests"], dict(json.loads(arrays["failures"].tobytes())))


def _reused_or_decoded(
    folder: Path, digests: Hashes, shape: Shape, decode: Callable[[Indices], Results]
) -> Iterator[tuple[int, Pixels | str]]:
    missing = np.arange(len(digests))
    for index in _indexes(folder):
        if pack := _open_pack(index, shape):
            rows = look_up(digests[missing], pack.digests)
            images = np.asarray(pack.images)
            for place, row in zip(missing[rows >= 0].tolist(), rows[rows >= 0].tolist(), strict=True):
                yield place, images[row]
            missing = missing[rows < 0]
    if len(missing):
        yield from decode(missing)


def _write_pack(index: Path, digests: Hashes, shape: Shape, results: Results) -> None:
    row_bytes = shape[0] * shape[1] * shape[2]
    failures: dict[int, str] = {}
    # Plain writes rather than a map: they take no memory, and a full disk is an error instead of a crash.
    with replacing(index.with_suffix(".pixels")) as temporary, temporary.open("wb+") as file:
        for place, result in results:
            if isinstance(result, str):
                failures[place] = result
            else:
                file.seek(place * row_bytes)
                file.write(result.tobytes())
        readable = np.delete(np.arange(len(digests)), list(failures))
        for row, place in enumerate(readable.tolist()):  # close the gaps
            if row != place:
                file.seek(place * row_bytes)
                content = file.read(row_bytes)
                file.seek(row * row_bytes)
                file.write(content)
        file.truncate(len(readable) * row_bytes)
    reasons = np.frombuffer(json.dumps(list(failures.items())).encode(), np.uint8)
    _save(index, {"digests": digests[readable], "failures": reasons})


def _indexes(folder: Path) -> list[Path]:
    """Newest first."""
    return sorted(folder.glob("[!.]*.npz"), key=lambda path: -path.stat().st_mtime_ns)


def _tidy(folder: Path) -> None:
    """Make room for a pack: remove old ones, and whatever a killed process left half written."""
    kept = {"lock"} | {index.stem for index in _indexes(folder)[: PACKS_KEPT - 1]}
    for path in folder.iterdir():
        if path.stem not in kept:
            with suppress(OSError):  # Windows keeps a file that is mapped
                path.unlink()


def _require_space(folder: Path, count: int, shape: Shape) -> None:
    needed, free = count * shape[0] * shape[1] * shape[2], shutil.disk_usage(folder).free
    if needed > free:
        raise InputError(
            f"{count:,} images at {shape[0]}×{shape[1]} need {needed / 1e9:.1f} GB, and {folder.parent} has "
            f"{free / 1e9:.1f} GB free. Use a smaller --image-size, or set KTGRAPH_CACHE to a larger disk."
        )
