"""What a stored model is made of, apart from its weights."""

from dataclasses import dataclass
from typing import Any

from ktgraph.utils.files import digest


@dataclass(frozen=True)
class BackboneSpec:
    """All that is needed to build a backbone again, with no network and no other file."""

    architecture: str
    size: int
    mean: list[float]
    std: list[float]
    arguments: dict[str, Any]
    weights: str  # names them by content

    @property
    def key(self) -> str:
        return digest(vars(self))


@dataclass(frozen=True)
class ModelLayout:
    model: str
    inputs: int  # of the network: channels, or a backbone's features
    channels: int  # of the images
    backbone: BackboneSpec | None
    probe: str | None = None  # the layer whose input a nearest-neighbour probe reads
