"""`explore`: from users' containers to an interactive map."""

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import dask.array as da
import numpy as np
import pandas as pd
import scipy.sparse
import xarray as xr

from riemdask.arguments import require_count
from riemdask.chunked import Layout, as_samples
from riemdask.chunked.containers import as_pandas, is_anndata, unmasked
from riemdask.errors import InputError
from riemdask.plot._drawing import is_image, locate, name_of
from riemdask.plot.explorer.exhibit import MOST_COLUMNS, OwnColumns, gather
from riemdask.plot.explorer.findings import MOST_ROWS, Findings, Forecast
from riemdask.plot.explorer.variables import Variable, spelled

if TYPE_CHECKING:
    from bokeh.models import Column

_MOST_LEVELS = 100
_ROWS_TRIED = 1_000
# A column of such a name has that role, unless another is given.
_USUAL_NAMES = {
    "id": (),
    "labels": ("label",),
    "predictions": ("prediction", "predicted", "predicted_class"),
    "probabilities": (),
    "clusters": ("cluster",),
}
_SHOWN_AS = {"predictions": "prediction", "probabilities": "probability", "clusters": "cluster"}


def explore(
    places: Any,
    table: Any = None,
    *,
    labels: Any = None,
    predictions: Any = None,
    probabilities: Any = None,
    clusters: Any = None,
    images: Any = None,
    id: Any = None,
    color: Any = None,
    max_rows: int = MOST_ROWS,
    random_state: int = 0,
) -> "Column":
    """An interactive map: hover over a row, colour by a column, find rows, and download them.

    It needs no server. Whatever it is shown or saved in holds the drawn rows of `table`.

    Parameters
    ----------
    places : array-like, shape (n, k)
        The first two columns are drawn. A row with a NaN isn't.
    table : DataFrame or array-like, shape (n, ...), optional
        The rows as people know them: numbers, words, dates and gaps; or images. Up to 200
        columns are kept, as far as they fit in 10 MB.
    labels, predictions : array-like of shape (n,) or str, optional
        Classes or numbers, or the name of their column. With both, mistakes or errors are
        shown. The defaults are any columns called "label" and "prediction".
    probabilities : array-like of shape (n,) or (n, classes) or str, optional
        Of the predicted class; or of every class, of which the largest is shown.
    clusters : array-like of shape (n,) or str, optional
        −1 is no cluster. The default is any column called "cluster".
    images : array-like, shape (n, height, width) or (n, height, width, 3), optional
        Shown beside the table's columns.
    id : array-like of shape (n,) or str, optional
        The rows' identifiers. The default is the index; or, if that is unnamed whole numbers,
        a column with a name such as "id" or "subject_id".
    color : str, optional
        The column that colours the rows at first, such as one of the table's, or "mistake".
    max_rows : int
        Past this, a sample is drawn that keeps rare classes, small clusters and mistakes. Only
        those rows of a lazy table are gathered.
    random_state : int
        The sample's seed.

    Returns
    -------
    bokeh.models.Column
        For `bokeh.io.show`; or for `bokeh.io.save`, with `resources="inline"` to work offline.

    Raises
    ------
    InputError
        If the arguments differ in their number of rows, or in their rows' labels.

    Examples
    --------
    >>> import riemdask as rd
    >>> from bokeh.io import save
    >>> from sklearn.datasets import load_wine
    >>> wines = load_wine(as_frame=True).frame
    >>> layout = rd.plot.explore(wines[["alcohol", "hue"]], wines, labels="target")
    >>> _ = save(layout, "wines.html", resources="inline", title="Wines")
    """
    from riemdask.plot.explorer.widgets import layout_of

    require_count("max_rows", max_rows)
    require_count("random_state", random_state, 0)
    points, axes, index = _read_places(places)
    given = _Given(len(points), index, table)
    names = given.vector("id", given.likely_identifier() if id is None else id)
    findings = Findings(
        given.outcomes(labels, predictions, probabilities),
        _values(given.vector("clusters", clusters)),
        levels=[*given.levels()] if len(points) > max_rows else (),
        names=given.own_names,
    )
    pictures = given.images if images is None else _as_images(given.aligned(images, "images"))
    colour = None if color is None else spelled(pd.Index([color]))[0]
    columns = given.columns(colour)
    index = given.index if names is None else pd.Index(names)
    index = pd.RangeIndex(len(points)) if index is None else index
    return layout_of(
        gather(points, axes, index, findings, columns, pictures, colour, max_rows, random_state)
    )


