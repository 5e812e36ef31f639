"""How an option is declared, and the checks that bring its value into the form that settings have."""

import codecs
import math
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from ktgraph.config import plugins
from ktgraph.config.images import AUGMENTATIONS
from ktgraph.graph.nodes import NOT_MODELS, RUN_PREFIX, located
from ktgraph.models.registry import TIMM_PREFIX, find_model
from ktgraph.space.space import Keep, parse_keep
from ktgraph.utils.errors import InputError, at, in_range, one_of

TIMM_SPELLINGS = re.compile(r"^(?:(?:hf[-_]hub:|hf:|timm:|(?:https://)?huggingface\.co/)?timm/|timm:)")
NO_BACKBONE = "none"
UNITS = {"s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600, "d": 86_400}
ModelLike = str | Callable[..., Any]
Check = Callable[[str, Any], Any]  # from an option's flag and its value


class Option(NamedTuple):
    """With no `metavar`, it is a switch."""

    help: str
    metavar: str | None = None
    check: Check = lambda place, value: value
    repeats: bool = False


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def number(help: str, low: float, high: float = math.inf, *, whole: bool = True) -> Option:
    return Option(help, "N" if whole else "X", partial(in_range, low=low, high=high, whole=whole))


def choice(help: str, *values: str) -> Option:
    return Option(help, "|".join(values), partial(one_of, allowed=values))


def switch(help: str) -> Option:
    def check(place: str, value: Any) -> bool:
        if value not in (True, False):
            raise InputError(f"{place}: {value!r} must be True or False.")
        return bool(value)

    return Option(help, None, check)


def listed(values: Any) -> list[Any]:
    """From `A,B`, a list, or one value."""
    if isinstance(values, str):
        return [value.strip() for value in values.split(",") if value.strip()]
    return list(values) if isinstance(values, Iterable) and not callable(values) else [values]


def texts(place: str, values: Any) -> list[str]:
    return [str(values)] if isinstance(values, str | Path) else list(map(str, values))


def counts(place: str, values: Any) -> list[int]:
    numbers = [int(each) if isinstance(each, str) and each.isdecimal() else each for each in listed(values)]
    if not numbers:
        raise InputError(f"{place} names no count. Give one, or a list with commas.")
    return [in_range(place, each, 1, whole=True) for each in numbers]


def absolute(place: str, path: str | Path) -> str:
    return str(Path(path).resolve())


def path_or_none(place: str, path: Any) -> str:
    """A study stands for its folder."""
    return "none" if path == "none" else absolute(place, getattr(path, "folder", path))


def encoding_name(place: str, name: str) -> str:
    try:
        codecs.lookup(name)
    except LookupError:
        raise InputError(f"{place}: {name!r} is not a name such as cp932 or gbk.") from None
    return name


def seconds(place: str, duration: str | float) -> float:
    """From `90s`, `30m`, `1h30m`, or in Python a number of seconds."""
    if not isinstance(duration, str):
        return float(in_range(place, duration, 0.001))
    part = rf"\s*(\d+(?:\.\d+)?|\.\d+)\s*({'|'.join(sorted(UNITS, key=len, reverse=True))})\s*"
    total = sum(float(amount) * UNITS[unit] for amount, unit in re.findall(part, duration.lower()))
    if not (re.fullmatch(f"(?:{part})+", duration.lower()) and total > 0):
        raise InputError(
            f"{place}: {duration!r} must be a positive time with its unit, such as 90s, 30m or 8h."
        )
    return total


def restrictions(place: str, keep: Keep) -> list[str]:
    with at(place):
        return [f"{name}={','.join(values)}" for name, values in parse_keep(keep)]


def augmentations(place: str, names: Any) -> tuple[str, ...]:
    return tuple(sorted(one_of(place, name, AUGMENTATIONS) for name in listed(names)))


def backbone_list(names: Any) -> list[str]:
    """A folder may have a comma in its name."""
    return (
        [str(names)]
        if isinstance(names, str | Path) and Path(names).is_dir()
        else list(map(str, listed(names)))
    )


def backbone_names(place: str, names: Any) -> str:
    each = [
        absolute(place, n) if Path(n).is_dir() else TIMM_SPELLINGS.sub("", n) for n in backbone_list(names)
    ]
    if not each or (len(each) > 1 and any(name == NO_BACKBONE or "," in name for name in each)):
        raise InputError(
            f"{place}: {names!r} must be {NO_BACKBONE}, or a list of names and folders without commas."
        )
    return ",".join(dict.fromkeys(each))


def amount(units: Mapping[str, float], example: str) -> Check:
    """For a number with one of these units. In Python, a bare number has the unit whose worth is 1."""

    def check(place: str, value: str | float) -> float:
        if not isinstance(value, str):
            return float(in_range(place, value, 1e-9))
        found = re.fullmatch(r"\s*(\d+(?:\.\d+)?|\.\d+)\s*([a-z]+)\s*", value.lower())
        if not (found and found[2] in units and float(found[1])):
            raise InputError(
                f"{place}: {value!r} must be a positive amount with its unit, such as {example}."
            )
        return float(found[1]) * units[found[2]]

    return check


latency = amount({"ms": 0.001, "s": 1}, "20ms")
size = amount({"b": 1, "kb": 1e3, "mb": 1e6, "gb": 1e9, "kib": 2**10, "mib": 2**20, "gib": 2**30}, "30MB")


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


def model_names(place: str, models: Any) -> tuple[str, ...]:
    def name(model: ModelLike) -> str:
        is_special = isinstance(model, str) and (model in NOT_MODELS or model.startswith(RUN_PREFIX))
        return located(str(model)) if is_special else model_name(place, model)

    if not (names := tuple(dict.fromkeys(map(name, listed(models))))):
        raise InputError(f"{place}: {models!r} names no model. Give a list such as resnet32,ema.")
    return names


def require_distinct_names(models: Iterable[Any]) -> None:
    """Models are stored by name, so one factory would silently take the place of its namesake."""
    named: dict[str, Any] = {}
    for factory in filter(callable, models):
        if named.setdefault(name := plugins.name_of(factory), factory) != factory:
            raise InputError(
                f"--aux-models: two different models are both called {name!r}. "
                "Name each with ktgraph.register_model(factory, name), and give those names."
            )
