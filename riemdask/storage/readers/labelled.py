"""zarr stores and NetCDF files as lazy Datasets, without the silent defaults of their libraries."""

import contextlib
import itertools
import math
import uuid
import warnings
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
import zarr

from riemdask.chunked import default_chunk_rows
from riemdask.errors import InputError, StoreError
from riemdask.storage.lazy import lazy_array
from riemdask.storage.location import Location
from riemdask.storage.manifest import NotOurStore
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.advice import option
from riemdask.storage.readers.files import natural_order, on_this_machine, reading, require_extra
from riemdask.storage.readers.spool import LocalFile
from riemdask.storage.stores import open_store
from riemdask.wording import counted

_TASK_BYTES = 64 * 2**20

# Each undecoded array with its dimensions, attributes and chunk shape; and the file's attributes.
_Contents = tuple[dict[str, tuple[Any, ...]], dict[str, Any]]


@dataclass(frozen=True)
class _Source:
    """Enough for a worker to open the data itself, with its own credentials."""

    location: Location
    engine: str
    file: LocalFile | None = field(default=None, compare=False)
    opening: str = field(default_factory=lambda: uuid.uuid4().hex)


def open_zarr(store: Location, options: InputOptions) -> xr.Dataset:
    """Our own store if it is one, and otherwise any array or group of format 2 or 3."""
    with contextlib.suppress(NotOurStore):
        dataset = open_store(store)
        dataset.encoding["checked"] = True
        return dataset
    if not {"zarr.json", ".zarray", ".zgroup"} & set(store.children()):
        raise StoreError(
            f"{store} is a folder, but not a whole zarr store: it has no zarr.json, .zgroup or "
            ".zarray. To read the files in a folder, name them."
        )
    dataset = _lazy_dataset(_Source(store, "zarr"))
    dataset.encoding["absent_chunks"] = partial(_absent_chunks, store, options)
    return dataset


def open_netcdf(file: Location, classic: bool) -> xr.Dataset:
    if not classic:
        require_extra("h5netcdf", "netcdf", file)
        require_extra("h5py", "netcdf", file)
    return _lazy_dataset(_Source(file, "scipy" if classic else "h5netcdf", on_this_machine(file)))


def _lazy_dataset(source: _Source) -> xr.Dataset:
    with reading(source.location, ValueError, KeyError, IndexError, TypeError):
        with _opened(source) as (arrays, attrs):
            # zarr lists a group's arrays in whatever order their metadata arrive.
            names = list(arrays) if source.file else sorted(arrays, key=natural_order)
        variables = {}
        for name in names:
            array, dims, array_attrs, chunk_shape = arrays[name]
            if array.shape and 0 not in array.shape:
                chunks = _task_chunks(array.shape, chunk_shape or array.shape[1:], array.dtype)
                dtype = object if array.dtype.kind == "T" else array.dtype.newbyteorder("=")
                read = partial(_read, source, name, dtype)
                eager = dims == (name,)
                values = read((...,)) if eager else lazy_array(read, chunks, dtype, f"read-{name}")
                variables[name] = xr.Variable(dims, values, array_attrs)
        return xr.decode_cf(xr.Dataset(variables, attrs=attrs), decode_timedelta=False)


@contextlib.contextmanager
def _opened(source: _Source) -> Iterator[_Contents]:
    if source.file is None:
        yield _zarr_contents(source)
        return
    # Never left open: HDF5 would lock the file, and serve its old content once it is rewritten.
    source.file.require_unchanged()
    extra: dict[str, Any] = {"phony_dims": "sort"} if source.engine == "h5netcdf" else {}
    with xr.open_dataset(source.file.path, engine=source.engine, decode_cf=False, **extra) as raw:
        yield _described(raw), raw.attrs


