"""Users' text, made safe to show in a terminal, a page or a spreadsheet."""

from typing import Any


def printable(text: str) -> str:
    """Without the control characters that would drive a terminal or break an XML file."""
    return "".join(character if character.isprintable() or character == "\n" else "�" for character in text)


def shortened(text: str, limit: int) -> str:
    """Cut from the middle, since long names and paths tend to differ at their ends."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-((limit - 1) // 2) :]}"


def inert(cell: Any) -> Any:
    """For CSV: text that a spreadsheet would run as a formula gets an apostrophe in front."""
    is_formula = isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if is_formula else cell
