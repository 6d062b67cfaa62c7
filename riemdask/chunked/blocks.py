"""Dask graphs over blocks of rows: one task for each block, and a tree in chunk order."""

import math
import uuid
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, TypeVar

import dask
import dask.array as da
import numpy as np
from dask.delayed import Delayed
from dask.layers import ArraySliceDep

_CHUNK_BYTES = 4 * 2**20
_FEWEST_ROWS = 512
_CHUNKS_WANTED = 32
# Wide rows may fill a larger chunk, or the tasks and their D × D sums would rival the work.
_WIDE_ROWS = 2048
_WIDE_CHUNK_BYTES = 16 * 2**20
# Very wide rows come fewer at a time, since a task holds several copies of its chunk.
_MOST_CHUNK_BYTES = 64 * 2**20

T = TypeVar("T")


def default_chunk_rows(n_rows: int, n_features: int) -> int:
    """Rows in a chunk. Only the shape decides, so the bits of a sum don't depend on the cluster."""
    row_bytes = 8 * max(n_features, 1)
    fewest = min(_FEWEST_ROWS, math.ceil(_MOST_CHUNK_BYTES / row_bytes))
    most = max(_CHUNK_BYTES // row_bytes, min(_WIDE_ROWS, _WIDE_CHUNK_BYTES // row_bytes))
    return max(fewest, min(math.ceil(n_rows / _CHUNKS_WANTED), most))


def map_blocks(
    function: Callable[..., Any],
    arrays: Sequence[da.Array],
    *,
    name: str,
    width: int | None,
    dtype: Any = np.float64,
    offset: bool = False,
) -> da.Array:
    """Lazy `function(*blocks)` for arrays with the same row chunks: (rows, width), or (rows,)."""
    # One task for each block: Dask fuses steps, and spares a copy, only if no axis is summed over.
    # ArraySliceDep tells a task its rows. Dask's manual omits it, so only this file uses it.
    arguments: list[Any] = [ArraySliceDep((arrays[0].chunks[0],)), ("row",)]
    for array in arrays:
        if isinstance(array, Delayed):  # one value for all tasks, which travels once
            arguments += [array, None]
            continue
        axes = ("row", "column", *range(2, array.ndim))
        arguments += [array, axes[: array.ndim]]
    index = ("row",) if width is None else ("row", "column")
    return da.blockwise(
        partial(_call, function, offset),
        index,
        *arguments,
        adjust_chunks=None if width is None else {"column": width},
        # A fresh key, because equal keys would let a cluster serve results of overwritten data.
        name=f"{name}-{uuid.uuid4().hex}",
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0,) * len(index), dtype),
    )


def shared(*values: Any) -> Any:
    """A tuple for `map_blocks` that travels to each worker once, and not with every task."""
    return dask.delayed(values, traverse=False, pure=False)


def take_columns(array: da.Array, columns: Any) -> da.Array:
    """`array[:, columns]` with whole rows in each chunk, which Dask's own indexing may split."""
    if np.array_equal(columns, np.arange(array.shape[1])):
        return array
    take = partial(np.take, indices=np.array(columns), axis=1)
    return map_blocks(take, [array], name="take-columns", width=len(columns), dtype=array.dtype)


def take_rows(array: da.Array, keep: np.ndarray) -> da.Array:
    """`array[keep]` for a mask in memory, inside each chunk. Chunks that lose every row go."""
    if keep.all():
        return array
    sizes = array.chunks[0]
    borders = np.cumsum((0, *sizes))
    kept_before = np.concatenate([[0], np.cumsum(keep)])
    kept = tuple(np.diff(kept_before[borders]).tolist())
    mask = da.from_array(keep, (sizes,), name=False)
    axes = tuple(range(array.ndim))
    picked = da.blockwise(
        partial(np.compress, axis=0),
        axes,
        *(mask, (0,), array, axes),
        adjust_chunks={0: kept},
        meta=da.utils.meta_from_array(array),
    )
    return picked.blocks[np.flatnonzero(kept)] if 0 in kept else picked


def reduce_blocks(
    function: Callable[..., Any],
    combine: Callable[[Any, Any], Any],
    arrays: Sequence[da.Array],
    *,
    name: str,
    offset: bool = False,
) -> Delayed:
    """Lazy fold of `function(*blocks)`, as a tree in chunk order: the same bits on any cluster."""
    mapped = map_blocks(function, arrays, name=name, width=1, dtype=object, offset=offset)
    fold = dask.delayed(partial(_fold, combine), name=f"{name}-sum", pure=False)
    return merge_tree(
        lambda *parts: fold(*parts, dask_key_name=f"{name}-sum-{uuid.uuid4().hex}"),
        list(mapped.to_delayed().ravel()),
    )


def merge_tree(merge: Callable[..., T], parts: list[T], fan_in: int = 8) -> T:
    """`merge(*neighbours)`, level by level, until one part is left."""
    while len(parts) > 1:
        parts = [merge(*parts[at : at + fan_in]) for at in range(0, len(parts), fan_in)]
    return parts[0]


def add_parts(left: Any, right: Any) -> Any:
    """Add two partial results: arrays, objects with `+`, or plain tuples of those."""
    if type(left) is tuple:
        return tuple(add_parts(a, b) for a, b in zip(left, right, strict=True))
    return left + right


def _call(function: Callable[..., Any], offset: bool, rows: tuple[slice], *blocks: Any) -> Any:
    return function(*blocks, first_row=rows[0].start) if offset else function(*blocks)


def _fold(combine: Callable[[Any, Any], Any], *parts: Any) -> Any:
    return reduce(combine, parts)
