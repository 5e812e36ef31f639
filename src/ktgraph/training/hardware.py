"""The device, the precision and the memory allocator. Every choice follows from the hardware, not a stopwatch."""

import ctypes
import platform
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import psutil
import torch
from numpy.typing import NDArray

from ktgraph.errors import InputError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def choose_device(wanted: str | None) -> str:
    gpus = torch.cuda.device_count() if wanted != "cpu" and torch.cuda.is_available() else 0
    if wanted in (None, "auto"):
        return "cuda" if gpus else "cpu"
    allowed = ["auto", "cpu", *(["cuda"] if gpus else []), *(f"cuda:{index}" for index in range(gpus))]
    if wanted not in allowed:
        raise InputError(
            f"--device: {wanted!r} is not available here. This machine has {', '.join(allowed)}."
        )
    return wanted


def has_fast_bf16(device: str) -> bool:
    if device == "cpu":
        return torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
    return torch.cuda.get_device_capability(device)[0] >= 8


def autocast(device: torch.device, precision: str) -> AbstractContextManager[Any]:
    # With the cache on, weights cast in a pass without gradients are reused, and then get none.
    return torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False)


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    return psutil.virtual_memory().total


def to_device(array: NDArray[Any], device: torch.device) -> torch.Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
        return torch.from_numpy(array).to(device, non_blocking=True)


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the system and faulting them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Dropout and initial weights inside the block come from `seed`, and the caller's generator is untouched."""
    generator = torch.default_generator
    if device.type == "cuda":
        generator = torch.cuda.default_generators[
            torch.cuda.current_device() if device.index is None else device.index
        ]
    before = generator.get_state()
    generator.manual_seed(seed)
    try:
        yield
    finally:
        generator.set_state(before)
