"""Users' text and numbers, made fit to show."""


def printable(text: str) -> str:
    """Without the control characters that would drive a terminal or break an XML file."""
    return "".join(character if character.isprintable() else "�" for character in text)
