"""Files that the user names, such as a report. One replaces only a file that ktgraph itself wrote."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ktgraph.utils.errors import InputError
from ktgraph.utils.files import write_bytes

MARK = "Made by ktgraph"  # every such file has it near its start
MARK_WITHIN = 512  # bytes


def output_path(option: str, out: str | Path, *suffixes: str) -> Path:
    """Call it before the slow work, so that a bad name is refused at once."""
    path = Path(out)
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{option}: {out} must be a file whose name ends in {suffixes[0]}.")
    if path.exists() and path.stat().st_size:
        with path.open("rb") as file:
            if MARK.encode() not in file.read(MARK_WITHIN):
                raise InputError(
                    f"{option}: {out} exists and has no mark of being ktgraph's own, so it is left as it is. "
                    "Choose another name, or delete it yourself."
                )
    return path


def write_output(option: str, path: Path, content: bytes) -> Path:
    with writing(option, path):
        write_bytes(path, content)
    return path


@contextmanager
def writing(option: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO):  # no other name would help
            raise
        raise InputError(f"{option}: cannot write {path}: {error.strerror}.") from None


def marked(markup: str) -> bytes:
    """HTML or SVG with the mark as a comment, after any declaration."""
    return re.sub(r"^(\s*<[?!][^>]*>\n?)?", rf"\1<!-- {MARK} -->\n", markup, count=1).encode()
