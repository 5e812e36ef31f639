"""A trainer, packed for another process. Its pickles pass between our own processes, and are never stored."""

import copy
import os
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from types import ModuleType, SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np
import torch
from numpy.typing import NDArray

from ktgraph import __version__, plugins
from ktgraph.errors import InputError
from ktgraph.searching.executors.tasks import cause_of
from ktgraph.training.hardware import to_device
from ktgraph.training.trainer import Trainer

Arrays = dict[str, NDArray[Any]]


class CannotTravel(InputError):
    """One of the user's own parts holds something that belongs to this process, such as an open file."""


@dataclass(frozen=True)
class Kit:
    """All but the large arrays, which each executor shares in its own way."""

    version: str
    content: bytes

    def trainer(self, arrays: Arrays) -> Trainer:
        if self.version != __version__:
            raise InputError(f"it has ktgraph {__version__}, and the search has {self.version}")
        own_parts, workshop, splits = cloudpickle.loads(self.content)
        plugins.adopt(own_parts)
        device = torch.device(workshop.settings.device)
        features = to_device(arrays["features"], device) if "features" in arrays else None
        return Trainer(workshop, replace(splits, images=arrays["images"]), features)


def kit_of(trainer: Trainer) -> Kit:
    workshop = copy.copy(trainer.workshop)
    if workshop.backbone:  # its features are computed, so a worker needs only its name and size
        workshop.backbone_profile = trainer.workshop.backbone_profile
        workshop.backbone = SimpleNamespace(spec=workshop.backbone.spec)  # type: ignore[assignment]
    for run in workshop.finished.values():
        _ = run.classifier  # loaded now, as a worker may not see the run's folder
    nothing = np.empty(0, np.uint8)
    splits = replace(trainer.splits, images=nothing, signatures=nothing, names=(), skipped=())
    try:
        with _own_code_by_value():
            return Kit(__version__, cloudpickle.dumps((plugins.training_parts(), workshop, splits)))
    except Exception as error:  # pickling runs the user's code
        raise CannotTravel(
            f"your own models, gates or losses cannot be sent to workers: {cause_of(error)}."
        ) from error


def arrays_of(trainer: Trainer) -> Arrays:
    features = trainer.data[0].features
    return {"images": trainer.splits.images} | (
        {} if features is None else {"features": features.cpu().numpy()}
    )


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
