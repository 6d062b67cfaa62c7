"""Pick the samples, labels, targets and identifiers from a file's arrays."""

import math
import re
from collections.abc import Iterator
from functools import partial
from posixpath import basename
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from riemdask.chunked.blocks import take_columns
from riemdask.chunked.layout import Layout, label_array
from riemdask.errors import InputError
from riemdask.storage.options import INPUT_ROW, InputOptions, option, undecodable
from riemdask.storage.readers.anndata_files import GENES
from riemdask.storage.readers.choice import canonical, choose, find_name
from riemdask.storage.readers.parts import (
    Batch,
    Portion,
    TableFile,
    batch_rows,
    require_feature_count,
)
from riemdask.storage.readers.raw_bytes import row_chunks
from riemdask.wording import listed

_INHERITED = ["image_shape", "label_name", "id_name", "target_names", "dropped_rows"]
_INHERITED += ["one_unit", "sparse", "vocabulary", "date_columns"]
# The dimensions of a file that gives them no names.
_MADE_UP = re.compile(r"phony_dim_\d+|.* \d+")


def as_table(dataset: xr.Dataset, source: str, options: InputOptions) -> TableFile | None:
    """Several variables along one dimension, and none larger, are the columns of a table."""
    dims = {variable.dims for variable in dataset.data_vars.values() if variable.ndim}
    if options.variable or len(dataset.data_vars) < 2 or len(dims) != 1 or len(*dims) != 1:
        return None
    ((dim,),) = dims
    names = [name for name, variable in dataset.variables.items() if variable.dims == (dim,)]

    def batches() -> Iterator[Batch]:
        step = batch_rows(names)
        for start in range(0, dataset.sizes[dim], step):
            part = dataset[names].isel({dim: slice(start, start + step)})
            part = part.compute(scheduler="synchronous")
            rows = start + 1 + np.arange(part.sizes[dim])
            columns = (part[name].values for name in names)
            # Arrow knows no climate model's calendar.
            plain = (c.astype(str) if hasattr(c[0], "calendar") else c for c in columns)
            yield Batch.of(list(map(pa.array, plain)), rows)

    index = names.index(dim) if dim in names else None
    notes = [note for name in names for note in _absent_chunks(dataset, name, None)]
    units = stated_units({str(name): dataset[name] for name in names})
    return TableFile(source, list(map(str, names)), batches, index, notes=notes, units=units)


def with_text(dataset: xr.Dataset, source: str, encoding: str) -> xr.Dataset:
    """NetCDF's characters and NumPy's bytes as text. Lazily: those that aren't used do no harm."""

    def decode(name: str, values: np.ndarray) -> np.ndarray:
        try:
            return np.char.strip(np.char.decode(values, encoding)).astype(object)
        except UnicodeError:
            raise InputError(f"{name!r} in {source} {undecodable(encoding)}") from None

    for name, variable in dict(dataset.variables).items():
        if variable.dtype.kind == "S":
            lazily: Any = {"dask": "parallelized", "output_dtypes": [object]}
            dataset[name] = xr.apply_ufunc(partial(decode, str(name)), variable, **lazily)
    return dataset


