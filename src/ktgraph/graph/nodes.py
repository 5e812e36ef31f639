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

from ktgraph.utils.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor

TARGET = "target"
EMA, RUN_PREFIX = "ema", "run:"  # in a list of models: an EMA node of the target, and a finished run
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


@dataclass(frozen=True)
class Network(Node):
    """It takes steps on the losses of its incoming edges. With no `model`, it has the target's."""

    model: str | None = None
    kind, title, takes_edges = "trained", "auxiliary", True

    @property
    def network(self) -> str | None:
        return self.model

    @property
    def phrase(self) -> str:
        return "the target" if self.name == TARGET else f"network {self.name}"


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


NODE_KINDS: tuple[type[Node], ...] = (Network, Ema, Checkpoint)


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
    is_run = model and model.startswith(RUN_PREFIX)
    return Checkpoint(name, model.removeprefix(RUN_PREFIX)) if model and is_run else Network(name, model)


def located(model: str, folder: Path = Path()) -> str:
    """An entry of a list of models, with a finished run's path made absolute."""
    if not model.startswith(RUN_PREFIX):
        return model
    return RUN_PREFIX + str((folder / Path(model.removeprefix(RUN_PREFIX)).expanduser()).resolve())
