"""This process's share of the host: its cores, its memory and the allocator."""

import ctypes
import math
import os
import platform
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil
import torch
from loky import cpu_count

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
LOOK_EVERY, BUSY_SHARE = 0.5, 0.35  # seconds, and the part of a core that others may use unheeded
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def host_memory() -> int:
    limits = _cgroup_limits("", "memory.max") + _cgroup_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(int(words[0]) for words in limits)])


def usable_cores() -> int:
    """PyTorch counts physical cores and heeds OMP_NUM_THREADS. loky adds the affinity and a container's quota."""
    quotas = (math.ceil(int(quota) / int(period)) for quota, period in _cgroup_limits("", "cpu.max"))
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
    _set_threads(count)
    try:
        yield
    finally:
        _set_threads(before)


@contextmanager
def using_free_cores(most: int | None = None, *, is_fixed: bool = False) -> Iterator[Callable[[], None]]:
    """The block calls what it gets now and then, which leaves to other programs the cores that they use.

    Threads wait for each other after every operation, so one that shares its core can triple the time.
    """
    limit, then = most or torch.get_num_threads(), _times()
    is_fixed = is_fixed or limit == 1 or "OMP_NUM_THREADS" in os.environ

    def adjust() -> None:
        nonlocal then
        if not is_fixed and time.perf_counter() - then[0] > LOOK_EVERY:
            before, then = then, _times()
            free = (then[1] - before[1]) / (then[0] - before[0])
            _set_threads(min(max(int(free + BUSY_SHARE), 1), limit))

    with using_threads(limit):
        yield adjust


def _times() -> tuple[float, float]:
    """The clock, and the seconds of all cores that were idle or this process's."""
    return time.perf_counter(), psutil.cpu_times().idle + time.process_time()


def _set_threads(count: int) -> None:
    if count != torch.get_num_threads():  # setting it empties oneDNN's cache of kernels
        torch.set_num_threads(count)


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the system and faulting them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)
