"""Zip and tar archives. They are unpacked into the cache, and then read as a folder."""

import lzma
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from filelock import FileLock

from ktgraph.data.finding import files_under
from ktgraph.data.images.cache import stamp
from ktgraph.data.names import decode_text
from ktgraph.store.cache import cache_entry
from ktgraph.utils.console import progress
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import digest, write_text

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
UTF8_NAMES = 0x800  # a flag that macOS leaves unset, though its names are UTF-8
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, EOFError, zlib.error, lzma.LZMAError, RuntimeError, OSError)


class Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any]


def unpacked(archive: Path) -> Path:
    entry = cache_entry("images", f"archive-{digest(str(archive))}")
    folder, record = entry / "files", entry / "record"

    def state() -> str:
        return digest(stamp(str(archive)), [stamp(f"{folder}/{file}") for file in files_under(folder, ("",))])

    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(entry / "lock"):
        if not (record.exists() and record.read_bytes() == state().encode()):
            shutil.rmtree(folder)
            folder.mkdir()
            _unpack(archive, folder)
            write_text(record, state())
    return folder


def _unpack(archive: Path, folder: Path) -> None:
    try:
        with _members(archive) as members:
            needed, free = sum(member.size for member in members), shutil.disk_usage(folder).free
            if needed > free / 2:
                raise InputError(
                    f"it unpacks to {needed / 1e9:,.1f} GB, which is over half of the {free / 1e9:,.1f} GB free "
                    f"in {folder.parent.parent}. Set KTGRAPH_CACHE to a larger disk."
                )
            with progress("Unpacking", len(members)) as advance:
                for member in members:
                    name = PureWindowsPath(member.name)  # which takes either slash, and knows drives
                    target = Path(folder, *(part for part in name.parts[bool(name.anchor) :] if part != ".."))
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with member.open() as source, target.open("wb") as copy:
                        shutil.copyfileobj(source, copy)
                    advance(1)
    except DAMAGE as error:
        if isinstance(error, OSError) and error.errno:  # of the disk, not of the archive
            error.filename = error.filename or str(folder)
            raise
        raise InputError(
            f"the archive is damaged, cut short or encrypted: {str(error).splitlines()[0]}"
        ) from None


@contextmanager
def _members(archive: Path) -> Iterator[list[Member]]:
    """Plain files only: a link could lead out of the folder."""
    if archive.suffix.lower() == ".zip":
        with zipfile.ZipFile(archive) as zipped:
            files = [each for each in zipped.infolist() if not each.filename.endswith(("/", "\\"))]
            yield [Member(_zip_name(each), each.file_size, partial(zipped.open, each)) for each in files]
    else:
        with tarfile.open(archive) as tar:
            yield [
                Member(each.name, each.size, partial(tar.extractfile, each)) for each in tar if each.isfile()
            ]


def _zip_name(member: zipfile.ZipInfo) -> str:
    if member.flag_bits & UTF8_NAMES or member.filename.isascii():
        return member.filename
    text, encoding = decode_text(member.orig_filename.encode("cp437"))
    return text if encoding == "utf-8" else member.filename
