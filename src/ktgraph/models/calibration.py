"""Turns a model's logits into probabilities that say how often it is right. The order of the classes stays."""

from typing import Self

import torch
from torch import Tensor, nn

LOG_SHARPNESSES = torch.linspace(-4, 3, 57)  # before any image is seen, each is a standard normal draw
CAUTION = 1 / 3  # the chance that the best sharpness is below the chosen one
DOUBTFUL_IMAGES, IMAGINED_IMAGES = 3, 6  # the rule of three: n right answers still allow 3 wrong ones in n


class Calibration(nn.Module):
    """It multiplies the logits by `sharpness`, and spreads the share `doubt` evenly over the classes."""

    def __init__(self, sharpness: float = 1.0, doubt: float = 0.0) -> None:
        super().__init__()
        self.sharpness, self.doubt = (nn.Buffer(torch.tensor(each)) for each in (sharpness, doubt))

    @classmethod
    def fit(cls, logits: Tensor, truth: Tensor, groups: Tensor, shares: Tensor | None = None) -> Self:
        """On images whose labels played no part in their logits. A group counts as one image.

        `shares` are the classes' among new images, if they are not as among these.
        """
        _, numbers, sizes = groups.unique(return_inverse=True, return_counts=True)
        classes = logits.shape[1]  # of which one, the answer itself, gets its part of the doubt back
        doubt = DOUBTFUL_IMAGES / (len(sizes) + IMAGINED_IMAGES) * classes / (classes - 1)
        worth = 1 / sizes[numbers]
        if shares is not None:
            ratios = (shares / truth.bincount(worth, len(shares)))[truth]
            worth = worth * ratios * (worth @ ratios) / (worth @ ratios**2)  # uneven weights tell less
        fits = [
            (cls(each, doubt)(logits).gather(1, truth[:, None])[:, 0] * worth).sum()
            for each in LOG_SHARPNESSES.exp().tolist()
        ]
        below = (torch.stack(fits) - LOG_SHARPNESSES**2 / 2).softmax(0).cumsum(0)
        return cls(float(LOG_SHARPNESSES[(below < CAUTION).sum()].exp()), doubt)

    def forward(self, logits: Tensor) -> Tensor:
        """The logarithms of the probabilities."""
        return ((1 - self.doubt) * (self.sharpness * logits).softmax(1) + self.doubt / logits.shape[1]).log()
