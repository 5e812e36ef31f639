"""Workers on a Ray cluster. Ray places each task, so machines may join and leave."""

import logging
import math
import signal
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import ray
from ray import exceptions
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ktgraph.config.options import Settings
from ktgraph.engine.clock import Clock
from ktgraph.engine.teachers import TeacherJob
from ktgraph.engine.trainer import Trainer
from ktgraph.execution import ray_worker
from ktgraph.execution.executor import Allocation, Executor, cpu_workers
from ktgraph.execution.payload import arrays_of, payload_of
from ktgraph.execution.tasks import OUT_OF_MEMORY, Done, Failed, Fatal, Lost, Reply, Task
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError
from ktgraph.utils.text import plural

COUNT_EVERY = 1.0  # seconds between looks at the cluster's machines


class RayExecutor(Executor):
    def __init__(self, trainer: Trainer, clock: Clock, address: str) -> None:
        self._payload, self._on_gpus = payload_of(trainer), not trainer.device.is_host
        connection = _connect(address)
        super().__init__(trainer, clock, _allocation(trainer.settings, self._on_gpus))
        self._resources.push(connection)
        self._run_slice = ray.remote(
            num_cpus=self.allocation.threads,
            num_gpus=int(self._on_gpus),
            max_retries=0,  # we try again ourselves, from the last checkpoint
            # A process stays on the first GPU that it used, and an error there may leave it useless.
            max_calls=int(self._on_gpus),
        )(ray_worker.run_slice)
        self._tasks: dict[Any, Task] = {}
        self._teachers: dict[Path, Any] = {}
        self._stops, self._slots, self._counted_at = 0, -1, -math.inf
        self._count()
        if not self._on_gpus and any(machine.get("GPU") for machine in _machines()):
            say(
                "The cluster's GPUs stay idle, as the device is cpu. Start the search on a machine with a GPU."
            )

    def _start(self, task: Task) -> bool:
        if len(self._tasks) >= self._slots:
            return False
        for path in {job.path for job in task.teachers} - self._teachers.keys():
            if path.exists():
                self._teachers[path] = ray.put(path.read_bytes())
        teachers = [(job, self._teachers[job.path]) for job in task.teachers if job.path in self._teachers]
        order = ray_worker.Order(
            task.work, self._shared, teachers, self.allocation.threads, self._brake, self._stops
        )
        self._tasks[self._run_slice.remote(order, ray_worker.read_files(task.work))] = task
        return True

    def _collect(self, seconds: float) -> list[tuple[Task, Reply]]:
        self._count()
        if not self._tasks:
            time.sleep(seconds)
            return []
        ray.wait(list(self._tasks), timeout=seconds)
        ended, _ = ray.wait(list(self._tasks), num_returns=len(self._tasks), timeout=0)
        return [(task := self._tasks.pop(each), self._reply(task, each)) for each in ended]

    def _ask_to_stop(self) -> None:
        self._stops += 1
        self._brake.pull.remote()

    def _cancel(self, task: Task) -> None:
        for reference in [each for each, running in self._tasks.items() if running is task]:
            del self._tasks[reference]
            ray.cancel(reference, force=True)

    def _reply(self, task: Task, reference: Any) -> Reply:
        try:
            reply, files = ray.get(reference)
            ray_worker.write_files(task.work, files)
        except exceptions.RayTaskError as error:  # outside the training, so the machine is not fit for any
            return Fatal(
                InputError(
                    f"--ray: a machine could not work: {str(error.cause).strip().splitlines()[-1]}. "
                    "Each needs the same ktgraph installed, and room in its cache folder."
                )
            )
        except exceptions.OutOfMemoryError:
            return Failed(OUT_OF_MEMORY)
        except exceptions.WorkerCrashedError:
            return Failed("its worker died")
        except (exceptions.NodeDiedError, exceptions.ObjectLostError, exceptions.LocalRayletDiedError):
            return Lost()
        except OSError as error:
            return Fatal(error)
        if isinstance(task.work, TeacherJob) and isinstance(reply, Done):
            task.work.checkpoint.unlink(missing_ok=True)
        return reply

    def _count(self) -> None:
        if time.monotonic() - self._counted_at < COUNT_EVERY:
            return
        self._counted_at = time.monotonic()
        slots = sum(_slots(machine, self.allocation.threads, self._on_gpus) for machine in _machines())
        if slots != self._slots and not slots:
            need = "a GPU" if self._on_gpus else plural(self.allocation.threads, "CPU")
            say(f"Waiting for a machine with {need} to join the cluster.")
        elif slots != self._slots and self._slots >= 0:
            say(f"The cluster now has {plural(slots, 'worker')}.")
        self._slots, self.allocation = slots, replace(self.allocation, workers=max(slots, 1))

    @cached_property
    def _shared(self) -> Any:
        # A memory map would be pickled by copy, and a plain view of it goes straight to the object store.
        return ray.put(
            (self._payload, {name: np.asarray(array) for name, array in arrays_of(self.trainer).items()})
        )

    @cached_property
    def _brake(self) -> Any:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        actor: Any = ray.remote(ray_worker.Brake)
        return actor.options(num_cpus=0, scheduling_strategy=here).remote()


def _connect(address: str) -> ExitStack:
    """A connection that the user's script has made already is used, and left open."""
    connection = ExitStack()
    if ray.is_initialized():
        return connection
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except exceptions.AuthenticationError:
        raise InputError(
            f"--ray: {address} needs the cluster's token. Put it in ~/.ray/auth_token, or in RAY_AUTH_TOKEN. "
            "`ray get-auth-token` prints it on the head."
        ) from None
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise InputError(
            f"--ray: cannot join {address}: {str(error).strip().splitlines()[0].rstrip('.')}. "
            "Run the search on one of the cluster's machines, after `ray start`."
        ) from None
    connection.callback(ray.shutdown)
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, on_terminate)  # Ray's own would exit without saving
    return connection


def _machines() -> list[dict[str, float]]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _slots(machine: dict[str, float], threads: int, on_gpus: bool) -> int:
    return int(min(machine.get("CPU", 0) // threads, machine.get("GPU", 0) if on_gpus else math.inf))


def _allocation(settings: Settings, on_gpus: bool) -> Allocation:
    """Every task has one size, so that any worker can take it: what the smallest machine would choose."""
    machines = [machine for machine in _machines() if machine.get("CPU", 0) >= 1]
    if on_gpus or not machines:
        return Allocation(1, 1, 1)
    smallest = min(machines, key=lambda machine: machine["CPU"])
    cores = int(smallest["CPU"])
    sharers = cpu_workers(settings, cores, smallest.get("memory", 0))
    return Allocation(1, cores // sharers, cores // sharers, sharers)
