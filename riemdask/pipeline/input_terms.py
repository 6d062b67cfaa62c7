"""What the components mean in the input's own units: walks, patterns and shares of its variance."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from riemdask.chunked import Layout, Samples, as_samples
from riemdask.chunked.moments import ColumnMoments
from riemdask.chunked.tiled import reduce_sparse_or_dense
from riemdask.learning import TableEncoder, Whitener
from riemdask.pipeline.columns import names_given_to
from riemdask.pipeline.prepared import Prepared, image_dims
from riemdask.statistics import PGA

_GEODESICS = 4
_STEPS = np.linspace(-2, 2, 7)


def geodesics_in_units(data: Prepared, pga: PGA) -> xr.DataArray:
    """Points along the first principal geodesics."""
    count = min(_GEODESICS, pga.n_components_)
    deviations = np.diag(np.sqrt(pga.explained_variance_))[:count]
    scores = (deviations[:, None, :] * _STEPS[:, None]).reshape(-1, pga.n_components_)
    points = data.model.restore(pga.inverse_transform(scores).reshape(len(scores), -1))
    coords = {"geodesic_component": pga.get_feature_names_out()[:count], "step": _STEPS}
    return _like_a_sample(data, points.reshape(count, len(_STEPS), -1), coords)


def regress_input(data: Prepared, pga: PGA) -> xr.Dataset:
    """The input's range, and its regression on each score, from one pass over the training rows.

    The scores are uncorrelated, so the shares of the variance that they explain add up.
    """
    train = data.solved[0]
    encoder = data.model.encoder
    rows = as_samples(train.part.data["X"], allow_nan=encoder is not None)
    counts: Any = rows.n_samples
    if encoder is not None:
        rows, counts = _with_means_in_gaps(rows, _are_quantities(encoder))
    scores = rows.align(pga.transform(train.tangents).data, "scores")
    origin = data.model.restore(pga.mean_[None])[0]
    if encoder is not None:
        origin = np.where(_are_quantities(encoder), np.nan_to_num(origin), 0.0)
    sums = reduce_sparse_or_dense(rows, partial(_Sums.of, origin), scores, name="patterns")
    n = rows.n_samples
    spread = np.sqrt(sums.scores.scatter)
    together = sums.cross - n * np.outer(sums.scores.mean, sums.inputs.mean - origin)
    patterns = together / np.where(pga.explained_variance_ * spread > 0, spread, np.inf)[:, None]
    # Words, and columns without a value, have no pattern and no range.
    unknown = np.where(counts > 0, 0.0, np.nan)
    patterns += unknown
    components = {"component": pga.get_feature_names_out()}
    found = xr.Dataset(
        {"patterns": _like_a_sample(data, patterns / np.sqrt(max(n - 1, 1)), components)}
    )
    whiteners = [step for step in data.model.preparation if isinstance(step, Whitener)]
    # Columns that were standardised share no unit in which to add their variances.
    if encoder is None and not any(step.standardize for step in whiteners):
        weights = _weights(whiteners)
        total = np.sum(weights * sums.inputs.scatter) or 1.0
        found["input_variance_ratio"] = ("component", np.sum(weights * patterns**2, axis=1) / total)
    if "input_feature" in found.dims:
        deviation = np.sqrt(sums.inputs.scatter / np.maximum(counts, 1))
        for name, values in (("std", deviation), ("min", sums.low), ("max", sums.high)):
            found[f"input_{name}"] = ("input_feature", values + unknown)
    else:
        found["input_min"] = sums.low.min()
        found["input_max"] = sums.high.max()
    if data.field is not None:
        found.coords["present"] = data.field.as_grid()
    return found


@dataclass(frozen=True, eq=False)
class _Sums:
    inputs: ColumnMoments
    scores: ColumnMoments
    cross: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, origin: np.ndarray, rows: Any, scores: np.ndarray) -> "_Sums":
        moments = ColumnMoments.of(rows), ColumnMoments.of(scores)
        if isinstance(rows, np.ndarray):
            return cls(*moments, scores.T @ (rows - origin), rows.min(axis=0), rows.max(axis=0))
        rows = rows.astype(float).tocsc()
        cross = scores.T @ rows - np.outer(scores.sum(axis=0), origin)
        far = np.flatnonzero(moments[0].is_far_from_zero)
        cross[:, far] = scores.T @ (rows[:, far].toarray() - origin[far])
        ends = (end.toarray().ravel() for end in (rows.min(axis=0), rows.max(axis=0)))
        return cls(*moments, cross, *ends)

    def __add__(self, other: "_Sums") -> "_Sums":
        sums = self.inputs + other.inputs, self.scores + other.scores, self.cross + other.cross
        return _Sums(*sums, np.minimum(self.low, other.low), np.maximum(self.high, other.high))


def _are_quantities(encoder: TableEncoder) -> np.ndarray:
    return np.array(
        [encoder.kinds_.get(name, "words") != "words" for name in names_given_to(encoder)]
    )


def _with_means_in_gaps(rows: Samples, wanted: np.ndarray) -> tuple[Samples, np.ndarray]:
    """With zeros in the columns that aren't `wanted`; and each column's count of values."""
    totals, counts = rows.reduce(partial(_totals, wanted), name="means")
    fill = partial(_fill, wanted, totals / np.maximum(counts, 1))
    return rows.with_data(rows.map(fill, name="fill-gaps", width=rows.n_features)), counts


def _totals(wanted: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    present = wanted & ~np.isnan(rows)
    return rows.sum(axis=0, where=present), present.sum(axis=0)


def _fill(wanted: np.ndarray, means: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return np.where(wanted & ~np.isnan(rows), rows, means)


def _weights(whiteners: list[Whitener]) -> Any:
    weighted = whiteners and whiteners[0].feature_weights is not None
    return whiteners[0].scale_ ** -2.0 if weighted else 1.0


def _like_a_sample(data: Prepared, values: np.ndarray, coords: dict[str, Any]) -> xr.DataArray:
    """Values (*coords, D) in the shape and with the labels of the input."""
    if data.field is not None:
        layout = data.field
    elif shape := data.image_shape:
        layout = Layout(tuple(image_dims(shape)), shape)
    else:
        layout = Layout.along("input_feature", data.model.input_layout.labels)
    dims = [*coords, *layout.dims]
    return xr.DataArray(
        layout.unstack(values), coords | layout.xarray_coords, dims, attrs=layout.attrs
    )
