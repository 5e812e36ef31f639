"""timm's models and their published weights. timm is imported only when one is used."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.models.networks import PIXEL_CENTRE, PIXEL_SPREAD
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError

WEIGHTS_FILE = "model.safetensors"
_restoring = ContextVar("restoring", default=False)


@contextmanager
def restoring() -> Iterator[None]:
    """Build architectures only, because stored weights are about to replace the published ones."""
    token = _restoring.set(True)
    try:
        yield
    finally:
        _restoring.reset(token)


def timm_config(name: str, place: str) -> dict[str, Any]:
    import timm

    architecture = name.partition(".")[0]
    if not timm.is_model(architecture):
        near = timm.list_models(f"*{architecture[:6]}*")[:6]
        hint = f" Near it are {', '.join(near)}." if near else ""
        raise InputError(f"{place}: {name!r} is not a name in timm.list_models().{hint}")
    try:
        config = timm.models.get_pretrained_cfg(name)
    except RuntimeError:
        known = ", ".join(timm.list_pretrained(f"{architecture}.*"))
        raise InputError(f"{place}: timm has no weights called {name!r}. It has {known}.") from None
    return config.to_dict() if config else {}


class NotDownloaded(InputError):
    """The weights exist, and could not be fetched."""


def download(name: str, config: dict[str, Any], advice: str) -> str:
    """Fetch the published weights, as safetensors only, unless they are here already."""
    import huggingface_hub

    if not (repository := config.get("hf_hub_id")):
        raise InputError(f"timm has no published weights for {name!r} on Hugging Face. {advice}")
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return cached
    say(f"Downloading the weights of {name} from huggingface.co/{repository} ({licence_in(config)} licence).")
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE)
    except Exception as error:  # each HTTP client has errors of its own
        raise NotDownloaded(f"could not download {repository} ({type(error).__name__}). {advice}") from error


def create(name: str, weights: str | None, **arguments: Any) -> nn.Module:
    import timm

    source = {"file": weights, "custom_load": False} if weights else None
    return timm.create_model(name, pretrained=bool(weights), pretrained_cfg_overlay=source, **arguments)


class Normalise(nn.Module):
    """From our input scale to the one that the published weights were trained on, in colour."""

    def __init__(self, mean: list[float], std: list[float]) -> None:
        super().__init__()
        centre, spread = (255 * torch.tensor(values).view(1, -1, 1, 1) for values in (mean, std))
        self.scale = nn.Buffer(PIXEL_SPREAD / spread, persistent=False)
        self.offset = nn.Buffer((PIXEL_CENTRE - centre) / spread, persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        return x * self.scale + self.offset


def resized(x: Tensor, size: tuple[int, int] | None) -> Tensor:
    if size is None or size == x.shape[2:]:
        return x
    if torch.compiler.is_exporting():  # runtimes differ in their own resizing
        return _bicubic(x.shape[2], size[0]) @ x @ _bicubic(x.shape[3], size[1]).T
    return F.interpolate(x, size, mode="bicubic")


def _bicubic(before: int, after: int) -> Tensor:
    """The matrix of PyTorch's bicubic resampling along one axis."""
    centres = (np.arange(after)[:, None] + 0.5) * before / after - 0.5
    taps, a, matrix = np.floor(centres) + np.arange(-1, 3), -0.75, np.zeros((after, before), np.float32)
    d = np.abs(taps - centres)
    weights = np.where(d <= 1, ((a + 2) * d - a - 3) * d**2 + 1, a * (((d - 5) * d + 8) * d - 4))
    np.add.at(matrix, (np.arange(after)[:, None], taps.clip(0, before - 1).astype(int)), weights)
    return torch.from_numpy(matrix)


def licence_in(config: dict[str, Any]) -> str:
    return config.get("license") or "unknown"


class TimmNetwork(nn.Module):
    def __init__(
        self, channels: int, classes: int, *, name: str, published: bool, side: int | None = None
    ) -> None:
        super().__init__()
        config = timm_config(name, "model")
        advice = f"To train it from scratch, name timm:{name}:scratch."
        weights = download(name, config, advice) if published and not _restoring.get() else None
        self.size = tuple(config["input_size"][1:]) if config.get("fixed_input_size") else None
        self.normalise = Normalise(config.get("mean", [0.5] * 3), config.get("std", [0.25] * 3))
        network: Any = create(name, weights, num_classes=classes)
        self.network = network
        if side and self.size and hasattr(network, "set_input_size"):
            # Whole patches and, as Swin merges them three times over, whole multiples of those.
            unit = max(each["reduction"] for each in network.feature_info)
            self.size = (max(1, round(side / unit)) * unit,) * 2
            network.set_input_size(img_size=self.size)
        # A new classifier's random outputs would send large, damaging gradients through the rest.
        if published:
            for parameter in getattr(network.get_classifier(), "parameters", tuple)():
                parameter.data /= 100

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self.normalise(resized(x, self.size)))
