"""A finished run's model on a device, in fp32 as its ONNX file is."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.devices.kinds import choose_device, device_named
from ktgraph.devices.limits import keep_freed_memory
from ktgraph.inference.loading import classifier_of
from ktgraph.models.classifier import DeliveredModel
from ktgraph.models.networks import as_input, placed
from ktgraph.store.results import RunFolder

BATCH_PIXELS = 1 << 17
# The probabilities, and which images are unusual and unknown.
Outputs = tuple[NDArray[np.float64], NDArray[np.bool_], NDArray[np.bool_]]


class Predictor:
    def __init__(self, run: RunFolder, device: str | None = None) -> None:
        keep_freed_memory()

        @torch.no_grad()
        def trial(name: str) -> Tensor:
            shape, on = (2, *run.settings.decoded_size, run.layout.channels), device_named(name)
            noise = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
            return placed(classifier_of(run), on.torch)(as_input(on.put(noise)))

        self.device = device_named(choose_device(device, trial))
        self.model: DeliveredModel = placed(classifier_of(run), self.device.torch)
        pixels = max([math.prod(run.settings.decoded_size), *(each.size**2 for each in run.layout.backbones)])
        self.batch = min(max(16, BATCH_PIXELS // pixels), 1024) * self.device.batch_scale

    @torch.no_grad()
    def __call__(self, images: NDArray[np.uint8], features: Mapping[str, Any] | None = None) -> Outputs:
        """The images' `features` may be known already."""
        x = as_input(self.device.put(images))
        known = {key: self.device.put(values).float() for key, values in (features or {}).items()}
        with self.device.autocast("fp32"):
            answer = self.model.answer(x, known or self.model.features(x))
        logits, is_unusual, is_unknown = (each.cpu() for each in answer)
        return (
            logits.softmax(-1).double().numpy().round(7),
            is_unusual.numpy().copy(),
            is_unknown.numpy().copy(),
        )
