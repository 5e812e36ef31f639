"""A class for each kind of device. What it answers follows from the hardware, never from a stopwatch."""

import math
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, ClassVar

import torch
from numpy.typing import NDArray
from torch import Tensor

from ktgraph.devices.limits import host_memory, usable_cores
from ktgraph.devices.recording import CudaRecorder, Recorder
from ktgraph.utils.console import say
from ktgraph.utils.errors import InputError

INT8_GAIN = 1.5
TOLERANCE = 0.05
MOST_PINNED_BYTES = 1 << 24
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
    needs_check: ClassVar[bool] = False  # against the CPU, as its kernels vary with the system's version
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

    def backbone_precision(self) -> str:
        """The fastest."""
        return "bf16" if self.bf16_pays() else "int8" if self.has_int8 else "fp32"

    def require(self, precision: str) -> None:
        if precision == "int8" and not self.has_int8:
            raise InputError("--precision: int8 needs an x86 processor with AVX2, as the device.")

    def cohort_bytes(self, sharers: int, *, all_stack: bool) -> float:
        return self.memory() / sharers / 3

    def use_unit(self, number: int) -> None:
        torch.get_device_module(self.torch).set_device(number)

    def synchronize(self) -> None:
        torch.get_device_module(self.torch).synchronize(self.torch)

    def is_broken(self) -> bool:
        """After an assertion or a bad address in a kernel, CUDA refuses all work until the process ends."""
        try:
            self.synchronize()
        except RuntimeError:
            return True
        return False

    def free_memory(self) -> int:
        """What no process holds now."""
        return self.memory()

    def recorder(self, networks: int) -> Recorder | None:
        return None

    def training(self) -> AbstractContextManager[Any]:
        return nullcontext()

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
        usable = [f"cuda:{card}" for card in range(count) if _has_kernels(card)]
        if len(usable) < count:
            say(
                "This build of PyTorch has no kernels for a GPU here. pytorch.org has builds for older cards."
            )
        return ["cuda"] * (0 < len(usable) == count) + usable

    def free_memory(self) -> int:
        return torch.cuda.mem_get_info(self._index)[0]

    def memory(self) -> int:
        return torch.cuda.get_device_properties(self.torch).total_memory

    def work_rate(self, precision: str) -> float:
        return 3e13 if precision == "bf16" and self.bf16_pays() else 1e13

    def bf16_pays(self, work: float = math.inf, has_depthwise: bool = False) -> bool:
        return torch.cuda.get_device_capability(self.torch)[0] >= 8

    def generator(self) -> torch.Generator:
        return torch.cuda.default_generators[self._index]

    def recorder(self, networks: int) -> Recorder:
        return CudaRecorder(self._index, networks)

    def training(self) -> AbstractContextManager[Any]:
        """A run repeats a few shapes many times, so it pays to try each kernel on them."""
        return _cudnn(benchmark=True)

    @contextmanager
    def autocast(self, precision: str) -> Iterator[None]:
        with _cudnn(torch.backends.cudnn.benchmark), super().autocast(precision):
            yield

    @property
    def _index(self) -> int:
        return torch.cuda.current_device() if self.torch.index is None else self.torch.index


class Mps(Device):
    """Apple's GPUs, which share the host's memory and have no float64."""

    batch_scale, elementwise_speed, stack_activations, needs_check = 2, 5, 50_000_000, True

    @staticmethod
    def names() -> list[str]:
        return ["mps"] * torch.backends.mps.is_available()

    def memory(self) -> int:
        return torch.mps.recommended_max_memory()

    def work_rate(self, precision: str) -> float:
        return 8e11  # a guess from an M1's peak; a search corrects it by timing a few steps

    def bf16_pays(self, work: float = math.inf, has_depthwise: bool = False) -> bool:
        return False

    def generator(self) -> torch.Generator:
        return torch.mps._get_default_mps_generator()

    def synchronize(self) -> None:
        torch.mps.synchronize()

    def use_unit(self, number: int) -> None:
        """There is only one."""

    def autocast(self, precision: str) -> AbstractContextManager[Any]:
        return super().autocast(precision) if precision == "bf16" else nullcontext()


def _cudnn(benchmark: bool) -> AbstractContextManager[Any]:
    """Left to itself, PyTorch rounds fp32 convolutions to TF32."""
    cudnn = torch.backends.cudnn
    return cudnn.flags(cudnn.enabled, benchmark, deterministic=cudnn.deterministic, allow_tf32=False)


def _has_kernels(card: int) -> bool:
    """Machine code serves later cards of its own generation, and PTX serves all later ones."""
    major, minor = torch.cuda.get_device_capability(card)
    built = (re.fullmatch(r"(sm|compute)_(\d+)(\d)\D*", name) for name in torch.cuda.get_arch_list())
    versions = [(each[1], int(each[2]), int(each[3])) for each in built if each]
    return not versions or any(  # a build for AMD's cards names them otherwise
        (first, second) <= (major, minor) and (kind == "compute" or first == major)
        for kind, first, second in versions
    )


# The first that a machine has is its default.
DEVICES: dict[str, type[Device]] = {"cuda": Cuda, "mps": Mps, "cpu": Cpu}
CPU = Cpu("cpu")


def device_named(name: str) -> Device:
    return DEVICES[name.partition(":")[0]](name)


def choose_device(wanted: str | None, trial: Callable[[str], Tensor]) -> str:
    """`trial` does a little of the work on a device, for one that is trusted only if it agrees with the CPU.

    It also holds PyTorch to the cores that this process may use, before any estimate counts them.
    """
    if usable_cores() < torch.get_num_threads():
        torch.set_num_threads(usable_cores())
    names = ["cpu"] if wanted == "cpu" else [name for kind in DEVICES.values() for name in kind.names()]
    if wanted not in (None, "auto", *names):
        raise InputError(
            f"--device: {wanted!r} is not available here. This machine has auto, {', '.join(names)}."
        )
    name = wanted if wanted and wanted in names else names[0]
    if device_named(name).needs_check and (fault := _fault_of(name, trial)):
        if name == wanted:
            raise InputError(f"--device: {name} cannot be used here, as {fault}.")
        say(f"Using the CPU and not {name}, as {fault}.")
        return "cpu"
    return name


def _fault_of(name: str, trial: Callable[[str], Tensor]) -> str | None:
    try:
        found = trial(name).cpu()
    except (RuntimeError, TypeError) as error:  # the second is for a type of number that it lacks
        return f"it failed with: {str(error).splitlines()[0].rstrip('.')}"
    expected = trial("cpu")
    return (
        None if (found - expected).norm() <= TOLERANCE * expected.norm() else "its results are not the CPU's"
    )


def to_device(array: NDArray[Any], device: torch.device) -> Tensor:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")  # it is only read
        tensor = torch.from_numpy(array)
    if device.type == "cuda" and array.nbytes < MOST_PINNED_BYTES:  # or the copy waits for all queued steps
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)
