"""Where jobs run, and on how many workers. It follows from the options and the hardware, never from a stopwatch."""

import math
import re
import socket
from importlib.util import find_spec

import torch

from ktgraph.config.options import PlacementOptions, Settings
from ktgraph.devices.kinds import device_named
from ktgraph.devices.limits import host_memory, usable_cores
from ktgraph.engine.clock import Clock
from ktgraph.engine.trainer import Trainer
from ktgraph.execution.executor import Allocation, Executor, InProcessExecutor, cpu_workers
from ktgraph.execution.local import LocalExecutor
from ktgraph.execution.payload import CannotSend
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.processes import may_have_children

CONNECTING_SECONDS = 10
PROCESS_BYTES = 0.4e9  # Python and PyTorch, before any cohort
SHORTEST_WORK = 15.0  # seconds; less does not pay for starting processes


def check_placement(given: PlacementOptions) -> None:
    """Refuses what cannot work, before any slow work."""
    workers, ray, memory = given.get("workers"), given.get("ray"), host_memory()
    if workers and workers > (most := max(1, int(memory / PROCESS_BYTES) - 1)):
        raise InputError(
            f"--workers: {workers:,} processes do not fit in {memory / 1e9:.1f} GB. At most {most} do."
        )
    if ray is None:
        return
    if workers is not None:
        raise InputError("--workers counts processes on this machine, and --ray uses a cluster's. Give one.")
    if not find_spec("ray"):
        raise InputError('--ray needs the ray extra. In a clone of ktgraph, run: pip install ".[ray]"')
    if ray != "auto":
        _require_listening(ray)


def open_executor(
    trainer: Trainer, clock: Clock, given: PlacementOptions, seconds: float = math.inf
) -> Executor:
    """With neither option, the machine decides. `seconds` is about how long the work would take this process."""
    workers = given.get("workers")
    if ray := given.get("ray"):
        from ktgraph.execution.ray_cluster import RayExecutor

        return RayExecutor(trainer, clock, ray)
    allocation = allocate(trainer.settings, workers, seconds)
    if allocation.workers > 1:
        try:
            return LocalExecutor(trainer, clock, allocation)
        except CannotSend as error:
            if workers:
                raise CannotSend(f"--workers: {error} Use --workers 1.") from error
            say(f"Training in one process, as {error}")
    return InProcessExecutor(trainer, clock, one_process())


def _require_listening(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    parts = re.fullmatch(r"(?:\[([\w:.]+)\]|([\w.-]+)):(\d{1,5})", str(address))
    if not parts or not 0 < int(parts[3]) < 2**16:
        raise InputError(f"--ray: {address!r} must be auto, or the HOST:PORT that `ray start --head` prints.")
    try:
        socket.create_connection((parts[1] or parts[2], int(parts[3])), CONNECTING_SECONDS).close()
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            f"--ray: nothing answers at {address} ({reason}). Start a cluster with `ray start --head`."
        ) from None


def one_process() -> Allocation:
    return Allocation(1, torch.get_num_threads(), torch.get_num_threads())


def allocate(settings: Settings, workers: int | None, seconds: float) -> Allocation:
    """`seconds` is about how long the work would take this process."""
    device, cores = device_named(settings.device), usable_cores()
    if workers is None and seconds >= SHORTEST_WORK and may_have_children():
        workers = cpu_workers(settings, cores, host_memory()) if device.is_host else device.units
    if not workers or workers == 1:
        return one_process()
    sharers = math.ceil(workers / max(device.units, 1))
    return Allocation(workers, max(1, cores // workers), cores, sharers, device.units)
