"""The models that a node can name. The networks themselves are imported only when one is built."""

from __future__ import annotations

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING

from ktgraph.utils.errors import InputError

if TYPE_CHECKING:
    from torch import nn

TIMM_PREFIX = "timm:"
SCRATCH_SUFFIX = ":scratch"
RIDGE = "ridge"
SCRATCH_LR = 0.1
HEAD_LR = 0.05
FINE_TUNING_LR = 0.01


@dataclass(frozen=True)
class Model:
    """`build(channels, classes)` makes the network. For a head, the channels are the backbone's features."""

    build: Callable[..., nn.Module]
    lr: float = SCRATCH_LR
    is_head: bool = False
    is_solved: bool = False  # it is fitted in closed form, and takes no steps
    stacks: bool = False  # `build` also takes `copies`; see `stackable`
    is_residual: bool = False  # one of `resnets`, which take images of any size
    is_random: bool = True  # it may have dropout, so each pass is seeded
    can_be_captured: bool = False  # it reads nothing back from the device
    starts_in_bf16: bool = False  # under autocast, its first layer converts its input
    origin: object = None  # the user's factory


def _lazy(name: str) -> Callable[..., nn.Module]:
    return lambda *shape, **options: pkgutil.resolve_name(f"{__package__}.{name}")(*shape, **options)


_built_in = partial(Model, is_random=False, can_be_captured=True, starts_in_bf16=True)
RESNETS = ("resnet32", "resnet110", "resnet18", "wrn28_2", "wrn28_6")
MODELS: dict[str, Model] = {
    "tiny": _built_in(_lazy("stackable:Tiny"), stacks=True),
    **{name: _built_in(_lazy(f"resnets:{name}"), is_residual=True) for name in RESNETS},
    "linear": _built_in(_lazy("stackable:LinearHead"), HEAD_LR, is_head=True, stacks=True),
    "mlp": _built_in(_lazy("stackable:MlpHead"), HEAD_LR, is_head=True, stacks=True),
    RIDGE: _built_in(_lazy("stackable:RidgeHead"), HEAD_LR, is_head=True, is_solved=True, stacks=True),
}


def is_head(name: str | None) -> bool:
    return name in MODELS and MODELS[name].is_head


def is_solved(name: str | None) -> bool:
    return name in MODELS and MODELS[name].is_solved


def is_published(name: str) -> bool:
    return name.startswith(TIMM_PREFIX) and not name.endswith(SCRATCH_SUFFIX)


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
    published = is_published(TIMM_PREFIX + name)
    build = partial(
        _lazy("timm_models:TimmNetwork"), name=name.removesuffix(SCRATCH_SUFFIX), published=published
    )
    return Model(build, FINE_TUNING_LR if published else SCRATCH_LR)
