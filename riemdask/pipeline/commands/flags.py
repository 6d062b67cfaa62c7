"""The reading options as flags of a command."""

import functools
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import click

from riemdask.storage.options import InputOptions, parse_options

_METAVARS = {
    "columns": "COLUMNS",
    "drop": "COLUMNS",
    "label": "COLUMN_OR_FILE",
    "target": "COLUMNS_OR_FILE",
    "id": "COLUMN",
    "header": "ROW",
    "skip_rows": "ROW",
}


def input_flags(command: Callable[..., Any]) -> Callable[..., Any]:
    """Give a click command a flag for each reading option; it receives them as `options`."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> Any:
        flags = {name: arguments.pop(name) for name in InputOptions.model_fields}
        given = {
            name: value
            for name, value in flags.items()
            if value not in (None, ()) and value is not False
        }
        return command(options=parse_options(given), **arguments)

    for name, field in reversed(InputOptions.model_fields.items()):
        kind: Any = field.annotation
        repeats = get_origin(kind) is list
        settings: dict[str, Any] = {"multiple": repeats, "metavar": _METAVARS.get(name)}
        if kind is bool:
            settings = {"is_flag": True}
        elif int in get_args(kind):
            settings["type"] = int
        elif get_origin(kind) is Literal:
            settings["type"] = click.Choice(get_args(kind))
        text = f"{field.description}{' Can be repeated.' * repeats}"
        click.option(f"--{name.replace('_', '-')}", name, help=text, **settings)(with_options)
    return with_options
