"""How many workers a machine gets. It follows from the hardware and the settings, never from a stopwatch."""

import multiprocessing
from dataclasses import dataclass

import torch

from ktgraph.errors import InputError
from ktgraph.training.hardware import memory_bytes, usable_cores
from ktgraph.training.workshop import Workshop

PROCESS_BYTES = 0.4e9  # Python and PyTorch, before any cohort
WORKER_BYTES = 2e9  # what a default worker must have, with its cohort and its share of the data
# A worker with few threads takes long over one large graph, and the finals have only a few graphs.
MOST_CPU_WORKERS, MOST_CPU_WORKERS_OF_SMALL_MODELS = 8, 32
SHORTEST_WORK = 15.0  # seconds; less does not pay for starting processes


@dataclass(frozen=True)
class Crew:
    workers: int
    threads: int  # of each
    lone_threads: int  # of a job with nothing beside it
    sharers: int = 1  # of one device's memory
    gpus: int = 0  # that the workers take in turn; none if the settings name the device


def lone_crew() -> Crew:
    return Crew(1, torch.get_num_threads(), torch.get_num_threads())


def local_crew(workshop: Workshop, workers: int | None, seconds: float) -> Crew:
    """`seconds` is about how long the work would take this process."""
    device, cores = workshop.settings.device, usable_cores()
    gpus = torch.cuda.device_count() if device == "cuda" else 0
    if workers is None:
        if seconds < SHORTEST_WORK or multiprocessing.current_process().daemon:  # which may have no children
            return lone_crew()
        memory = memory_bytes(torch.device("cpu"))
        workers = cpu_workers(workshop, cores, memory) if device == "cpu" else max(gpus, 1)
    if workers == 1:
        return lone_crew()
    return Crew(workers, max(1, cores // workers), cores, -(-workers // max(gpus, 1)), gpus)


def cpu_workers(workshop: Workshop, cores: int, memory: float) -> int:
    """Processes scale better than threads, above all for small models, whose time goes to Python."""
    is_small = workshop.model(workshop.settings.model).stacks
    most = MOST_CPU_WORKERS_OF_SMALL_MODELS if is_small else MOST_CPU_WORKERS
    possible = range(1, max(1, min(cores, most, int(memory / WORKER_BYTES))) + 1)
    return max(count for count in possible if cores % count <= cores / 8)  # with few cores left over


def require_memory(workers: int) -> None:
    memory = memory_bytes(torch.device("cpu"))
    if workers > (most := max(1, int(memory / PROCESS_BYTES) - 1)):
        raise InputError(
            f"--workers: {workers:,} processes do not fit in {memory / 1e9:.1f} GB of memory. At most {most} do."
        )
