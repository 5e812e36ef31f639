"""Frozen backbones: a timm model whose output and inner layers are features for heads."""

import itertools
import json
import math
import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from ktgraph.models.frames import covered, filled, used_lines
from ktgraph.models.layout import DEPTHS, OUTPUT, BackboneSpec, Layer, ModelLayout
from ktgraph.models.registry import TIMM_PREFIX, is_published
from ktgraph.models.timm_models import (
    WEIGHTS_FILE,
    Normalise,
    NotDownloaded,
    create,
    download,
    licence_in,
    resized,
    timm_config,
)
from ktgraph.utils.errors import InputError
from ktgraph.utils.files import file_digest


class Backbone(nn.Module):
    """It gives the features of its `layers`, side by side. One that hides its inner layers has its output alone."""

    def __init__(
        self, spec: BackboneSpec, layers: Sequence[str] = (OUTPUT,), weights_file: str | None = None
    ) -> None:
        super().__init__()
        # These would let a config file name another file for timm to unpickle.
        if unsafe := [
            name for name in spec.arguments if name.startswith(("pretrained", "checkpoint", "cache"))
        ]:
            raise InputError(f"--backbone: the model argument {unsafe[0]!r} is not allowed.")
        is_fixed = timm_config(spec.architecture, "--backbone").get("fixed_input_size")
        arguments = spec.arguments | ({"img_size": spec.size} if is_fixed else {}) | {"num_classes": 0}
        self.spec = spec
        self.normalise = Normalise(spec.mean, spec.std)
        try:
            self.network: Any = create(spec.architecture, weights_file, **arguments)
        except (RuntimeError, AssertionError, TypeError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(
                f"--backbone: {spec.architecture} cannot be built at {spec.size} px: {cause}"
            ) from error
        except SafetensorError as error:
            raise InputError(f"--backbone: {weights_file} is damaged: {error}") from None
        stages = len(getattr(self.network, "feature_info", ())) * hasattr(
            self.network, "forward_intermediates"
        )
        self.layers = tuple(layers) if stages else (OUTPUT,)
        self._stages = {depth: math.ceil(stages * share) - 1 for depth, share in DEPTHS.items()}
        self.eval().requires_grad_(False)

    @cached_property
    def columns(self) -> tuple[Layer, ...]:
        """Where each layer is among the features."""
        blank = self.normalise.scale.new_zeros(1, 3, self.spec.size, self.spec.size)
        widths = [features.shape[1] for features in self.by_layer(blank)]
        starts = itertools.accumulate(widths, initial=0)
        return tuple(Layer(self.spec.key, *each) for each in zip(self.layers, starts, widths, strict=False))

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat(self.by_layer(x), 1)

    def by_layer(self, x: Tensor) -> list[Tensor]:
        pixels = filled(x, self.spec.size) if self.spec.fills else x
        x = self.normalise(resized(pixels, (self.spec.size, self.spec.size)))
        if self.layers == (OUTPUT,):
            return [self.network(x).float()]
        stages = sorted(set(self._stages.values()))
        last, inner = self.network.forward_intermediates(x, indices=stages)
        maps, lines = dict(zip(stages, inner, strict=True)), used_lines(pixels)

        def features(layer: str) -> Tensor:
            if layer == OUTPUT:
                return self.network.forward_head(last).float()
            values = maps[self._stages[layer[-1]]].float()
            shares = covered(lines, *values.shape[2:])  # the bars would drown the image's texture
            if layer.startswith("mean"):
                return (values * shares).sum((2, 3)) / shares.sum((2, 3))
            return values.masked_fill(shares < shares.amax((2, 3), keepdim=True) / 2, -torch.inf).amax((2, 3))

        return list(map(features, self.layers))


def load_backbone(
    name: str, size: int, layers: Sequence[str] = (OUTPUT,), *, fills: bool = False
) -> Backbone:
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
        # The architecture's usual weights say nothing of these ones' licence.
        config = (
            timm_config(architecture, "--backbone") | {"license": None} | content.get("pretrained_cfg", {})
        )
    else:
        config, architecture, arguments = timm_config(name, "--backbone"), name, {}
        weights = download(name, config, "Without a network, use --backbone none or a local weights folder.")
        identity = file_digest(Path(weights))
    spec = BackboneSpec(
        architecture,
        size,
        list(config["mean"]),
        list(config["std"]),
        arguments,
        identity,
        fills,
        licence_in(config),
    )
    with torch.random.fork_rng(devices=[]):
        backbone = Backbone(spec, layers, weights)
        if Path(name).is_dir():
            _require_all_loaded(backbone, weights)
    return backbone


def licences(layout: ModelLayout) -> dict[str, str]:
    """Of the published weights that a model holds or was fine-tuned from, by their names."""

    def published(name: str) -> str:
        return licence_in(timm_config(name, "the run's model"))

    tuned = (each.model.removeprefix(TIMM_PREFIX) for each in layout.members if is_published(each.model))
    return {name: published(name) for name in tuned} | {
        each.architecture: each.licence
        or (published(each.architecture) if "." in each.architecture else "unknown")
        for each in layout.backbones
    }


def is_to_be_had(name: str) -> bool:
    """Whether these published weights are here, or can be downloaded. They are, if so."""
    try:
        download(name, timm_config(name, "--backbone"), "")
    except NotDownloaded:
        return False
    return True


def _require_all_loaded(backbone: Backbone, weights: str) -> None:
    """timm leaves random whatever the file lacks. It may rename keys, so we compare two loads and not names."""
    again = Backbone(backbone.spec, weights_file=weights).network.state_dict()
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
