"""The stages that fit a model: preparation, metric, mean, PGA and regression."""

import itertools
import logging
from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline, make_pipeline

from riemdask.chunked import as_samples
from riemdask.errors import InputError, SolverError
from riemdask.models import load, save
from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.stages.mapping import (
    Mapped,
    Outcome,
    describe_logs,
    features_stage,
    logs_stage,
    open_rows,
    store_rows,
)
from riemdask.pipeline.stages.model import Model, Preparation, linear_steps, prepare, restore
from riemdask.pipeline.stages.plan import Plan
from riemdask.pipeline.stages.rows import Part, Rows
from riemdask.pipeline.stages.runner import Stage, Stages
from riemdask.pipeline.stages.summary import describe_metric
from riemdask.statistics import PGA, MeanState, TangentRegressor, TangentSpace
from riemdask.storage.fingerprints import digest

logger = logging.getLogger(__name__)

_FITTED = "fitted.zarr"


def fit_model(
    config: RunConfig, plan: Plan, rows: Rows, stages: Stages, earlier: Model | None
) -> Outcome:
    """Fit to the training rows and map all rows. The mean starts from that of `earlier`."""
    train, chunk_rows = rows.train, config.input.chunk_rows
    preparation, prepared = [], "as they are"
    if plan.preparation:
        steps = make_pipeline(*plan.preparation)
        steps, stage = _fit_stage(stages, "prepare", train.fingerprint, steps, train.data["X"])
        preparation, prepared = list(steps), stage.fingerprint
    features = [
        features_stage(stages, part, preparation, prepared, chunk_rows) for part in rows.parts
    ]
    stored, data = features[0]

    metric, learner, metric_id = plan.metric, None, plan.metric_fingerprint
    if plan.learner is not None:
        y = None if plan.learns_from is None else data[plan.learns_from]
        learner, stage = _fit_stage(stages, "metric", stored, plan.learner, data["X"], y)
        metric, metric_id = learner.metric_, stage.fingerprint

    space = TangentSpace(metric, progress=False, **config.solver.model_dump())
    if earlier is not None:
        space.init = _carried_over(earlier, preparation, train)
    mapped = [_mean_stage(stages, train, [stored, metric_id], space, data)]
    space, mean = mapped[0].space, mapped[0].stage
    # Two converged means differ within the tolerance if they started apart.
    mean_id = digest(mean.fingerprint, space.mean_.tolist())
    for part, held_out in zip(rows.parts[1:], features[1:], strict=True):
        mapped.append(logs_stage(stages, part, held_out, space, mean_id))

    shared = config.solver.model_dump(include={"tol", "search"})
    shared["coordinates"] = config.pga.coordinates
    tangents, width = mapped[0].tangents, space.n_features_in_
    pga = PGA(min(config.pga.n_components, width), **shared)
    pga, stage = _fit_stage(stages, "pga", mean_id, pga, tangents)
    fingerprints, regressor = [stage.fingerprint], None
    if "target" in data:
        target = data["target"]
        if target.sizes["output"] == 1:
            target = target.isel(output=0, drop=True).rename(target["output"].item())
        regressor = TangentRegressor(**config.regression.model_dump(), **shared)
        regressor, stage = _fit_stage(stages, "regression", mean_id, regressor, tangents, target)
        fingerprints.append(stage.fingerprint)
    # So that a clone of the saved model is refitted under its metric, not the Euclidean one.
    for final in filter(None, (pga, regressor)):
        final.metric = metric
    facts = {
        "metric": describe_metric(plan.kind, space.metric_, learner),
        "mean": mean.facts["mean"],
    }
    return Outcome(Model(preparation, pga, regressor), mapped, digest(fingerprints), facts)


def _fit_stage(
    stages: Stages, name: str, after: Stage | str, estimator: BaseEstimator, *data: Any
) -> tuple[Any, Stage]:
    def build(stage: Stage) -> None:
        save(estimator.fit(*data), stage.folder / _FITTED)

    steps = estimator if isinstance(estimator, Pipeline) else [estimator]
    settings = [(type(step).__name__, step.get_params()) for step in steps]
    stage = stages.run(name, [after], settings, build)
    # Always the stored one, so that a run that was interrupted goes on from the same bits.
    return load(stage.folder / _FITTED), stage


def _mean_stage(
    stages: Stages, part: Part, after: list[Stage | str], space: TangentSpace, data: xr.Dataset
) -> Mapped:
    """Find the mean, and keep the Logs of its last pass."""

    def build(stage: Stage) -> dict[str, Any]:
        names, kept = (f"logs-{number}.zarr" for number in itertools.count()), ""

        def keep(logs: xr.Dataset) -> xr.Dataset:
            nonlocal kept
            name = next(names)
            stored, kept = store_rows(logs, stage.folder / name), name
            for outdated in set(stage.folder.children()) - {kept}:
                (stage.folder / outdated).remove()
            return stored

        stages.compute.compile_solver(space.metric)
        resume = _checkpoint(stages, stage)
        try:
            logs = space.fit_solve(
                data["X"], keep=keep, callback=_checkpointer(stages, stage), resume=resume
            )
        except SolverError as error:
            raise part.renumbered(error) from None
        if resume is not None and resume.converged:
            stages.solves += part.size
        save(space, stage.folder / _FITTED)
        accepted = space.history_[space.history_["accepted"]]
        mean = {
            "iterations": space.n_iter_,
            "residual": float(accepted["residual"].iloc[-1]),
            "tol": space.tol,
            "variance": space.variance_,
            "converged": True,
            "warm_start": space.init is not None,
        }
        return {"mean": mean, **describe_logs(logs, kept)}

    # Not max_iter: raising it goes on from the checkpoint, and leaves a converged mean alone.
    stage = stages.run("mean", after, [space.tol, space.search], build)
    logs = open_rows(stage.folder / stage.facts["logs"])
    return Mapped(part, data, load(stage.folder / _FITTED), logs, stage)


def _checkpoint(stages: Stages, stage: Stage) -> MeanState | None:
    text = stages.store.load_checkpoint(stage.name, stage.fingerprint)
    if text is None:
        return None
    state = MeanState.from_json(text)
    stages.report_progress(stage.name, f"resuming after iteration {state.n_iter}")
    return state


def _checkpointer(stages: Stages, stage: Stage) -> Callable[[MeanState], None]:
    def save_state(state: MeanState) -> None:
        stages.attempt.require_held()
        stages.store.save_checkpoint(stage.name, stage.fingerprint, state.to_json())
        stages.solves += state.history[-1]["n_solves"]
        detail = f"iteration {state.n_iter}, residual {state.best.residual:.1e}"
        stages.report_progress(stage.name, detail)

    return save_state


def _carried_over(earlier: Model, preparation: Preparation, part: Part) -> np.ndarray | None:
    """An earlier mean in the new prepared coordinates; None if the input has other columns."""
    X = part.data["X"]
    try:
        earlier.input_layout.require_same(as_samples(X).layout, "the earlier model")
    except InputError:
        logger.info("mean: the input has other columns than before, so it starts afresh")
        return None
    point = restore(earlier.preparation, earlier.final.mean_[None])
    # A mean of deskewed images is upright already, and may have negative pixels.
    return prepare([*linear_steps(preparation)], point)[0]
