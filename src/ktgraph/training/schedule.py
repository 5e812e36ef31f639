"""What changes from step to step, written in terms of t/N so that a short run is a whole run."""

import torch
from torch import Tensor

WARM_UP = 0.05


def momentum(steps: int) -> float:
    """Of EMA nodes and of gates' running means: they remember about a twentieth of the run."""
    return min(max(1 - 20 / steps, 0.5), 0.999)


def schedule(steps: int) -> Tensor:
    """For each step: the progress t/N, the share of the learning rate, and the EMA rate 1 − α."""
    t = torch.arange(steps, dtype=torch.float64)
    progress = t / steps
    lr_factor = ((t + 1) / (WARM_UP * steps)).clamp(max=1) * (1 + torch.cos(torch.pi * progress)) / 2
    alpha = (t / (t + 10)).clamp(max=momentum(steps))
    return torch.stack([progress, lr_factor, 1 - alpha], 1).float()
