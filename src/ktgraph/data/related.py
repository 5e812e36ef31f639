"""Finds the decoded images that belong together, though nobody said so: copies, and photos of one scene."""

import zlib
from dataclasses import replace

import numpy as np

from ktgraph.config.images import Preparation
from ktgraph.data.decoding import read_pixels
from ktgraph.data.groups import NO_COPIES, Copies
from ktgraph.data.images.arrays import Pixels
from ktgraph.data.images.cache import DECODING, load_arrays, save_arrays
from ktgraph.data.images.copies import SHORTER_SIDE, Signatures, alike_images, first_linked, identical_images
from ktgraph.data.listing import Listing
from ktgraph.data.splits import UNLABELLED
from ktgraph.utils.files import digest
from ktgraph.utils.hashing import Hashes, Indices, hash_bytes

WORTH_CACHING = 5000  # images, for the search for copies
FEW_VERSIONS = 4  # of one picture
FEW_SHOTS, MANY_SHOTS = 6, 12  # of one scene
SMALLEST_PHOTO = 33  # pixels on the shorter side; fewer have too little detail to tell a scene by
SCENE_SEARCH = 2  # raise it whenever the same photos would give other pairs


def seeks_scenes(listing: Listing, copies: str) -> bool:
    """The groups that a user gives are all the groups there are."""
    return copies == "scenes" and not any(listing.groups)


def find_related(
    listing: Listing,
    rows: Indices,
    digests: Hashes,
    decoded: tuple[Pixels, Signatures],
    preparation: Preparation,
    copies: str,
) -> Copies:
    """Among these readable `rows`. `copies` is the option."""
    if copies == "bytes":
        return NO_COPIES
    labels, (same, alike) = listing.class_numbers[rows], _copies(*decoded, digests)
    distinct = same == np.arange(len(same))
    # A class whose few photos are all alike is more likely a uniform class than one photo.
    first, count, of_class = _shares(alike[distinct], labels[distinct])
    scene = alike = np.where(
        np.isin(alike, first[(count > FEW_VERSIONS) & (2 * count > of_class)]), same, alike
    )

    photos = np.flatnonzero(distinct & (decoded[1][:, SHORTER_SIDE] >= SMALLEST_PHOTO))
    if seeks_scenes(listing, copies) and len(photos) > 1:
        pairs = photos[_scene_pairs(listing, rows[photos], digests[photos], preparation)]
        scene = first_linked(np.concatenate([pairs, [np.arange(len(alike)), alike]], 1), len(alike))
        first, count, of_class = _shares(scene[distinct], labels[distinct])
        is_large = (count > FEW_SHOTS) | (np.bincount(scene[distinct])[first] > MANY_SHOTS)
        is_uniform = (is_large & (2 * count > of_class)) | (count == of_class).all()
        scene = np.where(np.isin(scene, first[is_uniform & (count > 1)]), alike, scene)

    def keys(firsts: Indices) -> Hashes:
        """A labelled member names the whole, so that the size of the pool does not move the split."""
        naming = np.arange(len(firsts))
        labelled = np.flatnonzero(labels != UNLABELLED)[::-1]
        naming[firsts[labelled]] = labelled
        return digests[naming[firsts]]

    shared = np.bincount(scene)[scene] > 1
    return Copies(digests[shared], *(keys(each)[shared] for each in (same, alike, scene)))


def _shares(firsts: Indices, labels: Indices) -> tuple[Indices, Indices, Indices]:
    """For each group and each class that it has: the group, its labels of that class, and all of that class's."""
    known, classes = labels != UNLABELLED, max(int(labels.max()) + 1, 1)
    pairs, counts = np.unique(firsts[known] * classes + labels[known], return_counts=True)
    return pairs // classes, counts, np.bincount(labels[known])[pairs % classes]


def _copies(images: Pixels, signatures: Signatures, digests: Hashes) -> tuple[Indices, Indices]:
    name = digest(
        "copies", hash_bytes(digests.tobytes()).hex(), zlib.crc32(signatures.data), images.shape, DECODING
    )
    if (found := load_arrays(name)) is None:
        same = identical_images(images, signatures)
        distinct, place = np.unique(same, return_inverse=True)
        found = {"same": same, "alike": distinct[alike_images(signatures[distinct])][place]}
        if len(images) >= WORTH_CACHING:
            save_arrays(name, **found)
    return found["same"], found["alike"]


def _scene_pairs(listing: Listing, rows: Indices, digests: Hashes, preparation: Preparation) -> Indices:
    """It has thumbnails of its own, so that the model's image size plays no part."""
    name = digest("scenes", hash_bytes(digests.tobytes()).hex(), vars(preparation), DECODING, SCENE_SEARCH)
    if (found := load_arrays(name)) is None:
        from ktgraph.data.images.alignment import SIDE
        from ktgraph.data.images.scenes import scene_pairs

        whole, origin = replace(preparation, frame="stretch", resizing="pillow"), listing.path(0)
        thumbnails, _, failures = read_pixels(listing, rows, digests, (SIDE, SIDE, 1), whole, origin)
        found = {"pairs": np.flatnonzero(~np.isin(rows, list(failures)))[scene_pairs(thumbnails[..., 0])]}
        save_arrays(name, **found)
    return found["pairs"]
