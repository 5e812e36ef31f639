"""Building a node's network, and the input that it takes."""

import copy
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TypeVar

import torch
from torch import Tensor, nn

from ktgraph.errors import InputError
from ktgraph.models import Model, find_model
from ktgraph.training.draws import seed_of
from ktgraph.training.hardware import seeded

PIXEL_CENTRE, PIXEL_SPREAD = 128, 64
Module = TypeVar("Module", bound=nn.Module)


def as_input(batch: Tensor) -> Tensor:
    """uint8 N×H×W×C pixels become floats about zero, as N×C×H×W in channels-last memory. Features pass."""
    if batch.ndim == 2:
        return batch
    return ((batch.float() - PIXEL_CENTRE) / PIXEL_SPREAD).permute(0, 3, 1, 2)


def build_network(
    name: str, inputs: int, classes: int, seed: int, inits: Sequence[int], *, cached: bool = True
) -> nn.Module:
    """One node for each init, stacked. Its weights come from the seed, the model and the init alone."""
    model = find_model(name)
    initial = _initial if cached else _initial.__wrapped__
    singles = [initial(model, name, inputs, classes, seed, init) for init in inits]
    if len(singles) == 1:
        return copy.deepcopy(singles[0])
    return stacked(singles, lambda copies: model.build(inputs, classes, copies=copies))


def stacked(singles: Sequence[Module], build: Callable[[int], Module]) -> Module:
    """One module with the weights of all. `build` makes it for a number of copies."""
    with torch.device("meta"):
        stack = build(len(singles))
    states = [single.state_dict() for single in singles]
    joined = {key: torch.cat([state[key] for state in states]) for key in states[0]}
    stack.load_state_dict(joined, assign=True)
    return stack


@lru_cache(maxsize=8)
def _initial(model: Model, name: str, inputs: int, classes: int, seed: int, init: int) -> nn.Module:
    with seeded(seed_of(seed, name, init), torch.device("cpu")):
        try:
            network = model.build(inputs, classes)
        except TypeError as error:
            raise InputError(f"model {name!r} must be built from (channels, classes): {error}") from error
    if not isinstance(network, nn.Module):
        raise InputError(f"model {name!r} must return a torch.nn.Module, not {type(network).__name__}.")
    return network


def forget_initial_weights() -> None:
    _initial.cache_clear()


def placed(network: nn.Module, device: torch.device) -> nn.Module:
    return network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
