"""Small models that can hold several copies of themselves, so that many nodes train in one batched pass.

Each tensor of a stack is its copies' tensors joined along the first axis, and so is the output along the last.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class StackedLinear(nn.Linear):
    """Maps examples × copies × inputs to examples × (copies · outputs)."""

    def __init__(self, inputs: int, outputs: int, copies: int) -> None:
        super().__init__(inputs, copies * outputs)
        self.copies = copies

    def forward(self, input: Tensor) -> Tensor:
        if self.copies == 1:
            return super().forward(input.flatten(1))
        weight, bias = self.weight.unflatten(0, (self.copies, -1)), self.bias.view(self.copies, 1, -1)
        return torch.baddbmm(bias, input.transpose(0, 1), weight.mT).transpose(0, 1).flatten(1)


class Layer(nn.Conv2d):
    """Convolution, batch norm and ReLU. `nn.BatchNorm2d` has a scalar counter, which cannot be stacked."""

    def __init__(self, inputs: int, outputs: int, groups: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(inputs, outputs, kernel, stride, kernel // 2, groups=groups, bias=False)
        self.scale, self.shift = nn.Parameter(torch.ones(outputs)), nn.Parameter(torch.zeros(outputs))
        self.running_mean, self.running_var = nn.Buffer(torch.zeros(outputs)), nn.Buffer(torch.ones(outputs))

    def forward(self, input: Tensor) -> Tensor:
        x = super().forward(input)
        return F.batch_norm(
            x, self.running_mean, self.running_var, self.scale, self.shift, self.training
        ).relu_()


class Tiny(nn.Module):
    """Three convolutions. Larger images are shrunk first, so its cost has a ceiling.

    Only the first has a stride: the backward pass of a strided, grouped convolution is slow on a CPU.
    """

    WIDTHS = (16, 32, 64)
    LARGEST_SIDE = 32

    def __init__(self, channels: int, classes: int, copies: int = 1) -> None:
        super().__init__()
        first, second, third = (width * copies for width in self.WIDTHS)
        self.copies = copies
        self.stem = Layer(channels, first, groups=1, kernel=5, stride=2)
        self.middle, self.top = Layer(first, second, copies), Layer(second, third, copies)
        self.classifier = StackedLinear(self.WIDTHS[-1] * 4, classes, copies)

    def forward(self, x: Tensor) -> Tensor:
        if max(x.shape[2:]) > self.LARGEST_SIDE:
            x = F.avg_pool2d(x, [math.ceil(side / self.LARGEST_SIDE) for side in x.shape[2:]])
        x = self.top(F.max_pool2d(self.middle(self.stem(x)), 2, ceil_mode=True))
        if x.shape[2:] != (2, 2):
            x = F.adaptive_avg_pool2d(x, 2)
        by_copy = x.permute(0, 2, 3, 1).unflatten(3, (self.copies, -1)).permute(0, 3, 1, 2, 4)
        return self.classifier(by_copy.flatten(2))


class LinearHead(nn.Linear):
    def __init__(self, features: int, classes: int, copies: int = 1) -> None:
        super().__init__(features, copies * classes)
        # A few labels never correct the directions that they do not span, so those must start near zero.
        with torch.no_grad():
            self.weight /= 20


class RidgeHead(nn.Linear):
    """It holds the weights that a solver finds."""

    def __init__(self, features: int, classes: int, copies: int = 1) -> None:
        super().__init__(features, copies * classes, bias=False)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)


class MlpHead(nn.Module):
    HIDDEN = 256

    def __init__(self, features: int, classes: int, copies: int = 1) -> None:
        super().__init__()
        self.hidden = nn.Linear(features, copies * self.HIDDEN)
        self.classifier = StackedLinear(self.HIDDEN, classes, copies)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.hidden(x).relu_().unflatten(1, (-1, self.HIDDEN)))
