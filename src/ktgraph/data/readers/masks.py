"""Segmentation masks that are kept with their photos. A mask has its photo's name, and only a few colours."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from ktgraph.data.images.decode import header_of, values_of
from ktgraph.data.names import other_words, split_word

MASK_WORD = r"(?:masks?|seg|segmentations?|gt|ground[ _-]?truth|labels?|annotations?|trimaps?)"
AFFIX = re.compile(rf"^{MASK_WORD}[ ._-]|[ ._-]{MASK_WORD}(?:[ ._-]\d)?$|mask$")
TAIL = re.compile(r"(?<=[\d)])[ ._-][a-z]+$|\.(?:jpe?g|png|bmp|tiff?)$")  # `7_lesion.png`, `7.jpg.png`
SUSPECT = re.compile(r"[\d)][ ._-][a-z]+\.\w+\0")
IMAGE_AFFIX = re.compile(r"^(?:image|img)[ ._-]|[ ._-](?:image|img)$")
FOLDER_MASK, FOLDER_IMAGES = re.compile(rf"\b{MASK_WORD}\b"), re.compile(r"(?:jpe?g|png|rgb)[ _-]?images$")
SAMPLED = 8
FEW_COLOURS, FLAT_SHARE = 8, 0.9  # soft edges and JPEG noise take the rest


def find(root: Path, images: list[str]) -> set[str]:
    everything = "\0".join(images).lower() + "\0"
    has_words = any(word in everything for word in ("mask", "seg", "gt", "truth", "label", "annot", "trimap"))
    has_one_suffix = everything.count(everything[everything.rfind(".") :]) == len(images)
    if has_one_suffix and not (has_words or SUSPECT.search(everything)):
        return set()

    namesakes: dict[tuple[str, str], list[tuple[tuple[bool, str], str]]] = defaultdict(list)
    places: dict[str, tuple[str, bool]] = {}
    for image, name in zip(images, everything.split("\0"), strict=False):
        folder, _, file = name.rpartition("/")
        stem, _, suffix = file.rpartition(".")
        if folder not in places:
            places[folder] = _place(folder)
        place, says_mask = places[folder]
        stem, affixes = AFFIX.subn("", stem)
        core = TAIL.sub("", stem := IMAGE_AFFIX.sub("", stem))
        namesakes[place, core].append(((says_mask or bool(affixes), stem[len(core) :] + suffix), image))

    pairs: dict[tuple[bool, str], list[tuple[str, str]]] = defaultdict(list)  # by the first one's kind
    for alike in namesakes.values():
        for kind, image in alike if len(alike) > 1 else ():
            photos = (each for its, each in alike if its != kind and not its[0])
            photo = next((each for each in photos if kind[0] or _folder(each) == _folder(image)), None)
            pairs[kind] += [(image, photo)] if photo else []

    found: set[str] = set()
    for (says_mask, _), each in pairs.items():
        sample = each[:: max(1, len(each) // SAMPLED)]
        votes = [
            _is_flat(root / mask) and (says_mask or _could_have(root / photo, root / mask))
            for mask, photo in sample
        ]
        found |= {mask for mask, _ in each} if 2 * sum(votes) > len(votes) else set()
    return found


def _folder(image: str) -> str:
    return image.rpartition("/")[0]


def _place(folder: str) -> tuple[str, bool]:
    """What is left of a folder's path without `images`, `masks` and splits; and whether it said `masks`."""
    kept, says_mask = [], False
    for name in folder.split("/"):
        rest, masks = FOLDER_MASK.subn("", " ".join(other_words(FOLDER_IMAGES.sub("", name))))
        says_mask |= bool(masks)
        if not split_word(name):
            kept += [*rest.split(), *re.findall(r"\d+", name)]
    return "/".join(kept), says_mask


def _could_have(photo: Path, mask: Path) -> bool:
    return header_of(photo)[:2] == header_of(mask)[:2] and not _is_flat(photo)


def _is_flat(path: Path) -> bool:
    if (values := values_of(path)) is None:
        return False
    step = 1 + max(values.shape[:2]) // 64
    counts = np.unique(values[::step, ::step].reshape(-1, values.shape[2]), axis=0, return_counts=True)[1]
    return bool(np.sort(counts)[-FEW_COLOURS:].sum() >= FLAT_SHARE * counts.sum())
