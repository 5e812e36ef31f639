"""A folder for each class, on their own or under folders of splits."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ktgraph.config.options import Reading
from ktgraph.data.listing import Listing
from ktgraph.data.names import (
    PARTS,
    TRAIN,
    UNLABELLED_NAMES,
    are_batches,
    class_key,
    composed,
    means_unlabelled,
    other_words,
    parts_of,
    split_word,
    words,
)
from ktgraph.data.sources import FileSource
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import quoted

UNSORTED = re.compile(
    r"un(sorted|label|known|classif|categori|tagged)|to.?(do|label|sort)|no.?label"
    r"|^(all|raw|new|inbox|incoming|misc|pool|rest|extra|images|photos)$",
    re.IGNORECASE,
)
TO_PREDICT = {"pred", "predict", "prediction", "predictions"}  # Kaggle's folder of images without labels
# How many times all the other classes together a folder must be, for a note and for a refusal.
NOTABLE, DWARFING = 3, 10


class Place(NamedTuple):
    """What is known so far of a folder that holds images."""

    names: tuple[str, ...]  # the part of its path that is still to be explained
    split: str = "train"


Places = dict[str, Place]


def read(root: Path, images: list[str], reading: Reading) -> Listing:
    files = _by_folder(images)
    layout = _Layout(reading)
    places = layout.places(files)
    depths = reading.class_depth or layout.likely_depth(places)
    parts = parts_of({place.split for place in places.values()})
    labels = {folder: layout.label(place.names, depths) for folder, place in places.items()}
    loose = [folder for folder, place in places.items() if not place.names and parts[place.split] == TRAIN]
    if loose:
        layout.notes.append(
            f"{sum(len(files[folder]) for folder in loose):,} images are in no class folder and are left out, "
            f"like {files[loose[0]][0]}. To learn from them, move them to unlabelled/."
        )
    rows = {f: (parts[place.split], labels[f]) for f, place in places.items() if f not in loose}
    if reading.doubts_large_classes:
        layout.notes += _doubts(root, files, places, rows)
    return _list(root, files, rows).noting(*layout.notes)


def read_flat(root: Path, images: list[str]) -> Listing:
    files = _by_folder(images)
    return _list(root, files, dict.fromkeys(files, (TRAIN, None)))


class _Layout:
    def __init__(self, reading: Reading) -> None:
        self._literal, self._known = reading.literal, set(map(class_key, reading.known_classes))
        self.notes: list[str] = []

    def places(self, folders: Iterable[str]) -> Places:
        places = {folder: Place(tuple(filter(None, composed(folder).split("/")))) for folder in folders}
        places = self._unwrapped(places, at_root=True)
        splits = self._split_folders(_inside(places))
        if not splits:
            return places if self._literal else self._splits_inside_classes(places)
        for folder, (names, _) in places.items():
            if names and names[0] in splits:
                places[folder] = Place((*splits[names[0]].names, *names[1:]), splits[names[0]].split)
        trained: set[str] = set()
        for split in sorted({place.split for place in splits.values()}, key=PARTS.__getitem__):
            own = self._unwrapped({f: p for f, p in places.items() if p.split == split}, trained)
            trained = trained or set(map(class_key, _inside(own)))
            places |= own
        return places

    def likely_depth(self, places: Places) -> list[int]:
        """The top folders, unless a model that is being scored knows deeper ones better."""
        paths = {p.names for p in places.values() if p.names and not self._is_pool(p.names[0])}
        options = [[1], [2], [1, 2], [3], [2, 3], [1, 2, 3]]
        if self._known:
            return max(
                options, key=lambda d: sum(class_key(self.label(p, d) or "") in self._known for p in paths)
            )
        deeper = sorted({name for path in paths if (name := self.label(path, [2]))})
        branches = Counter(path[0] for path in {path[:2] for path in paths if len(path) > 1})
        if max(branches.values(), default=0) > 1:
            self.notes.append(
                f"The classes are the top folders: {quoted(sorted({path[0] for path in paths}), 3)}. For the "
                f"{len(deeper):,} folders inside them ({quoted(deeper, 3)}), add --class-depth 2. If each of those "
                "shows one object, add --group-by folder."
            )
        return [1]

    def label(self, names: tuple[str, ...], depths: Iterable[int]) -> str | None:
        """An image that lies less deep takes its own folder's name."""
        if not names or names[0].lower() in UNLABELLED_NAMES:
            return None
        if self._is_pool(names[0]):
            return names[0]  # which is then noted as a guess
        return "/".join(names[level - 1] for level in sorted({min(depth, len(names)) for depth in depths}))

    def _is_pool(self, name: str) -> bool:
        return name.lower() in UNLABELLED_NAMES if self._literal else means_unlabelled(name)

    def _unwrapped(self, places: Places, classes: Iterable[str] = (), *, at_root: bool = False) -> Places:
        """Without the folders that only wrap the rest, as archives and Kaggle's sets have."""
        while True:
            inside = {top: below for top, below in _inside(places).items() if not self._is_pool(top)}
            if len(inside) != 1:
                return places
            ((top, below),) = inside.items()
            has_own_images = any(place.names == (top,) for place in places.values())
            says_nothing = bool(classes) and bool(words(top)) and (split_word(top) or not other_words(top))
            if class_key(top) in {*classes, *self._known} or not (
                says_nothing or len(below) > has_own_images
            ):
                return places
            if at_root and top.lower() in PARTS:
                return places
            places = {f: Place(p.names[p.names[:1] == (top,) :], p.split) for f, p in places.items()}

    def _split_folders(self, inside: dict[str, set[str]]) -> Places:
        """The top folders that are splits. `train/` may also be a class of vehicles, and `valid/` of tickets."""
        named = {top: Place((), top.lower()) for top in inside if top.lower() in PARTS}
        if not self._literal:
            named = _decorated_splits(inside) | named
        others = {top for top in inside if top not in named and not self._is_pool(top)}
        trains = sorted(top for top, place in named.items() if PARTS[place.split] == TRAIN)
        if trains and others and all(TO_PREDICT & set(words(top)) and len(inside[top]) < 2 for top in others):
            named |= dict.fromkeys(others, Place((UNLABELLED_NAMES[0],)))
            self.notes.append(
                f"{quoted(sorted(others))} is read as unlabelled. To leave it out, use --exclude."
            )
        elif others:
            for top in trains:
                if inside[top] - set(UNLABELLED_NAMES):
                    raise InputError(
                        f"{min(others)}/ holds images but is not a split like {top}/ beside it. If they are "
                        "unlabelled, give that folder as --unlabelled, and to leave them out, as --exclude. If it "
                        f"is a class, move it into {top}/. If {top}/ is itself a class, rename it."
                    )
            named = {top: place for top, place in named.items() if inside[top] & others}
        elif not (trains or any(inside[top] for top in named)):
            return {}
        if guessed := sorted(top for top in named if top.lower() not in PARTS and top not in others):
            self.notes.append(f"{quoted(guessed)} are read as splits. If they are classes, add --literal.")
        return named

    def _splits_inside_classes(self, places: Places) -> Places:
        """As in `cat/train/` and `cat/test/`."""
        inner = {
            folder: Place((names[0], *names[2:]), names[1].lower())
            for folder, (names, _) in places.items()
            if len(names) > 1 and names[1].lower() in PARTS
        }
        if len(parts := {PARTS[place.split] for place in inner.values()}) < 2 or TRAIN not in parts:
            return places
        if are_batches(tops := _inside(inner)) and all(tops.values()):
            raise InputError(
                f"each of {quoted(sorted(tops))} has splits of its own. Give one of them as the data."
            )
        self.notes.append(f"Folders like {min(inner)} are read as splits. If they are not, add --literal.")
        return places | inner


