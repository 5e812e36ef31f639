"""From `--workers` and `--ray` to an executor."""

import math
import re
import socket
from importlib.util import find_spec

from ktgraph.console import say
from ktgraph.errors import InputError, in_range
from ktgraph.searching.executors.base import Executor
from ktgraph.searching.executors.crew import local_crew, lone_crew, require_memory
from ktgraph.searching.executors.inline import Inline
from ktgraph.searching.executors.kit import CannotTravel
from ktgraph.searching.executors.local import Local
from ktgraph.training.clock import Clock
from ktgraph.training.trainer import Trainer

CONNECTING_SECONDS = 10


def check_placement(workers: int | None, ray: str | None) -> None:
    """Refuses bad values before any slow work."""
    if workers is not None:
        in_range("--workers", workers, 1, whole=True)
        require_memory(workers)
    if ray is None:
        return
    if workers is not None:
        raise InputError("--workers counts processes on this machine, and --ray uses a cluster's. Give one.")
    if not find_spec("ray"):
        raise InputError('--ray needs the ray extra. In a clone of ktgraph, run: pip install ".[ray]"')
    if ray != "auto":
        _require_listening(ray)


def open_executor(
    trainer: Trainer,
    clock: Clock,
    *,
    workers: int | None = None,
    ray: str | None = None,
    seconds: float = math.inf,
) -> Executor:
    """With neither option, the machine decides. `seconds` is about how long the work would take this process."""
    if ray is not None:
        from ktgraph.searching.executors.cluster import Cluster

        return Cluster(trainer, clock, ray)
    crew = local_crew(trainer.workshop, workers, seconds)
    if crew.workers > 1:
        try:
            return Local(trainer, clock, crew)
        except CannotTravel as error:
            if workers:
                raise CannotTravel(f"--workers: {error} Use --workers 1.") from error
            say(f"Training in one process, as {error}")
    return Inline(trainer, clock, lone_crew())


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
