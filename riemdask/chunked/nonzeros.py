"""Chunks that are mostly zeros, as their nonzeros: in CSR form, or packed to be used many times.

The values decide, and not the type. So counts that a reader or a user's own step has made dense
take the same path as a sparse matrix, and give the same bits.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse

# With more nonzeros than this, dense products are as fast.
MOST_FILLED = 0.25
_ROWS_SAMPLED = 32
# The scores of so many rows stay in the processor's cache.
_TILE_ROWS = 1024
_MOST_LEVELS = 2**16


def filled_share(block: Any) -> float:
    """About what share of a chunk is nonzero. All, if it holds anything but plain numbers."""
    is_sparse = scipy.sparse.issparse(block)
    if not (is_sparse or type(block) is np.ndarray) or block.dtype.kind not in "biuf":
        return 1.0
    rows = scipy.sparse.csr_array(block) if is_sparse else block
    some = rows[:: 1 + block.shape[0] // _ROWS_SAMPLED]
    count = some.copy().count_nonzero() if is_sparse else np.count_nonzero(some)
    return count / (some.shape[0] * some.shape[1])


def nonzeros(block: Any) -> scipy.sparse.csr_array:
    """A dense or sparse chunk with each nonzero once and in order. The chunk stays as it is."""
    if scipy.sparse.issparse(block):
        rows = scipy.sparse.csr_array(block, copy=True)
        rows.sum_duplicates()
        rows.eliminate_zeros()
        return rows
    # Several times as fast as SciPy's conversion.
    height, width = block.shape
    cells = np.flatnonzero(block != 0)
    starts = np.searchsorted(cells, width * np.arange(height + 1))
    columns = cells - np.repeat(width * np.arange(height), np.diff(starts))
    values = block.ravel()[cells]
    index = np.int32 if max(len(cells), width) < 2**31 else np.int64
    # SciPy has no half precision, and only this machine's byte order.
    dtype = np.promote_types(block.dtype, np.float32)
    arrays = values.astype(dtype, copy=False), columns.astype(index), starts.astype(index)
    return scipy.sparse.csr_array(arrays, block.shape)


@dataclass(frozen=True, eq=False)
class Tile:
    """The m nonzeros of a few rows, by columns, in as few bytes as hold them exactly.

    Attributes
    ----------
    columns : ndarray, shape (c,)
        Those that have any.
    starts : ndarray, shape (c + 1,)
        Where each of those begins among the nonzeros.
    rows, codes : ndarray, shape (m,)
        A code is the value itself, or its place in `levels` if there are any.
    """

    height: int
    width: int
    columns: np.ndarray
    starts: np.ndarray
    rows: np.ndarray
    codes: np.ndarray
    levels: np.ndarray | None

    @classmethod
    def of(cls, rows: scipy.sparse.csr_array) -> "Tile":
        by_column = rows.tocsc()
        columns = np.flatnonzero(np.diff(by_column.indptr))
        starts = np.append(by_column.indptr[columns], by_column.nnz).astype(np.int64)
        places = by_column.indices.astype(np.uint16)
        height, width = rows.shape
        return cls(height, width, columns.astype(np.int32), starts, places, *_coded(by_column.data))

    @property
    def values(self) -> np.ndarray:
        return self.codes if self.levels is None else self.levels.take(self.codes)

    def by_column(self, operation: np.ufunc, values: np.ndarray) -> np.ndarray:
        """Each column's sum (D,), or other reduction, of `values` (m,)."""
        result = np.full(self.width, operation.identity, values.dtype)
        result[self.columns] = operation.reduceat(values, self.starts[:-1])
        return result

    def by_nonzero(self, values: np.ndarray) -> np.ndarray:
        """For each nonzero (m,), its column's entry of `values` (D,)."""
        return np.repeat(values[self.columns], np.diff(self.starts))

    def __sizeof__(self) -> int:
        """By which a cluster keeps tasks with their tiles, and knows when to spill."""
        return sum(getattr(member, "nbytes", 0) for member in vars(self).values())


def tiles_of(*chunks: scipy.sparse.csr_array) -> list[Tile]:
    rows = scipy.sparse.vstack(chunks, format="csr")
    return [Tile.of(rows[at : at + _TILE_ROWS]) for at in range(0, rows.shape[0], _TILE_ROWS)]


def _coded(values: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
    """Small counts fit in a byte, and even normalised ones take few distinct values."""
    with np.errstate(invalid="ignore", over="ignore"):
        if np.array_equal(small := values.astype(np.uint8), values):
            return small, None
        single = values.astype(np.float32)
    values = single if np.array_equal(single, values) else values.astype(float, copy=False)
    codes, levels = pd.factorize(values)
    if len(levels) <= min(_MOST_LEVELS, len(values) // 4):
        return codes.astype(np.uint16), levels
    return values, None
