"""Numbers in words, and users' text made safe for a terminal, a page or a spreadsheet."""

import math
from collections.abc import Iterable
from typing import Any

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def printable(text: str) -> str:
    """Without the control characters that would drive a terminal or break an XML file."""
    return "".join(character if character.isprintable() or character == "\n" else "�" for character in text)


def shortened(text: str, limit: int) -> str:
    """Cut from the middle, since long names and paths tend to differ at their ends."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"


def inert(cell: Any) -> Any:
    """For CSV: text that a spreadsheet would run as a formula gets an apostrophe in front."""
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def live(cell: str) -> str:
    """Undoes `inert`."""
    return cell.removeprefix("'") if cell.lstrip("'").startswith(FORMULA_STARTS) else cell


def percent(fraction: float | None, digits: int = 1) -> str:
    return "–" if fraction is None else f"{fraction:.{digits}%}"


def rough_count(number: int | None) -> str:
    if number is None:
        return "–"
    digits = str(number)  # a large space's size does not fit in a float
    return f"{number:,}" if len(digits) < 10 else f"{digits[0]}.{digits[1]}e{len(digits) - 1}"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def quoted(names: Iterable[str], most: int = 8) -> str:
    names = list(names)
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(repr, names[:most])) + more


def duration(total: float) -> str:
    """As `--budget` takes it, rounded up."""
    if total < 120:
        return f"{math.ceil(total)}s"
    hours, minutes = divmod(math.ceil(total / 60), 60)
    return (f"{hours}h" if hours else "") + (f"{minutes}m" if minutes else "")


def exact_duration(total: float) -> str:
    """As `--budget` takes it, to the millisecond."""
    minutes, seconds = divmod(round(total, 3), 60)
    parts = zip((*divmod(minutes, 60), round(seconds, 3)), "hms", strict=True)
    return "".join(f"{amount:g}{unit}" for amount, unit in parts if amount)


def elapsed(total: float) -> str:
    """To the second, for time that has passed or is left."""
    hours, minutes, rest = int(total // 3600), int(total // 60 % 60), int(total % 60)
    return f"{hours}h{minutes:02}m" if hours else f"{minutes}m{rest:02}s" if minutes else f"{rest}s"
