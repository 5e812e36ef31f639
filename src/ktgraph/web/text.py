"""Numbers, made fit to show."""

from collections.abc import Iterable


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
