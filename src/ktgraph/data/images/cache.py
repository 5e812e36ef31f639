"""The cache of decoded images.

A pack is the images of one request, in order, in a file that never changes once it is written. Its index
names each row by content, so a new pack copies what earlier ones hold and only the rest is decoded.
"""

import json
import os
import shutil
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import PIL
from numpy.typing import NDArray

from ktgraph.config.images import Preparation
from ktgraph.data.images.arrays import Pixels
from ktgraph.data.images.copies import WIDTH, Signatures
from ktgraph.data.images.decode import FILE_ERROR, Shape
from ktgraph.data.images.parallel import Batch
from ktgraph.store.cache import cache_entry
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest, replacing
from ktgraph.utils.hashing import Hashes, Indices, hash_bytes, look_up

DECODING = 3, PIL.__version__  # raise the number whenever the same file would give other pixels
PACKS_KEPT = 3  # for one data set at one size
ROWS_CHECKED = 64

Results = Iterable[tuple[Indices, Batch]]  # places in the request, and what became of them


@dataclass(frozen=True, eq=False)
class Pack:
    images: Pixels  # the readable ones, in the order asked for
    signatures: Signatures
    digests: Hashes
    failures: dict[int, str]  # by place in the request


def stamp(path: str) -> int:
    """A number that changes whenever the file does. The status time catches copies that keep their date."""
    name = zlib.crc32(path.encode(errors="surrogatepass"))
    try:
        status = os.stat(path)  # noqa: PTH116
    except (OSError, ValueError):
        return name
    return hash((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))  # the same in every process


def load_arrays(name: str) -> dict[str, NDArray[Any]] | None:
    return _load(_arrays_file(name))


def save_arrays(name: str, **arrays: NDArray[Any]) -> None:
    _save(_arrays_file(name), arrays)


def cached_pack(
    origin: str | None,
    digests: Hashes,
    shape: Shape,
    preparation: Preparation,
    decode: Callable[[Indices], Results],
) -> Pack:
    """The images with these digests. `decode` is given the places of those that the cache lacks."""
    folder = cache_entry("images", digest(origin, shape, vars(preparation), DECODING))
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
        index.unlink(missing_ok=True)  # its pixels are gone or damaged
        results = _reused_or_decoded(folder, digests, shape, decode)
        signatures, failures = _write_pixels(index, len(digests), shape, results)
        readable = np.delete(digests, list(failures))
        images = _map_pixels(index, len(readable), shape)
        # A file that could not be opened may open next time, so such a pack is not put on record.
        if not any(reason.startswith(FILE_ERROR) for reason in failures.values()):
            texts = {"failures": json.dumps(list(failures.items())), "seal": _seal(index, images)}
            _save(index, {"digests": readable, "signatures": signatures, **texts})
        return Pack(images, signatures, readable, failures)


def _arrays_file(name: str) -> Path:
    return cache_entry("images", f"{digest(name)}.npz")


def _load(path: Path) -> dict[str, NDArray[Any]] | None:
    try:
        with path.open("rb") as file:
            return dict(np.load(file, allow_pickle=False))
    except MemoryError:
        raise
    except Exception:  # a damaged archive raises many kinds
        return None


def _save(path: Path, arrays: dict[str, Any]) -> None:
    # Windows refuses to replace a file that another process is reading. That copy serves as well.
    with suppress(PermissionError), replacing(path) as temporary:
        np.savez(temporary, **arrays)


def _open_pack(index: Path, shape: Shape) -> Pack | None:
    arrays = _load(index)
    if arrays is None:
        return None
    try:
        images = _map_pixels(index, len(arrays["digests"]), shape)
        failures = dict(json.loads(arrays["failures"].item()))
        is_whole = arrays["seal"] == _seal(index, images)
        return Pack(images, arrays["signatures"], arrays["digests"], failures) if is_whole else None
    except (OSError, ValueError, KeyError):  # deleted or cut short
        return None


def _seal(index: Path, images: Pixels) -> str:
    """Any write to the file changes its stamp, and some rows are read for a disk's own faults. A pack may be huge."""
    rows = np.linspace(0, len(images) - 1, min(len(images), ROWS_CHECKED)).astype(int)
    return f"{stamp(str(index.with_suffix('.pixels').resolve()))} {zlib.crc32(images[rows].tobytes())}"


def _map_pixels(index: Path, count: int, shape: Shape) -> Pixels:
    if not count:  # an empty file cannot be mapped
        return np.empty((0, *shape), np.uint8)
    return np.memmap(index.with_suffix(".pixels"), np.uint8, "r", shape=(count, *shape))


def _reused_or_decoded(
    folder: Path, digests: Hashes, shape: Shape, decode: Callable[[Indices], Results]
) -> Iterator[tuple[Indices, Batch]]:
    missing = np.arange(len(digests))
    for index in _indexes(folder):
        if pack := _open_pack(index, shape):
            rows = look_up(digests[missing], pack.digests)
            found = np.flatnonzero(rows >= 0)
            for some in np.array_split(found, 1 + len(found) * pack.images[:1].size // 2**24):
                yield (
                    missing[some],
                    Batch([None] * len(some), pack.images[rows[some]], pack.signatures[rows[some]]),
                )
            missing = missing[rows < 0]
    if len(missing):
        yield from decode(missing)


def _write_pixels(
    index: Path, count: int, shape: Shape, results: Results
) -> tuple[Signatures, dict[int, str]]:
    row_bytes = shape[0] * shape[1] * shape[2]
    signatures = np.empty((count, WIDTH), np.uint8)
    failures: dict[int, str] = {}
    # Plain writes rather than a map: they take no memory, and a full disk is an error instead of a crash.
    with replacing(index.with_suffix(".pixels")) as temporary, temporary.open("wb+") as file:
        for places, batch in results:
            failures |= {place: why for place, why in zip(places.tolist(), batch.reasons, strict=True) if why}
            decoded = places[[reason is None for reason in batch.reasons]]
            signatures[decoded] = batch.signatures
            for place, image in zip(decoded.tolist(), batch.images, strict=True):
                file.seek(place * row_bytes)
                file.write(image.data)
        readable = np.delete(np.arange(count), list(failures))
        for row, place in enumerate(readable.tolist()):  # close the gaps
            if row != place:
                file.seek(place * row_bytes)
                content = file.read(row_bytes)
                file.seek(row * row_bytes)
                file.write(content)
        file.truncate(len(readable) * row_bytes)
    return signatures[readable], failures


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
