"""Records a step once and replays it, which removes the cost of launching its kernels."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial

import torch
from torch import Tensor

from ktgraph.devices.recording import Recorder
from ktgraph.engine.objective import has_own_code
from ktgraph.engine.plan import Plan
from ktgraph.engine.step import Batch, Step
from ktgraph.models.registry import Model
from ktgraph.utils.console import say

CHECKED_STEPS = 2
TOLERANCE, ROUNDING = 0.05, 1e-6  # as shares of how far a step moves the tensors, and of their size
Snapshot = list[Sequence[Tensor]]


def can_be_captured(plan: Plan, models: Iterable[Model]) -> bool:
    return all(model.can_be_captured for model in models) and not any(map(has_own_code, plan.edges))


class NotTheSame(RuntimeError):
    pass


class Replayed:
    """The first steps run plainly. The recording is trusted only if it repeats each of them, from the same state."""

    def __init__(self, step: Step, recorder: Recorder) -> None:
        self._step, self._recorder = step, recorder
        by_type = (
            [each for each in group if each.dtype == kind]
            for group in step.changing()
            for kind in dict.fromkeys(each.dtype for each in group)
        )
        self._live = list(by_type)
        self._plain: list[tuple[Snapshot, Batch, Snapshot]] = []
        self._run: Callable[[Batch], None] | None = None

    @property
    def is_captured(self) -> bool:
        return self._run not in (None, self._step)

    def __call__(self, batch: Batch) -> None:
        if self._run is None and len(self._plain) == CHECKED_STEPS:
            self._run = self._checked_recording(batch)
        if self._run:
            self._run(batch)
        else:
            before = self._snapshot()
            self._step(batch)
            self._plain.append((before, batch, self._snapshot()))

    def _checked_recording(self, batch: Batch) -> Callable[[Batch], None]:
        inputs = {need: tensor.clone() for need, tensor in batch.inputs.items()}
        fixed, now = Batch(inputs, batch.labels.clone(), batch.now.clone()), self._snapshot()
        try:
            run = partial(_replay, self._recorder.record(partial(self._step, fixed)), fixed)
            for before, its_batch, after in self._plain:
                self._restore(before)
                run(its_batch)
                if not torch.stack(list(map(_agrees, self._live, before, after))).all():
                    raise NotTheSame("replayed, it gives other results")
        except torch.OutOfMemoryError:  # a smaller cohort will do better than an uncaptured one
            raise
        except RuntimeError as error:
            self._restore(now)
            say(f"This step runs uncaptured, and so more slowly: {str(error).splitlines()[0]}")
            return self._step
        finally:
            self._plain = []
        self._restore(now)
        return run

    def _snapshot(self) -> Snapshot:
        return [torch._foreach_mul(group, 1) for group in self._live]

    def _restore(self, snapshot: Snapshot) -> None:
        for group, kept in zip(self._live, snapshot, strict=True):
            torch._foreach_copy_(group, list(kept))


def _replay(replay: Callable[[], None], fixed: Batch, batch: Batch) -> None:
    for need, tensor in batch.inputs.items():
        fixed.inputs[need].copy_(tensor)
    fixed.labels.copy_(batch.labels)
    fixed.now.copy_(batch.now)
    replay()


def _agrees(replayed: Sequence[Tensor], before: Sequence[Tensor], after: Sequence[Tensor]) -> Tensor:
    """A node that diverges in the plain step proves nothing either way."""

    def size(tensors: Sequence[Tensor]) -> Tensor:
        return torch.stack(torch._foreach_norm([each.float() for each in tensors])).norm()

    error, moved = (size(torch._foreach_sub(list(each), list(after))) for each in (replayed, before))
    return (error <= TOLERANCE * moved + ROUNDING * size(after)) | ~moved.isfinite()
