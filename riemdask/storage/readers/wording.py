"""Phrases that the readers' messages share."""

from collections.abc import Iterable


def option(name: str) -> str:
    """An option as both the command line and Python or the configuration spell it."""
    flag = "--" + name.replace("_", "-").replace(" = ", " ").replace('"', "")
    return f"`{name}` ({flag})"


def quoted(text: str, most: int = 40) -> str:
    return repr(text if len(text) <= most else text[: most - 1] + "…")


def listed(items: Iterable[object], most: int = 20) -> str:
    words = [str(item) for item in items]
    rest = f" and {len(words) - most:,} more" if len(words) > most else ""
    return ", ".join(words[:most]) + rest


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def undecodable(encoding: str) -> str:
    return (
        f"is not {encoding} text. Set {option('encoding')}: Windows programs "
        "often write cp1252 (which covers latin-1) or utf-16."
    )


INCOMPLETE_ROWS = "To leave out incomplete rows, set " + option('missing = "drop"') + "."
