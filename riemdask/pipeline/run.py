"""One run: read, prepare, learn, do each analysis, and publish."""

import glob
import logging
import sys
import time
from collections.abc import Collection
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline

from riemdask.errors import InputError
from riemdask.geometry import Metric
from riemdask.learning import TableEncoder
from riemdask.models import content_hash
from riemdask.pipeline.analyses import Analysis, all_analyses, reserved_files
from riemdask.pipeline.cluster.compute import Compute
from riemdask.pipeline.embedding import (
    features_stage,
    logs_stage,
    mean_stage,
    require_few_unsolved,
)
from riemdask.pipeline.encoded import encoder_stage, left_out_notes
from riemdask.pipeline.exits import describe_failure
from riemdask.pipeline.learners.saved_kind import SavedKind
from riemdask.pipeline.map_page import MapPage
from riemdask.pipeline.plan import Plan, prepared_width, require_fit_possible, role_for_encoder
from riemdask.pipeline.prepared import Learning, Model, Preparation, Prepared, Setup
from riemdask.pipeline.publish import write_run
from riemdask.pipeline.reading import input_fingerprint, require_unchanged
from riemdask.pipeline.reuse import ModelChoice, keep_spare, rows_and_model, warm_shift
from riemdask.pipeline.rows import Rows, by_unit, rows_where
from riemdask.pipeline.sections import RunConfig
from riemdask.pipeline.sides import Parted, part_rows
from riemdask.pipeline.stages import Stage, Stages, code_version
from riemdask.statistics import TangentSpace
from riemdask.storage.checksums import digest
from riemdask.storage.location import Location
from riemdask.storage.output import runs
from riemdask.storage.output.folder import OutputFolder, Record
from riemdask.storage.output.tenancy import Tenancy, require_usable

logger = logging.getLogger(__name__)

_ROLES = {"label": "each row's class", "target": "a number to predict"}


@dataclass(frozen=True)
class Finished:
    """The summary of the run whose results stand, and whether this call published it."""

    summary: Record
    is_new: bool


@dataclass(frozen=True, eq=False)
class FitStart:
    """What a new fit starts from, besides the rows.

    Attributes
    ----------
    encoder : TableEncoder or None
        Fitted, in the `stage`.
    n_features : int
        Of the rows once they are encoded, or else as they were read.
    keys : ndarray
        By which the model will know its training rows.
    """

    encoder: TableEncoder | None
    stage: Stage | None
    n_features: int
    keys: np.ndarray


def run(config: RunConfig) -> Finished:
    """Bring the output folder up to date with the configuration and the input.

    Whatever goes wrong, the folder's earlier results stay as they are.
    """
    started = time.perf_counter()
    folder = OutputFolder(config.output.path)
    roles = [role for role in _ROLES if getattr(config.input, role)]
    require_usable(folder, _files(config, roles), reserved_files())
    _require_inputs(config)
    output = Tenancy(folder, config.output.keep)
    try:
        output.settle_in()
        finished = _work(config, output, started)
        output.tidy()
    except BaseException as error:
        state, code, message = describe_failure(error)
        output.leave(state, exit_code=code, error=message)
        raise
    output.leave("succeeded" if finished.is_new else "unchanged", exit_code=0)
    return finished


def _work(config: RunConfig, output: Tenancy, started: float) -> Finished:
    performance = output.place(runs.PERFORMANCE) if config.output.performance_report else None
    with Compute(config.cluster, performance) as compute:
        stages = Stages(output, compute)
        rows, choice = rows_and_model(config, stages)
        page = MapPage.of(config, rows, output.folder) if config.output.explore else None
        parted = part_rows(config, rows, choice, stages)
        rows = parted.rows
        if choice.saved is None:
            start = _fit_start(config, parted, choice, stages)
            encoder = start.encoder
            width = prepared_width(config, start.n_features)
        else:
            encoder = choice.saved.encoder
            width = choice.saved.first.n_features_in_
        if encoder is not None:
            rows = replace(rows, remarks=[*left_out_notes(encoder), *rows.remarks])
        analyses, estimators = _set_up(config, rows, width, choice, stages)
        written = [name for each in analyses for name in each.files(config.output.export)]
        require_usable(output.folder, [*_files(config, ()), *written])
        if choice.saved is None:
            data = _fit(config, rows, start, choice, analyses, estimators, stages)
        else:
            data = _apply(config, rows, choice, stages)
        if config.model.on_new_data != "refit":
            keep_spare(data)
        findings = {analysis: analysis.evaluate(data) for analysis in analyses}

        # All that a run is given. The stages stand for any model that was fitted earlier.
        fingerprint = digest(
            code_version(),
            config.results_settings(),
            input_fingerprint(rows),
            page and [page.name, *page.digests],
            [stage["fingerprint"] for stage in stages.done],
        )
        previous = stages.previous
        if previous and previous["fingerprint"] == fingerprint and output.is_whole(previous):
            return Finished(previous, is_new=False)
        summary = write_run(config, data, findings, choice, page, started)
        summary["fingerprint"] = fingerprint
        require_unchanged(config, rows, stages)
        compute.save_performance_report(stages.warn)
        return Finished(output.publish(summary), is_new=True)


