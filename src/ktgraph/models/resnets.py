"""The papers' residual networks, for any channel count and image size."""

from collections.abc import Callable, Sequence
from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F


def conv(inputs: int, outputs: int, stride: int = 1, kernel: int = 3) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


class PaddedShortcut(nn.Module):
    """He et al.'s option A: every other pixel, with zeros for the new channels."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.extra, self.stride = (outputs - inputs) // 2, stride

    def forward(self, x: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)[:, :: self.stride, :: self.stride]  # padding this keeps channels last
        return F.pad(pixels, (self.extra, self.extra)).permute(0, 3, 1, 2)


def projected_shortcut(inputs: int, outputs: int, stride: int) -> nn.Module:
    return nn.Sequential(conv(inputs, outputs, stride, kernel=1), nn.BatchNorm2d(outputs))


Layer = Callable[[int, int, int], nn.Module]


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, shortcut: Layer) -> None:
        super().__init__()
        self.conv1, self.norm1 = conv(inputs, outputs, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.norm2 = conv(outputs, outputs), nn.BatchNorm2d(outputs)
        self.shortcut = nn.Identity() if inputs == outputs else shortcut(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        y = self.norm1(self.conv1(x)).relu_()
        return self.norm2(self.conv2(y)).add_(self.shortcut(x)).relu_()


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.norm1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, outputs, stride)
        self.norm2, self.conv2 = nn.BatchNorm2d(outputs), conv(outputs, outputs)
        self.shortcut = None if inputs == outputs else conv(inputs, outputs, stride, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        active = self.norm1(x).relu_()
        y = self.conv2(self.norm2(self.conv1(active)).relu_())
        return y.add_(x if self.shortcut is None else self.shortcut(active))


class ChannelMeans(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return F.adaptive_avg_pool2d(x, 1).flatten(1)


def _stages(block: Layer, width: int, widths: Sequence[int], depth: int) -> list[nn.Module]:
    blocks = []
    for stage, outputs in enumerate(widths):
        for position in range(depth):
            blocks.append(block(width, outputs, 2 if stage and not position else 1))
            width = outputs
    return blocks


def damp_branches(network: nn.Module, scale: float) -> None:
    """A block that starts near the identity lets a deep network learn as early as a shallow one."""
    for block in network.modules():
        if isinstance(block, BasicBlock):
            nn.init.constant_(block.norm2.weight, scale)


def resnet(channels: int, classes: int, widths: Sequence[int], depth: int, shortcut: Layer) -> nn.Module:
    stem = conv(channels, widths[0]), nn.BatchNorm2d(widths[0]), nn.ReLU(inplace=True)
    blocks = _stages(partial(BasicBlock, shortcut=shortcut), widths[0], widths, depth)
    return nn.Sequential(*stem, *blocks, ChannelMeans(), nn.Linear(widths[-1], classes))


def wide_resnet(channels: int, classes: int, factor: int) -> nn.Module:
    stem, width = conv(channels, 16), 64 * factor
    blocks = _stages(WideBlock, 16, (width // 4, width // 2, width), depth=4)
    top = nn.BatchNorm2d(width), nn.ReLU(inplace=True), ChannelMeans(), nn.Linear(width, classes)
    return nn.Sequential(stem, *blocks, *top)


def resnet32(channels: int, classes: int) -> nn.Module:
    return resnet(channels, classes, (16, 32, 64), 5, PaddedShortcut)


def resnet110(channels: int, classes: int) -> nn.Module:
    return resnet(channels, classes, (16, 32, 64), 18, PaddedShortcut)


def resnet18(channels: int, classes: int) -> nn.Module:
    return resnet(channels, classes, (64, 128, 256, 512), 2, projected_shortcut)


def wrn28_2(channels: int, classes: int) -> nn.Module:
    return wide_resnet(channels, classes, 2)


def wrn28_6(channels: int, classes: int) -> nn.Module:
    return wide_resnet(channels, classes, 6)