def _decorated_splits(inside: dict[str, set[str]]) -> Places:
    """Names like `training_set` and `seg_test`, but not `freight_train` or `test_tube`.

    The rest of such a name says nothing, or else another split has the same rest or the same folders inside.
    """
    said = {top: word for top in inside if (word := split_word(top))}
    found = {
        top: word
        for top, word in said.items()
        if not other_words(top)
        or any(
            PARTS[its] != PARTS[word]
            and (other_words(other) == other_words(top) or inside[other] & inside[top])
            for other, its in said.items()
        )
    }
    # In `cats_train` and `dogs_train`, the rest is the class.
    named_classes = len({other_words(top) for top, word in found.items() if PARTS[word] == TRAIN}) > 1
    return {
        top: Place(("_".join(other_words(top)),) if named_classes and not inside[top] else (), word)
        for top, word in found.items()
    }


def _inside(places: Places) -> dict[str, set[str]]:
    inside: dict[str, set[str]] = {}
    for names, _ in places.values():
        if names:
            inside.setdefault(names[0], set()).update(names[1:2])
    return inside


def _doubts(
    root: Path, files: dict[str, list[str]], places: Places, rows: dict[str, tuple[int, str | None]]
) -> list[str]:
    """Refuse to guess whether a folder that dwarfs the others is a class or the unlabelled images."""
    counts: Counter[str | None] = Counter()
    for folder, (part, label) in rows.items():
        is_pool = label is None or means_unlabelled(label)
        counts[None if is_pool else label] += len(files[folder]) if part == TRAIN else 0
    scored = {label for part, label in rows.values() if part != TRAIN}
    # Without it there would be a single class, or it is in val or test too: either way it is a class.
    if counts[None] or len(+counts) < 3:
        return []
    notes = []
    for name, count in (+counts).most_common():
        assert name is not None
        rest, folder = counts.total() - count, next(f for f, (_, label) in rows.items() if label == name)
        below = len(places[folder].names) - 1 if places[folder].names[0] == name else 0
        option = f'--unlabelled "{Path(root, *folder.split("/")[: -1 - below])}"'
        sizes = f"{name}/ holds {count:,} images and the other classes {rest:,} together"
        if name not in scored and count >= rest * (1 if UNSORTED.search(name) else DWARFING):
            raise InputError(
                f"{sizes}, so it may not be a class. If its images are unlabelled, add {option}. "
                "If it is a class, add --unlabelled none."
            )
        if name not in scored and (
            count >= rest * NOTABLE or re.search("(?i)unsorted|unlabel|no.?label", name)
        ):
            notes.append(f"{sizes}. It is read as a class. If its images are unlabelled, add {option}.")
    return notes


def _by_folder(images: list[str]) -> dict[str, list[str]]:
    """The keys are "" or like "a/b/"."""
    files = defaultdict(list)
    for image in images:
        files[image[: image.rfind("/") + 1]].append(image)
    return files


def _list(root: Path, files: dict[str, list[str]], rows: dict[str, tuple[int, str | None]]) -> Listing:
    images = [image for folder in rows for image in files[folder]]
    prefix = os.path.join(root, "")  # noqa: PTH118
    source = FileSource(str(root), [prefix + image for image in images])
    labels = [label for folder, (_, label) in rows.items() for _ in files[folder]]
    parts = np.array([part for part, _ in rows.values()], np.int8).repeat([len(files[f]) for f in rows])
    return Listing((source,), list(map(composed, images)), labels, parts, [None] * len(images))
