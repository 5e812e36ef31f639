"""Gates: how much of each example's loss an edge lets through.

They use tensor methods only, so importing them does not load torch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Signal:
    """What a gate may look at. It returns one value for each example, or one for all."""

    log_probabilities: Tensor  # the source's, examples × classes; one-hot on an edge from `label`
    labels: Tensor | None  # on the `labelled` view only
    progress: Tensor  # t / N
    threshold: float

    @property
    def probabilities(self) -> Tensor:
        return self.log_probabilities.exp()

    @property
    def confidence(self) -> Tensor:
        return self.log_probabilities.amax(-1).exp()


def through(signal: Signal) -> Tensor:
    return signal.progress.new_ones(())


def cutoff(signal: Signal) -> Tensor:
    return signal.progress.new_zeros(())


def positive_linear(signal: Signal) -> Tensor:
    return signal.progress


def negative_linear(signal: Signal) -> Tensor:
    return 1 - signal.progress


def threshold(signal: Signal) -> Tensor:
    return signal.confidence > signal.threshold


def correct(signal: Signal) -> Tensor:
    assert signal.labels is not None
    return signal.log_probabilities.max(-1).indices == signal.labels


Gate = Callable[[Signal], "Tensor"]
GATES: dict[str, Gate] = {
    gate.__name__: gate for gate in (through, cutoff, positive_linear, negative_linear, threshold, correct)
}
DEFAULT_THRESHOLD = 0.95
NEED_LABELS = frozenset({"correct"})
ALWAYS_OPEN_FOR_LABELS = frozenset({"threshold", "correct"})
IGNORE_SOURCE = frozenset({"through", "cutoff", "positive_linear", "negative_linear"})
IGNORE_THRESHOLD = IGNORE_SOURCE | {"correct"}
