"""The photos behind a result: fetched by the page when it needs them, and held inside a report."""

from __future__ import annotations

import base64
import io
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from markupsafe import Markup

import ktgraph
from ktgraph.data.album import Album, listing_again
from ktgraph.store.results import RunFolder
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.web.templating import id_of, render

THUMBNAIL = 200
MOST_EXPLAINED = 8  # in a report, as each takes seconds


class Photos:
    """`shows` is `linked`, `inside` or `names`. `source` has the `origin` and `options` of the images' data."""

    def __init__(
        self, run: RunFolder, shows: str, source: Mapping[str, Any], own: Photos | None = None
    ) -> None:
        self.run, self.shows, self._own, self._explained = run, shows, own or self, 0
        self.album = Album(
            partial(listing_again, source["origin"], source["options"]), run.settings.preparation
        )

    def address(self, path: str) -> str | None:
        if self.shows == "linked":
            return f"image?id={id_of(path)}"
        content = self.shows == "inside" and self.album.thumbnail(path, THUMBNAIL)
        return _held(content) if content else None

    def why(self, path: str) -> Markup:
        if (pixels := self.album.image(path)) is None:
            raise InputError(f"the data no longer has the image {path}.")
        found = self._own._explainer(pixels, but=path)
        found["picture"].save(content := io.BytesIO(), "JPEG", quality=80)
        return render("why", found=found, path=path, heat=_held(content.getvalue()), photos=self._own)

    def why_if_early(self, path: str) -> Markup | None:
        """For a report."""
        self._own._explained += 1
        if self._own._explained <= MOST_EXPLAINED:
            try:
                return self.why(path)
            except InputError as error:  # such as a model whose plugin was not given
                say(f"The report has no heat maps: {error}")
                self._own._explained = MOST_EXPLAINED
        return None

    @cached_property
    def _explainer(self) -> ktgraph.Explainer:
        return ktgraph.Explainer(self.run)


def by_pair(mistakes: Sequence[Mapping[str, Any]]) -> list[tuple[tuple[str, str], list[Mapping[str, Any]]]]:
    """The commonest pair of a true class and a wrong one first."""
    found: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for each in mistakes:
        found.setdefault((each["truth"], each["label"]), []).append(each)
    return sorted(found.items(), key=lambda item: -len(item[1]))


def path_from(id: str) -> str:
    try:
        return base64.urlsafe_b64decode(id).decode(errors="surrogatepass")
    except ValueError:
        raise InputError("that names no image.") from None


def _held(content: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(content).decode()}"
