"""Labelling a folder of images one at a time, with a quick model that follows and chooses the next."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ktgraph.config.options import Reading, RecipeOptions, checked
from ktgraph.data.album import Album
from ktgraph.data.names import TRAIN, class_key, means_unlabelled, tidied
from ktgraph.data.readers import origin_of, read
from ktgraph.data.readers.label_file import NONE_OF_THESE, OTHERS, LabelFile
from ktgraph.data.sources import FileSource
from ktgraph.data.splits import UNLABELLED
from ktgraph.labelling.choosing import choices, ridge_scores
from ktgraph.labelling.pile import CANDIDATES, Pile, default_setup, sampled
from ktgraph.utils.errors import InputError

LONGEST_NAME, RECENT = 100, 20


class Labelling:
    """`prepare` takes minutes, and may run in another thread. `next` has an image once its first backbone is done."""

    def __init__(self, folder: str | Path, *, backbone: Any = None, device: str | None = None) -> None:
        self.folder = Path(origin_of(folder) or "")
        self._given = checked(RecipeOptions, {"backbone": backbone, "device": device})
        self._listing, self.file = read(self.folder, Reading(is_pile=True)), LabelFile(self.folder)
        if not (self.folder.is_dir() and all(isinstance(each, FileSource) for each in self._listing.sources)):
            raise InputError(f"{folder} must be a folder of image files, to be labelled.")
        listing, written = self._listing, self.file.read()
        self._setup, self._channels = default_setup(listing, self._given)
        self.album = Album(lambda: listing, self._setup.settings.preparation)
        self._counts = Counter(label for label in listing.labels if label)
        in_order = (name for name in written.values() if name in self._counts)  # so that each keeps its key
        laid_out = sorted(self._counts.keys() - set(written.values()))
        self.ignores_folders = OTHERS in written
        self.has_class_folders = (
            bool(laid_out)
            and not listing.parts.any()
            and all(
                label in name
                for name, label in zip(listing.names, listing.labels, strict=True)
                if label in laid_out
            )
        )
        self._classes = list(dict.fromkeys([*laid_out, *in_order, *listing.classes]))
        self._offered = np.flatnonzero((listing.class_numbers == UNLABELLED) & (listing.parts == TRAIN))
        self._ready: tuple[Pile, torch.Tensor] | None = None
        self._given_now: dict[int, tuple[str, bool | None]] = {}  # by place: the label, and if it was guessed
        self._shown: int | None = None
        self._guesses: torch.Tensor | None = None
        self.progress = 0.0 if len(self._offered) else 1.0  # until there is an image to show

    def prepare(self, tick: Callable[[], None] = lambda: None) -> None:
        """`tick` is called now and then, and may raise to stop it. What was computed stays in the cache."""
        if not len(self._offered):
            return
        listing, labelled = self._listing, np.flatnonzero(self._listing.class_numbers != UNLABELLED)
        offered = sampled(listing, self._offered, CANDIDATES)
        pile = Pile.of(listing, self._setup.settings, self._channels, labelled, offered)

        def tell(left: int) -> None:
            self.progress = max(self.progress, 0.99 * (1 - left / len(pile.rows)))
            tick()

        for alike in pile.likenesses(self._setup.backbones, tell):
            self._ready, self.progress = (pile, alike), 1.0

    def next(self) -> dict[str, Any] | None:
        """The `path` of the image to label and the model's `guess`. It stays the same until it is labelled."""
        if not self._ready:
            return None
        if self._shown is None:
            self._shown = self._choose(*self._ready)
        if self._shown is None:
            return None
        guess = None if self._guesses is None else self._classes[int(self._guesses[self._shown])]
        return {"path": self._listing.path(int(self._ready[0].rows[self._shown])), "guess": guess}

    def give(self, path: str, label: str | None) -> None:
        """For the image that `next` gave. None says that it is of no class, which leaves it out of training."""
        shown = self.next()
        if not shown or shown["path"] != path or self._shown is None:
            raise InputError("that image is not the one that is waiting for a label. Look again.")
        name = NONE_OF_THESE if label is None else self._class_named(label)
        self.file.put(self._name_of(self._shown), name)
        if label is not None:
            self._classes += [name] * (name not in self._classes)
            self._counts[name] += 1
        was_guessed = None if label is None or shown["guess"] is None else shown["guess"] == name
        self._given_now[self._shown], self._shown = (name, was_guessed), None

    def undo(self) -> None:
        """Take back the last label that this object was given. Its image is the next again."""
        if not (self._ready and self._given_now):
            raise InputError("there is no label to take back.")
        self.file.put(self._name_of(place := next(reversed(self._given_now))), None)
        self._counts[self._given_now.pop(place)[0]] -= 1
        self._counts = +self._counts
        self._classes = [name for name in self._classes if name in self._counts]
        self._choose(*self._ready)
        self._shown = place

    def ignore_folders(self, ignores: bool = True) -> None:
        """Record whether the sub-folders' names say nothing of classes. Make a new `Labelling` afterwards."""
        self.file.put(OTHERS, "" if ignores else None)

    def summary(self) -> dict[str, Any]:
        """`guessed` is how many of the last labels the model had guessed, and of how many."""
        guessed = [each for _, each in self._given_now.values() if each is not None][-RECENT:]
        return {
            "classes": {name: self._counts[name] for name in self._classes},
            "unlabelled": len(self._offered) - len(self._given_now),
            "given": len(self._given_now),
            "guessed": [sum(guessed), len(guessed)],
        }

    def _choose(self, pile: Pile, alike: torch.Tensor) -> int | None:
        """It also fits the model again."""
        listing, numbers = self._listing, {name: number for number, name in enumerate(self._classes)}
        names = [listing.labels[row] if listing.parts[row] == TRAIN else None for row in pile.rows.tolist()]
        is_done = pile.is_labelled.copy()
        for place, (name, _) in self._given_now.items():
            names[place], is_done[place] = name, True
        labels = torch.tensor([numbers.get(name or "", UNLABELLED) for name in names])
        scores = ridge_scores(alike, labels, len(numbers))
        self._guesses = None if scores is None else scores.argmax(1)
        is_free = pile.is_free & ~np.isin(pile.groups, pile.groups[is_done])
        return next(choices(alike, pile.groups, is_done, is_free, scores), None)

    def _name_of(self, place: int) -> str:
        assert self._ready
        return self._listing.names[self._ready[0].rows[place]]

    def _class_named(self, typed: str) -> str:
        name = tidied(typed)
        if not (name and name.isprintable() and len(name) <= LONGEST_NAME):
            raise InputError(f"a class needs a name, of up to {LONGEST_NAME} characters.")
        if means_unlabelled(name) or class_key(name) == NONE_OF_THESE:
            raise InputError(f"{name!r} would be read as no label. Choose another name.")
        return next((each for each in self._classes if class_key(each) == class_key(name)), name)
