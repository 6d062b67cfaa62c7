"""The one path from an array or a data frame of any kind to chunks, and back to the same kind."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import dask
import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from riemdask.chunked.blocks import (
    add_parts,
    default_chunk_rows,
    map_blocks,
    reduce_blocks,
    take_rows,
)
from riemdask.chunked.containers import (
    as_pandas,
    dense_chunks,
    from_pandas,
    is_anndata,
    matrix_of,
    sparse_chunks,
    unmasked,
)
from riemdask.chunked.in_task import is_in_task
from riemdask.chunked.layout import Layout
from riemdask.chunked.validation import (
    as_floats,
    checked_rows,
    occupied_columns,
    require_real,
    require_table,
)
from riemdask.errors import InputError, SolverError

# More labels than this would weigh a lazy graph down, for the sake of a message.
_MOST_LABELS_IN_GRAPH = 100_000


@dataclass(frozen=True, eq=False)
class Samples:
    """Rows of float64 in chunks, with what it takes to give results the input's type and labels.

    Attributes
    ----------
    data : dask.array.Array, shape (n, D)
        Never chunked along features.
    lazy : bool
        Whether the input was Dask-backed, so that results must stay uncomputed.
    index : pandas.Index or None
        The rows' labels.
    library : narwhals.Implementation or None
        That of a data frame which isn't pandas'.
    given : (str, dask.array.Array, callable) or None
        The name of `data`, the chunks that it is made from, and the check that makes it.
    """

    data: da.Array
    layout: Layout
    kind: Literal["array", "pandas", "xarray"] = "array"
    lazy: bool = False
    sample_dim: str = "sample"
    index: pd.Index | None = None
    row_coords: dict[Any, xr.Variable] = field(default_factory=dict)
    library: Any = None
    given: tuple[str, da.Array, Callable[..., np.ndarray]] | None = None

    @property
    def n_samples(self) -> int:
        return int(self.data.shape[0])

    @property
    def n_features(self) -> int:
        return int(self.data.shape[1])

    @property
    def only_block(self) -> np.ndarray | None:
        """The rows, if they are one block in memory: a graph would cost more than a small job."""
        if self.lazy or self.data.npartitions > 1:
            return None
        block = self.data.dask.get((self.data.name, 0, 0))
        return block if isinstance(block, np.ndarray) else None

    @property
    def unchecked(self) -> tuple[da.Array, Callable[..., np.ndarray]]:
        """The chunks as they came, perhaps sparse, and `check(chunk, first_row=)` for `data`'s."""
        if self.given is not None and self.given[0] == self.data.name:
            return self.given[1:]
        return self.data, lambda block, first_row: block

    def with_data(self, data: da.Array, layout: Layout | None = None) -> "Samples":
        """The same rows, holding other columns."""
        return replace(self, data=data, layout=layout or self.layout)

    def where(self, keep: np.ndarray) -> "Samples":
        """The rows at which `keep` (n,) is true."""
        index = None if self.index is None else self.index[keep]
        coords = {name: values[keep] for name, values in self.row_coords.items()}
        return replace(self, data=take_rows(self.data, keep), index=index, row_coords=coords)

    def align(self, values: Any, name: str, allow_masked: bool = False) -> da.Array:
        """Values with one entry for each row (labels, weights, targets), chunked like the rows.

        The dtype is kept. Row labels, where both sides have them, must be the same. Masked values
        become NaN if they are allowed, or lazy.
        """
        index = None
        if isinstance(values, Samples):
            index = values.index
            values = values.data
        elif isinstance(values, xr.DataArray):
            if self.sample_dim in values.dims:
                values = values.transpose(self.sample_dim, ...)
            index = values.indexes.get(next(iter(values.dims), None))
            values = values.data
        elif isinstance(values, pd.Series | pd.DataFrame):
            index = values.index
        if isinstance(values, np.ma.MaskedArray) and values.mask.any() and not allow_masked:
            row = np.nonzero(np.atleast_1d(values.mask))[0][0]
            raise InputError(f"{name} is masked in row {row} (counting from 0). Leave it out.")
        values = unmasked(values)
        if values.ndim == 0 or values.shape[0] != self.n_samples:
            raise InputError(
                f"Found inconsistent numbers of samples: {name} has shape {values.shape}, "
                f"but the data has {self.n_samples} rows."
            )
        if index is not None and self.index is not None and not index.equals(self.index):
            raise InputError(
                f"The rows of {name} are labelled differently from the data's. "
                "Put them in the same order, or pass a plain array."
            )
        chunks = (self.data.chunks[0], *((size,) for size in values.shape[1:]))
        if isinstance(values, da.Array):
            return values.rechunk(chunks)
        return da.from_array(values, chunks=chunks, name=False)

    def map(
        self,
        function: Callable[..., np.ndarray],
        *aligned: da.Array,
        name: str,
        width: int | None,
        dtype: Any = np.float64,
        offset: bool = False,
    ) -> da.Array:
        """Lazy `function(block, *aligned_blocks)`, of shape (n, width), or (n,) for no width.

        `name` shows on the dashboard. With `offset`, the function also gets `first_row=`.
        """
        arrays = [self.data, *aligned]
        return map_blocks(function, arrays, name=name, width=width, dtype=dtype, offset=offset)

    def map_solves(
        self, function: Callable[..., np.ndarray], *aligned: da.Array, name: str, width: int | None
    ) -> da.Array:
        """`map` with `offset`, where even a lazy result's `SolverError` names its row by label."""
        if self.lazy and self.index is not None and self.n_samples <= _MOST_LABELS_IN_GRAPH:
            labels = self.align(self.index.to_numpy(object), "the index")
            function = partial(_with_labels, function)
            aligned = (labels, *aligned)
        return self.map(function, *aligned, name=name, width=width, offset=True)

    def naming_rows(self) -> AbstractContextManager[None]:
        """A `SolverError` raised within calls its row by its label."""
        return _naming_rows(self.index, 0)

    def reduce(
        self,
        function: Callable[..., Any],
        *aligned: da.Array,
        name: str,
        combine: Callable[[Any, Any], Any] = add_parts,
        offset: bool = False,
        compute: bool = True,
    ) -> Any:
        """Combine `function(block, *aligned_blocks)` over all chunks, in chunk order.

        The result is a `Delayed` unless `compute` is true.
        """
        total = reduce_blocks(function, combine, [self.data, *aligned], name=name, offset=offset)
        return self.compute(total)[0] if compute else total

    def take(self, rows: np.ndarray, *aligned: da.Array) -> tuple[np.ndarray, ...]:
        """Gather the given rows, in ascending order, of the data and of each aligned array."""
        pick = partial(_pick_rows, np.sort(rows))
        parts = self.reduce(pick, *aligned, name="take-rows", offset=True)
        return tuple(np.concatenate(pieces) for pieces in parts)

    def compute(self, *graphs: Any) -> tuple[Any, ...]:
        """Compute on the user's scheduler; one in-memory chunk isn't worth the round trip."""
        with self.naming_rows():
            if not self.lazy and (self.data.numblocks[0] == 1 or is_in_task()):
                return dask.compute(*graphs, scheduler="synchronous")
            return dask.compute(*graphs)

    def wrap(self, values: Any, layout: Layout | None = None, name: str | None = None) -> Any:
        """Results, (n,) or (n, layout.size), in the input's type; lazy if the input was."""
        if not self.lazy and dask.is_dask_collection(values):
            (values,) = self.compute(values)
        if self.kind == "xarray":
            return self.label(values, layout, name)
        if self.kind == "array":
            return values if layout is None else layout.unstack(values.reshape(self.n_samples, -1))
        if layout is None:
            result = pd.Series(values, index=self.index, name=name)
        else:
            result = pd.DataFrame(values, self.index, layout.labels if layout.coords else None)
        return result if self.library is None else from_pandas(result, self.library)

    def wrap_predictions(
        self, values: Any, layout: Layout | None = None, name: str | None = None
    ) -> Any:
        """`wrap`, but an array for a data frame: scikit-learn's tools index it by position."""
        plain = replace(self, kind="array") if self.kind == "pandas" else self
        return plain.wrap(values, layout, name)

    def wrap_points(self, values: Any, layout: Layout, name: str | None = None) -> Any:
        """`wrap` for results that are in the data's own units."""
        points = self.wrap(values, layout, name)
        return points.assign_attrs(layout.attrs) if self.kind == "xarray" else points

    def label(
        self, values: Any, layout: Layout | None = None, name: str | None = None
    ) -> xr.DataArray:
        """Results as a DataArray, whatever the input's type. Computes nothing."""
        layout = layout or Layout((), ())
        coords = {**self.row_coords, **layout.xarray_coords}
        if self.index is not None and not isinstance(self.index, pd.MultiIndex):
            coords[self.sample_dim] = self.index.rename(self.sample_dim)
        array = xr.DataArray(
            layout.unstack(values.reshape(self.n_samples, layout.size)),
            dims=(self.sample_dim, *layout.dims),
            coords=coords,
        )
        array.name = name  # xarray would take the Dask key
        if isinstance(self.index, pd.MultiIndex):
            return array.assign_coords(
                xr.Coordinates.from_pandas_multiindex(self.index, self.sample_dim)
            )
        return array


