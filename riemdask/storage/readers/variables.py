"""The variables of NetCDF and zarr: read a chunk at a time, and decoded by the CF conventions."""

import contextlib
import math
import operator
import warnings
import zlib
from collections.abc import Callable, Iterator
from functools import partial, reduce
from pathlib import PurePosixPath
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from riemdask.chunked import default_chunk_rows
from riemdask.errors import InputError, StoreError
from riemdask.storage.lazy import lazy_array
from riemdask.storage.location import Location
from riemdask.storage.readers.cells import is_marked
from riemdask.storage.readers.sources import reading, require_extra

_TASK_BYTES = 65 * 2**20
# What NetCDF leaves in a float that was never written.
_UNWRITTEN = 9.969209968386869e36

# Each undecoded array with its dimensions, attributes and chunk shape; and the group's attributes.
Contents = tuple[dict[str, tuple[Any, ...]], dict[str, Any]]
Opener = Callable[[str], contextlib.AbstractContextManager[Contents]]


def lazy_dataset(source: Location, opener: Opener, group: str, netcdf: bool) -> xr.Dataset:
    """A group's variables and inherited coordinates, with NaN for whatever CF calls missing."""
    raw: dict[Any, xr.Variable] = {}
    for path in map(str, [*reversed(PurePosixPath(group).parents), group]):
        own, attrs = _undecoded(source, partial(opener, path))
        sizes = {dim: size for variable in own.values() for dim, size in variable.sizes.items()}
        indexes = {name: variable for name, variable in raw.items() if variable.dims == (name,)}
        raw = {name: v for name, v in indexes.items() if sizes.get(name, v.size) == v.size} | own
    try:
        # xarray warns of what needs no remedy, such as bounds that are named but were left out.
        with warnings.catch_warnings(action="ignore"):
            dataset = xr.Dataset(raw, attrs=attrs)
            dataset = xr.decode_cf(
                dataset, mask_and_scale=False, decode_times=False, decode_coords="all"
            )
            for name, variable in dict(dataset.variables).items():
                if variable.dtype.kind in "iuf":
                    dataset[name] = _unpacked(variable, name in dataset.data_vars, netcdf)
            dataset.encoding["group"] = group
            return _with_dates(dataset, source)
    except InputError:
        raise
    except (ValueError, TypeError) as error:
        raise InputError(f"The variables of {source} can't be decoded: {error}") from None


def _undecoded(source: Location, opener: Any) -> tuple[dict[str, xr.Variable], dict[str, Any]]:
    with reading(source, ValueError, KeyError, IndexError, TypeError), opener() as contents:
        arrays, attrs = contents
    raw = {}
    for name, (array, dims, array_attrs, chunk_shape) in arrays.items():
        if not array.shape and " since " in str(array_attrs.get("units")):
            raw[name] = xr.Variable((), _read(source, opener, name, None, (...,)), array_attrs)
        elif array.shape and 0 not in array.shape:
            chunks = _task_chunks(array.shape, chunk_shape or array.shape[1:], array.dtype)
            dtype = object if array.dtype.kind == "T" else array.dtype.newbyteorder("=")
            read = partial(_read, source, opener, name, dtype)
            eager = dims == (name,) or (dims[0] == name and array.dtype.kind == "S")
            values = read((...,)) if eager else lazy_array(read, chunks, dtype, f"read-{name}")
            raw[name] = xr.Variable(dims, values, array_attrs)
    return raw, attrs


def _unpacked(stored: xr.Variable, is_data: bool, netcdf: bool) -> xr.Variable:
    """Gaps are found among the stored numbers: xarray converts them first, and ignores ranges."""
    attrs = dict(stored.attrs)
    packed = "scale_factor" in attrs or "add_offset" in attrs
    by_the_rules = packed or "units" in attrs or (netcdf and "phony_dim" not in str(stored.dims))
    default_fill = is_data and by_the_rules and "_FillValue" not in attrs
    marks = _numbers(attrs.pop("_FillValue", [])) + _numbers(attrs.pop("missing_value", []))
    least = _numbers(attrs.get("valid_min", [])) or [-math.inf]
    most = _numbers(attrs.get("valid_max", [])) or [math.inf]
    bounds = _numbers(attrs.get("valid_range", [])) or least + most
    # Against CF, but as NCEP's reanalyses have it.
    unpacked_range = packed and stored.dtype.kind != "f" and any(map(_is_real, bounds))
    dtype = _meant_type(stored.dtype, attrs.pop("_Unsigned", ""), bounds, unpacked_range)
    if dtype != stored.dtype:
        marks, bounds = (_wrapped(each, stored.dtype, dtype) for each in (marks, bounds))
    elif dtype.kind == "f" and dtype.itemsize > 2:
        marks.append(_UNWRITTEN)
    elif dtype.kind != "f" and dtype.itemsize > 1 and default_fill:
        marks.append(_unwritten_integer(dtype))
    raw = xr.Variable(stored.dims, stored.data.astype(dtype), attrs, stored.encoding)
    bare = xr.Dataset({"raw": raw})
    decoded = xr.decode_cf(bare, decode_times=False, decode_timedelta=False).variables["raw"]
    faults = [raw.copy(data=is_marked(raw.data, marks))] if marks else []
    for bound, beyond in zip(bounds, (np.less, np.greater), strict=False):
        if is_data and math.isfinite(bound):
            faults.append(beyond(decoded if unpacked_range else raw, bound))
    if not faults:
        return decoded
    invalid = reduce(operator.or_, faults)
    # Labels and identifiers stay whole numbers where they can.
    if dtype.kind != "f" and raw.ndim < 2 and not invalid.any().compute(scheduler="synchronous"):
        return decoded
    return decoded.copy(data=decoded.where(~invalid).data)


