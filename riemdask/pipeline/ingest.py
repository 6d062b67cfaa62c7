"""Copy users' files into a store that every worker can read."""

import contextlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import xarray as xr

from riemdask._version import __version__
from riemdask.errors import InputError
from riemdask.storage.fingerprints import fingerprint, fingerprint_files
from riemdask.storage.location import Location, Where
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.dataset import read_input, scheduler_for
from riemdask.storage.readers.files import Paths, find_files
from riemdask.storage.stores import is_store, open_store, write_store
from riemdask.storage.transaction import remove_store, require_replaceable

_WRITING_THREADS = 4


def ingest(
    paths: Paths, store: Where, options: InputOptions | None = None, **attrs: Any
) -> xr.Dataset:
    """Read any input into a store, which replaces an earlier one only when whole, and open it."""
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


def stage_input(paths: Paths, options: InputOptions, staging: Where) -> tuple[xr.Dataset, str]:
    """Input that every worker can read, and the fingerprint of its content.

    zarr stores are read in place. Files are ingested at `staging`, unless that was done already
    from the same bytes with the same options.
    """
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
