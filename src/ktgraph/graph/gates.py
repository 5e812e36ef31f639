"""Gates: how much of each example's loss an edge lets through.

They use tensor methods only, so importing them does not load torch.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from ktgraph.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


DEFAULT_THRESHOLD, DEFAULT_SHARE = 0.95, 0.5


class Memory:
    """A gate's tensors. A rehearsal finds them all, so that a checkpoint can be read in before the first step."""

    def __init__(self) -> None:
        self.tensors: dict[str, Tensor] = {}
        self._starts: dict[str, float] = {}
        self._is_rehearsal = True

    def add(self, name: str, tensor: Tensor, start: float) -> None:
        if not self._is_rehearsal:
            raise InputError(f"a gate first asked to keep {name!r} in mid-run. It must ask on every call.")
        self.tensors[name], self._starts[name] = tensor.fill_(start), start

    def end_rehearsal(self) -> None:
        self._is_rehearsal = False
        for name, start in self._starts.items():
            self.tensors[name].fill_(start)


@dataclass(frozen=True)
class Signal:
    """What a gate may look at. It returns one value for each example, or one for all.

    A built-in gate serves several edges in one call, so its tensors may have a first axis for those.
    """

    log_probabilities: Tensor  # the source's, examples × classes; one-hot on an edge from `label`
    labels: Tensor | None  # on the `labelled` view only
    progress: Tensor  # t / N
    threshold: float
    images: Tensor | None = None  # each example's number among the images that the view draws from
    image_count: int = 0
    momentum: float = 0.999  # of running means; lower in a short run
    memory: Memory = field(default_factory=Memory)
    share: float = DEFAULT_SHARE

    @property
    def probabilities(self) -> Tensor:
        return self.log_probabilities.exp()

    @property
    def confidence(self) -> Tensor:
        return self.log_probabilities.amax(-1).exp()

    @property
    def classes(self) -> int:
        return self.log_probabilities.shape[-1]

    def keep(self, name: str, start: float, *shape: int, whole: bool = False) -> Tensor:
        """The edge's own tensor, which lasts from step to step and through a resume. Change it in place."""
        if name not in self.memory.tensors:
            tensor = self.progress.new_zeros((*self.log_probabilities.shape[:-2], *shape))
            self.memory.add(name, tensor.long() if whole else tensor, start)
        return self.memory.tensors[name]

    def running_mean(self, name: str, value: Tensor, start: float) -> Tensor:
        """The mean of `value` over the recent steps, this one included."""
        shape = value.shape[self.log_probabilities.ndim - 2 :]
        return self.keep(name, start, *shape).lerp_(value.float(), 1 - self.momentum)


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


def flexmatch(signal: Signal) -> Tensor:
    """A class's threshold is lower, the fewer images it has won so far."""
    assert signal.images is not None
    top, predicted = signal.log_probabilities.max(-1)
    confidence, unassigned, spare = top.exp(), signal.classes, signal.image_count
    # Unconfident examples are written to a spare place, so that no shape depends on the data.
    assigned = signal.keep("assigned", unassigned, spare + 1, whole=True)
    counts = confidence.new_zeros(*confidence.shape[:-1], unassigned + 1)
    counts.scatter_add_(-1, assigned[..., :spare], confidence.new_ones(()).expand(assigned.shape))
    learnt = counts.gather(-1, predicted) / counts.amax(-1, keepdim=True)
    assigned.scatter_(-1, signal.images.where(confidence > signal.threshold, spare), predicted)
    return confidence >= signal.threshold * learnt / (2 - learnt)


def freematch(signal: Signal) -> Tensor:
    """The threshold is the source's usual confidence, scaled by how much it favours the class."""
    probabilities, even = signal.probabilities, 1 / signal.classes
    confidence, predicted = probabilities.max(-1)
    level = signal.running_mean("level", confidence.mean(-1, keepdim=True), even)
    favour = signal.running_mean("favour", probabilities.mean(-2), even)
    return confidence >= level * favour.gather(-1, predicted) / favour.amax(-1, keepdim=True)


def softmatch(signal: Signal) -> Tensor:
    """Full weight above the usual confidence, and a Gaussian tail below it, with the classes evened out."""
    probabilities, even = signal.probabilities, 1 / signal.classes
    favour = signal.running_mean("favour", probabilities.mean(-2, keepdim=True), even)
    aligned = probabilities / favour.clamp(min=NEAR_ZERO)
    confidence = aligned.amax(-1) / aligned.sum(-1)
    mean = signal.running_mean("mean", confidence.mean(-1, keepdim=True), even)
    variance = signal.running_mean("variance", confidence.var(-1, keepdim=True), 1)
    return (-2 * (confidence - mean).clamp(max=0).square() / variance.clamp(min=NEAR_ZERO)).exp()


def surer(signal: Signal) -> Tensor:
    """Of the examples that the source gives to each class, the surer `share`, rounded up."""
    top, predicted = signal.log_probabilities.max(-1)
    by_confidence = top.argsort(dim=-1, descending=True, stable=True)
    order = by_confidence.gather(-1, predicted.gather(-1, by_confidence).argsort(dim=-1, stable=True))
    counts = predicted.new_zeros(*predicted.shape[:-1], signal.classes)
    counts.scatter_add_(-1, predicted, predicted.new_ones(()).expand(predicted.shape))
    place = order.argsort(dim=-1) - (counts.cumsum(-1) - counts).gather(-1, predicted)
    return place + 1e-3 < signal.share * counts.gather(-1, predicted)


NEAR_ZERO = 1e-12
Gate = Callable[[Signal], "Tensor"]
GATES: dict[str, Gate] = {
    gate.__name__: gate
    for gate in (
        through,
        cutoff,
        positive_linear,
        negative_linear,
        threshold,
        correct,
        flexmatch,
        freematch,
        softmatch,
        surer,
    )
}
NEED_LABELS = frozenset({"correct"})
ALWAYS_OPEN_FOR_LABELS = frozenset({"threshold", "correct", "flexmatch", "freematch", "softmatch", "surer"})
IGNORE_SOURCE = frozenset({"through", "cutoff", "positive_linear", "negative_linear"})
IGNORE_THRESHOLD = IGNORE_SOURCE | {"correct", "freematch", "softmatch", "surer"}
IGNORE_SHARE = frozenset(GATES) - {"surer"}
