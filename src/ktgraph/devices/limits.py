"""This process's share of the host: its cores, its memory and the allocator."""

import ctypes
import math
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import psutil
import torch
from loky import cpu_count

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4
CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def host_memory() -> int:
    limits = _cgroup_limits("", "memory.max") + _cgroup_limits("memory", "memory.limit_in_bytes")
    return min([psutil.virtual_memory().total, *(int(words[0]) for words in limits)])


def usable_cores() -> int:
    """PyTorch counts physical cores and heeds OMP_NUM_THREADS. loky adds the affinity and a container's quota."""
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


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back to the system and faulting them in again."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
        libc.mallopt(M_MMAP_MAX, 0)
