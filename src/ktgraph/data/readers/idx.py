"""MNIST-style IDX files, gzipped or not."""

import gzip
import re
import zlib
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ktgraph.config.options import Reading
from ktgraph.data.listing import Listing
from ktgraph.data.names import PARTS
from ktgraph.data.readers import memory
from ktgraph.utils.errors import InputError, at

SUFFIXES = ("ubyte", "ubyte.gz")
NAME = re.compile(rf"(t10k|{'|'.join(PARTS)})[-_.](images|labels)[-_.]idx\d[-_.]ubyte(\.gz)?$")
UNSIGNED_BYTES = b"\0\0\x08"


def read(root: Path, files: list[str], reading: Reading) -> Listing:
    labelled = reading.labelled
    splits: dict[str, dict[str, str]] = {}
    for file in files:
        if found := NAME.search(file.lower()):
            split, kind = found[1].replace("t10k", "test"), found[2]
            earlier = splits.setdefault(split, {}).setdefault(kind, file)
            if earlier.removesuffix(".gz") != file.removesuffix(".gz"):
                raise InputError(f"both {earlier} and {file} hold {split} {kind}. Keep one set in a folder.")
    if not splits:
        raise InputError(f"{files[0]} is not named like train-images-idx3-ubyte or t10k-labels-idx1-ubyte.")
    columns = {}
    for split, names in splits.items():
        for kind in ("images", "labels") if labelled else ("images",):
            if kind not in names:
                raise InputError(f"{next(iter(names.values()))} has no file of {kind} beside it.")
        columns[split] = _array(root, names["images"]), _array(root, names["labels"]) if labelled else None
    return memory.read(columns, labelled=labelled)


def _array(root: Path, name: str) -> NDArray[np.uint8]:
    with at(name):
        try:
            content = (root / name).read_bytes()
            if name.lower().endswith(".gz"):
                content = gzip.decompress(content)
            if not content.startswith(UNSIGNED_BYTES):
                raise ValueError("it does not start as an IDX file of bytes does")
            shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
            return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist())
        except (OSError, EOFError, ValueError, IndexError, zlib.error) as error:
            raise InputError(f"the file is damaged or cut short: {error}.") from None