def as_samples(
    X: Any,
    *,
    sample_dim: str | None = None,
    name: str = "X",
    allow_nan: bool = False,
    like: tuple[Layout, str] | None = None,
    find_empty_cells: bool = False,
) -> Samples:
    """Stack any input to (sample, feature). Computes nothing on Dask-backed input, unless asked.

    A NaN or an infinity raises `InputError` with its row: at once for dense input in memory, and
    when its chunk is computed otherwise.

    Parameters
    ----------
    like : (Layout, str), optional
        The features that X must have, and whose they are.
    find_empty_cells : bool
        Leave out the cells of a field that are missing in every sample.
    """
    if isinstance(X, Samples):
        if like:
            expected, owner = like
            expected.require_same(X.layout, owner, name)
        return X
    values, layout, labelled = _unlabel(X, sample_dim, name)
    lazy = isinstance(values, da.Array)
    sparse = scipy.sparse.issparse(values)
    if not (lazy or sparse):
        values = as_floats(values, name)
    require_table(values.shape, name)
    require_real(values.dtype, name)
    layout = layout or Layout.unlabelled(values.shape[1:])
    rows: Any
    if sparse:
        chunks = sparse_chunks(values)
        rows = dense_chunks(chunks)
    else:
        rows = _stacked(values) if lazy else values.reshape(len(values), layout.size)
    if like:
        expected, owner = like
        layout = expected.applied_to(layout)
        expected.require_same(layout, owner, name)
    elif find_empty_cells and layout.dims not in (("feature",), ("component",)):
        layout = layout.keeping(occupied_columns(rows))
    check = partial(checked_rows, name=name, layout=layout, allow_nan=allow_nan)
    given = None
    if lazy or sparse:
        check = partial(check, layout=layout.for_tasks())
        data = map_blocks(check, [rows], name="check", width=layout.size, offset=True)
        if layout.present is None:
            given = data.name, chunks if sparse else rows, check
    else:
        rows = check(rows, first_row=0)
        data = da.from_array(rows, chunks=(default_chunk_rows(*rows.shape), -1), name=False)
    return Samples(data, layout, lazy=lazy, given=given, **labelled)


