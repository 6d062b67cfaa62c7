"""zarr arrays and groups, on zarr, without that library's silent defaults."""

import base64
import contextlib
import math
import uuid
import warnings
from collections.abc import Iterator
from functools import lru_cache, partial
from posixpath import basename, dirname, join
from typing import Any

import numpy as np
import xarray as xr
import zarr

from riemdask.errors import InputError, StoreError
from riemdask.storage.location import Location
from riemdask.storage.options import InputOptions, option
from riemdask.storage.readers.anndata_files import is_anndata, open_anndata
from riemdask.storage.readers.groups import choose_group
from riemdask.storage.readers.paths import natural_order
from riemdask.storage.readers.sources import reading
from riemdask.storage.readers.variables import Contents, lazy_dataset
from riemdask.wording import counted


def open_nodes(store: Location, options: InputOptions) -> xr.Dataset:
    """Any array or group of format 2 or 3."""
    if not store.is_zarr():
        raise StoreError(
            f"{store} is a folder, but not a whole zarr store: it has no zarr.json, .zgroup or "
            ".zarray. To read the files in a folder, name them.",
            store,
        )
    with reading(store, ValueError, KeyError, TypeError):
        root = _node(store)
    if isinstance(root, zarr.Group) and is_anndata(root):
        dataset = open_anndata(store, lambda: contextlib.nullcontext(_node(store)), options)
        node = root[dataset.encoding["samples"]]
        paths = [node.path] if isinstance(node, zarr.Array) else []
        if dataset.encoding["attrs"]["sparse"]:
            paths = [f"{node.path}/data", f"{node.path}/indices"]
        dataset.encoding["notes"] = [n for at in paths for n in _absent(store, options, "", at, 0)]
        return dataset
    which = store, options.variable, uuid.uuid4().hex
    with reading(store, ValueError, KeyError, TypeError):
        arrays, _ = _arrays(*which)
    indexes = {path for path in arrays if _described(path, arrays[path])[1] == (basename(path),)}
    # A root of columns is a table, whatever lies below it.
    columns = [p for p in arrays.keys() - indexes if dirname(p) == "/" and arrays[p].ndim == 1]
    is_table = len(columns) > 1 and not options.variable
    group = "/" if is_table else choose_group(arrays, indexes, options.variable, store)
    dataset = lazy_dataset(store, partial(_opened, which), group, netcdf=False)
    dataset.encoding["absent_chunks"] = partial(_absent, store, options, group)
    return dataset


@contextlib.contextmanager
def _opened(which: tuple[Any, ...], group: str) -> Iterator[Contents]:
    arrays, attrs = _arrays(*which)
    own = {basename(path): array for path, array in arrays.items() if dirname(path) == group}
    yield {name: _described(name, array) for name, array in own.items()}, attrs


@lru_cache(maxsize=4)
def _arrays(store: Location, variable: str | None, opening: str) -> tuple[Any, Any]:
    """Each process opens the store itself, with its own credentials, once for each `opening`."""
    node = _node(store)
    if isinstance(node, zarr.Array):
        return {"/X": node}, {}
    if not store.is_http:
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            members = dict(node.members(max_depth=None))
    elif (listed := _node(store, consolidated=None)).metadata.consolidated_metadata:
        members = {path: node[path] for path, _ in listed.members(max_depth=None)}
    elif variable and (path := variable.removeprefix("/")) in node:
        beside = [join(dirname(path), dim) for dim in _described(path, node[path])[1]]
        members = {name: node[name] for name in (path, *beside) if name in node}
    else:
        raise InputError(
            f"A web server can't list the arrays of {store}. Name one with {option('variable')}, "
            "or consolidate the store's metadata."
        )
    # zarr lists a group's arrays in whatever order their metadata arrive.
    paths = sorted((p for p in members if isinstance(members[p], zarr.Array)), key=natural_order)
    return {f"/{path}": members[path] for path in paths}, dict(node.attrs)


