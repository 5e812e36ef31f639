"""What a worker is asked to do, and what it answers."""

import errno
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from ktgraph.engine.clock import Clock, OutOfTime
from ktgraph.engine.jobs import Job, Outcome, run_job
from ktgraph.engine.teachers import TeacherJob, train_teacher
from ktgraph.engine.trainer import Trainer
from ktgraph.utils.errors import InputError

OUT_OF_MEMORY = "out of memory"
LONGEST_CAUSE = 300
TaskWork = Job | TeacherJob


@dataclass(eq=False)
class Task:
    """Work, and what its executor remembers about it."""

    work: TaskWork
    teachers: Sequence[TeacherJob] = ()
    alone: bool = False
    seconds: float = 0.0
    is_disturbed: bool = False  # so its seconds say nothing about the pace
    failures: int = 0
    failed_at: float = 0.0  # the step of its checkpoint at the last failure


@dataclass(frozen=True)
class Done:
    outcomes: list[Outcome]  # none for a teacher
    seconds: float

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle takes ten times as long over many small tensors."""
        weights = [safetensors.torch.save(outcome.weights) for outcome in self.outcomes]
        return _received, ([replace(each, weights={}) for each in self.outcomes], weights, self.seconds)


def _received(outcomes: list[Outcome], weights: list[bytes], seconds: float) -> Done:
    pairs = zip(outcomes, map(safetensors.torch.load, weights), strict=True)
    return Done([replace(outcome, weights=state) for outcome, state in pairs], seconds)


@dataclass(frozen=True)
class Paused:
    """The work stopped early, and its checkpoints are saved."""

    seconds: float


@dataclass(frozen=True)
class Failed:
    """The work itself may be the cause."""

    cause: str
    broke_device: bool = False  # so its process can do no more


@dataclass(frozen=True)
class Lost:
    """Its worker was told to end, or its machine left, which is no fault of the work's."""


@dataclass(frozen=True)
class Fatal:
    """Other work would fare no better."""

    error: Exception


Reply = Done | Paused | Failed | Lost | Fatal


def attempt(trainer: Trainer, work: TaskWork, clock: Clock) -> Reply:
    began = time.monotonic()
    try:
        if isinstance(work, TeacherJob):
            train_teacher(trainer, work, clock)
            return Done([], time.monotonic() - began)
        return Done(run_job(trainer, work, clock), time.monotonic() - began)
    except OutOfTime:
        return Paused(time.monotonic() - began)
    except Exception as error:  # a user's own parts can raise anything
        if _is_out_of_memory(error):
            return Failed(OUT_OF_MEMORY)
        if isinstance(error, InputError) or (isinstance(error, OSError) and error.errno):
            return Fatal(error)
        return Failed(cause_of(error), trainer.device.is_broken())


def attempt_in_worker(trainer: Trainer, work: TaskWork, threads: int, clock: Clock) -> Reply:
    torch.set_num_threads(threads)
    try:
        return attempt(trainer, work, clock)
    except KeyboardInterrupt:  # its clock has saved. If the coordinator goes on, it sends the work again.
        return Lost()
    except SystemExit as error:  # from a user's part. Sent on, it would end the coordinator.
        return Failed(cause_of(error))


def cause_of(error: BaseException) -> str:
    """One line, with the place that raised it."""
    text = ": ".join([type(error).__name__, *str(error).strip().splitlines()[:1]])[:LONGEST_CAUSE]
    places = traceback.extract_tb(error.__traceback__)[-1:]
    return text + "".join(f" ({Path(place.filename).name}, line {place.lineno})" for place in places)


def _is_out_of_memory(error: Exception) -> bool:
    # PyTorch's CPU allocator, cuBLAS and cuDNN raise a plain RuntimeError.
    signs = ("can't allocate memory", "not enough memory", "bad_alloc", "out of memory", "ALLOC_FAILED")
    return (
        isinstance(error, MemoryError | torch.OutOfMemoryError)
        or (isinstance(error, OSError) and error.errno == errno.ENOMEM)
        or (isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs))
    )
