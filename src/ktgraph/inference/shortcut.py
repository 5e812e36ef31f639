"""Labels many images with the backbones in bf16 or int8, and settles the close calls in fp32."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ktgraph.data.images.arrays import Pixels
from ktgraph.inference.predictor import Outputs, Predictor
from ktgraph.inputs.features import extractor

COMPARED = 32  # images that go both ways first, to see how far rounding moves this model
RIVALS = 3  # classes whose distance from the leading one is compared
SAFETY = 3.0  # times the root mean square of that


class Shortcut:
    def __init__(self, exact: Predictor, precision: str) -> None:
        self._exact, self._errors = exact, np.empty(0)
        self._extractors: Mapping[str, Callable[..., Any]] = {
            each.spec.key: extractor(each, exact.device, precision) for each in exact.model.backbones
        }

    def __call__(self, images: Pixels) -> Outputs:
        pixels = self._exact.device.put(images)
        features = {key: extract(pixels).cpu().numpy() for key, extract in self._extractors.items()}
        outputs = self._exact(images, features)
        leaders = np.argsort(-outputs[0], 1, kind="stable")[:, : 1 + RIVALS]
        leads, is_learning = _leads(outputs[0], leaders), len(self._errors) < COMPARED
        limit = np.inf if is_learning else SAFETY * np.sqrt(np.mean(self._errors**2))
        if len(rows := np.flatnonzero(~(leads[:, 0] > limit))):
            exact = self._exact(images[rows])
            if is_learning:
                self._errors = np.append(self._errors, abs(leads - _leads(exact[0], leaders)).max(1))
            # The others stay as they are, so that an answer does not depend on the images before it.
            differs = exact[0].argmax(1) != leaders[rows, 0]
            for ours, theirs in zip(outputs, exact, strict=True):
                ours[rows[differs]] = theirs[differs]
        return outputs


def _leads(probabilities: NDArray[np.float64], classes: NDArray[np.intp]) -> NDArray[np.float64]:
    """Of the first of each row's classes over the others, in log-odds."""
    logs = np.log(np.take_along_axis(probabilities, classes, 1) + 1e-7)
    return logs[:, :1] - logs[:, 1:]
