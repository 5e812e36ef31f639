"""How images reach a model: their preparation, which is stored with it, and the augmentations that suit them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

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
Levels = tuple[float, float]  # the values that become black and white
Size = tuple[int, int]  # height, width
WHITE = 255
PADDING = 128  # the grey of the bars beside an image of another shape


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


@dataclass(frozen=True)
class Preparation:
    """It is measured once for a data set."""

    frame: Literal["pad", "stretch"] = "pad"  # for an image of another shape than the model's
    integer_levels: Levels | None = None  # for images of more than 8 bits; None if the data had none
    float_levels: Levels | None = None
    background: int = WHITE  # the grey behind transparent parts
    # "pillow" leaves the order of the two passes to Pillow's version, and decodes a large JPEG at a fraction of
    # its size. Either moves pixels by a level or so, which a head on a backbone notices.
    resizing: Literal["exact", "pillow"] = "exact"

    def levels(self, kind: str) -> Levels | None:
        """`kind` is that of a NumPy type."""
        return {"i": self.integer_levels, "u": self.integer_levels, "f": self.float_levels}.get(kind)

    def inner_size(self, image: Size, size: Size) -> Size:
        """What an image is resized to before any padding. `export` has the same arithmetic."""
        if self.frame == "stretch":
            return size
        (height, width), (rows, columns) = image, size
        return (
            min(rows, max(1, (2 * height * columns + width) // (2 * width))),
            min(columns, max(1, (2 * width * rows + height) // (2 * height))),
        )

    def describe(self) -> list[str]:
        scales = {"Whole-number": self.integer_levels, "Floating-point": self.float_levels}
        return [
            f"{kind} pixels are read from {levels[0]:g} (black) to {levels[1]:g} (white), here and in predictions."
            for kind, levels in scales.items()
            if levels
        ]
