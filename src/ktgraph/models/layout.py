"""What a stored model is made of, apart from its weights."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ktgraph.utils.files import digest

OUTPUT = "output"
# A backbone's inner layers are the mean and the maximum over positions, after these shares of its depth.
DEPTHS = {"1": 0.5, "2": 0.75, "3": 1.0}
LAYERS = (OUTPUT, *(pooling + depth for depth in DEPTHS for pooling in ("mean", "max")))


@dataclass(frozen=True)
class BackboneSpec:
    """All that is needed to build a backbone again, with no network and no other file."""

    architecture: str
    size: int
    mean: list[float]
    std: list[float]
    arguments: dict[str, Any]
    weights: str  # names them by content
    fills: bool = False  # it stretches the image over the grey bars beside it
    licence: str | None = None  # None if it was not recorded

    @property
    def key(self) -> str:
        return digest({k: v for k, v in vars(self).items() if v is not False and k != "licence"})


class Layer(NamedTuple):
    """Where one layer's features are among those of its backbone."""

    backbone: str  # a key
    name: str
    start: int
    width: int

    @property
    def columns(self) -> slice:
        return slice(self.start, self.start + self.width)


@dataclass(frozen=True)
class MemberLayout:
    model: str
    inputs: int  # of the network: channels, or features
    layers: tuple[Layer, ...] = ()  # those that a head reads
    probe: str | None = None  # the layer whose input a nearest-neighbour probe reads
    weight: float = 1.0
    side: int | None = None  # see `build_network`


@dataclass(frozen=True)
class ModelLayout:
    channels: int  # of the images
    backbones: tuple[BackboneSpec, ...]
    layers: tuple[str, ...]  # that each backbone gives
    members: tuple[MemberLayout, ...]  # several in a blend
    familiar: tuple[Layer, ...] | None = (
        None  # what it tells unknown images by, if it does; with none, their pixels
    )
