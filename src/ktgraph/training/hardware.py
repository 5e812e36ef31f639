"""The device, the precision and the memory allocator. Every choice follows from the hardware, not a stopwatch."""

import ctypes
import math
import os
import platform
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import psutil
import torch
from joblib import cpu_count  # type: ignore[import-untyped, unused-ignore]
from numpy.typing import NDArray

from ktgraph.errors import InputError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def choose_device(wanted: str | None) -> str:
    """It also holds PyTorch to the cores that this process may use, before any estimate counts them."""
    if usable_cores() < torch.get_num_threads():
        torch.set_num_threads(usable_cores())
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
    limits = _cgroup_limits("", "memory.max") + _cgroup_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(int(words[0]) for words in limits)])


def usable_cores() -> int:
    """PyTorch counts physical cores and heeds OMP_NUM_THREADS. joblib adds the affinity and a container's quota."""
    quotas = (math.ceil(int(time) / int(period)) for time, period in _cgroup_limits("", "cpu.max"))
    return min([torch.get_num_threads(), cpu_count(), *quotas])


def _cgroup_limits(controller: str, name: str) -> list[list[str]]:
    """What this process's cgroup and those above it set. Version 2 has no name for its controller."""
    lines = OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else []
    groups = [Path(path) for _, names, path in (line.split(":", 2) for line in lines) if names == controller]
    places = (place.relative_to("/") for group in groups for place in (group, *group.parents))
    files = (CGROUPS / controller / place / name for place in places)
    return [
        words
        for file in files
        if os.access(file, os.R_OK) and (words := file.read_text().split())[0] != "max"
    ]


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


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
