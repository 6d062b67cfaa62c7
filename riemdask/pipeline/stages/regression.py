"""The errors of a model's predictions, and of those from fewer components."""

from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from riemdask.chunked import Samples, as_samples
from riemdask.chunked.moments import Moments
from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.stages.baseline import scores_by_method
from riemdask.pipeline.stages.mapping import Mapped, Outcome, held_out_parts
from riemdask.pipeline.stages.runner import Stage, Stages
from riemdask.statistics.sums import joint_moments, reduce_rows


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
        rmse = [
            _rmse_by_dimension(found, parts, regressor.alpha) for found in scores_by_method(outcome)
        ]
        return {"targets": targets, "rmse": np.array(rmse).tolist()}

    return stages.run("evaluation", outcome.fingerprints, held_out_parts(config, parts), build)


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
    train = reduce_rows(sides[0][0], joint_moments, name="covariance", targets=sides[0][1])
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


def _nested_errors(
    mean: np.ndarray, slopes: np.ndarray, scores: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    residuals = targets - mean[len(slopes) :]
    squared = np.empty_like(slopes)
    for at, slope in enumerate(slopes):
        residuals = residuals - np.outer(scores[:, at] - mean[at], slope)
        squared[at] = (residuals**2).sum(axis=0)
    return squared
