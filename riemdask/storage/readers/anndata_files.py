"""Single cells in .h5ad or in AnnData's zarr, on anndata. Rows are made dense a chunk at a time."""

import warnings
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr

from riemdask.chunked.containers import dense_chunks, sparse_chunks
from riemdask.chunked.validation import as_floats
from riemdask.errors import InputError
from riemdask.storage.lazy import lazy_array
from riemdask.storage.location import Location
from riemdask.storage.options import InputOptions, option
from riemdask.storage.readers.raw_bytes import row_chunks
from riemdask.storage.readers.sources import LocalFile, reading, require_extra
from riemdask.storage.readers.variables import reading_rows
from riemdask.wording import named

GENES = "/var"


def is_anndata(root: Any) -> bool:
    return root.attrs.get("encoding-type") == "anndata" or all(
        name in root and "column-order" in root[name].attrs for name in ("obs", "var")
    )


def open_anndata(source: Location, opener: Any, options: InputOptions) -> xr.Dataset:
    """One matrix, with the columns of `obs`. `opener()` gives the root group for a while."""
    io = require_extra("anndata", "anndata", source).io
    with reading(source, KeyError, ValueError), opener() as root:
        key = _matrix(root, options.variable or "X", source)
        obs = io.read_elem(root["obs"])
        kind = root[key].attrs.get("encoding-type")
        genes = None if key.startswith("obsm") else root["raw/var" if key == "raw/X" else "var"]
        features = None if genes is None else io.read_elem(genes).index
        sparse = kind in ("csr_matrix", "csc_matrix")
        if kind == "dataframe":
            frame = io.read_elem(root[key])
            X = da.from_array(as_floats(frame, key), row_chunks(frame.shape), name=False)
            features = frame.columns
        elif kind == "csc_matrix":  # any of its rows takes reading all of it
            X = dense_chunks(sparse_chunks(io.read_elem(root[key])))
        else:
            stored = io.sparse_dataset(root[key]) if sparse else root[key]
            read = partial(_rows, source, opener, key, sparse)
            X = lazy_array(read, row_chunks(stored.shape), stored.dtype, "read-cells")
    if X.ndim != 2:
        raise InputError(f"{key} in {source} must be (cells, features), not {X.shape}.")
    # A column of obs may have any name that doesn't start with a slash.
    cells = "/obs" if "obs" in obs else "obs"
    matrix = f"/{key}"
    columns = {name: (cells, _plain(column)) for name, column in obs.items()}
    dataset = xr.Dataset(columns | {matrix: ((cells, GENES), X)}, {cells: obs.index.to_numpy()})
    if features is not None:
        dataset[GENES] = features.to_numpy()
    text = [name for name in dataset if dataset[name].dtype == object]
    dataset.encoding = {
        "samples": matrix,
        "attrs": {"one_unit": True, "sparse": sparse, "text_columns": text},
    }
    return dataset


def upgraded(local: LocalFile, source: Location) -> LocalFile:
    """A copy of a file from before anndata 0.7, which can only be read whole."""
    anndata = require_extra("anndata", "anndata", source)
    copy = LocalFile.temporary(".h5ad")
    with (
        warnings.catch_warnings(action="ignore"),
        anndata.settings.override(allow_write_nullable_strings=True),
    ):
        anndata.read_h5ad(local.path).write_h5ad(copy.path)
    return copy


def _matrix(root: Any, name: str, source: Location) -> str:
    places = [name, f"layers/{name}", f"obsm/{name}", f"{name}/X"]
    known = [key for key in ("X", "raw/X") if key in root]
    known += [f"{part}/{key}" for part in ("layers", "obsm") if part in root for key in root[part]]
    found = [key for key in places if key in known]
    if name not in found and len(found) != 1:
        raise InputError(
            f"{source} has {'several of' if found else 'no'} {name!r}. Give one of "
            f"{named(known)} as {option('variable')}."
        )
    return found[0]


def _rows(source: Location, opener: Any, key: str, sparse: bool, region: Any) -> np.ndarray:
    from anndata.io import sparse_dataset

    with reading_rows(source, key, region[0]), opener() as root:
        return sparse_dataset(root[key])[region[0]].toarray() if sparse else root[key][region]


def _plain(column: pd.Series) -> np.ndarray:
    """Categories and nullable types as numbers, with NaN, or else as text, with None."""
    cells = column.to_numpy(object, na_value=None)
    values = pd.Series(cells, dtype=object).infer_objects()
    if values.dtype == float and column.dtype.kind != "f" and values.abs().max() > 2**53:
        return column.astype("string").to_numpy(object, na_value=None)  # keys keep their digits
    return values.to_numpy() if values.dtype.kind in "biuf" else cells
