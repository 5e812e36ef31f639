"""A trainer, packed for another process. Its pickles pass only between our own processes."""

import os
import site
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any

import cloudpickle
import numpy as np
from numpy.typing import NDArray

from ktgraph import __version__
from ktgraph.config import plugins
from ktgraph.devices.kinds import device_named
from ktgraph.engine.trainer import Trainer
from ktgraph.execution.tasks import Fatal, cause_of
from ktgraph.utils.console import quiet
from ktgraph.utils.errors import InputError

IMAGES = "images"
Arrays = dict[str, NDArray[Any]]


class CannotSend(InputError):
    """One of the user's own parts holds something that belongs to this process, such as an open file."""


@dataclass(frozen=True)
class Payload:
    """All but the large arrays, which each executor shares in its own way."""

    version: str
    content: bytes

    def trainer(self, arrays: Arrays, unit: int | None = None) -> Trainer | Fatal:
        """In a worker, on that `unit` of the device."""
        quiet()
        try:
            if self.version != __version__:
                raise InputError(f"it has ktgraph {__version__}, and the search has {self.version}")
            own_parts, data_sets = cloudpickle.loads(self.content)
            plugins.adopt(own_parts)
            device = data_sets[0][1].device
            if unit is not None:
                device_named(device := device.partition(":")[0]).use_unit(unit)

            def unpacked(number: int, others: Sequence[Trainer] = ()) -> Trainer:
                models, settings, splits, label_sets = data_sets[number]
                features = {each.key: arrays[f"{number}-{each.key}"] for each in models.backbones}
                splits = replace(splits, images=arrays[f"{number}-{IMAGES}"])
                return Trainer(models, replace(settings, device=device), splits, features, label_sets, others)

            return unpacked(0, list(map(unpacked, range(1, len(data_sets)))))
        except Exception as error:  # unpickling runs the user's code
            advice = "With --workers 1, all trains in this process."
            return Fatal(InputError(f"a worker could not start: {cause_of(error)}. {advice}"))


def payload_of(trainer: Trainer) -> Payload:
    nothing = np.empty(0, np.uint8)
    data_sets = [
        (
            t.models,
            t.settings,
            replace(
                t.splits,
                images=nothing,
                for_backbones=None,
                signatures=nothing,
                names=(),
                paths=(),
                found_groups=(),
                skipped=(),
            ),
            t.label_sets,
        )
        for t in (trainer, *trainer.others)
    ]
    try:
        with _own_code_by_value():
            content = cloudpickle.dumps((plugins.training_parts(), data_sets))
    except Exception as error:  # pickling runs the user's code
        raise CannotSend(
            f"your own models, gates or losses cannot be sent to workers: {cause_of(error)}."
        ) from error
    return Payload(__version__, content)


def arrays_of(trainer: Trainer) -> Arrays:
    return {
        f"{number}-{name}": array
        for number, each in enumerate((trainer, *trainer.others))
        for name, array in {IMAGES: each.splits.images, **each.features}.items()
    }


@contextmanager
def _own_code_by_value() -> Iterator[None]:
    """A worker can import what is installed. The user's script, plugins and modules travel as code."""
    libraries = (sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages())
    installed = tuple(os.path.join(folder, "") for folder in libraries)  # noqa: PTH118
    already = cloudpickle.list_registry_pickle_by_value()

    def is_own(name: str, module: ModuleType) -> bool:
        file = vars(module).get("__file__") or ""
        is_ours = name.partition(".")[0] == "ktgraph"
        return (
            file.endswith(".py")
            and os.path.isabs(file)  # noqa: PTH117 (PyTorch gives its made-up modules a bare file name)
            and not (file.startswith(installed) or is_ours or name in already)
            and module.__name__ == name
        )

    loaded = [(name, module) for name, module in list(sys.modules.items()) if type(module) is ModuleType]
    own = [module for name, module in loaded if is_own(name, module)]
    for module in own:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in own:
            cloudpickle.unregister_pickle_by_value(module)
