"""Labels and groups that come as arrays or columns, and one name for each class, however it is spelt."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ktgraph.data.images.arrays import as_array
from ktgraph.data.listing import Listing, join
from ktgraph.data.names import UNLABELLED_NAMES, class_key, means_unlabelled, tidied
from ktgraph.data.sources import Source
from ktgraph.data.splits import UNLABELLED
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import quoted


def list_rows(
    source: Source,
    split: str,
    part: int,
    labels: Any,
    groups: Any = None,
    class_names: Sequence[str] = (),
) -> Listing:
    """A split whose images have no names but their row numbers."""
    count = len(source)
    labels, groups = _column("labels", labels, count), _column("groups", groups, count)
    class_of = {label: _class_name(label, class_names) for label in set(labels)}
    return Listing(
        sources=(source,),
        names=[f"{split}/{row}" for row in range(count)],
        labels=[class_of[label] for label in labels],
        parts=np.full(count, part, np.int8),
        groups=[None if _is_missing(group) else _text(group) for group in groups],
        class_order=tuple(class_names),
    )


def join_splits(listings: Sequence[Listing]) -> Listing:
    """One listing, in which classes that are only numbers come in numerical order."""
    listing = join(listings)
    if not listing.class_order and all(name.isdecimal() for name in listing.classes):
        return replace(listing, class_order=tuple(sorted(listing.classes, key=int)))
    return listing


def _column(what: str, values: Any, count: int) -> list[Any]:
    if values is None:
        return [None] * count
    if isinstance(values, list | tuple):  # as they are: NumPy would turn a -1 among names into text
        column = np.array([as_array(v).tolist() if hasattr(v, "shape") else v for v in values], object)
    else:
        column = as_array(values)
    if column.shape not in ((count,), (count, 1)):
        hint = " For one-hot rows, give labels.argmax(1)." if what == "labels" and column.ndim == 2 else ""
        raise InputError(
            f"{count:,} images need one value each, but the {what} have shape {column.shape}.{hint}"
        )
    return column.reshape(count).tolist()


def _is_missing(value: Any) -> bool:
    return value is None or value != value or value in ("", b"")


def _text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode("utf-8", "backslashreplace")
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _class_name(label: Any, class_names: Sequence[str]) -> str | None:
    if _is_missing(label) or label == UNLABELLED:
        return None
    if isinstance(label, str | bytes):
        return _text(label)
    if not (isinstance(label, int | float) and label >= 0 and float(label).is_integer()):
        raise InputError(f"the label {label!r} must be a name, a whole number from 0, or -1 for unlabelled.")
    if class_names and label >= len(class_names):
        raise InputError(f"the label {label!r} is past the {len(class_names):,} class names.")
    return class_names[int(label)] if class_names else _text(label)


def unified(listing: Listing) -> Listing:
    """Classes that the data declares, as parquet files do, stay as they are."""
    counts = Counter(label for label in listing.labels if label is not None)
    spellings: dict[str | None, list[str]] = defaultdict(list)
    for name in sorted(counts.keys() - set(listing.class_order)):
        spellings[None if means_unlabelled(name) else class_key(name)].append(name)

    unlabelled = spellings.pop(None, [])
    if spellings.keys() in ({"1"}, {"+1"}):  # beside it, -1 is the other of two classes
        spellings["-1"] = [name for name in unlabelled if class_key(name) == "-1"]
        unlabelled = [name for name in unlabelled if class_key(name) != "-1"]
    renamed: dict[str | None, str | None] = dict.fromkeys(unlabelled)
    notes = []
    if odd := [name for name in unlabelled if name.lower() not in UNLABELLED_NAMES]:
        notes.append(f"{quoted(odd)} is read as unlabelled. If it is a class, add --literal.")
    merged = []
    for names in filter(None, spellings.values()):
        chosen = min(names, key=lambda name: (len(tidied(name)), -counts[name], not name.islower(), name))
        renamed |= {name: tidied(chosen) or chosen for name in names}
        merged += [" and ".join(map(repr, names))] * (len(names) > 1)
    if merged:
        more = f", and so on for {len(merged) - 1:,} more" * (len(merged) > 1)
        notes.append(f"{merged[0]} are read as one class{more}. To keep them apart, add --literal.")
    if all(old == new for old, new in renamed.items()):
        return listing
    return replace(listing, labels=[renamed.get(label, label) for label in listing.labels]).noting(*notes)
