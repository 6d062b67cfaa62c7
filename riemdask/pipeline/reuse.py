"""Which model a run uses: a new fit, the last run's, or a saved one; and how that is read."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from sklearn.pipeline import Pipeline

from riemdask.chunked import Layout, as_samples
from riemdask.chunked.hashing import NO_KEYS
from riemdask.errors import InputError, StoreError
from riemdask.learning import Deskewer, TableEncoder, Whitener
from riemdask.models import load
from riemdask.pipeline.analyses import all_analyses
from riemdask.pipeline.columns import (
    column_names,
    date_examples_of,
    kinds_needed_by,
    kinds_of,
    names_given_to,
    with_columns,
)
from riemdask.pipeline.embedding import last_centroid
from riemdask.pipeline.learners import all_kinds
from riemdask.pipeline.plan import Plan
from riemdask.pipeline.prepared import Model, Preparation, Prepared, encoder_in
from riemdask.pipeline.reading import on_grid, read_rows, select_features
from riemdask.pipeline.recipe import changed_settings, differences, needs_the_model, plan_of, recipe
from riemdask.pipeline.rows import Part, Rows
from riemdask.pipeline.sections import RunConfig
from riemdask.pipeline.stages import Stage, Stages, code_version
from riemdask.storage.checksums import digest
from riemdask.storage.location import Location
from riemdask.storage.output.folder import OutputFolder, Record
from riemdask.storage.output.runs import (
    published,
    read_summary,
    require_newest_readable,
    run_folder,
)
from riemdask.storage.readers.choice import canonical
from riemdask.storage.readers.parts import common_units
from riemdask.wording import listed

logger = logging.getLogger(__name__)

_SPARE = "spare-model"
_RESTORE = 'Restore it, or set model.on_new_data = "refit" for one run, which gives new scores.'


@dataclass(frozen=True, eq=False)
class ModelChoice:
    """Either the `plan` of a new fit, or a `saved` model.

    Attributes
    ----------
    origin : dict
        Tells later runs what the model was fitted to, as `notes` tell the user.
    earlier : Model or None
        The model from whose mean a new fit starts.
    metric : dict or None
        What the run that fitted a kept model said of its metric.
    """

    mode: Literal["fit", "keep", "apply"]
    origin: Record
    plan: Plan | None = None
    earlier: Model | None = None
    saved: Model | None = None
    notes: Sequence[str] = ()
    metric: Record | None = None

    @property
    def metric_rows(self) -> np.ndarray | None:
        """The keys of the rows whose labels shaped an earlier metric; None if it doesn't say."""
        if self.metric is not None and all_kinds()[self.metric["kind"]].is_blind():
            return NO_KEYS
        if self.saved is not None:
            return self.saved.first.metric_._seen_rows
        if self.plan is not None and self.plan.given is not None:
            return self.plan.given.metric._seen_rows
        return NO_KEYS

    @property
    def records(self) -> list[np.ndarray | None]:
        """The same for each piece of an earlier model that has used labels, or may have."""
        estimators = self.saved.estimators.values() if self.saved else ()
        every = [self.metric_rows, *(getattr(each, "seen_rows_", NO_KEYS) for each in estimators)]
        return [keys for keys in every if keys is None or len(keys)]

    @property
    def has_edges(self) -> bool:
        """Whether a far row gets the answer at the data's edge."""
        if self.saved is not None:
            return bool(self.saved.first.has_edges)
        assert self.plan is not None
        if (given := self.plan.given) is not None:
            return given.learner is not None and given.metric._edges is not None
        # A metric that is trained through its Logs records where its rows end.
        return self.plan.kind.trains_map or self.plan.kind.follows_layout

    @property
    def uses_labels(self) -> bool:
        """Whether a label or a target shapes the metric, or may have."""
        learns = self.plan is not None and self.plan.learns_from is not None
        return learns or self.metric_rows is None or len(self.metric_rows) > 0


def rows_and_model(config: RunConfig, stages: Stages) -> tuple[Rows, ModelChoice]:
    """Together, since the encoder of an earlier model says what each column holds."""
    if config.model.path is not None:
        return _rows_for_saved_model(config, config.model.path, stages)
    try:
        rows = read_rows(config, stages)
    except InputError as refusal:
        # What can't be judged afresh may be clear to a model that is kept.
        if (encoder := _encoder_to_keep(config, stages)) is None:
            raise
        rows = read_rows(config, stages, kinds_needed_by(encoder), date_examples_of(encoder))
        if (choice := choose_model(config, rows, stages)).saved is None:
            raise refusal from None
        return rows, choice
    choice = choose_model(config, rows, stages)
    if choice.saved is not None and (encoder := choice.saved.encoder) is not None:
        found = kinds_of(rows.coded(rows.train.data["X"]))
        if not encoder.kinds_.items() <= found.items():
            # Columns that the encoder left out had their part in the draw of the held-out rows.
            unused = {name: found[name] for name in encoder.left_out_ if name in found}
            kinds = kinds_needed_by(encoder) | unused
            rows = read_rows(config, stages, kinds, date_examples_of(encoder))
    return rows, choice