def read_arrays(
    dataset: xr.Dataset, source: str, options: InputOptions, roles: dict[str, list[str]], usual: Any
) -> Portion:
    """`usual` is the samples' dimension in an earlier file, which needn't come first here."""
    array = _samples(dataset, source, options)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{source} must hold real numbers, but {array.name} is {array.dtype}.")
    if not array.size:
        raise InputError(f"{source} has no rows or no features: its shape is {array.shape}.")
    if (
        "time" in array.coords
        and not array["time"].ndim
        and not options.sample_dim
        and _leads_with_a_place(array)
    ):
        array = array.expand_dims("time")  # a file for each time
        dataset = dataset.assign_coords(time=array["time"])
    dim = options.sample_dim or next(d for d in ("sample", usual, *array.dims) if d in array.dims)
    if dim not in array.dims:
        raise InputError(f"{array.name} in {source} has no dimension {dim!r}: it has {array.dims}.")
    ours = "checked" in dataset.encoding
    inherits = ours or "riemdask_format" in dataset.attrs
    attrs = {key: dataset.attrs[key] for key in _INHERITED if inherits and key in dataset.attrs}
    notes = list(dataset.encoding.get("notes", dataset.attrs.get("notes", []) if ours else []))
    notes += _absent_chunks(dataset, array.name, array.dims.index(dim))
    if not options.sample_dim and dim != "time" and "time" in array.dims:
        notes.append(f"The samples lie along {dim}. For time, set {option('sample_dim')}.")
    array = array.transpose(dim, ...)
    shape = array.shape[1:]
    if len(shape) > 1:
        attrs["image_shape"] = list(shape)
    if not options.columns:
        require_feature_count(math.prod(shape), source)
    X = _whole_rows(array.data)
    labelled = array.ndim == 2 and array.dims[1] in array.indexes
    features = label_array(array.indexes[array.dims[1]]) if labelled else None
    part = Portion(source, X, features, lambda row: f"row {row} (counting from 0) of {source}")
    part.attrs = attrs | dataset.encoding.get("attrs", {})
    part.notes = notes
    part.dim = dim
    if inherits and "present" in dataset.coords:
        part.grid = Layout.of_grid(dataset["present"].compute(scheduler="synchronous"))
    elif any(_MADE_UP.fullmatch(str(name)) for name in array.dims[1:]):
        part.grid = Layout.unlabelled(shape) if len(shape) > 1 else None
    elif array.dims[1:] not in (("feature",), ("var",), (GENES,)):
        bare = array[0].drop_vars([name for name in array.coords if dim in array[name].dims])
        blank = bare.copy(data=np.zeros(shape, bool))
        part.grid = Layout.of(blank.compute(scheduler="synchronous"))
    part.checked = ours and not options.missing_values
    inherited = dataset.attrs.get("stated_units", {}) if inherits else {}
    part.units = inherited | stated_units({"X": array})

    if inherits and INPUT_ROW in dataset.coords:
        part.numbers = dataset[INPUT_ROW].compute(scheduler="synchronous").values
        if identifiers_of(dataset) is None:
            dataset = dataset.drop_vars([dim], errors="ignore")
    elif attrs.get("dropped_rows"):
        notes.append(f"{source} numbers its rows without the dropped ones. Ingest its files again.")

    in_columns = {}
    stored_as = {attrs.get("id_name"): str(dim), attrs.get("label_name"): "label"}
    for role, selectors in roles.items():
        default = {"id": str(dim)}.get(role, role)
        wanted = [stored_as.get(name, name) for name in selectors] or [default]
        found = [_variable(dataset, name, array.name) for name in wanted]
        variables = [variable for variable in found if variable is not None]
        if not selectors and variables and (fault := _unfit(variables[0], role, dataset, dim)):
            part.notes.append(f"{variables[0].name!r} in {source} is not the {role}: it {fault}.")
        elif len(variables) == len(found) and (selectors or dim in variables[0].dims):
            _add_variables(part, role, variables, dim, named=bool(selectors))
            if role != "id":
                part.notes += [n for v in variables for n in _absent_chunks(dataset, v.name, None)]
        elif selectors:
            in_columns[role] = selectors
    if in_columns or options.columns or options.drop:
        _choose_columns(part, dataset, options, in_columns)
    return part


def _unfit(variable: xr.DataArray, role: str, dataset: xr.Dataset, dim: Any) -> str | None:
    """Why a variable that merely has a role's name can't take the role unasked."""
    if role not in ("label", "target") or dim not in variable.dims:
        return None
    if role == "target" and variable.dtype.kind not in "biuf":
        return "holds no numbers"
    # The columns of an AnnData's obs are annotations, of which many are incomplete.
    return "has gaps" if GENES in dataset.dims and variable.isnull().any() else None


def stated_units(variables: dict[str, xr.DataArray]) -> dict[str, str]:
    return {name: str(v.attrs["units"]) for name, v in variables.items() if v.attrs.get("units")}


def identifiers_of(dataset: xr.Dataset) -> pd.Index | None:
    """The `sample` coordinate of rows that were read, unless it only holds their numbers."""
    index = dataset.indexes.get("sample")
    if index is None or "id_name" in dataset.attrs or INPUT_ROW not in dataset.coords:
        return index
    numbers = dataset[INPUT_ROW].compute(scheduler="synchronous").values
    return None if np.array_equal(index, numbers) else index


def one_array(dataset: xr.Dataset, source: str, role: str) -> np.ndarray:
    """The content of a file that holds nothing but labels or targets."""
    if len(dataset.data_vars) != 1:
        raise InputError(f"{source} must hold one array to be the {role}, not {list(dataset)}.")
    (array,) = dataset.data_vars.values()
    # A scheduler's name would have Dask import `distributed` as well, which is slow.
    return _role_values(array.compute(scheduler=dask.get), role, source)