def _numbers(attribute: Any) -> list[Any]:
    """By their shortest spelling, so that a mark in single precision also finds its double."""
    numbers = []
    for text in map(str, np.ravel(attribute)):
        with contextlib.suppress(ValueError):
            numbers.append(int(text) if text.lstrip("-").isdecimal() else float(text))
    return [number for number in numbers if not math.isnan(number)]


def _unwritten_integer(dtype: np.dtype) -> int:
    inset = 1 if dtype.itemsize == 8 else 0
    return np.iinfo(dtype).min + 1 + inset if dtype.kind == "i" else np.iinfo(dtype).max - inset


def _is_real(number: Any) -> bool:
    return isinstance(number, float) and math.isfinite(number)


def _meant_type(dtype: np.dtype, unsigned: Any, bounds: list[Any], unpacked: bool) -> np.dtype:
    """Classic NetCDF has only signed integers. An attribute, or a range beyond them, says more."""
    if dtype.kind == "f":
        return dtype
    half = 256**dtype.itemsize // 2
    by_range = not unpacked and half <= bounds[-1] < 2 * half and not -math.inf < bounds[0] < 0
    kind = {"true": "u", "false": "i"}.get(str(unsigned).lower(), "u" if by_range else dtype.kind)
    return np.dtype(f"{kind}{dtype.itemsize}")


def _wrapped(numbers: list[Any], stored: np.dtype, meant: np.dtype) -> list[Any]:
    """As a byte of −1 is 255 once it is unsigned."""
    held = range(np.iinfo(stored).min, np.iinfo(stored).max + 1)
    return [
        stored.type(n).astype(meant).item() if type(n) is int and n in held else n for n in numbers
    ]


def _with_dates(dataset: xr.Dataset, source: Location) -> xr.Dataset:
    for name, variable in dict(dataset.variables).items():
        if " since " in str(units := variable.attrs.get("units")):
            # Of lazy times, xarray would choose the type from the first and the last.
            if variable.chunks and variable.ndim < 2:
                variable = variable.compute(scheduler="synchronous")
            try:
                dates = xr.coders.CFDatetimeCoder().decode(variable, name)
                dataset[name] = dates if dates.chunks else dates.load()
            except (ValueError, OverflowError, ImportError):
                require_extra("cftime", "netcdf", source)
                note = f"{name} in {source.name} stays as numbers: no calendar dates {units!r}."
                dataset.encoding.setdefault("notes", []).append(note)
    return dataset


def _task_chunks(shape: tuple[int, ...], stored: tuple[int, ...], dtype: np.dtype) -> Any:
    """Whole stored chunks in each task, so that none is unpacked twice; whole rows if they fit."""
    stored = (1,) * (len(shape) - len(stored)) + tuple(stored)
    wanted = default_chunk_rows(shape[0], math.prod(shape[1:]))
    rows = min(shape[0], stored[0] * max(1, wanted // stored[0]))
    fits = rows * math.prod(shape[1:]) * dtype.itemsize <= _TASK_BYTES
    return da.core.normalize_chunks((rows, *(shape if fits else stored)[1:]), shape)


def _read(source: Location, opener: Any, name: str, dtype: Any, region: Any) -> np.ndarray:
    with reading_rows(source, name, region[0]), opener() as (arrays, _):
        return np.asarray(np.asarray(arrays[name][0][region]), dtype)


@contextlib.contextmanager
def reading_rows(source: Location, name: str, rows: Any) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, zlib.error) as error:
        which = "" if rows is ... else f"Rows {rows.start} to {rows.stop - 1} of "
        raise StoreError(f"{which}{name!r} in {source} can't be read: {error}", source) from None
