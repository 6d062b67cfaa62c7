"""Dask arrays that are read, or consumed, by one call for each chunk.

The storage layer's only use of Dask's undocumented classes is here. They give each task just its
own chunk's slices or checksum, in a layer that fuses with the next step.
"""

import itertools
import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import dask.array as da
import numpy as np
import xarray as xr
from dask.blockwise import BlockwiseDepDict, blockwise
from dask.highlevelgraph import HighLevelGraph
from dask.layers import ArraySliceDep

_BYTES_HELD = 32 * 2**20
_Rows = TypeVar("_Rows", xr.Dataset, xr.DataArray)


def lazy_array(
    read: Callable[[Any], np.ndarray],
    chunks: tuple[tuple[int, ...], ...],
    dtype: Any,
    name: str,
    arguments: Sequence[Any] | None = None,
) -> da.Array:
    """Each chunk is `read(its slices)`, or `read(its entry of arguments)`, in row-major order.

    The read fuses with whatever is mapped over the array.
    """
    # A fresh key, because equal keys would let a cluster serve chunks of overwritten data.
    key = f"{name}-{uuid.uuid4().hex}"
    source: Any = ArraySliceDep(chunks)
    if arguments is not None:
        grid = itertools.product(*map(range, source.numblocks))
        source = BlockwiseDepDict(dict(zip(grid, arguments, strict=True)), source.numblocks)
    axes = tuple(range(len(chunks)))
    layer = blockwise(read, key, axes, source, axes, numblocks={})
    graph = HighLevelGraph.from_collections(key, layer)
    return da.Array(graph, key, chunks, meta=np.empty((0,) * len(chunks), dtype))


def per_chunk(array: da.Array, function: Callable[[Any, np.ndarray], Any], name: str) -> da.Array:
    """Lazy `function(index, chunk)` for every chunk, as an array of objects on the chunks' grid."""
    return array.map_blocks(
        partial(_one_cell, function),
        chunks=(1,) * array.ndim,
        name=f"{name}-{uuid.uuid4().hex}",
        meta=np.empty((0,) * array.ndim, object),
    )


def _one_cell(function: Callable[..., Any], block: np.ndarray, block_id: Any = None) -> np.ndarray:
    return np.full((1,) * len(block_id), function(block_id, block), object)


def at_hand(rows: _Rows) -> _Rows:
    """Few rows are read here, once: on a cluster each chunk, however small, costs several tasks."""
    return rows.compute(scheduler="threads") if rows.nbytes <= _BYTES_HELD else rows
