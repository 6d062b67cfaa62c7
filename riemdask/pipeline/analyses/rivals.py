"""The baselines' models. They need no metric, so workers can fit them while it is learned."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from sklearn.base import clone, is_classifier
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from riemdask.chunked import as_samples
from riemdask.chunked.blocks import map_blocks, take_columns
from riemdask.errors import InputError, RiemdaskWarning
from riemdask.geometry import BlendedMetric
from riemdask.learning import TableEncoder, TangentLearner
from riemdask.learning.blending import IN_PYTHON
from riemdask.learning.classes import sample_classes
from riemdask.learning.tangent import require_tangent_size
from riemdask.learning.tangent.teachers import KnownTeachers, sharing_teachers
from riemdask.pipeline.analyses.table_rivals import deal_folds, fit_boosting, fit_linear
from riemdask.pipeline.cluster.background import Background
from riemdask.pipeline.columns import column_names
from riemdask.pipeline.rows import Part, by_unit
from riemdask.pipeline.stages import Stage, Stages, fingerprint_of
from riemdask.plot._drawing import class_codes, class_name
from riemdask.statistics import TangentClassifier, TangentRegressor
from riemdask.storage.output.folder import Record

PREDICTIONS = "predictions.zarr"
# The sample is held in one process's memory.
_MOST_CELLS = 10_000_000
# A fit holds about so many copies of its rows, and of their answers.
_COPIES = 6
# Boosting grows a hundred trees for each class, and for each target.
_MOST_BOOSTED_CLASSES = 100
_MOST_TARGETS = 10
_PENALTY = 0.1


class Known(NamedTuple):
    """A part's rows that have a label or a target, as read and as the `stage` has prepared them."""

    part: Part
    features: xr.Dataset
    stage: Stage


@dataclass(eq=False)
class HeadStart:
    """The fits that were begun early, by their stages' fingerprints; and the run's own teacher."""

    fits: dict[str, Background] = field(default_factory=dict)
    teachers: KnownTeachers = field(default_factory=dict)

    def beside(self, learner: Any, start: Callable[[], None]) -> AbstractContextManager[None]:
        """For the `learner`'s fit. It calls `start` as soon as no teacher needs the workers."""
        if isinstance(learner, TangentLearner):
            return sharing_teachers(self.teachers, start)
        start()
        return nullcontext()