def _fit_start(config: RunConfig, parted: Parted, choice: ModelChoice, stages: Stages) -> FitStart:
    """The encoder comes before all checks of the width, since only its fit tells the width."""
    rows = parted.rows
    plan = choice.plan
    assert plan is not None
    if plan.encoder is None:
        return FitStart(None, None, rows.train.data.sizes["feature"], parted.keys(None))
    role = role_for_encoder(config, plan, rows)
    encoder, stage = encoder_stage(stages, rows, plan.encoder, role)
    n_features = len(encoder.get_feature_names_out())
    return FitStart(encoder, stage, n_features, parted.keys(encoder.kinds_))


def _set_up(
    config: RunConfig, rows: Rows, width: int, choice: ModelChoice, stages: Stages
) -> tuple[list[Analysis], dict[str, Any]]:
    """The analyses that this run does, all checked, and their estimators by store."""
    given = rows.train.data
    saved = choice.saved
    estimators = {} if saved is None else saved.estimators
    learns = choice.plan is not None and choice.plan.learner is not None
    setup = Setup(
        rows,
        width,
        config.solver,
        config.seed,
        estimators,
        choice.uses_labels,
        choice.mode,
        learns,
        stages.warn,
    )
    analyses = []
    for kind in all_analyses():
        settings = kind.settings_in(config)
        lacking = kind.needs and kind.needs not in given
        if (
            kind.needs
            and kind.needs not in rows.sources[0]
            and kind.name in config.model_fields_set
        ):
            raise InputError(f"[{kind.name}] needs {_ROLES[kind.needs]}: give input.{kind.needs}.")
        if kind.store and saved is not None:
            wanted = kind.store in estimators
        else:
            wanted = settings is not None and not lacking
        if wanted:
            analyses.append(analysis := kind(settings or kind.Settings()))
            if kind.store and saved is None:
                estimators[kind.store] = analysis.estimator(setup)
            analysis.check(setup)
    return analyses, estimators


def _fit(
    config: RunConfig,
    rows: Rows,
    start: FitStart,
    choice: ModelChoice,
    analyses: list[Analysis],
    unfitted: dict[str, Any],
    stages: Stages,
) -> Prepared:
    """Fit the preparation, the metric, the mean and each estimator to the training rows."""
    plan = choice.plan
    train = rows.train
    chunk_rows = config.input.chunk_rows
    assert plan is not None
    # Only now: a model that is kept merely scores rows, which may be few, or of one class.
    require_fit_possible(config, plan, rows, start.n_features)
    if not plan.is_euclidean:
        stages.compute.compile_ahead()
    preparation, prepared = _preparation(plan, rows, start, stages)
    prepare = partial(_prepare, Model(preparation, {}), rows)
    features = [features_stage(stages, part, prepare, prepared, chunk_rows) for part in rows.parts]

    known = preparation, plan.learner, choice.has_edges, unfitted
    learning = Learning(rows, features, *known, config.seed, stages)
    metric, learner, metric_id = _metric(plan, learning, start.keys, analyses)
    # Some learners bring the point at which their metric is good.
    base = getattr(learner, "base_point_", None)
    space = TangentSpace(metric, base_point=base, progress=False, **config.solver.model_dump())
    if base is not None:
        mapped = [logs_stage(stages, train, features[0], space.fit(features[0][1]["X"]), metric_id)]
    else:
        shift = None
        if config.model.on_new_data != "refit":
            shift = partial(warm_shift, choice.earlier, preparation, train, stages)
        mapped = [mean_stage(stages, train, features[0], space, metric_id, shift)]
    space = mapped[0].space
    mean = mapped[0].stage
    # Two converged means differ within the tolerance if they started apart.
    mean_id = digest(mean.fingerprint, space.mean_.tolist())
    for part, stored_rows in zip(rows.parts[1:], features[1:], strict=True):
        mapped.append(logs_stage(stages, part, stored_rows, space, mean_id))
    require_few_unsolved(mapped)

    estimators = {}
    fingerprints = []
    for analysis in analyses:
        if analysis.store:
            fit = partial(analysis.fit, train=mapped[0], learner=learner)
            fitted, stage = stages.fit(analysis.name, mean_id, unfitted[analysis.store], fit)
            # So that a clone of the saved model is refitted under its metric, not a flat one.
            if "metric" in fitted.get_params():
                fitted.metric = metric
                fitted.base_point = base
            if analysis.needs:
                fitted.seen_rows_ = start.keys
            estimators[analysis.store] = fitted
            fingerprints.append(stage.fingerprint)
    facts = {
        "metric": plan.kind.describe(space.metric_, learner),
        "mean": mean.facts.get("mean"),
    }
    model = Model(preparation, estimators, rows.field)
    return Prepared(
        rows, model, mapped, digest(fingerprints), True, facts, config.seed, stages, learner
    )