class _Given:
    """The table, and the other arguments that have an entry for each of its rows."""

    def __init__(self, n_rows: int, index: pd.Index | None, table: Any) -> None:
        self.index = index
        self.images: Any = None
        self.own_names: dict[str, str] = {}
        self._n_rows = n_rows
        self._frame = pd.DataFrame(index=range(n_rows))
        self._array: Any = None
        self._used: set[int] = set()
        if is_anndata(table):
            table = table.obs
        if isinstance(table, dict):
            table = pd.DataFrame(table)
        if table is not None:
            self._take(table)
        self._names = spelled(self._frame.columns)

    def _take(self, table: Any) -> None:
        values = self.aligned(table, "table")
        shape = getattr(table, "attrs", {}).get("image_shape") or values.shape[1:]
        if isinstance(values, pd.Series | pd.DataFrame):
            self._frame = pd.DataFrame(values)
        elif is_image(tuple(shape)) and values.dtype.kind in "biuf":
            self.images = values.reshape(self._n_rows, *shape)
        else:
            self._array = values if values.ndim == 2 else values.reshape(self._n_rows, -1)
            self._layout = Layout.unlabelled(self._array.shape[1:])
            if isinstance(table, xr.DataArray) and table.ndim == 2:
                self._layout = Layout.of(table, table.dims[0])

    def aligned(self, values: Any, name: str) -> Any:
        """A pandas object or a bare array, once it is known to have the same rows."""
        if isinstance(values, xr.Dataset):
            raise InputError(f"{name} is a Dataset: pass a variable, or its .to_dataframe().")
        values, library = as_pandas(values, name)
        index = None
        if isinstance(values, xr.DataArray):
            index = values.indexes.get(next(iter(values.dims), None))
            values = values.data
        if isinstance(values, pd.Series | pd.DataFrame):
            index = values.index if library is None else None
        elif scipy.sparse.issparse(values):
            values = as_samples(values, name=name, allow_nan=True).data
        else:
            values = unmasked(values)
        if values.shape and math.isnan(values.shape[0]):
            raise InputError(f"{name} has chunks of unknown size: call .compute_chunk_sizes().")
        if values.shape[:1] != (self._n_rows,):
            raise InputError(
                f"{name} has shape {values.shape}, but places has {self._n_rows:,} rows."
            )
        if index is not None and self.index is not None and not index.equals(self.index):
            raise InputError(
                f"The rows of {name} are labelled differently from those of the other arguments. "
                "Put them in the same order, or pass a plain array."
            )
        self.index = self.index if index is None else index
        return values

    def vector(self, role: str, values: Any) -> pd.Series | None:
        """In memory. A column that has a role isn't shown a second time."""
        if values is None:
            usual = (name for name in self._names if name.lower() in _USUAL_NAMES[role])
            if (values := next(usual, None)) is None:
                return None
        if isinstance(values, str):
            if values not in self._names:
                raise InputError(f"{role} is {values!r}, but the table has no such column.")
            self._used.add(at := self._names.index(values))
            if role in _SHOWN_AS:
                self.own_names[_SHOWN_AS[role]] = values
            return self._frame.iloc[:, at]
        name = name_of(values)
        values = self.aligned(values, role)
        if role == "probabilities" and values.ndim == 2:
            values = values.max(axis=1)
        if values.shape[1:] not in ((), (1,)):
            raise InputError(f"{role} must have one value a row, not shape {values.shape}.")
        if not isinstance(values, pd.Series):
            values = pd.Series(np.asarray(values).ravel())
        if name in self._names and self._frame.iloc[:, self._names.index(name)].equals(values):
            return self.vector(role, name)
        return values.rename(name or None)

    def likely_identifier(self) -> str | None:
        """A column with a name such as PassengerId, unless the index says more than a position."""
        # The readers are slow to import.
        from riemdask.storage.readers.choice import looks_like_identifier

        index = self._frame.index
        if index.name is not None or index.dtype.kind not in "iu":
            return None
        return next(filter(looks_like_identifier, self._names), None)

    def outcomes(self, labels: Any, predictions: Any, probabilities: Any) -> list[Forecast]:
        given = self.vector("labels", labels)
        predicted = self.vector("predictions", predictions)
        probability = self.vector("probabilities", probabilities)
        both = [each for each in (given, predicted) if each is not None]
        if not both and probability is None:
            return []
        are_numbers = all(each.dtype.kind in "iuf" for each in both)
        is_class = not (are_numbers and any(map(_is_quantity, both)))
        convert = _values if is_class else _floats
        name = name_of(given) or "label"
        return [Forecast(name, convert(given), convert(predicted), is_class, _floats(probability))]

    def levels(self) -> Iterator[np.ndarray]:
        """The table's columns of few values, any of which may be classes."""
        for at in self._free()[:MOST_COLUMNS]:
            column = self._frame.iloc[:, at]
            try:
                if column.iloc[:_ROWS_TRIED].nunique() > _MOST_LEVELS:
                    continue
                codes, distinct = pd.factorize(column)
            except (TypeError, NotImplementedError):  # such as lists
                continue
            if 1 < len(distinct) <= _MOST_LEVELS:
                yield codes.astype(np.int8)

    def columns(self, colour: str | None) -> OwnColumns:
        if self._array is not None:
            names = spelled(pd.Index(self._layout.labels))
            chosen = _first([*range(len(names))], names, colour)
            return OwnColumns.of_array(self._array, [names[at] for at in chosen], chosen)

        def read(rows: np.ndarray) -> Iterator[Variable]:
            for at in _first(self._free(), self._names, colour):
                yield Variable.of(self._names[at], self._frame.iloc[:, at].iloc[rows])

        return OwnColumns(len(self._free()), read)

    def _free(self) -> list[int]:
        return [at for at in range(len(self._names)) if at not in self._used]