@dataclass(eq=False)
class Rivals:
    """Those of `ours`, the run's estimator for the "label" or the "target".

    Neither it nor the run's `learner` need be fitted. For a target, `classes` is empty.
    """

    role: str
    ours: Any
    learner: Any
    classes: np.ndarray
    has_edges: bool
    encoder: TableEncoder | None
    train: Known
    test: Known
    max_samples: int
    seed: int
    stages: Stages
    ahead: HeadStart

    def start(self, method: str) -> None:
        """Begin a fit on a worker, unless its stage is stored or the worker lacks the memory."""
        name, after, settings = self._identity(method)
        fingerprint = fingerprint_of(name, after, settings)
        if self.obstacle(method) or self.stages.store.find(name, fingerprint):
            return
        width = self._rows(method, self.train).shape[1] + self._n_outputs
        n_bytes = 8 * _COPIES * self._size(method) * width
        if started := self.stages.compute.start_ahead(name, self._fit(method), n_bytes):
            self.ahead.fits[fingerprint] = started

    def predictions(self, method: str) -> Stage:
        """A rival's for the held-out rows. They outlast a change of the run's own metric."""

        def build(stage: Stage) -> Record:
            started = self.ahead.fits.pop(stage.fingerprint, None)
            fitted = started.result() if started else self._fit(method)()
            # It moves far rows to the data's edge only if the run's own model does.
            if method == "constant" and not self.has_edges:
                centers = fitted.metric_.centers
                fitted.metric_ = BlendedMetric(centers, fitted.metric_.metric_matrix(centers))
            rows = [self._rows(method, self.test)]
            predict = partial(_predict, fitted)
            predicted = map_blocks(predict, rows, name=f"predict-{method}", width=self._n_outputs)
            stage.write(xr.Dataset({"predicted": (("sample", "output"), predicted)}), PREDICTIONS)
            return {"n_sampled": len(self._chosen(method))}

        return self.stages.run(*self._identity(method), build)

    def _identity(self, method: str) -> tuple[str, list[Stage], list[Any]]:
        """The name, the parents and the settings of a rival's stage."""
        parameters = {k: v for k, v in self._model(method).get_params().items() if np.isscalar(v)}
        classes = list(map(class_name, self.classes))
        settings = [parameters, self._columns(method), classes, self.max_samples, self.seed]
        if method == "constant":
            settings.append(self.has_edges)
        return f"{self.role}-{method}", [self.train.stage, self.test.stage], settings

    def _fit(self, method: str) -> Callable[[], Any]:
        """With its rows, so that any process can call it."""
        X, y, units = self._sample(method)
        y = y[:, 0] if self.role == "label" else y
        model = self._model(method)
        kinds = list(self._columns(method).values())
        if method == "constant":
            return partial(_fit_constant, model, by_unit(X, units), y, self.ahead.teachers)
        if not kinds:
            return partial(model.fit, X, y)
        if method == "boosting":
            return partial(fit_boosting, model, kinds, X, y)
        return partial(fit_linear, model, kinds, X, y, deal_folds(units, self.seed))

    def _columns(self, method: str) -> dict[str, str]:
        """The kinds of the table's own columns, if this rival takes those, by their names."""
        takes_them = method in ("linear", "boosting")
        return self.encoder.kinds_ if self.encoder is not None and takes_them else {}

    def _rows(self, method: str, known: Known) -> da.Array:
        if not (columns := self._columns(method)):
            return known.features["X"].data
        X = known.part.data["X"]
        names = column_names(X)
        return take_columns(X.data, [names.index(name) for name in columns])

    @property
    def _n_outputs(self) -> int:
        return len(self.classes) or self.truth(self.train.features).shape[1]

    def _model(self, method: str) -> Any:
        classes = self.role == "label"
        weighing = {"class_weight": self._class_weight}
        if method == "chance":
            return DummyRegressor()
        if method == "linear":
            linear = (
                LogisticRegression(max_iter=2_000, **weighing) if classes else LinearRegression()
            )
            if self._columns(method):
                return linear if classes else Ridge()
            return make_pipeline(StandardScaler(), linear)
        if method == "boosting":
            # Stopping early would take rows away from it, and fails on a class of one row.
            boosting = {"early_stopping": False, "random_state": self.seed}
            if classes:
                # Without a penalty, the leaves of a rare class diverge.
                return HistGradientBoostingClassifier(
                    l2_regularization=_PENALTY, **boosting, **weighing
                )
            return MultiOutputRegressor(HistGradientBoostingRegressor(**boosting))
        solving = {"progress": False, "on_failure": self.ours.on_failure}
        if classes:
            return TangentClassifier(self._learner, self.ours.n_components, **solving, **weighing)
        keys = {key: getattr(self.ours, key) for key in ("alpha", "n_components", "coordinates")}
        return TangentRegressor(self._learner, **solving, **keys)

    @property
    def _class_weight(self) -> Any:
        """The run's own, so that the losses can be compared. Rivals know classes by position."""
        given = getattr(self.learner, "class_weight", None) if self.role == "label" else None
        if not isinstance(given, dict):
            return given
        return {at: given.get(name, 1) for at, name in enumerate(self.classes.tolist())}

    @property
    def _learner(self) -> TangentLearner:
        """Of one tensor, and otherwise like the run's own: taught only if that is."""
        own = self.learner
        learner = clone(own) if isinstance(own, TangentLearner) else TangentLearner(teacher=None)
        learner.set_params(n_centers=1, target="numbers", random_state=self.seed)
        if self.role == "label":
            learner.set_params(target="classes", n_components=self.ours.n_components)
        return learner.set_params(class_weight=self._class_weight, progress=False)

    def obstacle(self, method: str) -> str | None:
        if method == "boosting" and len(self.classes) > _MOST_BOOSTED_CLASSES:
            return f"It takes at most {_MOST_BOOSTED_CLASSES} classes."
        if method == "constant":
            try:
                width = self.train.features["X"].shape[1]
                require_tangent_size(self._learner, self._size(method), width, IN_PYTHON)
            except InputError:
                return "There are too many features to learn one: see prepare.n_components."
        return None

    def _size(self, method: str) -> int:
        n_rows, width = self._rows(method, self.train).shape
        return min(n_rows, self.max_samples, _MOST_CELLS // width)

    def _sample(self, method: str) -> tuple[np.ndarray, ...]:
        """The training rows, or a seeded sample that keeps every class: X, y and their units."""
        rows = as_samples(self._rows(method, self.train), allow_nan=True)
        truth = self.truth(self.train.features)
        chosen = self._chosen(method)
        units = self.train.part.units[np.sort(chosen)]
        return *rows.take(chosen, rows.align(truth, self.role)), units

    def _chosen(self, method: str) -> np.ndarray:
        size = self._size(method)
        if size == self.train.part.size:
            return np.arange(size)
        random = np.random.default_rng(self.seed)
        if self.role == "target":
            return random.choice(self.train.part.size, size, replace=False)
        codes = np.unique(self.truth(self.train.features).compute(), return_inverse=True)[1]
        return sample_classes(codes.ravel(), size, random)[0]

    def truth(self, features: xr.Dataset) -> da.Array:
        """(n, T): the first targets, or each label's position among the classes."""
        values = features[self.role].data
        if self.role == "target":
            return values[:, :_MOST_TARGETS]
        encode = partial(class_codes, classes=self.classes)
        return map_blocks(encode, [values], name="encode", width=None, dtype=np.int64)[:, None]


def _fit_constant(model: Any, X: xr.DataArray, y: np.ndarray, teachers: KnownTeachers) -> Any:
    # The run's own stages have said what there is to say about these rows.
    quiet = warnings.catch_warnings(action="ignore", category=RiemdaskWarning)
    with quiet, sharing_teachers(teachers):
        return model.fit(X, y)


def _predict(model: Any, X: np.ndarray) -> np.ndarray:
    predict = model.predict_proba if is_classifier(model) else model.predict
    return np.asarray(predict(X), float).reshape(len(X), -1)
