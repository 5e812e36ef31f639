"""The names of the augmentations, and which of them suit an image type."""

from collections.abc import Mapping
from typing import Any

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
AUGMENTATIONS = ("shift", "flip", "reframe", "warp", "noise", *RANDAUGMENT, "cutout")
TINY_SIDE, REFRAMED_FROM = 11, 24


def choose_augmentations(
    channels: int, side: int, given: Mapping[str, Any], *, reframes: bool
) -> tuple[str, ...]:
    # A whole pixel is a large move in a tiny image, and greyscale ones are often digits, text or scans.
    tiny_grey = channels == 1 and side <= TINY_SIDE
    chosen = {"warp", "noise", "cutout"} if tiny_grey else {"shift", *RANDAUGMENT, "cutout"}
    chosen |= {"reframe"} if reframes and side >= REFRAMED_FROM else set()
    chosen |= asked_for(given) | ({"flip"} if channels == 3 and "flip" not in given else set())
    return tuple(name for name in AUGMENTATIONS if name in chosen and name not in given.get("no_augment", ()))


def asked_for(given: Mapping[str, Any]) -> set[str]:
    return {*given.get("augment", ()), *["flip"] * given.get("flip", False)}
