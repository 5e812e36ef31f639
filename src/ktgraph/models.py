"""The models that a node can name. The networks themselves are imported only when one is built."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Literal

from ktgraph.errors import InputError

if TYPE_CHECKING:
    from torch import nn

TIMM_PREFIX = "timm:"
SCRATCH_SUFFIX = ":scratch"
SCRATCH_LR = 0.1
HEAD_LR = 0.05
FINE_TUNING_LR = 0.01
Reads = Literal["pixels", "features", "raw features"]  # a finished head standardises features in its own way


@dataclass(frozen=True)
class Model:
    """`build(channels, classes)` makes the network. For a head, the channels are the backbone's features."""

    build: Callable[..., nn.Module]
    lr: float = SCRATCH_LR
    reads: Reads = "pixels"
    stacks: bool = False  # `build` also takes `copies`; see training.stackable
    plain: bool = False  # draws no random numbers and reads nothing back, so a CUDA graph can replay it
    origin: object = None  # the user's factory


def _lazy(name: str) -> Callable[..., nn.Module]:
    return lambda *shape, **options: pkgutil.resolve_name(f"ktgraph.training.{name}")(*shape, **options)


MODELS: dict[str, Model] = {
    "tiny": Model(_lazy("stackable:Tiny"), stacks=True, plain=True),
    **{
        name: Model(_lazy(f"resnets:{name}"), plain=True)
        for name in ("resnet32", "resnet110", "resnet18", "wrn28_2", "wrn28_6")
    },
    "linear": Model(_lazy("stackable:LinearHead"), lr=HEAD_LR, reads="features", stacks=True, plain=True),
    "mlp": Model(_lazy("stackable:MlpHead"), lr=HEAD_LR, reads="features", stacks=True, plain=True),
}


def find_model(name: str, place: str = "model") -> Model:
    if name in MODELS:
        return MODELS[name]
    if not (isinstance(name, str) and name.startswith(TIMM_PREFIX)):
        raise InputError(
            f"{place}: {name!r} is not one of {', '.join(MODELS)} or timm:NAME. "
            "A model of your own needs its --plugin."
        )
    return _timm_model(name.removeprefix(TIMM_PREFIX))


@cache
def _timm_model(name: str) -> Model:
    published = not name.endswith(SCRATCH_SUFFIX)
    build = partial(
        _lazy("published:TimmNetwork"), name=name.removesuffix(SCRATCH_SUFFIX), published=published
    )
    return Model(build, FINE_TUNING_LR if published else SCRATCH_LR)
