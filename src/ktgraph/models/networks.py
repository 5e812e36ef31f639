"""Building a node's network, and what one pass shows of it: its arithmetic, and where its features are."""

import copy
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ktgraph.devices.kinds import CPU
from ktgraph.models.registry import TIMM_PREFIX, find_model
from ktgraph.utils.errors import InputError
from ktgraph.utils.hashing import seed_of

PIXEL_CENTRE, PIXEL_SPREAD = 128, 64
# One activation costs as much as this many multiply-adds, for its normalisation and its trips to memory.
WORK_PER_ACTIVATION = 450


def as_input(batch: Tensor) -> Tensor:
    """uint8 N×H×W×C pixels become floats about zero, as N×C×H×W in channels-last memory. Features pass."""
    if batch.ndim == 2:
        return batch
    return ((batch.float() - PIXEL_CENTRE) / PIXEL_SPREAD).permute(0, 3, 1, 2)


def build_network(
    name: str, inputs: int, classes: int, seed: int = 0, init: int = 0, side: int | None = None
) -> nn.Module:
    """Its weights come from the seed, the model and the init alone. `side` is for a network made for one size."""
    with CPU.seeded(seed_of(seed, name, init)):
        try:
            network = find_model(name).build(
                inputs, classes, **{"side": side} if name.startswith(TIMM_PREFIX) else {}
            )
        except TypeError as error:
            raise InputError(f"model {name!r} must be built from (channels, classes): {error}") from error
    if not isinstance(network, nn.Module):
        raise InputError(f"model {name!r} must return a torch.nn.Module, not {type(network).__name__}.")
    return network


def stacked[Module: nn.Module](singles: Sequence[Module], build: Callable[..., Module]) -> Module:
    """One module with a copy of the weights of all. `build` makes it for a number of `copies`."""
    if len(singles) == 1:
        return copy.deepcopy(singles[0])
    with torch.device("meta"):
        stack = build(copies=len(singles))
    states = [single.state_dict() for single in singles]
    joined = {key: torch.cat([state[key] for state in states]) for key in states[0]}
    stack.load_state_dict(joined, assign=True)
    return stack


def placed[Module: nn.Module](network: Module, device: torch.device) -> Module:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]


class FeatureLayer(NamedTuple):
    """A network's classifier, whose input is its features."""

    name: str
    width: int
    can_learn: bool  # there are weights to train below it


@dataclass(frozen=True)
class Profile:
    multiply_adds: int
    activations: int
    parameters: int
    layers: int
    outputs: int
    has_depthwise: bool
    feature_layer: FeatureLayer | None = field(compare=False)

    @property
    def work(self) -> float:
        return self.multiply_adds + WORK_PER_ACTIVATION * self.activations


@torch.no_grad()
def profile(network: nn.Module, shape: tuple[int, ...], name: str, classes: int = 0) -> Profile:
    """`shape` is H×W×C, or the number of features. It also proves that the network takes such input.

    The classifier is the last linear layer to map one vector for each image to so many `classes`.
    """
    names = {
        layer: each for each, layer in network.named_modules() if isinstance(layer, nn.Conv2d | nn.Linear)
    }
    passes, feature_layer = [], None

    def count(layer: nn.Conv2d | nn.Linear, inputs: object, output: Tensor) -> None:
        nonlocal feature_layer
        passes.append((output[0].numel() * layer.weight[0].numel(), output[0].numel()))
        if isinstance(layer, nn.Linear) and layer.out_features == classes == output.numel():
            below = set(network.parameters()) - set(layer.parameters())
            feature_layer = FeatureLayer(
                names[layer], layer.in_features, any(each.requires_grad for each in below)
            )

    device = next(network.parameters(), torch.empty(0)).device
    with ExitStack() as hooks:
        for layer in names:
            hooks.enter_context(layer.register_forward_hook(count))
        try:
            output = network.eval()(as_input(torch.zeros(1, *shape, device=device)))
        except (RuntimeError, AssertionError, ValueError) as error:
            size = "×".join(map(str, shape))
            raise InputError(f"{name} cannot take input of {size}: {str(error).splitlines()[0]}") from error
    if not (isinstance(output, Tensor) and output.ndim == 2):
        raise InputError(f"{name} must return one tensor of images × classes.")
    depthwise = any(isinstance(layer, nn.Conv2d) and 1 < layer.groups == layer.in_channels for layer in names)
    parameters = sum(parameter.numel() for parameter in network.parameters())
    multiply_adds, activations = map(sum, zip(*passes or [(parameters, 0)], strict=True))
    return Profile(
        multiply_adds, activations, parameters, len(passes), output.shape[1], depthwise, feature_layer
    )