def _unlabel(
    X: Any, sample_dim: str | None, name: str
) -> tuple[Any, Layout | None, dict[str, Any]]:
    """The bare values, the labels of their features, and those of their rows."""
    if isinstance(X, xr.Dataset):
        raise InputError(f"{name} is a Dataset: pass one of its variables, {list(X.data_vars)}.")
    if is_anndata(X):
        values = matrix_of(X, name)
        kind = "xarray" if isinstance(values, da.Array) else "pandas"
        return values, Layout.along("feature", X.var_names), {"kind": kind, "index": X.obs_names}
    X, library = as_pandas(X, name)
    if isinstance(X, pd.DataFrame):
        unnamed = isinstance(X.columns, pd.RangeIndex)
        layout = None if unnamed else Layout.along("feature", X.columns)
        index = X.index if library is None else None
        return X, layout, {"kind": "pandas", "index": index, "library": library}
    if not isinstance(X, xr.DataArray) or X.ndim < 2:
        return X, None, {}
    dim = str(X.dims[0]) if sample_dim is None else sample_dim
    if dim not in X.dims:
        raise InputError(f"{name} has no dimension {dim!r}; it has {X.dims}.")
    row_coords = {
        key: coord.variable
        for key, coord in X.coords.items()
        if coord.dims == (dim,) and key not in X.indexes
    }
    index = X.indexes.get(dim)
    labelled = {"kind": "xarray", "sample_dim": dim, "index": index, "row_coords": row_coords}
    return X.transpose(dim, ...).data, Layout.of(X, dim), labelled


def _stacked(array: Any) -> da.Array:
    """Whole rows in each chunk, and no chunk without rows."""
    rows = tuple(size for size in array.chunks[0] if size)
    array = array.rechunk((rows, *((size,) for size in array.shape[1:])))
    return array.reshape(array.shape[0], -1) if array.ndim > 2 else array


@contextmanager
def _naming_rows(labels: pd.Index | np.ndarray | None, first_row: int) -> Iterator[None]:
    try:
        yield
    except SolverError as error:
        # A lazy input's own solves may fail too, at a row that isn't among these.
        if labels is None or error.row is None or not 0 <= error.row - first_row < len(labels):
            raise
        label = labels[error.row - first_row]
        words = repr(str(label)) if isinstance(label, str) else str(label)
        raise error.naming(f"row {words}") from None


def _with_labels(
    function: Callable[..., np.ndarray],
    rows: np.ndarray,
    labels: np.ndarray,
    *aligned: np.ndarray,
    first_row: int,
) -> np.ndarray:
    with _naming_rows(labels, first_row):
        return function(rows, *aligned, first_row=first_row)


def _pick_rows(rows: np.ndarray, *blocks: np.ndarray, first_row: int) -> tuple[list[Any], ...]:
    start, stop = np.searchsorted(rows, [first_row, first_row + len(blocks[0])])
    return tuple([block[rows[start:stop] - first_row]] for block in blocks)
