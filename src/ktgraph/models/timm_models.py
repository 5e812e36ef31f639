"""timm's models: as trained nodes, and as frozen backbones. timm is imported only when one is used."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn import functional as F

from ktgraph.models.layout import BackboneSpec
from ktgraph.models.networks import PIXEL_CENTRE, PIXEL_SPREAD
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import file_digest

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


def _config(name: str, place: str) -> dict[str, Any]:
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


def _download(name: str, config: dict[str, Any], advice: str) -> str:
    """Fetch the published weights, as safetensors only, unless they are here already."""
    import huggingface_hub

    if not (repository := config.get("hf_hub_id")):
        raise InputError(f"timm has no published weights for {name!r} on Hugging Face. {advice}")
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(repository, WEIGHTS_FILE), str):
        return cached
    say(
        f"Downloading the weights of {name} from huggingface.co/{repository} ({config.get('license')} licence)."
    )
    logging.getLogger("huggingface_hub").setLevel(logging.ERROR)
    try:
        return huggingface_hub.hf_hub_download(repository, WEIGHTS_FILE)
    except Exception as error:  # each HTTP client has errors of its own
        raise InputError(f"could not download {repository} ({type(error).__name__}). {advice}") from error


def _create(name: str, weights: str | None, **arguments: Any) -> nn.Module:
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


def _resized(x: Tensor, size: tuple[int, int] | None) -> Tensor:
    return x if size in (None, x.shape[2:]) else F.interpolate(x, size, mode="bicubic")


class TimmNetwork(nn.Module):
    def __init__(self, channels: int, classes: int, *, name: str, published: bool) -> None:
        super().__init__()
        config = _config(name, "model")
        advice = f"To train it from scratch, name timm:{name}:scratch."
        weights = _download(name, config, advice) if published and not _restoring.get() else None
        self.size = tuple(config["input_size"][1:]) if config.get("fixed_input_size") else None
        self.normalise = Normalise(config.get("mean", [0.5] * 3), config.get("std", [0.25] * 3))
        network: Any = _create(name, weights, num_classes=classes)
        self.network = network
        # A new classifier's random outputs would send large, damaging gradients through the rest.
        if published:
            for parameter in getattr(network.get_classifier(), "parameters", tuple)():
                parameter.data /= 100

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self.normalise(_resized(x, self.size)))


class Backbone(nn.Module):
    def __init__(self, spec: BackboneSpec, weights_file: str | None = None) -> None:
        super().__init__()
        # These would let a config file name another file for timm to unpickle.
        if unsafe := [
            name for name in spec.arguments if name.startswith(("pretrained", "checkpoint", "cache"))
        ]:
            raise InputError(f"--backbone: the model argument {unsafe[0]!r} is not allowed.")
        is_fixed = _config(spec.architecture, "--backbone").get("fixed_input_size")
        arguments = spec.arguments | ({"img_size": spec.size} if is_fixed else {}) | {"num_classes": 0}
        self.spec = spec
        self.normalise = Normalise(spec.mean, spec.std)
        try:
            self.network = _create(spec.architecture, weights_file, **arguments)
        except (RuntimeError, AssertionError, TypeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"--backbone: {spec.architecture} cannot be built at {spec.size} px: {cause}"
            ) from error
        except SafetensorError as error:
            raise InputError(f"--backbone: {weights_file} is damaged: {error}") from None
        self.eval().requires_grad_(False)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self.normalise(_resized(x, (self.spec.size, self.spec.size))))


def load_backbone(name: str, size: int) -> Backbone:
    """From a timm name, or from a folder with timm's `config.json` and `model.safetensors`."""
    if Path(name).is_dir():
        weights = str(Path(name, WEIGHTS_FILE))
        try:
            content = json.loads(Path(name, "config.json").read_bytes())
            architecture, arguments = content["architecture"], content.get("model_args", {})
            identity = file_digest(Path(weights))
        except (OSError, ValueError, KeyError, TypeError):
            raise InputError(
                f"--backbone: {name} must hold {WEIGHTS_FILE} and a config.json that names its timm `architecture`, "
                "as the folders under huggingface.co/timm do."
            ) from None
        config = _config(architecture, "--backbone") | content.get("pretrained_cfg", {})
    else:
        config, architecture, arguments = _config(name, "--backbone"), name, {}
        weights = _download(name, config, "Without a network, use --backbone none or a local weights folder.")
        identity = file_digest(Path(weights))
    spec = BackboneSpec(architecture, size, list(config["mean"]), list(config["std"]), arguments, identity)
    with torch.random.fork_rng(devices=[]):
        backbone = Backbone(spec, weights)
        if Path(name).is_dir():
            _require_all_loaded(backbone, weights)
    return backbone


def _require_all_loaded(backbone: Backbone, weights: str) -> None:
    """timm leaves random whatever the file lacks. It may rename keys, so we compare two loads and not names."""
    again = Backbone(backbone.spec, weights).network.state_dict()
    for name, value in backbone.network.state_dict().items():
        if not torch.equal(value, again[name]):
            raise InputError(
                f"--backbone: {weights} is not the weights of a {backbone.spec.architecture}, as it has no "
                f"{name!r}. Check the `architecture` in config.json."
            )


def native_side(name: str, side: int) -> int:
    """The side nearest to `side` that is a whole number of the backbone's patches."""
    config = Path(name, "config.json")
    patch = re.search(r"patch(\d+)", config.read_text(errors="replace") if config.is_file() else name)
    return round(side / int(patch[1])) * int(patch[1]) if patch else side