@lru_cache(maxsize=4)
def _zarr_contents(source: _Source) -> _Contents:
    # Consolidated metadata go stale when a store is appended to.
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        node = _zarr_node(source.location)
        members = {"X": node} if isinstance(node, zarr.Array) else dict(node.arrays())
        if isinstance(node, zarr.Group) and all(map(_dimension_names, members.values())):
            raw = xr.open_zarr(node.store, consolidated=False, decode_cf=False, chunks=None)
            for variable in raw.variables.values():
                # In format 2, zarr's default fill value of 0 would turn real zeros into NaN.
                if node.metadata.zarr_format == 2 and not variable.attrs.get("_FillValue"):
                    variable.attrs.pop("_FillValue", None)
            return _described(raw), raw.attrs
    arrays: dict[str, tuple[Any, ...]] = {}
    for name, array in members.items():
        made_up = (f"{size} rows" if not k else f"{name} {k}" for k, size in enumerate(array.shape))
        arrays[name] = (array, _dimension_names(array) or tuple(made_up), {}, array.chunks)
    return arrays, {}


def _zarr_node(store: Location) -> Any:
    where = (
        store.url
        if store.is_local
        else zarr.storage.FsspecStore.from_url(
            store.url, {"use_listings_cache": False}, read_only=True
        )
    )
    node = zarr.open(where, mode="r")
    if isinstance(node, zarr.Array):
        return node
    return zarr.open_group(where, mode="r", use_consolidated=False)


def _dimension_names(array: Any) -> tuple[str, ...]:
    names = array.attrs.get("_ARRAY_DIMENSIONS") or getattr(array.metadata, "dimension_names", ())
    return tuple(names) if names and all(names) else ("",) * (not array.ndim)


def _described(raw: xr.Dataset) -> dict[str, tuple[Any, ...]]:
    return {
        str(name): (v, v.dims, v.attrs, v.encoding.get("chunks") or v.encoding.get("chunksizes"))
        for name, v in raw.variables.items()
    }


def _task_chunks(shape: tuple[int, ...], stored: tuple[int, ...], dtype: np.dtype) -> Any:
    """Whole stored chunks in each task, so that none is unpacked twice; whole rows if they fit."""
    stored = (1,) * (len(shape) - len(stored)) + tuple(stored)
    wanted = default_chunk_rows(shape[0], math.prod(shape[1:]))
    rows = min(shape[0], stored[0] * max(1, wanted // stored[0]))
    fits = rows * math.prod(shape[1:]) * dtype.itemsize <= _TASK_BYTES
    return da.core.normalize_chunks((rows, *(shape if fits else stored)[1:]), shape)


def _read(source: _Source, name: str, dtype: Any, region: tuple[Any, ...]) -> np.ndarray:
    try:
        with _opened(source) as (arrays, _):
            return np.asarray(np.asarray(arrays[name][0][region]), dtype)
    except InputError:
        raise
    except (OSError, RuntimeError, ValueError, zlib.error) as error:
        rows = "" if region[0] is ... else f"Rows {region[0].start} to {region[0].stop - 1} of "
        raise StoreError(f"{rows}{name!r} in {source.location} can't be read: {error}") from None


def _absent_chunks(
    store: Location, options: InputOptions, name: str, axis: int | None
) -> list[str]:
    """Notes on chunks of `name` that aren't stored; an error if they are whole rows along `axis`.

    zarr omits a chunk that holds only the fill value, and a killed writer leaves the same gap.
    """
    node = _zarr_node(store)
    array, folder = (node, store) if isinstance(node, zarr.Array) else (node[name], store / name)
    steps = array.shards or array.chunks
    counts = [math.ceil(size / step) for size, step in zip(array.shape, steps, strict=True)]
    present = folder.files()
    absent = {
        index: key
        for index in itertools.product(*map(range, counts))
        if (key := array.metadata.encode_chunk_key(index)) not in present
    }
    if not absent:
        return []
    message = (
        f"{folder} lacks {len(absent):,} of {counted(math.prod(counts), 'chunk')}, such as "
        f"{next(iter(absent.values()))}."
    )
    if axis is not None and not options.allow_missing_chunks:
        fullest = max(Counter(index[axis] for index in absent).values())
        if fullest == math.prod(counts) // counts[axis]:
            raise InputError(
                f"{message} Its writer may have been interrupted. If those rows really hold "
                f"only {array.fill_value}, set {option('allow_missing_chunks')}."
            )
    return [f"{message} They were read as its fill value, {array.fill_value}."]
