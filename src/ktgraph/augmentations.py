"""The names of the augmentations, and which of them suit an image type."""

from collections.abc import Iterable

from ktgraph.errors import one_of

RANDAUGMENT = (
    "autocontrast",
    "equalize",
    "brightness",
    "colour",
    "contrast",
    "sharpness",
    "posterize",
    "solarize",
    "rotate",
    "shear",
    "translate",
)
AUGMENTATIONS = ("shift", "flip", "warp", "noise", *RANDAUGMENT, "cutout")
TINY_SIDE = 11


def choose_augmentations(channels: int, side: int, flip: bool | None, off: Iterable[str]) -> tuple[str, ...]:
    # A whole pixel is a large move in a tiny image, and greyscale ones are often digits, text or scans.
    tiny_grey = channels == 1 and side <= TINY_SIDE
    chosen = {"warp", "noise", "cutout"} if tiny_grey else {"shift", *RANDAUGMENT, "cutout"}
    if flip or (flip is None and channels == 3):
        chosen.add("flip")
    chosen -= {one_of("--no-augment", name, AUGMENTATIONS) for name in off}
    return tuple(name for name in AUGMENTATIONS if name in chosen)
