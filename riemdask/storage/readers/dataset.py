"""Join the rows of several files, and their labels and targets, into one lazy Dataset."""

import itertools
import warnings
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from riemdask.errors import InputError, RiemdaskWarning
from riemdask.storage.location import Location
from riemdask.storage.manifest import read_manifest
from riemdask.storage.options import InputOptions, parse_options
from riemdask.storage.readers.arrays import as_table, read_arrays
from riemdask.storage.readers.columns import canonical
from riemdask.storage.readers.files import Paths, find_files
from riemdask.storage.readers.formats import open_file
from riemdask.storage.readers.missing import drop_incomplete, guarded
from riemdask.storage.readers.parts import Part, Table, stack
from riemdask.storage.readers.side_files import attach_files
from riemdask.storage.readers.spool import row_chunks, take_columns
from riemdask.storage.readers.tables import read_tables
from riemdask.storage.stores import is_store
from riemdask.wording import counted


def open_dataset(path: Paths, **options: Any) -> xr.Dataset:
    """Open data for the estimators, as a lazy Dataset.

    Parameters
    ----------
    path : path or URL, or a list of them
        A zarr store, or CSV, TSV, Parquet, Excel, .npy, .npz, IDX or NetCDF files. Several are
        stacked in order. A table is read through once now; arrays are read when computed.
    **options
        `label`, `target`, `id`, `columns`, `drop`, `missing` and the other options of
        `riemdask ingest`, with underscores for dashes.

    Returns
    -------
    xarray.Dataset
        `X` is (sample, feature); `label` and `target` are there if given. Identifiers are the
        `sample` coordinate, and `attrs["image_shape"]` is the shape of images before flattening.

    Warns
    -----
    RiemdaskWarning
        For whatever was left out, such as text columns. `attrs["notes"]` keeps the same words.
    """
    files = find_files(path)
    dataset = read_input(files, parse_options(options))
    # A store's notes were shown when it was ingested.
    stores = [read_manifest(file) for file in files if not file.is_file() and is_store(file)]
    told = [note for store in stores if store for note in store.attrs.get("notes", [])]
    if fresh := [note for note in dataset.attrs["notes"] if note not in told]:
        warnings.warn(" ".join(fresh), RiemdaskWarning, stacklevel=2)
    return dataset


def read_input(paths: Paths, options: InputOptions | None = None) -> xr.Dataset:
    """`open_dataset` without its warning: the caller shows `attrs["notes"]`."""
    options = options or InputOptions()
    files = find_files(paths)
    parts = _read_parts(files, options)
    for role in ("label", "target"):
        attach_files(parts, role, options)
    for part in parts:
        if not part.checked:
            part.X = guarded(part.X, "X", part.features, part.place, options)
            for role, values in part.roles.items():
                part.roles[role] = guarded(values, role, None, part.place, options)
        if options.missing == "drop":
            drop_incomplete(part, scheduler_for(files))
    return _join(parts, files, options)


def scheduler_for(files: list[Location]) -> str | None:
    """Stores are read on the user's cluster. Files are read here: workers may not see them."""
    return "threads" if any(file.is_file() for file in files) else None


def _read_parts(files: list[Location], options: InputOptions) -> list[Part]:
    roles = {
        role: getattr(options, role) for role in ("label", "target") if not options.files(role)
    }
    roles["id"] = [options.id] if options.id else []
    opened = []
    for file in files:
        content = open_file(file, options)
        if isinstance(content, xr.Dataset):
            content = as_table(content, file.name, options) or content
        opened.append((file.name, content))
    parts = []
    for are_tables, group in itertools.groupby(opened, lambda item: isinstance(item[1], Table)):
        items: list[Any] = list(group)
        if are_tables:
            parts.append(read_tables([table for _, table in items], options, roles))
        else:
            parts += [read_arrays(arrays, name, options, roles) for name, arrays in items]
    return parts


def _join(parts: list[Part], files: list[Location], options: InputOptions) -> xr.Dataset:
    first = parts[0]
    for part in parts[1:]:
        _match_features(first, part)
    X = stack([part.X for part in parts], "feature")
    as_stored = first.checked and len(files) == 1 and X.name.startswith("read-X")
    if options.chunk_rows or not as_stored:
        X = X.rechunk(row_chunks(X.shape, options.chunk_rows))
    notes = [note for part in parts for note in part.notes]
    attrs = first.attrs | {
        "sources": [file.url for file in files],
        "dropped_rows": sum(part.attrs.get("dropped_rows", 0) for part in parts),
    }
    image = {"image_shape": attrs["image_shape"]} if "image_shape" in attrs else {}
    variables: dict[str, Any] = {"X": (("sample", "feature"), X, image)}
    coords = {} if first.features is None else {"feature": first.features}
    for role in ("label", "target", "id"):
        if lacking := [part for part in parts if role not in part.roles]:
            if len(lacking) < len(parts):
                notes.append(f"Left out the {role}, because {lacking[0].source} has none.")
            continue
        values = stack([part.roles[role] for part in parts], role)
        if role == "id":
            coords["sample"] = (
                values.compute(scheduler="synchronous") if hasattr(values, "dask") else values
            )
            notes += _repeated(coords["sample"])
            continue
        if values.ndim == 2 and values.shape[1] == 1:
            values = values[:, 0]
        elif values.ndim == 2:
            coords["output"] = np.array(attrs["target_names"], object)
        chunks = (X.chunks[0], *values.shape[1:])
        lazy = (
            values.rechunk(chunks)
            if hasattr(values, "dask")
            else da.from_array(values, chunks, False)
        )
        variables[role] = (("sample", "output")[: values.ndim], lazy)
    return xr.Dataset(variables, coords, attrs | {"notes": list(dict.fromkeys(notes))})


def _match_features(first: Part, part: Part) -> None:
    """Put the features of `part` in the order of the first's, or refuse it."""
    shapes = [tuple(p.attrs.get("image_shape", p.X.shape[1:])) for p in (first, part)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"Samples have shape {shapes[0]} in {first.source}, but {shapes[1]} in {part.source}."
        )
    if first.features is None or part.features is None:
        return
    theirs = [str(name) for name in part.features]
    if theirs == [str(name) for name in first.features]:
        return
    position = {canonical(name): at for at, name in enumerate(theirs)}
    order = [position.get(canonical(str(name)), -1) for name in first.features]
    if sorted(order) != list(range(len(order))):
        raise InputError(f"{part.source} has other feature names than {first.source}.")
    part.X = take_columns(part.X, order)


def _repeated(identifiers: np.ndarray) -> list[str]:
    index = pd.Index(identifiers)
    if index.is_unique:
        return []
    repeats = index[index.duplicated()].tolist()
    return [f"An identifier is repeated in {counted(len(repeats), 'row')}, first {repeats[0]!r}."]