def _read_places(places: Any) -> tuple[np.ndarray, list[str], pd.Index | None]:
    places, library = as_pandas(places, "places")
    if isinstance(places, pd.Series):
        places = places.to_frame()
    elif isinstance(places, xr.DataArray) and places.ndim == 1:
        places = places.expand_dims("axis", 1)
    elif np.ndim(places) == 1:
        places = unmasked(places).reshape(-1, 1)
    samples = as_samples(places, name="places", allow_nan=True)
    if len(samples.layout.dims) > 1:
        raise InputError(f"places must have shape (n, 2), not {np.shape(places)}.")
    at, axes = locate(samples.layout, range(min(samples.n_features, 2)), "axis")
    (points,) = samples.compute(samples.data[:, at])
    return points, axes, samples.index if library is None else None


def _first(columns: list[int], names: list[str], colour: str | None) -> list[int]:
    """As many as a page holds, and among them the one to colour by."""
    late = [at for at in columns[MOST_COLUMNS:] if names[at] == colour][:1]
    return [*late, *columns][:MOST_COLUMNS]


def _as_images(values: Any) -> Any:
    if not is_image(values.shape[1:]):
        raise InputError(
            f"images must have shape (n, height, width) or (n, height, width, 3), "
            f"not {values.shape}."
        )
    return values if isinstance(values, da.Array) else np.asarray(values)


def _is_quantity(values: pd.Series) -> bool:
    return bool((values.dropna() % 1 != 0).any()) or values.nunique() > _MOST_LEVELS


def _values(values: pd.Series | None) -> np.ndarray | None:
    return None if values is None else values.to_numpy(object, na_value=None)


def _floats(values: pd.Series | None) -> np.ndarray | None:
    return None if values is None else values.to_numpy(float, na_value=np.nan)
