"""Which images belong together, so that they never sit on both sides of a split."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ktgraph.data.images.copies import first_linked
from ktgraph.data.listing import Listing
from ktgraph.data.names import PARTS, class_key, means_unlabelled
from ktgraph.data.sources import FileSource
from ktgraph.utils.errors import InputError
from ktgraph.utils.hashing import Hashes, hash_texts, look_up


class Copies(NamedTuple):
    """Keys for some images: equal for the same file, the very same pixels, one picture and one scene."""

    digests: Hashes
    same: Hashes
    alike: Hashes
    scene: Hashes

    def of(self, digests: Hashes) -> "Copies":
        """For these images. One that is not here has its digest for each key."""
        places = look_up(digests, self.digests)
        return Copies(
            *(np.where(places >= 0, np.append(keys, np.uint64(0))[places], digests) for keys in self)
        )

    @property
    def has_scenes(self) -> bool:
        return bool((self.scene != self.alike).any())


NO_COPIES = Copies(*np.empty((4, 0), np.uint64))


def grouped(listing: Listing, group_by: str | None) -> Listing:
    """The listing with groups from its images' folders or from a pattern in their names."""
    if group_by is None:
        return listing
    if any(listing.groups):
        raise InputError("--group-by: the data has its own group column. Use one or the other.")
    if not isinstance(listing.sources[0], FileSource):
        raise InputError("--group-by reads file names, and this data has none. Give it a group column.")
    if group_by == "folder":
        groups = [_folder(name, label) for name, label in zip(listing.names, listing.labels, strict=True)]
        miss = "not in a sub-folder of a class"
    else:
        pattern = _compile(group_by)
        groups = [_match(pattern, name) for name in listing.names]
        miss = "not matched"
    alone = [name for name, group in zip(listing.names, groups, strict=True) if group is None]
    if len(alone) == len(listing):
        raise InputError(f"--group-by: {group_by!r} finds no group. Every image is {miss}, like {alone[0]}.")
    if len(set(groups)) == 1:
        raise InputError(f"--group-by: {group_by!r} puts every image in the one group {groups[0]!r}.")
    notes = tuple(
        note for note in listing.notes if "add --group-by folder" not in note or group_by != "folder"
    )
    if alone:
        notes += (f"--group-by: {len(alone):,} images are {miss}, like {alone[0]}. Each is its own group.",)
    return replace(listing, groups=groups, notes=notes)


def group_keys(digests: Hashes, named: list[str | None], is_labelled: NDArray[np.bool_]) -> Hashes:
    """A key for each image's group. Identical images are one group, and join the groups that hold them."""
    keys = digests.copy()
    has_name = np.array([name is not None for name in named], bool)
    if not has_name.any():
        return keys
    keys[has_name] = hash_texts(name for name in named if name is not None)

    nodes, ends = np.unique(np.concatenate([keys, digests]), return_inverse=True)
    component = first_linked(ends.reshape(2, -1), len(nodes))[ends[: len(keys)]]
    # A labelled member names the whole, so that the size of the pool does not move the split.
    order = np.lexsort((keys, ~is_labelled, component))
    components, firsts = np.unique(component[order], return_index=True)
    return keys[order[firsts]][np.searchsorted(components, component)]


def _folder(name: str, label: str | None) -> str | None:
    folder = name.rpartition("/")[0].rpartition("/")[2]
    is_layout = class_key(folder) == class_key((label or "").rpartition("/")[2])
    is_layout = is_layout or folder.lower() in PARTS or means_unlabelled(folder)
    return None if is_layout else folder or None


def _compile(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise InputError(f"--group-by: {text!r} must be 'folder' or a regular expression: {error}.") from None


def _match(pattern: re.Pattern[str], name: str) -> str | None:
    found = pattern.search(name.rpartition("/")[2]) or pattern.search(name)
    if found is None:
        return None
    return "/".join(filter(None, found.groups() or [found[0]])) or None