def _preparation(
    plan: Plan, rows: Rows, start: FitStart, stages: Stages
) -> tuple[Preparation, str]:
    """The fitted steps, and their fingerprint."""
    X = rows.train.data["X"]
    fitted: Preparation = []
    after = rows.train.fingerprint
    if start.encoder is not None and start.stage is not None:
        X = start.encoder.transform(rows.coded(X))
        fitted = [start.encoder]
        after = start.stage.fingerprint
    if rest := plan.preparation[len(fitted) :]:
        steps, stage = stages.fit("prepare", after, make_pipeline(*rest), methodcaller("fit", X))
        return [*fitted, *steps], stage.fingerprint
    return fitted, after if fitted else "as they are"


def _prepare(model: Model, rows: Rows, X: Any) -> Any:
    return model.prepare(rows.coded(X)).astype(float, copy=False)


def _metric(
    plan: Plan, learning: Learning, keys: np.ndarray, analyses: list[Analysis]
) -> tuple[Metric | None, Any, str]:
    """The metric, which is None if it is Euclidean; its fitted learner; and its fingerprint."""
    if plan.given is not None:
        return plan.given.metric, plan.given.learner, plan.metric_fingerprint
    if plan.learner is None:
        return None, None, plan.metric_fingerprint
    stored, data = learning.features[0]
    train = learning.rows.train
    units = train.units
    if plan.learns_from and plan.needs_labelled_rows:
        labelled = train.labelled(plan.learns_from)
        data = rows_where(data, labelled)
        units = units[labelled]
    X = by_unit(data["X"], units)
    y = None if plan.learns_from is None else data[plan.learns_from]
    learn = partial(_learn, X, y, learning, analyses)
    learner, stage = learning.stages.fit("metric", stored, plan.learner, learn)
    metric = learner.metric_
    if y is not None:
        metric = metric._having_seen(np.union1d(metric._seen_rows, keys))
    return metric, learner, stage.fingerprint


def _learn(X: Any, y: Any, learning: Learning, analyses: list[Analysis], learner: Any) -> Any:
    # Set here, and so in no fingerprint. Its steps are no tasks, which the stage's bar would count.
    if "progress" in learner.get_params():
        learner.progress = sys.stderr.isatty() and logger.isEnabledFor(logging.INFO)
    with ExitStack() as stack:
        for analysis in analyses:
            stack.enter_context(analysis.meanwhile(learning))
        return learner.fit(X, y)


def _apply(config: RunConfig, rows: Rows, choice: ModelChoice, stages: Stages) -> Prepared:
    """Take all rows through a model that was fitted earlier."""
    model = choice.saved
    assert model is not None
    first = model.first
    chunk_rows = config.input.chunk_rows
    solver: dict[str, Any] = {"tol": first.tol, "search": first.search}
    solver |= config.solver.model_dump(include=set(solver), exclude_unset=True)
    solver["on_failure"] = config.solver.on_failure
    for estimator in model.estimators.values():
        estimator.on_failure = config.solver.on_failure
    fingerprint = content_hash([model.preparation, model.estimators, model.field])
    prepare = partial(_prepare, model, rows)
    mapped = []
    for part in rows.parts:
        features = features_stage(stages, part, prepare, fingerprint, chunk_rows)
        space = TangentSpace(first.metric_, base_point=first.mean_, **solver)
        mapped.append(logs_stage(stages, part, features, space.fit(features[1]["X"]), fingerprint))
    require_few_unsolved(mapped)
    facts = {"metric": choice.metric or SavedKind.describe(first.metric_, None), "mean": None}
    return Prepared(rows, model, mapped, fingerprint, False, facts, config.seed, stages)


def _files(config: RunConfig, roles: Collection[object]) -> list[str]:
    """The optional files that a run writes, if its input has these roles."""
    names = [runs.PERFORMANCE] if config.output.performance_report else []
    for kind in all_analyses():
        if kind.settings_in(config) is not None and kind.needs in (None, *roles):
            names += kind.files(config.output.export)
    return names


def _require_inputs(config: RunConfig) -> None:
    """A mistyped path shouldn't leave an output folder behind."""
    for path in (*config.source_paths, config.model.path, config.metric_path):
        if path and not glob.has_magic(path) and not Location.of(path).exists():
            raise InputError(f"{path} does not exist.")
