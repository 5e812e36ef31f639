"""The kinds of node. Each is a class, whose fields are the keys that a graph file gives it.

Files, keys, drawings and the engine all ask a node about itself, so a new kind is one class in `NODE_KINDS`.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from ktgraph.models.layout import LAYERS, OUTPUT
from ktgraph.models.registry import is_head, is_solved
from ktgraph.utils.errors import InputError, in_range, one_of

if TYPE_CHECKING:
    from torch import Tensor

TARGET = "target"
EMA, RUN_PREFIX = "ema", "run:"  # in a list of models: an EMA node of the target, and a finished run
BLEND, MEAN = "blend", "mean"  # the first stands in a list of models too
READS = ("backbones", "layers")  # the fields that say what a head reads
ALL = "all"  # of the backbones, or of a backbone's layers
NODE_NUMBERS = {"lr": (1e-6, 1e6), "decay": (0, 1e6), "focus": (0, 1000)}
NOT_MODELS = (EMA, BLEND)
FIRST_KEYS = ("model", "ema_of", "checkpoint")  # keys hash these by position


@dataclass(frozen=True)
class Node(ABC):
    name: str

    kind: ClassVar[str]
    title: ClassVar[str]  # in drawings
    nickname: ClassVar[str | None] = None  # in place of its name, in tables
    takes_edges: ClassVar[bool] = False
    is_frozen: ClassVar[bool] = False  # it has learnt from labels before the run, and stays in eval mode

    @classmethod
    def key(cls) -> str:
        """The key that marks this kind in a graph file."""
        return fields(cls)[1].name

    @property
    def network(self) -> str | None:
        """The model that it is built from, as `--aux-models` names it."""
        return None

    @property
    def follows(self) -> str | None:
        return None

    @property
    def takes_steps(self) -> bool:
        return False

    @property
    @abstractmethod
    def phrase(self) -> str:
        """What a sentence calls it. That of a node that it follows comes after."""

    @property
    def settings(self) -> dict[str, Any]:
        """The fields that are not at their defaults."""
        return {each.name: v for each in fields(self)[1:] if (v := getattr(self, each.name)) != each.default}

    @property
    def extras(self) -> list[tuple[str, Any]]:
        return [item for item in self.identity[len(FIRST_KEYS) :] if item[0] != self.key()]

    @property
    def identity(self) -> tuple[Any, ...]:
        """What a key hashes. A later field counts by name, and only away from its default, so old keys hold."""
        return _identity(self)

    def renamed(self, names: Mapping[str, str]) -> Self:
        if names[self.name] == self.name and not self.follows:
            return self
        followed = {self.key(): names[self.follows]} if self.follows else {}
        return type(self)(**vars(self) | followed | {"name": names[self.name]})

    def located(self, folder: Path) -> Self:
        """With its paths made absolute."""
        return self

    def normalised(self) -> Self:
        """With every setting that has no effect at its default."""
        return self

    def validate(self, place: str) -> None:
        for key in self.settings.keys() & NODE_NUMBERS.keys():
            in_range(f"{place}, {key}", getattr(self, key), *NODE_NUMBERS[key])


@dataclass(frozen=True)
class Network(Node):
    """It learns from its incoming edges, in steps or in closed form. With no `model`, it has the target's."""

    model: str | None = None
    backbones: str = ALL  # those that a head reads, by name or by number, joined with +
    layers: str = OUTPUT  # the same, of each backbone
    focus: float = 10.0  # how much a solved head favours the layers that fit the labels
    lr: float = 1.0  # times the run's
    decay: float = 1.0  # times the run's weight decay, or a solved head's penalty
    kind, title, takes_edges = "trained", "auxiliary", True

    @property
    def network(self) -> str | None:
        return self.model

    @property
    def phrase(self) -> str:
        return "the target" if self.name == TARGET else f"network {self.name}"

    @property
    def takes_steps(self) -> bool:
        return self.takes_edges and not is_solved(self.model)

    def normalised(self) -> Self:
        changes: dict[str, Any] = {key: "+".join(sorted(set(joined(getattr(self, key))))) for key in READS}
        changes |= {key: float(getattr(self, key)) for key in NODE_NUMBERS}
        if self.model:
            idle = ["lr"] if is_solved(self.model) else ["focus", *(() if is_head(self.model) else READS)]
            changes |= {key: getattr(Network, key) for key in idle}
        return replace(self, **changes)

    def validate(self, place: str) -> None:
        super().validate(place)
        for layer in joined(self.layers):
            one_of(f"{place}, layers", layer, (ALL, *LAYERS))


