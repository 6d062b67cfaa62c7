"""Everything that a run found, as one labelled Dataset and as tables."""

from collections.abc import Sequence

import dask.array as da
import numpy as np
import xarray as xr

from riemdask.errors import SolverError
from riemdask.pipeline.stages.baseline import METHODS
from riemdask.pipeline.stages.mapping import Outcome
from riemdask.pipeline.stages.model import Model, restore
from riemdask.pipeline.stages.rows import Rows
from riemdask.pipeline.stages.runner import Stage, Stages
from riemdask.storage.export import export_table
from riemdask.storage.location import Location

_GEODESICS = 4
_STEPS = np.linspace(-2, 2, 7)


def row_results(outcome: Outcome, rows: Rows, held_out: list[bool]) -> xr.Dataset:
    """Lazy variables with one entry for each row, in the order of the input."""
    model, pieces = outcome.model, []
    for mapped, is_held_out in zip(outcome.mapped, held_out, strict=True):
        distance = mapped.logs["distance"].data
        piece = {
            "distance": distance,
            "error": mapped.logs["error"].data,
            "held_out": da.full_like(distance, is_held_out, dtype=bool),
        }
        if "label" in mapped.features:
            piece["label"] = mapped.features["label"].data
        if model.pga is not None:
            piece["scores"] = model.pga.transform(mapped.tangents).data
        if model.regressor is not None:
            predicted = model.regressor.predict(mapped.tangents).data
            piece["prediction"] = predicted.reshape(len(predicted), -1)
        if "target" in mapped.features:
            piece["target"] = mapped.features["target"].data
        pieces.append(piece)
    first = outcome.mapped[0].features
    size = first.chunksizes["sample"][0]
    results = xr.Dataset(attrs=_names(rows))
    for name in pieces[0]:
        values = rows.join([piece[name] for piece in pieces]).rechunk({0: size})
        dims = ("sample", "component" if name == "scores" else "output")
        results[name] = (dims[: values.ndim], values)
    if "output" in results.dims:
        results["output"] = np.array(model.target_names or first["output"].values, object)
    if model.pga is not None:
        results["component"] = model.pga.get_feature_names_out()
    identifiers = rows.identifiers()
    return results if identifiers is None else results.assign_coords(sample=identifiers.to_numpy())


def model_results(outcome: Outcome, rows: Rows, stages: Stages, fitted: bool) -> xr.Dataset:
    model = outcome.model
    final, pga = model.final, model.pga
    results = xr.Dataset({"mean": ("feature", final.mean_)}, {"feature": final.layout_.labels})
    if fitted:
        results["iteration"] = final.history_.index.to_numpy()
        for name in ("residual", "variance"):
            results[name] = ("iteration", final.history_[name].to_numpy())
    if pga is not None:
        results["components"] = (("component", "feature"), pga.components_)
        results["explained_variance"] = ("component", pga.explained_variance_)
        results["explained_variance_ratio"] = ("component", pga.explained_variance_ratio_)
        try:
            results["geodesics"] = _geodesics(model, rows)
        except SolverError as error:
            stages.warn(f"The principal geodesics could not be traced, and are left out. {error}")
    if "input_feature" in results.dims:
        results["input_std"] = ("input_feature", outcome.mapped[0].part.data["X"].data.std(axis=0))
    return results


def error_results(regression: Stage | None, neighbors: Stage | None) -> xr.Dataset:
    """The errors against dimension, as they appear in the results."""
    found = xr.Dataset()
    if regression is not None and "rmse" in regression.facts:
        rmse = np.array(regression.facts["rmse"])
        found["regression_rmse"] = (("projection", "regression_dimension", "output"), rmse)
        found["regression_dimension"] = np.arange(1, rmse.shape[1] + 1)
    if neighbors is not None:
        study = neighbors.facts["neighbors"]
        found["neighbor_error"] = (
            ("projection", "dimension"),
            [study["error"][m] for m in METHODS],
        )
        found["dimension"] = study["dimensions"]
    return found.assign_coords(projection=np.array(METHODS, object)) if found else found


def export_results(results: xr.Dataset, folder: Location, forms: Sequence[str]) -> None:
    sides = ["held_out"] if "held_out" in results and results["held_out"].any() else []
    tables = {
        "scores": ["scores", "distance", "label", *sides],
        "predictions": ["prediction", "target", *sides],
    }
    for name, variables in tables.items():
        if variables[0] in results:
            table = results[[variable for variable in variables if variable in results]]
            for form in forms:
                export_table(table, folder / f"{name}.{form}")


def _names(rows: Rows) -> dict[str, str]:
    return {key: rows.attrs[key] for key in ("id_name", "label_name") if rows.attrs.get(key)}


def _geodesics(model: Model, rows: Rows) -> xr.DataArray:
    """Points along the first principal geodesics, in the units and the shape of the input."""
    pga, layout = model.pga, model.input_layout
    assert pga is not None
    count = min(_GEODESICS, pga.n_components_)
    deviations = np.diag(np.sqrt(pga.explained_variance_))[:count]
    scores = (deviations[:, None, :] * _STEPS[:, None]).reshape(-1, pga.n_components_)
    points = restore(model.preparation, pga.inverse_transform(scores).reshape(len(scores), -1))
    coords = {"geodesic_component": pga.get_feature_names_out()[:count], "step": _STEPS}
    deskewed = [getattr(step, "image_shape_", None) for step in model.preparation]
    if shape := rows.image_shape or next(filter(None, deskewed), None):
        dims = ["row", "column", *(f"channel{at or ''}" for at in range(len(shape) - 2))]
    else:
        dims, shape = ["input_feature"], (layout.size,)
        coords["input_feature"] = layout.labels
    values = points.reshape(count, len(_STEPS), *shape)
    return xr.DataArray(values, coords, ["geodesic_component", "step", *dims])