def _samples(dataset: xr.Dataset, source: str, options: InputOptions) -> xr.DataArray:
    if "samples" in dataset.encoding:
        return dataset[dataset.encoding["samples"]]
    names = list(map(str, dataset.data_vars))
    if options.variable:
        names += map(str, (name for name in dataset.coords if name not in dataset.dims))
        at_root = dataset.encoding.get("group", "/") == "/"
        name = options.variable.removeprefix("/") if at_root else basename(options.variable)
        names = [names[find_name(name, names, source, "variable")]]
    tables = [name for name in names if dataset[name].ndim > 1]
    tables = [name for name in tables if canonical(name) == "x"] or tables
    if len(tables) > 1:
        raise InputError(
            f"{source} has several arrays that could be the samples: {listed(map(repr, tables))}. "
            f"Choose one with {option('variable')}."
        )
    if not tables:
        shapes = listed(f"shape {dataset[name].shape}" for name in names) or "nothing to read"
        sentences = [f"{source} has no array of (samples, features): it has {shapes}."]
        if names:
            sentences.append(f"If it holds labels, give it as {option('label')}.")
        raise InputError(" ".join([*sentences, *dataset.encoding.get("notes", [])]))
    return dataset[tables[0]]


def _leads_with_a_place(array: xr.DataArray) -> bool:
    layout = Layout.of(array.reset_coords(drop=True))
    return array.dims[0] in (layout.geographic("latitude"), layout.geographic("longitude"))


def _absent_chunks(dataset: xr.Dataset, name: Any, axis: int | None) -> list[str]:
    check = dataset.encoding.get("absent_chunks")
    return check(name, axis) if check else []


def _whole_rows(array: da.Array) -> da.Array:
    if any(len(sizes) > 1 for sizes in array.chunks[1:]):
        array = array.rechunk(row_chunks(array.shape))
    return array.reshape(len(array), -1) if array.ndim > 2 else array


def _variable(dataset: xr.Dataset, name: str, samples: Any) -> xr.DataArray | None:
    names = [str(key) for key in dataset.variables if key != samples]
    matches = [key for key in names if key == name]
    matches = matches or [key for key in names if canonical(key) == canonical(name)]
    return dataset[matches[0]] if matches else None


def _add_variables(
    part: Portion, role: str, variables: list[xr.DataArray], dim: Any, named: bool
) -> None:
    if role != "target" and len(variables) > 1:
        raise InputError(f"The {role} must be one variable.")
    columns = []
    names: list[str] = []
    for variable in variables:
        variable = variable.transpose(dim, ...) if dim in variable.dims else variable
        if variable.shape[:1] != part.X.shape[:1]:
            raise InputError(
                f"{variable.name} in {part.source} has shape {variable.shape}, so it can't be the "
                f"{role} of {len(part.X):,} rows."
            )
        columns.append(_role_values(variable, role, part.source))
        part.units |= stated_units({f"{role} {variable.name}": variable})
        if variable.ndim == 2 and variable.shape[1] > 1:
            names += map(str, variable[variable.dims[1]].values)
        else:
            names.append(str(variable.name))
    part.roles[role] = da.concatenate(columns, axis=1) if len(columns) > 1 else columns[0]
    key, value = ("target_names", names) if role == "target" else (f"{role}_name", names[0])
    if key not in part.attrs or (named and names != [role]):
        part.attrs[key] = value


def _role_values(variable: xr.DataArray, role: str, source: str) -> Any:
    """Targets as (n, outputs) numbers; labels and identifiers as (n,), with text as objects."""
    values = variable.data if variable.chunks else variable.values
    if role == "target":
        if values.dtype.kind not in "biuf" or values.ndim > 2:
            raise InputError(f"The target in {source} must be numbers, a row for each sample.")
        return values[:, None] if values.ndim == 1 else values
    if math.prod(values.shape[1:]) != 1:
        raise InputError(
            f"The {role} in {source} has shape {values.shape}, not one value for each row."
        )
    values = values.ravel() if values.ndim > 1 else values
    return values.astype(object) if values.dtype.kind in "UT" else values


def _choose_columns(
    part: Portion, dataset: xr.Dataset, options: InputOptions, roles: dict[str, list[str]]
) -> None:
    width = part.X.shape[1]
    names = [""] * width if part.features is None else list(map(str, part.features))
    try:
        choice = choose(names, part.source, options, roles)
    except InputError as error:
        message = str(error)
        if roles and len(dataset) > 1:
            variables = (repr(str(name).lstrip("/")) for name in dataset.variables)
            message += f" Its variables are {listed(variables)}."
        raise InputError(message) from None
    if not choice.candidates:
        raise InputError(f"{part.source} has no column left to use as a feature.")
    require_feature_count(len(choice.candidates), part.source)
    for role, columns in choice.roles.items():
        spelled = [names[at] or f"column {at + 1}" for at in columns]
        values = take_columns(part.X, columns)
        part.roles[role] = values if role == "target" else values[:, 0]
        part.attrs |= (
            {"target_names": spelled} if role == "target" else {f"{role}_name": spelled[0]}
        )
    if choice.candidates != list(range(width)):
        part.attrs.pop("image_shape", None)
        part.grid = part.grid and Layout.unlabelled((len(choice.candidates),))
    part.X = take_columns(part.X, choice.candidates)
    part.features = None if part.features is None else part.features[choice.candidates]
