"""A frozen network's linear layers in 8-bit integers, which an x86 processor without bf16 multiplies faster."""

import copy

import torch
from torch import Tensor, nn

LARGEST_WEIGHT = 63  # AVX2 adds pairs of products in 16 bits, which weights of 8 bits would overflow
LARGEST_INPUT, ZERO = 127, 128


class Int8Linear(nn.Module):
    """Each token has a scale of its own, so an image's features do not depend on its batch."""

    def __init__(self, layer: nn.Linear) -> None:
        super().__init__()
        self._scales = layer.weight.abs().amax(1).clamp(min=1e-12) / LARGEST_WEIGHT
        self._zeros = torch.zeros(layer.out_features, dtype=torch.int64)
        self._bias = torch.zeros(layer.out_features) if layer.bias is None else layer.bias.data
        whole = (layer.weight / self._scales[:, None]).round().to(torch.int8)
        self._packed = torch.ops.onednn.qlinear_prepack(whole, None)
        # Some of timm's layers read these, and do not call the layer.
        self.weight, self.bias = layer.weight, layer.bias

    def forward(self, x: Tensor) -> Tensor:
        scale = (
            torch.maximum(x.amax(-1, keepdim=True), -x.amin(-1, keepdim=True)).clamp(min=1e-6) / LARGEST_INPUT
        )
        whole = torch.addcdiv(torch.tensor(ZERO + 0.5), x, scale).to(torch.uint8).flatten(0, -2)
        y = torch.ops.onednn.qlinear_pointwise(
            whole,
            1.0,
            ZERO,
            self._packed,
            self._scales,
            self._zeros,
            None,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        ).unflatten(0, x.shape[:-1])
        return torch.addcmul(self._bias, y, scale, out=y)


def quantised[Module: nn.Module](network: Module) -> Module:
    """A copy, which shares the tensors of the original."""
    copied = copy.deepcopy(network, {id(each): each for each in (*network.parameters(), *network.buffers())})
    for parent in list(copied.modules()):
        for name, child in parent.named_children():
            if type(child) is nn.Linear:
                setattr(parent, name, Int8Linear(child))
    return copied
