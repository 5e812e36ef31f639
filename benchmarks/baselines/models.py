"""The models as public implementations write them, for the baselines. They have the same layers as ours."""

from torch import nn
from torch.nn import functional as F


def conv(inputs, outputs, stride=1, kernel=3):
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def unit(inputs, outputs, stride=1, kernel=3):
    return nn.Sequential(
        conv(inputs, outputs, stride, kernel), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


class Basic(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.body = nn.Sequential(
            unit(inputs, outputs, stride), conv(outputs, outputs), nn.BatchNorm2d(outputs)
        )
        self.extra = (outputs - inputs) // 2

    def forward(self, x):
        out = self.body(x)
        out += F.pad(x[:, :, ::2, ::2], (0, 0, 0, 0, self.extra, self.extra)) if self.extra else x
        return F.relu(out, inplace=True)


class Wide(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.activate = nn.Sequential(nn.BatchNorm2d(inputs), nn.ReLU(inplace=True))
        self.body = nn.Sequential(unit(inputs, outputs, stride), conv(outputs, outputs))
        self.shortcut = conv(inputs, outputs, stride, kernel=1) if inputs != outputs else None

    def forward(self, x):
        active = self.activate(x)
        return self.body(active) + (self.shortcut(active) if self.shortcut else x)


def stages(block, widths, depth):
    sizes = [16, *(width for width in widths for _ in range(depth))]
    return [block(sizes[n], sizes[n + 1], 2 if n and n % depth == 0 else 1) for n in range(len(sizes) - 1)]


def top(width, classes, side=1):
    return nn.AdaptiveAvgPool2d(side), nn.Flatten(), nn.Linear(width * side * side, classes)


def build(name, inputs, classes):
    layers = {
        "resnet32": lambda: (unit(inputs, 16), *stages(Basic, (16, 32, 64), 5), *top(64, classes)),
        "wrn28_2": lambda: (
            conv(inputs, 16),
            *stages(Wide, (32, 64, 128), 4),
            nn.BatchNorm2d(128),
            nn.ReLU(inplace=True),
            *top(128, classes),
        ),
        "tiny": lambda: (
            unit(inputs, 16, 2, 5),
            unit(16, 32),
            nn.MaxPool2d(2),
            unit(32, 64),
            *top(64, classes, side=2),
        ),
        "linear": lambda: (nn.Linear(inputs, classes),),
        "mlp": lambda: (nn.Linear(inputs, 256), nn.ReLU(inplace=True), nn.Linear(256, classes)),
    }
    return nn.Sequential(*layers[name]())
