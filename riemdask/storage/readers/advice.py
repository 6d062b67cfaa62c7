"""How the readers' messages name the option that settles a doubt."""


def option(name: str) -> str:
    """An option as both the command line and Python or the configuration spell it."""
    flag = "--" + name.replace("_", "-").replace(" = ", " ").replace('"', "")
    return f"`{name}` ({flag})"


def undecodable(encoding: str) -> str:
    return (
        f"is not {encoding} text. Set {option('encoding')}: Windows programs "
        "often write cp1252 (which covers latin-1) or utf-16."
    )


INCOMPLETE_ROWS = "To leave out incomplete rows, set " + option('missing = "drop"') + "."
