"""The images to label next, from a data set or from files."""

import heapq
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch

from ktgraph.config.checks import texts
from ktgraph.config.options import COPIES, PickOptions, Reading, RecipeOptions, checked, only
from ktgraph.data.finding import find_images
from ktgraph.data.groups import grouped
from ktgraph.data.listing import Listing, join
from ktgraph.data.names import TRAIN
from ktgraph.data.readers import origin_of, read, read_unlabelled
from ktgraph.data.readers.label_file import has_answer
from ktgraph.data.splits import UNLABELLED
from ktgraph.inference.loading import taught_listing
from ktgraph.inference.predict import Globs, Prediction, each_image, predict, predictions
from ktgraph.inference.predictor import Predictor
from ktgraph.labelling.choosing import choices, ridge_scores
from ktgraph.labelling.pile import CANDIDATES, MOST_CANDIDATES, Pile, default_setup, likeness, sampled
from ktgraph.store.results import RunFolder, RunLike, open_run
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError, at, in_range, one_of
from ktgraph.utils.hashing import Indices
from ktgraph.utils.text import plural

CANDIDATES_A_PICK = 4


def pick(
    data: Any, count: int, *, model: RunLike | None = None, **options: Unpack[PickOptions]
) -> list[dict[str, str]]:
    """The images most worth labelling, each with its `path` and a `reason`. The data may have no labels at all.

    They cover the pile. With a `model`, or with labels in the data, they are also doubtful. No two are of one group,
    and none is of a group that has a label.
    """
    given, run = checked(PickOptions, options), None if model is None else open_run(model)
    in_range("--count", count, 1, MOST_CANDIDATES, whole=True)
    more = given.get("unlabelled")
    reading = Reading(**only(Reading, given), is_pile=True, apart=None if more is None else origin_of(more))
    with at("--data"):
        is_bare = origin_of(data) is None and not isinstance(data, tuple | dict)
        listing = read_unlabelled(data, reading) if is_bare else read(data, reading)
    if more is not None:
        with at("--unlabelled"):
            listing = join([listing, read_unlabelled(more, reading)])
    listing = grouped(listing, given.get("group_by"))
    for note in listing.notes:
        say(note)
    is_offered, has_label = listing.parts == TRAIN, listing.class_numbers != UNLABELLED
    if not (is_offered & ~has_label).any():
        say("Every image has a label or is in a sub-folder, so they are all taken to be unlabelled.")
        has_label &= ~is_offered
    found = _picks(
        listing, np.flatnonzero(has_label), np.flatnonzero(is_offered & ~has_label), count, run, given
    )
    return [{"path": listing.path(row), "reason": reason} for row, reason in found]


def label_next(
    run: RunLike,
    images: Any,
    count: int,
    *,
    likeliest: str | None = None,
    device: str | None = None,
    exclude: Globs = (),
    precision: str | None = None,
) -> list[Prediction]:
    """Predictions for the images that `pick` would choose, or for the `likeliest` to be of one class."""
    run = open_run(run)
    in_range("--next", count, 1, whole=True)
    if likeliest is not None:
        one_of("--likeliest", likeliest, run.classes)
        found = predictions(run, images, device=device, exclude=exclude, precision=precision)
        return heapq.nlargest(count, found, key=lambda each: each["probabilities"][likeliest])
    reading, parts = Reading(texts("--exclude", exclude)), []
    for is_path, alike in itertools.groupby(each_image(run, images), lambda x: isinstance(x, str | Path)):
        some = list(alike)
        parts.append(list(find_images(some, reading)) if is_path else some)
    if not (items := list(itertools.chain(*parts))):
        raise InputError("there are no images to choose from.")
    listing, rows = join([read_unlabelled(each, reading) for each in parts if each]), np.arange(len(items))
    files = [row for row in rows.tolist() if isinstance(items[row], Path)]
    done = np.compress(has_answer([items[row] for row in files]), files).astype(np.int64)
    chosen = _picks(
        listing, done, np.setdiff1d(rows, done), count, run, checked(PickOptions, {"device": device})
    )
    return predict(run, [items[row] for row, _ in chosen], device=device, precision=precision)


def _picks(
    listing: Listing,
    labelled: Indices,
    offered: Indices,
    count: int,
    run: RunFolder | None,
    given: PickOptions,
) -> list[tuple[int, str]]:
    """Rows of the listing, with their reasons."""
    size = min(given.get("pool_size", max(CANDIDATES, CANDIDATES_A_PICK * count)), MOST_CANDIDATES)
    if size < len(offered):
        say(f"Choosing among {size:,} of the {len(offered):,} unlabelled images.")
    offered, copies = sampled(listing, offered, size), given.get("copies", COPIES[0])
    if not len(offered):
        raise InputError("there are no images to choose from.")
    if run:
        if taught := taught_listing(run):  # its labelled images may be elsewhere, and their groups are taken
            labelled, listing = np.append(labelled, len(listing) + taught[1]), join([listing, taught[0]])
        pile = Pile.of(listing, run.settings, run.layout.channels, labelled, offered, copies, run)
        described, scores = pile.as_seen_by(run, Predictor(run, given.get("device")))
        return _chosen(pile, likeness(described), scores, run.classes, count)
    setup, channels = default_setup(listing, RecipeOptions(**only(RecipeOptions, given)))  # type: ignore[typeddict-item]
    pile = Pile.of(listing, setup.settings, channels, labelled, offered, copies)
    *_, alike = pile.likenesses(setup.backbones, lambda _: None)
    teaches = pile.is_labelled & (listing.parts[pile.rows] == TRAIN)
    labels = torch.from_numpy(np.where(teaches, listing.class_numbers[pile.rows], UNLABELLED))
    return _chosen(pile, alike, ridge_scores(alike, labels, len(listing.classes)), listing.classes, count)


def _chosen(
    pile: Pile, alike: torch.Tensor, scores: torch.Tensor | None, classes: Sequence[str], count: int
) -> list[tuple[int, str]]:
    places = list(
        itertools.islice(choices(alike, pile.groups, pile.is_labelled, pile.is_free, scores), count)
    )
    if len(places) < count:
        say(f"Only {plural(len(places), 'group')} of images had no label.")
    anchors = [*places, *np.flatnonzero(pile.is_labelled).tolist()]
    nearest = alike[anchors].argmax(0).bincount(minlength=len(anchors)).tolist() if places else []

    def reason(turn: int, place: int) -> str:
        cover = f"stands for {plural(max(nearest[turn], 1), 'image')}"
        if scores is None:
            return cover
        first, second = (classes[each] for each in scores[place].topk(2).indices.tolist())
        return f"may be {first} or {second}, and {cover}"

    return [(int(pile.rows[place]), reason(turn, place)) for turn, place in enumerate(places)]
