"""The error that bad input raises, and the checks that word it."""

import difflib
import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any


class InputError(ValueError):
    """Something that the user gave is wrong. The message names the place, the value and what is allowed."""


def one_of(place: str, value: Any, allowed: Iterable[str]) -> str:
    """Return `value` if it is allowed, and otherwise say what is."""
    options = list(allowed)
    if isinstance(value, str) and value in options:
        return value
    near = difflib.get_close_matches(str(value).lower(), options, n=1)
    hint = f" Did you mean {near[0]!r}?" if near else ""
    raise InputError(f"{place}: {value!r} is not one of {', '.join(options)}.{hint}")


def in_range(place: str, value: Any, low: float, high: float = math.inf, *, whole: bool = False) -> Any:
    """Return `value` if it is a finite number from `low` to `high`."""
    is_number = isinstance(value, int if whole else int | float) and not isinstance(value, bool)
    if not (is_number and low <= value <= high and value != math.inf):
        limits = f"of at least {low:,}" if high == math.inf else f"from {low:,} to {high:,}"
        raise InputError(f"{place}: {value!r} must be a {'whole ' if whole else ''}number {limits}.")
    return value


@contextmanager
def at(place: object) -> Iterator[None]:
    """Put `place` in front of any input error raised inside, unless it is empty."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}" if place else str(error)) from None
