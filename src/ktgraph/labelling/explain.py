"""Why a model answered as it did: the labelled images most like this one, and the parts that the answer rests on."""

import itertools
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from ktgraph.config.options import Reading
from ktgraph.data.images.arrays import Pixels
from ktgraph.inference.loading import taught_listing
from ktgraph.inference.predict import decoded_images
from ktgraph.inference.predictor import Predictor
from ktgraph.inputs.features import extractor
from ktgraph.labelling.pile import Pile, describer, likeness
from ktgraph.models.networks import as_input
from ktgraph.store.results import RunLike, open_run

NEAREST, CELLS, SIDE = 5, 6, 320
GLOW, DIMMED = (255, 90, 0), 0.45


def explain(run: RunLike, image: Any, *, device: str | None = None) -> dict[str, Any]:
    """For one file, PIL image or array: its `label`, `confidence` and `unknown`, and why.

    `nearest` lists the most similar of the run's labelled images, if its data is still there. `heat` is a grid over
    the image as the model sees it: how far the label's lead falls when each part is covered. `picture` draws that.
    """
    return Explainer(run, device)(image)


class Explainer:
    def __init__(self, run: RunLike, device: str | None = None) -> None:
        self._run = run = open_run(run)
        self._predictor = predictor = Predictor(run, device)
        self._describe = describer(run, predictor)
        self._extractors = {
            each.spec.key: extractor(each, predictor.device, run.settings.backbone_precision)
            for each in predictor.model.backbones
        }

    @torch.no_grad()
    def __call__(self, image: Any, *, but: str | None = None) -> dict[str, Any]:
        """The image with the path `but` is none of the nearest."""
        path, pixels = next(decoded_images(self._run, [image], Reading()))
        (probabilities,), _, (is_unknown,) = self._predictor(pixels[None])
        x = self._predictor.device.put(np.stack([pixels, *_covered(pixels)]))
        features = {key: extract(x) for key, extract in self._extractors.items()}
        logits, top = (
            self._predictor.model.after_backbones(as_input(x), features).cpu(),
            probabilities.argmax(),
        )
        leads = logits[:, top] - logits[:, np.arange(logits.shape[1]) != top].logsumexp(1)
        heat = _by_cell((leads[0] - leads[1:]).numpy())
        described = self._describe(pixels[None], {key: rows[:1] for key, rows in features.items()})
        return {
            "label": self._run.classes[top],
            "confidence": float(probabilities[top]),
            "unknown": bool(is_unknown),
            "nearest": self._nearest(described, but or path),
            "heat": heat.round(3).tolist(),
            "picture": _drawn(pixels, heat),
        }

    @cached_property
    def _labelled(self) -> tuple[Pile, list[torch.Tensor]] | None:
        run = self._run
        if not (taught := taught_listing(run)) or not len(taught[1]):
            return None
        pile = Pile.of(taught[0], run.settings, run.layout.channels, taught[1], taught[1], "bytes")
        return pile, pile.as_seen_by(run, self._predictor)[0]

    def _nearest(self, described: list[torch.Tensor], but: str | None) -> list[dict[str, Any]]:
        if not self._labelled:
            return []
        pile, theirs = self._labelled
        rows = pile.rows[likeness(theirs, described)[:, 0].argsort(descending=True)[: NEAREST + 1].numpy()]
        found = ({"path": pile.listing.path(row), "label": pile.listing.labels[row]} for row in rows.tolist())
        return [each for each in found if each["path"] != but][:NEAREST]


def _covered(pixels: Pixels) -> list[Pixels]:
    """With each square of two cells by two in turn filled with the image's mean colour."""
    rows, columns = (np.linspace(0, side, CELLS + 1).round().astype(int) for side in pixels.shape[:2])
    copies = []
    for down, across in itertools.product(range(CELLS - 1), repeat=2):
        copies.append(copy := pixels.copy())
        copy[rows[down] : rows[down + 2], columns[across] : columns[across + 2]] = pixels.mean((0, 1))
    return copies


def _by_cell(falls: NDArray[Any]) -> NDArray[np.float64]:
    """The mean over the squares that cover each cell."""
    covers = np.eye(CELLS, CELLS - 1) + np.eye(CELLS, CELLS - 1, -1)
    covers /= covers.sum(1, keepdims=True)
    return covers @ falls.reshape(CELLS - 1, -1) @ covers.T


def _drawn(pixels: Pixels, heat: NDArray[np.float64]) -> Image.Image:
    size = tuple(round(SIDE * side / max(pixels.shape[:2])) for side in pixels.shape[1::-1])
    image = np.array(Image.fromarray(pixels.repeat(3 // pixels.shape[2], 2)).resize(size))
    heat = heat - max(heat.min(), 0)  # where every part counts, show those that count most
    shares = Image.fromarray((heat / max(heat.max(), 1e-6)).astype(np.float32)).resize(size)
    glow = np.array(shares).clip(0, 1)[..., None] ** 2
    lit = image * (DIMMED + (1 - DIMMED) * glow)
    return Image.fromarray((lit + (GLOW - lit) * glow / 2).astype(np.uint8))