@dataclass(frozen=True)
class Pretrained(Network):
    """A network with no incoming edge. It is trained on the labels alone, before the run."""

    kind, title, nickname, takes_edges, is_frozen = "pretrained", "pretrained", "teacher", False, True

    @property
    def phrase(self) -> str:
        return f"a pretrained, frozen {self.model or 'network'}"


@dataclass(frozen=True)
class Checkpoint(Node):
    checkpoint: str  # the folder of a finished run
    kind, title, nickname, is_frozen = "checkpoint", "checkpoint", "run", True

    @property
    def network(self) -> str:
        return RUN_PREFIX + self.checkpoint

    @property
    def phrase(self) -> str:
        return f"the finished run {self.checkpoint}"

    def located(self, folder: Path) -> Self:
        return replace(self, checkpoint=located(self.network, folder).removeprefix(RUN_PREFIX))


@dataclass(frozen=True)
class Follower(Node):
    """After each step, its weights move towards those of the node that its first key names."""

    @property
    def follows(self) -> str:
        return getattr(self, self.key())

    @abstractmethod
    def rate(self, step: Tensor, ema_rate: Tensor) -> Tensor:
        """The share of the way that they move."""


@dataclass(frozen=True)
class Ema(Follower):
    ema_of: str
    kind, title, nickname = EMA, "EMA", EMA
    phrase = "a moving average of"

    def rate(self, step: Tensor, ema_rate: Tensor) -> Tensor:
        return ema_rate


@dataclass(frozen=True)
class Blend(Node):
    """Its logits are the mean of its sources', each weighted as its edge is. It has no weights of its own."""

    blend: str

    kind, title, takes_edges = BLEND, BLEND, True

    @property
    def phrase(self) -> str:
        return f"the blend {self.name}"

    def validate(self, place: str) -> None:
        one_of(f"{place}, blend", self.blend, [MEAN])


NODE_KINDS: tuple[type[Node], ...] = (Network, Ema, Checkpoint, Blend)


def joined(names: str) -> list[str]:
    """From `A+B`."""
    return [name.strip() for name in names.split("+")]


@lru_cache(maxsize=1024)  # counting a space asks a few nodes many thousand times
def _identity(node: Node) -> tuple[Any, ...]:
    settings = node.settings
    return *(settings.pop(key, None) for key in FIRST_KEYS), *sorted(settings.items())


def kind_with(keys: Collection[str]) -> type[Node]:
    for kind in NODE_KINDS:
        if set(keys) <= {each.name for each in fields(kind)} and (kind is Network or kind.key() in keys):
            return kind
    raise InputError(
        f"give only one of {', '.join(kind.key() for kind in NODE_KINDS)}, with its own settings."
    )


def node_of(name: str, model: str | None) -> Node:
    """From an entry of a list of models."""
    if model == BLEND:
        return Blend(name, MEAN)
    is_run = model and model.startswith(RUN_PREFIX)
    return Checkpoint(name, model.removeprefix(RUN_PREFIX)) if model and is_run else Network(name, model)


def located(model: str, folder: Path = Path()) -> str:
    """An entry of a list of models, with a finished run's path made absolute."""
    if not model.startswith(RUN_PREFIX):
        return model
    return RUN_PREFIX + str((folder / Path(model.removeprefix(RUN_PREFIX)).expanduser()).resolve())
