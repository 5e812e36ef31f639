"""A frozen backbone's features for a few views of each image, computed once and cached by the image's content."""

import io
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.config.options import Settings
from ktgraph.devices.kinds import Device, device_named
from ktgraph.devices.limits import keep_freed_memory, using_free_cores
from ktgraph.inputs.augment import COLUMNS, augment
from ktgraph.models.backbones import Backbone
from ktgraph.models.networks import as_input, placed
from ktgraph.models.quantise import quantised
from ktgraph.store.cache import cache_entry
from ktgraph.utils.console import progress
from ktgraph.utils.files import content_digest, digest, file_digest, write_bytes
from ktgraph.utils.hashing import Hashes, Indices, look_up, seed_of, uniform

PLAIN = "plain"
BATCH = 16
LARGEST = float(np.finfo(np.float16).max)


def view_names(count: int) -> tuple[list[str], list[str]]:
    """The weak views, of which the first is the image itself, and the strong ones."""
    strong = count // 2
    return [PLAIN, *(f"weak{n}" for n in range(1, count - strong))], [f"strong{n}" for n in range(strong)]


def extractor(backbone: Backbone, device: Device, precision: str) -> Callable[[Tensor], Tensor]:
    """From decoded images on the device to their features."""
    network = placed(backbone, device.torch)
    network = quantised(network) if precision == "int8" and device.has_int8 else network

    @torch.no_grad()
    def extract(images: Tensor) -> Tensor:
        with device.autocast(precision):
            return network(as_input(images))

    return extract


class Decoded(Protocol):
    @property
    def images(self) -> NDArray[np.uint8]: ...

    @property
    def digests(self) -> Hashes: ...


class FeatureCache:
    def __init__(
        self,
        backbone: Backbone,
        data: Decoded,
        settings: Settings,
        training: Indices,
        scored: Indices,
    ) -> None:
        """The `training` images need every view, and the `scored` ones only the plain one."""
        self._data, self._settings = data, settings
        self._device = device_named(settings.device)
        keep_freed_memory()
        self._backbone, self._precision = backbone, settings.backbone_precision
        pixels = data.images.shape[1:], vars(settings.preparation)
        inner = backbone.layers[1:]
        self._root = cache_entry("features", digest(backbone.spec.key, pixels, self._precision, *inner))
        self._names = [name for names in view_names(settings.draws) for name in names]
        width = sum(layer.width for layer in backbone.columns)
        self._table = np.zeros((len(self._names), len(data.images), width), np.float16)
        everything = np.union1d(training, scored)
        self._missing = {
            name: self._read(name, everything if name == PLAIN else training) for name in self._names
        }

    @property
    def missing(self) -> int:
        """The passes through the backbone that are still to be made."""
        return sum(map(len, self._missing.values()))

    def fill(self, tick: Callable[[], None]) -> NDArray[np.float16]:
        """Compute what is missing, saving as it goes. The result is views × images × features."""
        batch = BATCH * self._device.batch_scale
        with (
            progress(f"Features of {self._backbone.spec.architecture}", self.missing) as advance,
            using_free_cores() as adjust,
        ):
            for name, rows in self._missing.items():
                saved, done, saved_at = 0, 0, time.monotonic()
                try:
                    while done < len(rows):
                        part = rows[done : done + batch]
                        self._view(name)[part] = self._extract(part, name)
                        done += len(part)
                        self._missing[name] = rows[done:]
                        advance(len(part))
                        if time.monotonic() - saved_at > self._settings.checkpoint_every:
                            self._write(name, rows[saved:done])
                            saved, saved_at = done, time.monotonic()
                        tick()
                        adjust()
                finally:
                    self._write(name, rows[saved:done])
        return self._table

    @cached_property
    def _run(self) -> Callable[[Tensor], Tensor]:
        return extractor(self._backbone, self._device, self._precision)

    def _view(self, name: str) -> NDArray[np.float16]:
        return self._table[self._names.index(name)]

    def _folder(self, name: str) -> Path:
        return self._root / (name if name == PLAIN else f"{name}-{digest(self._settings.augmentations)}")

    @torch.no_grad()
    def _extract(self, rows: Indices, name: str) -> NDArray[np.float16]:
        images = self._device.put(self._data.images[rows])
        if name != PLAIN:
            chances = uniform(seed_of(name), self._data.digests[rows], COLUMNS)
            images = augment(images, chances, self._settings.augmentations, strong=name.startswith("strong"))
        return self._run(images).clamp(-LARGEST, LARGEST).half().cpu().numpy()

    def _read(self, name: str, rows: Indices) -> Indices:
        """Copy in what is cached, and return the rows that are not. A file's name is its checksum."""
        for path in sorted(self._folder(name).glob("[!.]*.npy")):
            if not len(rows):
                break
            if file_digest(path) != path.stem:
                path.unlink(missing_ok=True)
                continue
            shard = np.load(path, mmap_mode="r")
            places = look_up(self._data.digests[rows], np.array(shard["digest"]))
            found = places >= 0
            self._view(name)[rows[found]] = shard["features"][places[found]]
            rows = rows[~found]
        return rows

    def _write(self, name: str, rows: Indices) -> None:
        if len(rows):
            columns = [("digest", np.uint64), ("features", np.float16, self._table.shape[2:])]
            shard = np.empty(len(rows), columns)
            shard["digest"], shard["features"] = self._data.digests[rows], self._view(name)[rows]
            # Through memory, as NumPy's own writing reports a full disk without its cause.
            np.save(content := io.BytesIO(), shard)
            write_bytes(self._folder(name) / f"{content_digest(content)}.npy", content.getvalue())
