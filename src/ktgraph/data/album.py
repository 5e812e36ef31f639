"""The images that a run was made from, or a page shows, by the paths that results give them."""

import io
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from ktgraph.config.images import Preparation
from ktgraph.config.options import Reading, only
from ktgraph.data.groups import grouped
from ktgraph.data.images.arrays import Pixels
from ktgraph.data.images.decode import as_rgb
from ktgraph.data.listing import Listing, join
from ktgraph.data.readers import digits, read, read_unlabelled
from ktgraph.utils.errors import InputError


def listing_again(origin: str | None, options: Mapping[str, Any]) -> Listing | None:
    """From what a manifest keeps. None if the data is not there now, as nothing is downloaded for this."""
    if not (origin and (origin == digits.NAME or Path(origin).exists())):
        return None
    more = options.get("unlabelled")
    more = more if more and Path(more).is_absolute() and Path(more).exists() else None
    given = {name: value for name, value in only(Reading, options).items() if value is not None}
    reading = Reading(**given, apart=more)
    try:
        listing = join([read(origin, reading), *([read_unlabelled(more, reading)] if more else [])])
        return grouped(listing, options.get("group_by"))
    except InputError:
        return None


class Album:
    """It opens no file but those of its listing, which is made when an image is first asked for."""

    def __init__(self, lister: Callable[[], Listing | None], preparation: Preparation) -> None:
        self._lister, self._preparation = lister, preparation

    @cached_property
    def listing(self) -> Listing | None:
        return (found := self._lister()) and found.scaled(self._preparation)

    @cached_property
    def _rows(self) -> dict[str, int]:
        paths = self.listing.paths(np.arange(len(self.listing))) if self.listing else ()
        return {path: row for row, path in enumerate(paths)}

    def image(self, path: str) -> Pixels | None:
        """In 8-bit RGB. None if the data has no such image, or if it is unreadable."""
        if not (self.listing and path in self._rows):
            return None
        ((source, row, _),) = self.listing.by_source(np.array([self._rows[path]]))
        try:
            return as_rgb(next(source.originals(row)), self._preparation)
        except Exception:  # decoders raise many kinds
            return None

    def thumbnail(self, path: str, side: int) -> bytes | None:
        """A JPEG file, with none of the original's metadata."""
        if (pixels := self.image(path)) is None:
            return None
        image = Image.fromarray(pixels)
        if (scale := side // max(image.size)) > 2:  # JPEG would smear so small an image
            image = image.resize((scale * image.width, scale * image.height), Image.Resampling.NEAREST)
        image.thumbnail((side, side))
        image.save(content := io.BytesIO(), "JPEG", quality=80)
        return content.getvalue()