def _rows_for_saved_model(config: RunConfig, path: str, stages: Stages) -> tuple[Rows, ModelChoice]:
    stores = model_stores_at(Location.of(path))
    model = load_model(stores)
    kinds = model.encoder and kinds_needed_by(model.encoder)
    rows = read_rows(config, stages, kinds, date_examples_of(model.encoder))
    if summary := read_summary(OutputFolder(stores[0].parent), ""):
        _require_same_units(summary["model"], rows)
    note = f"The model in {path} was applied."
    return rows, ModelChoice("apply", {"path": path}, saved=model, notes=[note])


def _encoder_to_keep(config: RunConfig, stages: Stages) -> TableEncoder | None:
    previous = stages.previous
    may_keep = config.prepare.encode and config.model.on_new_data == "keep"
    if not may_keep or previous is None or previous["mode"] == "apply":
        return None
    return _last_model(previous, stages).encoder


def choose_model(config: RunConfig, rows: Rows, stages: Stages) -> ModelChoice:
    """A new fit, or the last run's model."""
    plan = plan_of(config, rows)
    origin = {
        "fitted_in_run": stages.attempt.number,
        "settings": digest(recipe(config, plan), plan.metric_fingerprint),
        "data": rows.fingerprint,
        "code": code_version(),
        "units": rows.stated_units,
    }
    policy = config.model.on_new_data
    previous = stages.previous
    if policy == "keep":
        require_newest_readable(stages.folder, _RESTORE)
    if previous is None or previous["mode"] == "apply":
        return ModelChoice("fit", origin, plan)
    if all(previous["model"][key] == origin[key] for key in ("settings", "data", "code")):
        return ModelChoice("fit", previous["model"], plan)
    if policy == "keep" and (kept := _kept_model(previous, config, plan, rows, stages)):
        return kept
    earlier = _model_to_start_from(previous, plan, stages) if policy == "warm" else None
    return ModelChoice("fit", origin, plan, earlier)


def _kept_model(
    previous: Record, config: RunConfig, plan: Plan, rows: Rows, stages: Stages
) -> ModelChoice | None:
    """The last run's, unless the settings ask for another."""
    changed = changed_settings(previous, config, plan, rows)
    if needs_the_model(changed):
        saved = _last_model(previous, stages)
        changed = differences(saved, changed, plan, rows)
    if changed:
        logger.info("The model is fitted again, since these have changed: %s.", listed(changed))
        return None
    origin = previous["model"]
    _require_same_units(origin, rows)
    note = f"The model of run {origin['fitted_in_run']} was kept, and the rows only scored."
    logger.info("%s", note)
    return ModelChoice("keep", origin, saved=saved, notes=[note], metric=previous["metric"])


def _require_same_units(origin: Record, rows: Rows) -> None:
    common_units([("the model's input", origin.get("units", {})), ("The input", rows.stated_units)])


def _model_to_start_from(previous: Record, plan: Plan, stages: Stages) -> Model | None:
    if plan.kind.has_base_point:
        logger.info("There is no mean to carry over, so the metric is learned afresh.")
        return None
    try:
        return _last_model(previous, stages)
    except StoreError as error:
        stages.warn(f"The mean starts afresh. {error}")
        return None


def keep_spare(data: Prepared) -> None:
    """A copy of a model that later runs build on, and could not fit again."""

    def build(stage: Stage) -> None:
        data.model.save(lambda store: stage.folder / store)

    data.stages.run(_SPARE, [data.fingerprint], None, build, on_cluster=False)


def for_model(part: Part, model: Model, stages: Stages) -> Part:
    """The part with just the model's columns, in the model's order."""
    if model.encoder is not None:
        return _for_encoder(part, model.encoder, stages)
    data = on_grid(part.data, part.grid, model.field, "the model", "The input")
    layout = model.input_layout
    X = select_features(data["X"], layout.names, "For the model, the input")
    layout.require_same(as_samples(X).layout, "the model", "The input")
    if X.sizes["feature"] < data.sizes["feature"]:
        used = set(map(canonical, X["feature"].values))
        unused = [name for name in data["feature"].values if canonical(str(name)) not in used]
        stages.warn(f"The model doesn't use these columns: {listed(unused)}.")
    return replace(part, data=data.drop_dims("feature").assign(X=X))


