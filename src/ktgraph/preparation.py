"""How a model's images become its pixels. It is measured once for a data set, and stored with the model."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Levels = tuple[float, float]  # the values that become black and white
Size = tuple[int, int]  # height, width
WHITE = 255
PADDING = 128  # the grey of the bars beside an image of another shape


@dataclass(frozen=True)
class Preparation:
    frame: Literal["pad", "stretch"] = "pad"  # for an image of another shape than the model's
    integer_levels: Levels | None = None  # for images of more than 8 bits; None if the data had none
    float_levels: Levels | None = None
    background: int = WHITE  # the grey behind transparent parts
    # "pillow" leaves the order of the two passes to Pillow's version, and decodes a large JPEG at a fraction of
    # its size. Either moves pixels by a level or so, which a head on a backbone notices.
    resizing: Literal["exact", "pillow"] = "exact"

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Preparation":
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in content.items()}
        return cls(**values)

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
