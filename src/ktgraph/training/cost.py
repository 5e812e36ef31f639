"""Estimates of time and memory from the models' arithmetic. They need no stopwatch, so plans repeat."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ktgraph.errors import InputError
from ktgraph.training.hardware import has_fast_bf16
from ktgraph.training.networks import as_input

# One activation costs as much as this many multiply-adds, for its normalisation and its trips to memory.
WORK_PER_ACTIVATION = 450
BYTES_PER_ACTIVATION = 12  # kept for the backward pass


@dataclass(frozen=True)
class Profile:
    """One forward pass of one image."""

    multiply_adds: int
    activations: int
    parameters: int
    layers: int
    outputs: int
    has_depthwise: bool

    @property
    def work(self) -> float:
        return self.multiply_adds + WORK_PER_ACTIVATION * self.activations


@torch.no_grad()
def profile(network: nn.Module, shape: tuple[int, ...], name: str) -> Profile:
    """`shape` is H×W×C, or the number of features. It also proves that the network takes such input."""
    layers = []

    def count(layer: nn.Conv2d | nn.Linear, inputs: object, output: Tensor) -> None:
        layers.append((output[0].numel() * layer.weight[0].numel(), output[0].numel()))

    hooks = [
        m.register_forward_hook(count) for m in network.modules() if isinstance(m, nn.Conv2d | nn.Linear)
    ]
    device = next(network.parameters(), torch.empty(0)).device
    try:
        output = network.eval()(as_input(torch.zeros(1, *shape, device=device)))
    except (RuntimeError, AssertionError, ValueError) as error:
        size = "×".join(map(str, shape))
        raise InputError(f"{name} cannot take input of {size}: {str(error).splitlines()[0]}") from error
    finally:
        for hook in hooks:
            hook.remove()
    if not (isinstance(output, Tensor) and output.ndim == 2):
        raise InputError(f"{name} must return one tensor of images × classes.")
    depthwise = any(isinstance(m, nn.Conv2d) and 1 < m.groups == m.in_channels for m in network.modules())
    parameters = sum(parameter.numel() for parameter in network.parameters())
    multiply_adds, activations = map(sum, zip(*layers or [(parameters, 0)], strict=True))
    return Profile(multiply_adds, activations, parameters, len(layers), output.shape[1], depthwise)


def work_rate(device: str, precision: str) -> float:
    """Work a second that such hardware usually does."""
    fast = precision == "bf16" and has_fast_bf16(device)
    if device != "cpu":
        return 3e13 if fast else 1e13
    wide = torch.backends.cpu.get_cpu_capability() == "AVX512"
    return torch.get_num_threads() ** 0.9 * (3.4e11 if fast else 1.6e11 if wide else 0.9e11)
