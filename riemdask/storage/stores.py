"""Datasets as versioned, checksummed zarr stores that `xarray.open_zarr` also reads."""

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from riemdask.errors import InputError, StoreError
from riemdask.storage import sealed
from riemdask.storage.chunks import ArraySpec, Index, read_chunk, write_chunk
from riemdask.storage.lazy import lazy_array, per_chunk
from riemdask.storage.location import Location, Where
from riemdask.storage.manifest import CLAIM, ROOT, Entry, Manifest, NotOurStore, read_manifest
from riemdask.storage.transaction import replace_store

_IN_MEMORY_CHUNK_BYTES = 8 * 2**20


def write_store(
    dataset: xr.Dataset, where: Where, kind: str = "dataset", *, scheduler: Any = None
) -> None:
    """Write `dataset` at a path or URL. An earlier store there stays whole until this one is.

    Lazy variables are computed together, on `scheduler` or else the user's, and keep their chunks
    if those are regular. Encodings are ignored, and attributes must be JSON values.
    """
    store = Location.of(where)
    variables = {_checked_name(name): variable for name, variable in dataset.variables.items()}
    arrays = {name: _storable(name, variable) for name, variable in variables.items()}
    # A copy made with xarray still carries the stamp of the store that it came from.
    attrs = {k: v for k, v in dataset.attrs.items() if not str(k).startswith("riemdask_")}
    attrs = _as_json(attrs)
    variable_attrs = {name: _as_json(variable.attrs) for name, variable in variables.items()}

    def write(slot: int) -> Manifest:
        specs = {
            name: ArraySpec(name, array.dtype.name, array.shape, _chunk_shape(array), slot)
            for name, array in arrays.items()
        }
        crcs = {name: _write_array(store, specs[name], array) for name, array in arrays.items()}
        lazy = {name: crc for name, crc in crcs.items() if isinstance(crc, da.Array)}
        if lazy:
            crcs |= dask.compute(lazy, scheduler=scheduler)[0]
        entries = [
            Entry(
                specs[name],
                [str(dim) for dim in variable.dims],
                variable_attrs[name],
                name in dataset.coords,
                np.ravel(crcs[name]).tolist(),
            )
            for name, variable in variables.items()
        ]
        return Manifest(kind, slot, attrs, entries)

    replace_store(store, kind, variables, write)


def open_store(where: Where, kind: str | None = None, *, lazy: bool = True) -> xr.Dataset:
    """Open a store that `write_store` wrote. Every chunk is checked each time that it is read.

    Raises
    ------
    StoreError
        If the store is unfinished, damaged, of a newer format, or not of this `kind`.
    """
    store = Location.of(where)
    manifest = _committed(store)
    if kind is not None and manifest.kind != kind:
        raise StoreError(f"{store} holds a {manifest.kind}, not a {kind}.")
    coords: dict[str, xr.Variable] = {}
    data: dict[str, xr.Variable] = {}
    for entry in manifest.entries:
        spec = entry.spec
        chunks = [_Chunk(*pair) for pair in zip(spec.indices(), entry.crcs, strict=True)]
        values: Any
        if lazy and chunks and entry.dims not in ([], [spec.name]):
            read = partial(_read, store, spec)
            values = lazy_array(read, spec.chunks, spec.dtype, f"read-{spec.name}", chunks)
        else:
            values = np.empty(spec.shape, spec.dtype)
            for chunk in chunks:
                values[(*spec.region(chunk.index), ...)] = _read(store, spec, chunk)
        variable = xr.Variable(entry.dims, values, entry.attrs)
        (coords if entry.is_coordinate else data)[spec.name] = variable
    return xr.Dataset(data, coords, manifest.attrs)


def verify_store(where: Where) -> None:
    """Read every chunk, on the user's scheduler, and raise `StoreError` for a bad one."""
    lazy = [v.data for v in open_store(where).variables.values() if v.chunks]
    dask.compute([per_chunk(array, _discard, "verify") for array in lazy])


def is_store(where: Where) -> bool:
    """Whether a store of ours is committed there. Its chunks are not read."""
    try:
        return read_manifest(Location.of(where)) is not None
    except NotOurStore:
        return False


class _Chunk:
    """Not a tuple, which Dask would search for keys."""

    def __init__(self, index: Index, crc: int) -> None:
        self.index, self.crc = index, crc


def _read(store: Location, spec: ArraySpec, chunk: _Chunk) -> np.ndarray:
    return read_chunk(store, spec, chunk.index, chunk.crc)


def _committed(store: Location) -> Manifest:
    manifest = read_manifest(store)
    if manifest is None:
        if (store / CLAIM).exists():
            raise StoreError(
                f"{store} is incomplete: its writer failed, was killed, or is still at work."
            )
        if not store.exists():
            raise InputError(f"{store} does not exist.")
        raise NotOurStore(f"{store} is not a whole riemdask store: it has no {ROOT}.")
    for key, expected in manifest.array_documents().items():
        try:
            same = (store / key).read() == expected
        except FileNotFoundError:
            same = False
        # These copies trail the root document while a writer is at work.
        if not same and not (store / CLAIM).exists() and read_manifest(store) == manifest:
            raise StoreError(
                f"{key} of {store} is missing, damaged or changed. If you changed the store on "
                "purpose, call zarr.consolidate_metadata on it: it then counts as your own."
            )
    return manifest


def _checked_name(name: Any) -> str:
    if not isinstance(name, str) or "/" in name or name in ("", ROOT) or name.startswith("."):
        raise InputError(f"{name!r} can't be the name of a stored variable.")
    return name


def _as_json(attrs: dict[Any, Any]) -> dict[str, Any]:
    return sealed.parse(sealed.to_json(attrs), "attrs")


def _storable(name: str, variable: xr.Variable) -> Any:
    array = variable.data if variable.chunks else np.asarray(variable.values)
    if isinstance(array, np.ndarray) and array.dtype.hasobject and array.size:
        inferred = pd.Series(array.ravel()).infer_objects()
        if isinstance(inferred.dtype, np.dtype):
            array = inferred.to_numpy().reshape(array.shape)
    if array.dtype.kind in "UT":
        return array.astype(object)
    if array.dtype.kind not in "biufcOMm" or np.isnan(array.size):
        raise InputError(f"{name} can't be stored: it is {array.dtype}, of shape {array.shape}.")
    return array


def _chunk_shape(array: Any) -> Index:
    if isinstance(array, da.Array):
        return tuple(max(*sizes, 1) for sizes in array.chunks)
    shape = [max(size, 1) for size in array.shape]
    if array.nbytes > _IN_MEMORY_CHUNK_BYTES:
        shape[0] = max(1, shape[0] * _IN_MEMORY_CHUNK_BYTES // array.nbytes)
    return tuple(shape)


def _write_array(store: Location, spec: ArraySpec, array: Any) -> Any:
    """The chunks' checksums; for a lazy array, computing them writes the chunks."""
    if isinstance(array, da.Array) and array.size:
        write = partial(write_chunk, store, spec)
        return per_chunk(array.rechunk(spec.chunks), write, f"write-{spec.name}")
    return [write_chunk(store, spec, at, array[(*spec.region(at), ...)]) for at in spec.indices()]


def _discard(index: Index, block: np.ndarray) -> int:
    return 0
