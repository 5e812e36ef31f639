"""Search for the way an image classifier is trained.

Each name is imported when it is first used, so reading a study never loads torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    pass

_HOMES = {
    "console": ("quiet",),
    "data": ("Dataset", "load_data"),
    "errors": ("InputError",),
    "training.train": ("train",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
