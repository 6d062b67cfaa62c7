"""Other libraries' containers: any data frame, AnnData, sparse matrices and masked arrays."""

import uuid
from typing import Any

import dask.array as da
import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
import scipy.sparse
from dask.task_spec import Task

from riemdask.chunked.blocks import default_chunk_rows, map_blocks
from riemdask.errors import InputError


def as_pandas(values: Any, name: str) -> tuple[Any, Any]:
    """Any library's frame or series as pandas', with that library. Anything else stays as it is."""
    if isinstance(values, pd.DataFrame | pd.Series | np.ndarray | da.Array):
        return values, None
    if hasattr(values, "to_dask_array"):
        raise InputError(f"{name} is a Dask DataFrame: pass .to_dask_array(lengths=True).")
    found: Any = nw.from_native(values, pass_through=True, allow_series=True)
    if isinstance(found, nw.LazyFrame):
        raise InputError(f"{name} is a lazy data frame: collect its rows first.")
    if isinstance(found, nw.DataFrame | nw.Series):
        return found.to_pandas(), found.implementation
    return values, None


def from_pandas(values: pd.DataFrame | pd.Series, library: Any) -> Any:
    """The way back from `as_pandas`."""
    frame = pd.DataFrame(values).rename(columns=str)
    table = nw.from_native(frame.reset_index(drop=True)).to_arrow()
    found = nw.from_arrow(table, backend=library)
    if isinstance(values, pd.Series):
        return found.get_column(found.columns[0]).alias(str(values.name or "")).to_native()
    return found.to_native()


def is_anndata(X: Any) -> bool:
    return all(hasattr(type(X), name) for name in ("X", "obs_names", "var_names"))


def matrix_of(cells: Any, name: str) -> Any:
    """An AnnData's X. That of a backed one is loaded, and stays sparse if it is."""
    if (X := cells.X) is None:
        raise InputError(f"{name} is an AnnData without X: pass a layer or an entry of obsm.")
    return X.to_memory() if hasattr(X, "to_memory") else X


def sparse_chunks(matrix: Any) -> da.Array:
    """A SciPy sparse matrix, of which each task holds its own rows."""
    rows = scipy.sparse.csr_array(matrix)
    key = f"sparse-{uuid.uuid4().hex}"
    step = default_chunk_rows(*rows.shape)
    tasks = {
        (key, at, 0): Task((key, at, 0), scipy.sparse.csr_array, rows[start : start + step])
        for at, start in enumerate(range(0, rows.shape[0], step))
    }
    chunks = da.core.normalize_chunks((step, -1), rows.shape)
    return da.Array(tasks, key, chunks, meta=np.empty((0, 0), rows.dtype))


def dense_chunks(chunks: da.Array) -> da.Array:
    """Those of `sparse_chunks`, each made dense by the task that needs it."""
    dense = scipy.sparse.csr_array.toarray
    return map_blocks(dense, [chunks], name="densify", width=chunks.shape[1], dtype=chunks.dtype)


def by_frequency(words: Any) -> tuple[np.ndarray, list[str], int]:
    """Each word's code, from 0 for the commonest, and −1 for none; their names; and their count."""
    codes, names = pd.factorize(np.asarray(words, object), sort=True)
    counts = np.bincount(codes[codes >= 0], minlength=len(names))
    order = np.argsort(-counts, kind="stable")
    ranks = np.append(np.argsort(order), -1)  # a missing word has code -1: the last entry
    return ranks[codes], list(map(str, names[order])), int(counts.sum())


def unmasked(values: Any) -> Any:
    """An array with NaN, or among text None, in place of whatever a mask hides."""
    if isinstance(values, da.Array):
        if not np.ma.isMaskedArray(da.utils.meta_from_array(values)):
            return values
        gap = _gap(values.dtype)
        return da.where(da.ma.getmaskarray(values), gap, da.ma.getdata(values))
    if np.ma.is_masked(values):
        return np.where(values.mask, _gap(values.dtype), values.data)
    return np.asarray(values)


def _gap(dtype: np.dtype) -> Any:
    return np.nan if dtype.kind in "biuf" else None
