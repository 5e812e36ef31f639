"""Reading the YAML files that users write. Every scalar stays text, so `no` and `01` keep their spelling."""

import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from ktgraph.utils.errors import InputError, one_of

MAX_BYTES = 1_000_000
EMPTY = ("", "~", "null", None)


class _TextLoader(yaml.BaseLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key.value, str) and key.value in seen:
                raise InputError(f"line {key.start_mark.line + 1}: the key {key.value!r} appears twice.")
            seen.add(str(key.value) if isinstance(key.value, str) else None)
        return super().construct_mapping(node, deep)


def read_yaml(path: Path) -> Any:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"the file is larger than the limit of {MAX_BYTES:,} bytes.")
        return yaml.load(path.read_bytes(), _TextLoader)
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else "?"
        raise InputError(f"line {line}: not valid YAML: {error.problem}.") from None
    except (yaml.YAMLError, RecursionError) as error:
        raise InputError(f"not valid YAML in UTF-8: {str(error).splitlines()[0]}.") from None


def mapping(place: str, value: Any, keys: Iterable[str] | None = None) -> dict[str, Any]:
    if value in EMPTY:
        return {}
    if not isinstance(value, dict):
        raise InputError(f"{place}: {reprlib.repr(value)} must be a mapping, written as `key: value` pairs.")
    if keys is not None:
        for key in value:
            one_of(f"{place}, unknown key", key, keys)
    return value


def text(place: str, value: Any) -> str:
    if not isinstance(value, str):
        raise InputError(f"{place}: {reprlib.repr(value)} must be a single name.")
    return value.strip()


def number(place: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"{place}: {reprlib.repr(value)} must be a number, such as 0.5.") from None
