"""How good a model's predictions and scores are, beside those of Euclidean PCA."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr

from riemdask.chunked import Samples, as_samples
from riemdask.chunked.moments import Moments
from riemdask.errors import InputError
from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.stages.mapping import Mapped, Outcome
from riemdask.pipeline.stages.nearest import neighbor_errors, require_comparisons
from riemdask.pipeline.stages.rows import Rows
from riemdask.pipeline.stages.runner import Stage, Stages
from riemdask.statistics import PGA, Tangents, TangentSpace

METHODS = ("PGA", "Euclidean PCA")
_DIMENSIONS = (1, 2, 5, 10, 20, 50, 100, 200, 500)


def regression_stage(
    config: RunConfig, outcome: Outcome, stages: Stages, fitted: bool
) -> Stage | None:
    """The errors of the predictions; after a fit, also those from each number of components."""
    regressor, parts = outcome.model.regressor, outcome.mapped
    if regressor is None or "target" not in parts[0].features:
        return None

    def build(stage: Stage) -> dict[str, Any]:
        errors = [_errors(regressor.predict(part.tangents).data, part) for part in parts]
        sides = {
            "test" if held_out else "train": found
            for held_out, found in zip(held_out_parts(config, parts), errors, strict=True)
        }
        targets = [
            {"target": name, "train": None, "test": None}
            | {side: found[at] for side, found in sides.items()}
            for at, name in enumerate(outcome.model.target_names)
        ]
        if not fitted:
            return {"targets": targets}
        rmse = [_rmse_by_dimension(found, parts, regressor.alpha) for found in _scores(outcome)]
        return {"targets": targets, "rmse": np.array(rmse).tolist()}

    return stages.run("evaluation", outcome.fingerprints, held_out_parts(config, parts), build)


def held_out_parts(config: RunConfig, parts: list[Mapped]) -> list[bool]:
    """Without a [test] section, all rows count as new to a model from elsewhere."""
    all_new = config.model.path is not None and config.test is None
    return [all_new or mapped.part.held_out for mapped in parts]


def check_neighbors(config: RunConfig, rows: Rows, n_components: int) -> None:
    if config.neighbors is None:
        return
    train, test = rows.parts
    if "label" not in train.data:
        raise InputError("[neighbors] needs each row's class: give input.label.")
    if config.neighbors.n_neighbors > train.size:
        raise InputError(f"neighbors.n_neighbors is more than the {train.size} training rows.")
    if (most := max(config.neighbors.dimensions or [1])) > n_components:
        raise InputError(
            f"neighbors.dimensions goes up to {most}, but there are {n_components} principal "
            "geodesics: see pga.n_components."
        )
    require_comparisons(train.size, test.size)


def neighbors_stage(config: RunConfig, outcome: Outcome, stages: Stages) -> Stage | None:
    """The share of held-out rows whose nearest training rows are of another class."""
    section, pga = config.neighbors, outcome.model.pga
    if section is None or pga is None:
        return None
    usual = [count for count in _DIMENSIONS if count < pga.n_components_] + [pga.n_components_]
    dimensions = sorted(set(section.dimensions or usual))

    def build(stage: Stage) -> dict[str, Any]:
        labels = [part.features["label"].data for part in outcome.mapped]
        error = {
            method: neighbor_errors(scores, labels, dimensions, section.n_neighbors)
            for method, scores in zip(METHODS, _scores(outcome), strict=True)
        }
        study = {"n_neighbors": section.n_neighbors, "dimensions": dimensions, "error": error}
        return {"neighbors": study}

    return stages.run("neighbors", outcome.fingerprints, [section.n_neighbors, dimensions], build)


def as_variables(regression: Stage | None, neighbors: Stage | None) -> xr.Dataset:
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


def _scores(outcome: Outcome) -> list[list[da.Array]]:
    """For each of `METHODS`, the lazy scores of each part."""
    pga, parts = outcome.model.pga, outcome.mapped
    assert pga is not None
    flat = TangentSpace(progress=False).fit(parts[0].features["X"])
    coordinates = [Tangents(flat, flat.transform(part.features["X"])) for part in parts]
    pca = PGA(pga.n_components_).fit(coordinates[0])
    return [
        [pga.transform(part.tangents).data for part in parts],
        [pca.transform(rows).data for rows in coordinates],
    ]


def _with_targets(values: da.Array, part: Mapped) -> tuple[Samples, da.Array]:
    samples = as_samples(values.reshape(len(values), -1))
    return samples, samples.align(part.features["target"].data, "target")


def _errors(predicted: da.Array, part: Mapped) -> list[dict[str, Any]]:
    """For each target: the number of rows, RMSE, mean absolute error and R²."""
    samples, targets = _with_targets(predicted, part)
    squared, absolute, moments = samples.reduce(_residual_sums, targets, name="residuals")
    count = samples.n_samples
    return [
        {
            "n": count,
            "rmse": float(np.sqrt(squared[at] / count)),
            "mae": float(absolute[at] / count),
            "r2": float(1 - squared[at] / spread) if spread > 0 else None,
        }
        for at, spread in enumerate(np.diag(moments.scatter))
    ]


def _residual_sums(predicted: np.ndarray, targets: np.ndarray) -> tuple[Any, ...]:
    residuals = predicted - targets
    return (residuals**2).sum(axis=0), np.abs(residuals).sum(axis=0), Moments.of(targets)


def _rmse_by_dimension(scores: list[da.Array], parts: list[Mapped], alpha: float) -> np.ndarray:
    """(k, T): the error on the last part of a regression on the first 1..k scores of the first."""
    sides = [_with_targets(values, part) for values, part in zip(scores, parts, strict=True)]
    k = sides[0][0].n_features
    train = sides[0][0].reduce(_joint_moments, sides[0][1], name="covariance")
    # Training scores are uncorrelated, so each has a slope that the others don't change.
    spreads = np.diag(train.scatter)[:k]
    slopes = np.divide(
        train.scatter[:k, k:],
        (spreads + alpha)[:, None],
        where=(spreads > 1e-24 * spreads.sum())[:, None],
        out=np.zeros_like(train.scatter[:k, k:]),
    )
    samples, targets = sides[-1]
    squared = samples.reduce(partial(_nested_errors, train.mean, slopes), targets, name="residuals")
    return np.sqrt(squared / samples.n_samples)


def _joint_moments(scores: np.ndarray, targets: np.ndarray) -> Moments:
    return Moments.of(np.hstack([scores, targets]))


def _nested_errors(
    mean: np.ndarray, slopes: np.ndarray, scores: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    residuals = targets - mean[len(slopes) :]
    squared = np.empty_like(slopes)
    for at, slope in enumerate(slopes):
        residuals = residuals - np.outer(scores[:, at] - mean[at], slope)
        squared[at] = (residuals**2).sum(axis=0)
    return squared
