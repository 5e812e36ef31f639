"""A folder for each class, on their own or under train/, val/ and test/."""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np

from ktgraph.data.finding import composed
from ktgraph.data.listing import PARTS, TRAIN, UNLABELLED_NAMES, Listing
from ktgraph.data.sources import FileSource
from ktgraph.data.splits import UNLABELLED
from ktgraph.errors import InputError

Found = dict[str, list[str]]  # the images in each folder, as `walk` gives them
Place = tuple[int, str | None]  # a part and a class

UNSORTED = re.compile(
    r"un(sorted|label|known|classif|categori|tagged)|to.?(do|label|sort)|no.?label"
    r"|^(all|raw|new|inbox|incoming|misc|pool|rest|extra|images|photos)$",
    re.IGNORECASE,
)
# How many times all the other classes together a folder must be, for a note and for a refusal.
NOTABLE, DWARFING = 3, 10


def read(root: Path, found: Found) -> Listing:
    splits = _split_folders(found)
    places: dict[str, Place] = {}
    loose: list[str] = []
    for folder, files in found.items():
        names = composed(folder).split("/")[:-1]
        part = PARTS[names.pop(0).lower()] if folder.partition("/")[0] in splits else TRAIN
        if names:
            places[folder] = part, None if names[0].lower() in UNLABELLED_NAMES else names[0]
        elif part == TRAIN:
            loose += [folder + file for file in files]
        else:
            places[folder] = part, None
    listing = _list(root, found, places)
    if not loose:
        return listing
    note = (
        f"{len(loose):,} images are in no class folder and are left out, like {loose[0]}. "
        "To learn from them, move them to unlabelled/."
    )
    return replace(listing, notes=(note,))


def read_flat(root: Path, found: Found) -> Listing:
    return _list(root, found, dict.fromkeys(found, (TRAIN, None)))


def check_for_unsorted(listing: Listing, root: str) -> Listing:
    """Refuse to guess whether a folder that dwarfs the others is a class or the unlabelled images."""
    labels = listing.class_numbers[listing.parts == TRAIN]
    is_folders = isinstance(listing.sources[0], FileSource)
    if not is_folders or not len(labels) or (labels == UNLABELLED).any():
        return listing
    counts = np.bincount(labels)
    largest = int(counts.argmax())
    name, count, rest = listing.classes[largest], int(counts[largest]), int(counts.sum() - counts[largest])
    rows = np.flatnonzero(listing.class_numbers == largest)
    # Without it there would be a single class, or it is in val or test too: either way it is a class.
    if len(listing.classes) < 3 or (listing.parts[rows] != TRAIN).any():
        return listing
    first = listing.names[rows[0]].split("/")
    folder = Path(root, *first[: first.index(name) + 1])
    sizes = f"{name}/ holds {count:,} images and the other classes {rest:,} together"
    if count >= rest * (1 if UNSORTED.search(name) else DWARFING):
        raise InputError(
            f'{sizes}, so it may not be a class. If its images are unlabelled, add --unlabelled "{folder}". '
            "If it is a class, add --unlabelled none."
        )
    if count >= rest * NOTABLE or name.lower().startswith("unsorted"):
        note = f'{sizes}. It is read as a class. If its images are unlabelled, add --unlabelled "{folder}".'
        return replace(listing, notes=(*listing.notes, note))
    return listing


def _split_folders(found: Found) -> set[str]:
    """The top folders that are splits. `train/` may also be a class of vehicles, and `valid/` of tickets."""
    inside: dict[str, set[str]] = {}
    for folder in filter(None, found):
        top, below = folder.split("/")[:2]
        inside.setdefault(top, set()).update([below] if below else [])
    named = {top for top in inside if top.lower() in PARTS}
    others = {top for top in inside if top not in named and top.lower() not in UNLABELLED_NAMES}
    if not others:
        has_classes = any(inside[top] for top in named)
        return named if has_classes or any(PARTS[top.lower()] == TRAIN for top in named) else set()
    for top in sorted(named):
        if PARTS[top.lower()] == TRAIN and inside[top] - set(UNLABELLED_NAMES):
            odd = min(others)
            raise InputError(
                f"{odd}/ holds images but is not a split like {top}/ beside it. If they are unlabelled, give "
                f"that folder as --unlabelled. If it is a class, move it into {top}/. If {top}/ is itself a "
                "class, rename it."
            )
    return {top for top in named if inside[top] & others}


def _list(root: Path, found: Found, places: dict[str, Place]) -> Listing:
    paths: list[str] = []
    names: list[str] = []
    labels: list[str | None] = []
    for folder, (_, label) in places.items():
        files, prefix = found[folder], f"{root / folder}{os.sep}"
        paths += [prefix + file for file in files]
        names += [composed(folder + file) for file in files]
        labels += [label] * len(files)
    parts = np.array([part for part, _ in places.values()], np.int8)
    sizes = [len(found[folder]) for folder in places]
    return Listing((FileSource(str(root), paths),), names, labels, parts.repeat(sizes), [None] * len(names))