def _for_encoder(part: Part, encoder: TableEncoder, stages: Stages) -> Part:
    """A column that the encoder left out may be absent."""
    X = part.data["X"]
    names = names_given_to(encoder)
    if "feature" not in X.coords:
        Layout.unlabelled((len(names),)).require_same(
            Layout.unlabelled(X.shape[1:]), "the model", "The input"
        )
        return part
    if unused := [name for name in column_names(X) if name not in set(names)]:
        stages.warn(f"The model doesn't use these columns: {listed(unused)}.")
    X = X.assign_coords(feature=column_names(X))
    select_features(X, np.array(list(encoder.kinds_), object), "For the model, the input")
    return replace(part, data=part.data.drop_dims("feature").assign(X=with_columns(X, names)))


def warm_shift(
    earlier: Model | None, preparation: Preparation, part: Part, stages: Stages
) -> np.ndarray | None:
    """From the earlier rows' centroid to their mean, in the new prepared coordinates.

    New rows move the centroid and the mean nearly alike, so this changes far less than the mean.
    """
    if earlier is None:
        return None
    if not _have_same_columns(earlier, encoder_in(preparation), part):
        logger.info("mean: the input has other columns than before, so it starts afresh")
        return None
    if (centroid := last_centroid(stages)) is None:
        logger.info("mean: the last run left no centroid to compare with, so it starts afresh")
        return None
    points = earlier.unwhiten(np.stack([centroid, earlier.first.mean_]))
    # A mean of deskewed images is upright already, and may have negative pixels.
    for step in preparation:
        if isinstance(step, Whitener):
            points = step.transform(points)
    return points[1] - points[0]


def _have_same_columns(earlier: Model, encoder: TableEncoder | None, part: Part) -> bool:
    """Two encoders' features of the same names are near enough for a start."""
    if encoder is not None and earlier.encoder is not None:
        names = encoder.get_feature_names_out()
        return np.array_equal(names, earlier.encoder.get_feature_names_out())
    if encoder is not None or earlier.encoder is not None:
        return False
    try:
        earlier.input_layout.require_same(as_samples(part.data["X"]).layout, "the earlier model")
    except InputError:
        return False
    return True


def _saved_types() -> dict[str, type]:
    """The name of each store that a model can have, with the class of its estimator."""
    return {kind.store: kind.Estimator for kind in all_analyses() if kind.store}


def load_model(stores: list[Location]) -> Model:
    """The pipelines in these stores, which share their preparation, as one model."""
    types = _saved_types()
    estimators = {}
    for store in stores:
        saved = load(store)
        *steps, final = [s for _, s in saved.steps] if isinstance(saved, Pipeline) else [saved]
        names = [name for name, kind in types.items() if isinstance(final, kind)]
        later = steps[1:] if steps and isinstance(steps[0], TableEncoder) else steps
        if not (names and all(isinstance(step, Deskewer | Whitener) for step in later)):
            held = " and a ".join(type(step).__name__ for step in (*steps, final))
            taken = " or a ".join(kind.__name__ for kind in types.values())
            raise InputError(
                f"{store} holds a {held}. model.path takes a {taken}, alone or after "
                "TableEncoder, Deskewer and Whitener in a Pipeline. For a metric, use [metric] "
                'with kind = "saved".'
            )
        estimators[names[0]] = final
    return Model.of_saved(steps, estimators)


def model_stores_at(where: Location) -> list[Location]:
    """The stores of the model at `where`: an output folder, one run's folder, or one store."""
    require_newest_readable(OutputFolder(where))
    if finished := published(OutputFolder(where)):
        return _stores_of(finished[max(finished)], where / run_folder(max(finished)))
    if summary := read_summary(OutputFolder(where), ""):
        return _stores_of(summary, where)
    if (where / "attempts").exists():
        raise InputError(f"{where} holds no finished run, and so no model.")
    return [where / name for name in _saved_types() if (where / name).exists()] or [where]


def _stores_of(summary: dict[str, Any], folder: Location) -> list[Location]:
    """Every store that a run wrote of its model, so that the loss of one is an error."""
    return [folder / name for name in _saved_types() if name in summary["files"]]


def _last_model(previous: Record, stages: Stages) -> Model:
    """The last run's, or else its spare copy."""
    number = previous["run"]
    try:
        return load_model(_stores_of(previous, stages.folder / run_folder(number)))
    except InputError as error:
        if (spare := stages.of_last_run(_SPARE)) is None:
            raise StoreError(
                f"The model of run {number} can't be read. {error} {_RESTORE}"
            ) from None
        stages.output.report(f"The model of run {number} is taken from its copy. {error}")
    return load_model(_stores_of(previous, spare.folder))
