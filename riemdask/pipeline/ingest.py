"""`riemdask ingest`, and the reading flags and staging that the other commands share with it."""

import contextlib
import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click

from riemdask._version import __version__
from riemdask.errors import InputError
from riemdask.storage.location import Location, Where
from riemdask.storage.options import InputOptions, parse_options

# The readers load Dask, xarray and Arrow, which `riemdask --help` must not wait for.
if TYPE_CHECKING:
    import xarray as xr

    from riemdask.storage.readers.files import Paths

_WRITING_THREADS = 4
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


def ingest(
    paths: "Paths", store: Where, options: InputOptions | None = None, **attrs: Any
) -> "xr.Dataset":
    """Read any input into a store, which replaces an earlier one only when whole, and open it."""
    from riemdask.storage.readers.dataset import read_input, scheduler_for
    from riemdask.storage.readers.files import find_files
    from riemdask.storage.stores import is_store, open_store, write_store
    from riemdask.storage.transaction import remove_store, require_replaceable

    target = Location.of(store)
    if target.is_file():
        raise InputError(f"{target} is a file. The last argument must be the store to write.")
    require_replaceable(target, "dataset")
    files = find_files(paths)
    dataset = read_input(files, options).assign_attrs(attrs)
    if scheduler_for(files) is None:
        write_store(dataset, target)
        return open_store(target)
    try:
        with ThreadPoolExecutor(_WRITING_THREADS) as pool:
            write_store(dataset, target, scheduler=pool)
    except InputError:
        # The pool has drained, so no task can add to the folder of a refused first attempt.
        with contextlib.suppress(InputError):
            if not is_store(target):
                remove_store(target)
        raise
    return open_store(target)


def stage_input(paths: "Paths", options: InputOptions, staging: Where) -> tuple["xr.Dataset", str]:
    """Input that every worker can read, and the fingerprint of its content.

    zarr stores are read in place. Files are ingested at `staging`, unless that was done already
    from the same bytes with the same options.
    """
    from riemdask.storage.fingerprints import fingerprint, fingerprint_files
    from riemdask.storage.readers.dataset import read_input
    from riemdask.storage.readers.files import find_files
    from riemdask.storage.stores import open_store

    files = find_files(paths)
    if not any(file.is_file() for file in files):
        dataset = read_input(files, options)
        return dataset, fingerprint(dataset)
    everything = [*files, *options.files("label"), *options.files("target")]
    origin = None
    if all(file.is_file() for file in everything):
        settings = options.model_dump(include=set(InputOptions.model_fields))
        origin = fingerprint_files(everything, [__version__, list(map(str, files)), settings])
        # A staged copy that is absent or damaged is simply made again.
        with contextlib.suppress(InputError):
            if (dataset := open_store(staging)).attrs.get("origin") == origin:
                return dataset, fingerprint(dataset)
    dataset = ingest(files, staging, options, origin=origin)
    return dataset, fingerprint(dataset)


def describe(dataset: "xr.Dataset") -> str:
    """What was read, and what was left out."""
    from riemdask.storage.readers.wording import counted

    rows, features = dataset["X"].shape
    attrs = dataset.attrs
    image = attrs.get("image_shape")
    shape = f" (images of {' × '.join(map(str, image))})" if image else ""
    roles = {
        "label": attrs.get("label_name") if "label" in dataset else None,
        "target": ", ".join(attrs.get("target_names", [])) if "target" in dataset else None,
        "identifier": attrs.get("id_name") if "sample" in dataset.coords else None,
    }
    named = [f"; {role}{f' {name}' * (name != role)}" for role, name in roles.items() if name]
    first = f"{counted(rows, 'row')} of {counted(features, 'feature')}{shape}{''.join(named)}."
    return "\n".join([first, *attrs.get("notes", [])])
