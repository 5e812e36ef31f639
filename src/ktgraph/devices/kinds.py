"""A class for each kind of device. What it answers follows from the hardware, never from a stopwatch."""

import math
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.devices.limits import host_memory, usable_cores
from ktgraph.utils.errors import InputError

INT8_GAIN = 1.5
BF16_WORK = 1e4  # for smaller models, converting costs a CPU more than it saves
# Beyond the second, Python's share of small models is spread thin, and more would only hold memory.
CPU_COHORT_BYTES, CPU_COHORT_BYTES_OF_SMALL_MODELS = 1.5e9, 0.2e9


class Device(ABC):
    """The defaults suit an accelerator that has neither streams nor capture."""

    is_host: ClassVar[bool] = False
    batch_scale: ClassVar[int] = 8  # of batches without gradients, beside a CPU's
    elementwise_speed: ClassVar[float] = 100  # beside a CPU's
    stack_activations: ClassVar[int] = 400_000_000  # beyond this, a stack outgrows the cache or the memory
    can_capture: ClassVar[bool] = False
    units = 0  # that workers take in turn; none if the name picks one

    def __init__(self, name: str) -> None:
        self.torch = torch.device(name)

    @staticmethod
    @abstractmethod
    def names() -> list[str]:
        """What `--device` may say on this machine, the most general first."""

    @abstractmethod
    def memory(self) -> int: ...

    @abstractmethod
    def work_rate(self, precision: str) -> float:
        """The work that such hardware usually does in a second. See `Profile.work`."""

    @abstractmethod
    def bf16_pays(self, work: float = math.inf, has_depthwise: bool = False) -> bool: ...

    @abstractmethod
    def generator(self) -> torch.Generator: ...

    @property
    def has_int8(self) -> bool:
        """For a backbone's linear layers."""
        return False

    def cohort_bytes(self, sharers: int, *, all_stack: bool) -> float:
        return self.memory() / sharers / 3

    def use_unit(self, number: int) -> None:
        torch.get_device_module(self.torch).set_device(number)

    def synchronize(self) -> None:
        torch.get_device_module(self.torch).synchronize(self.torch)

    def streams(self, count: int) -> "Streams":
        return Streams()

    def put(self, array: NDArray[Any]) -> Tensor:
        return to_device(array, self.torch)

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        # With the cache on, weights cast in a pass without gradients are reused, and then get none.
        return torch.autocast(
            self.torch.type, torch.bfloat16, enabled=precision == "bf16", cache_enabled=False
        )

    @contextmanager
    def seeded(self, seed: int) -> Iterator[None]:
        """Dropout and initial weights inside the block come from `seed`, and the caller's generator is untouched."""
        before = self.generator().get_state()
        self.generator().manual_seed(seed)
        try:
            yield
        finally:
            self.generator().set_state(before)


class Cpu(Device):
    is_host, batch_scale, elementwise_speed, stack_activations = True, 1, 1, 6_000_000

    @staticmethod
    def names() -> list[str]:
        return ["cpu"]

    def memory(self) -> int:
        return host_memory()

    def work_rate(self, precision: str) -> float:
        fast, wide = (
            precision == "bf16" and self.bf16_pays(),
            torch.backends.cpu.get_cpu_capability() == "AVX512",
        )
        rate = (3.4e11 if fast else 1.6e11 if wide else 0.9e11) * (INT8_GAIN if precision == "int8" else 1)
        return torch.get_num_threads() ** 0.9 * rate

    @property
    def has_int8(self) -> bool:
        return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith(
            "AVX"
        )

    def bf16_pays(self, work: float = math.inf, has_depthwise: bool = False) -> bool:
        """The backward pass of a depthwise convolution is several times slower in bf16."""
        has_it = torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()
        # ONEDNN_MAX_CPU_ISA may forbid it.
        has_it = has_it and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        return has_it and work >= BF16_WORK and not has_depthwise

    def generator(self) -> torch.Generator:
        return torch.default_generator

    def cohort_bytes(self, sharers: int, *, all_stack: bool) -> float:
        return min(
            CPU_COHORT_BYTES_OF_SMALL_MODELS if all_stack else CPU_COHORT_BYTES, self.memory() / sharers / 6
        )


class Cuda(Device):
    can_capture = True

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.units = torch.cuda.device_count() if self.torch.index is None else 0

    @staticmethod
    def names() -> list[str]:
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
        return ["cuda", *(f"cuda:{index}" for index in range(count))] if count else []

    def memory(self) -> int:
        return torch.cuda.get_device_properties(self.torch).total_memory

    def work_rate(self, precision: str) -> float:
        return 3e13 if precision == "bf16" and self.bf16_pays() else 1e13

    def bf16_pays(self, work: float = math.inf, has_depthwise: bool = False) -> bool:
        return torch.cuda.get_device_capability(self.torch)[0] >= 8

    def generator(self) -> torch.Generator:
        index = torch.cuda.current_device() if self.torch.index is None else self.torch.index
        return torch.cuda.default_generators[index]

    def streams(self, count: int) -> "Streams":
        return Streams([torch.cuda.Stream(self.torch) for _ in range(count)] if count > 1 else [])


class Streams:
    """Lets several networks of a step run side by side. With no streams, they run in turn."""

    def __init__(self, streams: Sequence[torch.cuda.Stream] = ()) -> None:
        self._streams = streams

    @contextmanager
    def forked(self) -> Iterator[None]:
        """Work on the streams starts after what came before the block, and ends before what follows it."""
        for stream in self._streams:
            stream.wait_stream(torch.cuda.current_stream(stream.device))
        yield
        for stream in self._streams:
            torch.cuda.current_stream(stream.device).wait_stream(stream)

    def on(self, place: int) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._streams[place]) if self._streams else nullcontext()


DEVICES: dict[str, type[Device]] = {"cuda": Cuda, "cpu": Cpu}  # the first that a machine has is its default
CPU = Cpu("cpu")


def device_named(name: str) -> Device:
    return DEVICES[name.partition(":")[0]](name)


def choose_device(wanted: str | None) -> str:
    """It also holds PyTorch to the cores that this process may use, before any estimate counts them."""
    if usable_cores() < torch.get_num_threads():
        torch.set_num_threads(usable_cores())
    names = ["cpu"] if wanted == "cpu" else [name for kind in DEVICES.values() for name in kind.names()]
    if wanted not in (None, "auto", *names):
        raise InputError(
            f"--device: {wanted!r} is not available here. This machine has auto, {', '.join(names)}."
        )
    return wanted if wanted and wanted in names else names[0]


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
        return torch.from_numpy(array).to(device, non_blocking=True)