def _node(store: Location, consolidated: bool | None = False) -> Any:
    """Consolidated metadata go stale when a store is appended to."""
    where: Any = store.url
    if not store.is_local:
        where = zarr.storage.FsspecStore.from_url(where, store.storage_options, read_only=True)
    node = zarr.open(where, mode="r")
    if isinstance(node, zarr.Array):
        return node
    return zarr.open_group(where, mode="r", use_consolidated=consolidated)


def _described(name: str, array: Any) -> tuple[Any, ...]:
    """As in `Contents`. xarray keeps the dimensions and the fill value apart in each format."""
    attrs = dict(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    packed = "scale_factor" in attrs or "add_offset" in attrs
    if isinstance(fill := attrs.get("_FillValue"), str) and array.dtype.kind == "f":
        with contextlib.suppress(ValueError):
            attrs["_FillValue"] = np.frombuffer(base64.b64decode(fill), "<f8").item()
    elif dims and array.metadata.zarr_format == 2 and (array.fill_value or packed):
        # zarr's default of 0 would turn real zeros into NaN. Whoever packs values chooses a fill.
        attrs["_FillValue"] = array.fill_value
    if not (dims and all(dims)):
        dims = [f"{size} rows" if not k else f"{name} {k}" for k, size in enumerate(array.shape)]
    return array, tuple(dims), attrs, array.chunks


def _absent(store: Location, options: InputOptions, group: str, name: str, axis: Any) -> list[str]:
    """Notes on chunks of `name` that aren't stored; an error if they are whole rows along `axis`.

    zarr omits a chunk that holds only the fill value, and a killed writer leaves the same gap.
    """
    node = _node(store)
    path = join(group, name).lstrip("/")
    if isinstance(node, zarr.Group) and path not in node:  # a coordinate that is inherited
        return _absent(store, options, dirname(group), name, axis) if group != "/" else []
    array, folder = (node, store) if isinstance(node, zarr.Array) else (node[path], store / path)
    within = np.floor_divide(array.shards or array.chunks, array.chunks)
    counts = -np.floor_divide(np.negative(array.shape), array.chunks)
    stored = np.zeros(-(-counts // within) * within, bool)
    keys = {at: array.metadata.encode_chunk_key(at) for at in np.ndindex(*stored.shape // within)}
    present = folder.existing(keys.values())
    for at, key in keys.items():
        if key in present:
            region = tuple(slice(k * n, (k + 1) * n) for k, n in zip(at, within, strict=True))
            stored[region] = _in_shard(array, folder / key, within) if array.shards else True
    absent = ~stored[tuple(map(slice, counts))]
    if not absent.any():
        return []
    example = keys[tuple(np.argwhere(absent)[0] // within)]
    if array.shards:
        example = f"one in {example}"
    message = (
        f"{folder} lacks {absent.sum():,} of {counted(absent.size, 'chunk')}, such as {example}."
    )
    across = tuple(k for k in range(array.ndim) if k != axis)
    if axis is not None and not options.allow_missing_chunks and absent.all(across).any():
        raise InputError(
            f"{message} Its writer may have been interrupted. If those rows really hold "
            f"only {array.fill_value}, set {option('allow_missing_chunks')}."
        )
    return [f"{message} They were read as its fill value, {array.fill_value}."]


def _in_shard(array: Any, shard: Location, within: np.ndarray) -> np.ndarray:
    """A shard's index holds each chunk's offset and size, which are all ones for an absent one."""
    codec = array.metadata.codecs[-1].to_dict()["configuration"]
    size = 16 * math.prod(within)
    length = size + 4 * (len(codec["index_codecs"]) - 1)  # a checksum may follow
    # A web server may ignore the range, and send the whole file.
    if codec["index_location"] == "start":
        index = shard.fs.cat_file(shard.path, 0, length)
    else:
        index = shard.fs.cat_file(shard.path, -length)[-length:]
    if len(index) < length:
        raise StoreError(f"{shard} is cut short.", shard)
    return (np.frombuffer(index[:size], "<i8")[::2] != -1).reshape(within)
