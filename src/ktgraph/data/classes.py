"""One name for each class, whichever way its labels spell it."""

from collections import Counter, defaultdict
from dataclasses import replace

from ktgraph.data.listing import Listing
from ktgraph.data.names import UNLABELLED_NAMES, class_key, means_unlabelled, quoted, tidied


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
