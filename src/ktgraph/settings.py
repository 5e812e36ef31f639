"""Training options as the user gives them, and the settings that they resolve to."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ktgraph import plugins
from ktgraph.augmentations import AUGMENTATIONS
from ktgraph.errors import InputError, in_range, one_of
from ktgraph.graph import PAIR, RUN_PREFIX, located
from ktgraph.methods import EMA
from ktgraph.models import TIMM_PREFIX, Model, find_model
from ktgraph.preparation import Preparation
from ktgraph.reading import READING_OPTIONS, ReadingOptions, checked_reading

METRICS = ("balanced-accuracy", "accuracy")
NO_BACKBONE = "none"
DATA_OPTIONS = ("unlabelled", "labels", "val", "split_seed", "group_by", "copies", *READING_OPTIONS)
MAY_CHANGE = ("device", "checkpoint_every", "keep_splits")
TIMM_SPELLINGS = re.compile(r"^(?:(?:hf[-_]hub:|hf:|timm:|(?:https://)?huggingface\.co/)?timm/|timm:)")
ModelLike = str | Callable[..., Any]


class Options(ReadingOptions, total=False):
    """The keyword arguments of `train` and `search`. Each is the command-line option of the same name."""

    unlabelled: Any
    labels: int | None
    val: int | None
    split_seed: int | None
    group_by: str | None
    copies: str | None
    keep_splits: str | Path | None
    metric: str | None
    image_size: int | None
    flip: bool | None
    augment: str | Sequence[str] | None
    no_augment: str | Sequence[str] | None
    model: ModelLike | None
    aux_models: str | Sequence[ModelLike] | None
    backbone: str | Path | None
    pool_size: int | None
    draws: int | None
    steps: int | None
    batch_size: int | None
    pool_ratio: int | None
    lr: float | None
    weight_decay: float | None
    ema: bool | None
    seed: int | None
    device: str | None
    precision: str | None
    checkpoint_every: str | float | None
    plugin: str | Path | Sequence[str | Path] | None


@dataclass(frozen=True)
class Settings:
    """Everything that decides a training's arithmetic, apart from the graph and the data."""

    model: str
    aux_models: tuple[str, ...]
    backbone: str
    image_size: int  # the side that the backbone sees or, without one, the longer decoded side
    decoded_size: tuple[int, int]
    preparation: Preparation
    flip: bool
    no_augment: tuple[str, ...]
    augmentations: tuple[str, ...]
    pool_size: int | None  # the most unlabelled images to use
    draws: int  # views of each training image whose features are cached
    metric: str
    steps: int
    batch_size: int
    pool_ratio: int
    lr: float  # the target's
    weight_decay: float
    seed: int
    precision: str
    backbone_precision: str  # a backbone gains from bf16 even where its heads do not
    device: str
    checkpoint_every: float
    cross_validate: bool = False
    ema: bool = False  # the target is scored and delivered through a moving average of its weights
    ema_on_batch_statistics: bool = False  # how EMA nodes teach; stored settings without it used running ones
    methods: tuple[
        str, ...
    ] = ()  # the known methods that a search trains; with none named, all that use labels

    def lr_of(self, model: Model) -> float:
        """A head, a fine-tuned network and one trained from scratch keep the ratio of their defaults."""
        return self.lr * (model.lr / find_model(self.model).lr)

    def batch_of(self, tensor: str) -> int:
        return self.batch_size * (
            1 if tensor == "labelled" else self.pool_ratio * (2 if tensor == PAIR else 1)
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> Settings:
        values: dict[str, Any] = {name: tuple(v) if isinstance(v, list) else v for name, v in content.items()}
        values["preparation"] = Preparation.from_dict(content["preparation"])
        return cls(**values)


WHOLE_RANGES = {
    "image_size": (4, 1024),
    "pool_size": (0, math.inf),
    "draws": (3, 64),
    "steps": (1, 10_000_000),
    "batch_size": (2, 16_384),
    "pool_ratio": (1, 64),
    "seed": (0, 2**53),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def checked(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that were given, checked and in the form that settings have. Plugins are loaded."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given:
        one_of("option", name, Options.__annotations__)
    given |= checked_reading({name: given[name] for name in READING_OPTIONS if name in given})
    files = given.pop("plugin", ())
    plugins.load_plugins([files] if isinstance(files, str | Path) else files)
    for name in WHOLE_RANGES.keys() & given.keys():
        in_range(flag(name), given[name], *WHOLE_RANGES[name], whole=True)
    for name, low in (("lr", 1e-12), ("weight_decay", 0)):
        in_range(flag(name), given.get(name, low), low)
    for name in ("flip", "ema"):
        if given.get(name, False) not in (True, False):
            raise InputError(f"{flag(name)}: {given[name]!r} must be True or False.")
    one_of("--metric", given.get("metric", METRICS[0]), METRICS)
    if one_of("--precision", given.get("precision", "auto"), ("auto", "fp32", "bf16")) == "auto":
        given.pop("precision", None)
    _require_distinct_names([given.get("model"), *_listed(given.get("aux_models", ()))])
    converters: dict[str, Callable[[Any], Any]] = {
        "model": lambda model: model_name("--model", model),
        "aux_models": aux_model_names,
        "keep_splits": lambda folder: str(Path(folder).resolve()),
        "augment": partial(_augmentation_names, "--augment"),
        "no_augment": partial(_augmentation_names, "--no-augment"),
        "checkpoint_every": lambda value: seconds("--checkpoint-every", value),
        "backbone": lambda name: (
            str(Path(name).resolve()) if Path(name).is_dir() else TIMM_SPELLINGS.sub("", str(name))
        ),
    }
    return {name: converters[name](value) if name in converters else value for name, value in given.items()}


def _augmentation_names(place: str, names: str | Iterable[str]) -> tuple[str, ...]:
    return tuple(sorted(one_of(place, name, AUGMENTATIONS) for name in _listed(names)))


def _require_distinct_names(models: Iterable[Any]) -> None:
    """Models are stored by name, so one factory would silently take the place of its namesake."""
    named: dict[str, Any] = {}
    for factory in filter(callable, models):
        if named.setdefault(name := plugins.name_of(factory), factory) != factory:
            raise InputError(
                f"--aux-models: two different models are both called {name!r}. "
                "Name each with ktgraph.register_model(factory, name), and give those names."
            )


def model_name(place: str, model: ModelLike) -> str:
    if hasattr(model, "state_dict") and not isinstance(model, type):
        raise InputError(
            f"{place}: give a function that builds the network from (channels, classes), not a network."
        )
    if callable(model):
        name = plugins.name_of(model)
        if not plugins.is_plugin("model", name) or find_model(name).origin is not model:
            plugins.register_model(model)
        return name
    model = TIMM_SPELLINGS.sub(TIMM_PREFIX, model) if isinstance(model, str) else model
    find_model(model, place)
    return model


def aux_model_names(models: str | Iterable[ModelLike]) -> tuple[str, ...]:
    def name(model: ModelLike) -> str:
        if isinstance(model, str) and model.startswith(RUN_PREFIX):
            return located(model)
        return EMA if model == EMA else model_name("--aux-models", model)

    if not (names := tuple(dict.fromkeys(map(name, _listed(models))))):
        raise InputError(f"--aux-models: {models!r} names no model. Give a list such as resnet32,ema.")
    return names


def _listed(values: str | Iterable[Any]) -> list[Any]:
    if isinstance(values, str):
        return [value.strip() for value in values.split(",") if value.strip()]
    return [values] if callable(values) else list(values)


UNITS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}


def seconds(place: str, duration: str | float) -> float:
    """From `90s`, `30m`, `1h30m`, or in Python a number of seconds."""
    if not isinstance(duration, str):
        in_range(place, duration, 0.001)
        return float(duration)
    part = rf"\s*(\d+(?:\.\d+)?|\.\d+)\s*({'|'.join(sorted(UNITS, key=len, reverse=True))})\s*"
    total = sum(float(number) * UNITS[unit] for number, unit in re.findall(part, duration.lower()))
    if not (re.fullmatch(f"(?:{part})+", duration.lower()) and total > 0):
        raise InputError(
            f"{place}: {duration!r} must be a positive time with its unit, such as 90s, 30m or 8h."
        )
    return total


def duration(total: float) -> str:
    """The inverse of `seconds`, rounded up."""
    if total < 120:
        return f"{math.ceil(total)}s"
    hours, minutes = divmod(math.ceil(total / 60), 60)
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")


def elapsed(total: float) -> str:
    """To the second, for time that has passed or is left."""
    hours, minutes, rest = int(total // 3600), int(total // 60 % 60), int(total % 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"


def refuse_conflicts(folder: Path, given: Mapping[str, Any], stored: Mapping[str, Any]) -> None:
    """Resuming keeps what was stored. An option that says otherwise is refused by name."""

    def plain(value: Any) -> Any:
        return ",".join(map(str, value)) if isinstance(value, list | tuple) else value

    conflicts = [
        f"{flag(name)} was {plain(stored[name])!r} and is now {plain(value)!r}"
        for name, value in given.items()
        if name in stored and name not in MAY_CHANGE and plain(stored[name]) != plain(value)
    ]
    if conflicts:
        raise InputError(
            f"{folder} was started with other settings: {'; '.join(conflicts)}. "
            "Repeat the earlier ones to resume it, or name a new --out."
        )
