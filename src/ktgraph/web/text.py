"""Users' text and numbers, made fit to show."""

from collections.abc import Iterable


def printable(text: str) -> str:
    """Without the control characters that would drive a terminal or break an XML file."""
    return "".join(character if character.isprintable() or character == "\n" else "�" for character in text)


def shortened(text: str, limit: int) -> str:
    """Cut from the middle, since long names and paths tend to differ at their ends."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"


def count(number: int | None) -> str:
    if number is None:
        return "–"
    digits = str(number)  # a large space's size does not fit in a float
    return f"{number:,}" if len(digits) < 10 else f"{digits[0]}.{digits[1]}e{len(digits) - 1}"


def ranks(keys: Iterable[str], leaders: Iterable[str]) -> str:
    """Some of the leaders by their places on the leaderboard: `leaders #1, #3`. Empty if there are none."""
    chosen = set(keys)
    places = [f"#{place}" for place, key in enumerate(leaders, 1) if key in chosen]
    return f"{'leader' if len(places) == 1 else 'leaders'} {', '.join(places)}" if places else ""
