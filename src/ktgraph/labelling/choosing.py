"""Which image is most worth a label: the one that stands for the most others, weighted by the model's doubt.

It is greedy facility location, as in MaxHerding and uncertainty herding (Bae et al., 2024 and 2025).
"""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from ktgraph.data.stratify import Mask
from ktgraph.utils.hashing import Hashes

DOUBT_POWER = 3  # of an image's rank by doubt, from 0 to 1
PENALTY = 0.1


def choices(
    likeness: Tensor, groups: Hashes, is_done: Mask, is_free: Mask, scores: Tensor | None
) -> Iterator[int]:
    """The best first, until no group is left. `scores` are a model's, for each image and class."""
    worth = torch.ones(len(likeness))
    if scores is not None:
        first, second = scores.topk(2).values.T
        worth = ((second - first).argsort(stable=True).argsort() / len(scores)) ** DOUBT_POWER
    covered = torch.cat([torch.zeros(1, len(likeness)), likeness[torch.tensor(is_done)]]).amax(0)
    gains = worth @ (likeness - covered[:, None]).clamp_(min=0)
    while is_free.any():
        yield (chosen := int(gains.masked_fill(torch.tensor(~is_free), -torch.inf).argmax()))
        is_free = is_free & (groups != groups[chosen])
        nearer = likeness[chosen] > covered
        # What each image would have added to these is now had already.
        before, after = covered[nearer, None], likeness[chosen, nearer, None]
        gains -= worth[nearer] @ (likeness[nearer].clamp_(before, after) - before)
        covered[nearer] = after[:, 0]


def ridge_scores(likeness: Tensor, labels: Tensor, classes: int) -> Tensor | None:
    """For each image and class, from those whose `labels` are not negative. None until two classes have any."""
    known = labels >= 0
    counts = labels[known].bincount(minlength=classes)
    if (present := int(counts.count_nonzero())) < 2:
        return None
    penalties = PENALTY * counts[labels[known]] * present / known.sum()  # so that classes count equally
    targets = F.one_hot(labels[known], classes) - 1 / present
    rows = likeness[known]
    scores = rows.T @ torch.linalg.solve(rows[:, known] + penalties.diag(), targets)
    return scores.masked_fill(counts == 0, -torch.inf)
