"""[baselines]: simpler models on the same rows, to tell whether the geometry paid."""

import warnings
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Annotated, Any, Literal, get_args

import dask.array as da
import numpy as np
import xarray as xr
from pydantic import Field
from sklearn.base import clone
from sklearn.dummy import DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from riemdask.chunked import as_samples
from riemdask.chunked.blocks import map_blocks
from riemdask.errors import InputError, RiemdaskWarning, Status
from riemdask.learning import TangentLearner
from riemdask.learning.blending import IN_PYTHON
from riemdask.learning.classes import sample_classes
from riemdask.learning.tangent import require_tangent_size
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.analyses.classification_analysis import (
    ClassificationAnalysis,
    classifier_of,
    held_out_scores,
    predicted_codes,
)
from riemdask.pipeline.noise import compare_losses, compare_mistakes
from riemdask.pipeline.prepared import Prepared, Setup
from riemdask.pipeline.report.chapter import Chapter, Subject
from riemdask.pipeline.report.payoff import payoff, payoff_chapter
from riemdask.pipeline.sections import OneOrMany, RunConfig, Section
from riemdask.pipeline.stages import Stage
from riemdask.plot._drawing import class_codes
from riemdask.statistics import TangentClassifier, TangentRegressor
from riemdask.storage.output.folder import Record
from riemdask.storage.output.runs import CLASSIFIER, REGRESSOR

_Method = Literal["linear", "constant", "boosting"]
_METHODS = get_args(_Method)
_PREDICTIONS = "predictions.zarr"
# The sample is held in the driver's memory.
_MOST_CELLS = 10_000_000
# Boosting grows a hundred trees for each class, and for each target.
_MOST_BOOSTED_CLASSES = 100
_MOST_TARGETS = 10
_GROUPS = 4_096
_PENALTY = 0.1


class BaselinesSection(Section):
    methods: OneOrMany[_Method] = Field(default=list(_METHODS))
    max_samples: Annotated[int, Field(ge=100)] = 100_000


class BaselinesAnalysis(Analysis):
    name, Settings, needs_held_out = "baselines", BaselinesSection, True

    @classmethod
    def settings_in(cls, config: RunConfig) -> BaselinesSection | None:
        implied = config.test and ClassificationAnalysis.settings_in(config)
        settings = super().settings_in(config) or (BaselinesSection() if implied else None)
        return settings if settings and settings.methods else None

    def check(self, setup: Setup) -> None:
        if not setup.estimators.keys() & {CLASSIFIER, REGRESSOR}:
            raise InputError("[baselines] needs input.target or [classification].")

    def evaluate(self, data: Prepared) -> list[Record] | None:
        # An earlier model's training rows are gone, and other rows would make no fair contest.
        if not data.fitted:
            return None
        found = []
        for role, store in (("label", CLASSIFIER), ("target", REGRESSOR)):
            if store in data.model.estimators:
                contest = _Contest(data, role, data.model.estimators[store], self.settings)
                found += contest.outcomes()
        return found

    @staticmethod
    def headlines(summary: list[Record]) -> list[str]:
        return [payoff(contest, len(summary) > 1)[1] for contest in summary]

    @staticmethod
    def report(subject: Subject) -> Chapter | None:
        return payoff_chapter(subject)


@dataclass(eq=False)
class _Contest:
    """The run's estimator against the others, on the "label" or the "target"."""

    data: Prepared
    role: str
    ours: Any
    settings: BaselinesSection

    def outcomes(self) -> list[Record]:
        """One record for the classes, or one for each target."""
        data, test = self.data, self.data.mapped[1]
        wanted = [method for method in _METHODS if method in self.settings.methods]
        left_out = {method: why for method in wanted if (why := self._obstacle(method))}
        # For classes, chance is read from the confusion matrix.
        wanted += ["chance"] * (self.role == "target")
        rivals = {method: self._predictions(method) for method in wanted if method not in left_out}

        def build(stage: Stage) -> Record:
            truth = as_samples(self._truth(1))
            if self.role == "label":
                ours = predicted_codes(classifier_of(data), test)
            else:
                ours = self.ours.predict(test.tangents).data
            theirs = [rival.open(_PREDICTIONS)["predicted"].data for rival in rivals.values()]
            columns = [truth.align(a.reshape(len(a), -1), "predictions") for a in (ours, *theirs)]
            status = truth.align(test.logs["status"].data, "status")
            sums = partial(_loss_sums, self.role == "label")
            counts, losses, wins = truth.reduce(sums, status, *columns, name="losses", offset=True)
            return {"outcomes": self._judged(list(rivals), counts, losses, wins)}

        after = data.fingerprints + [rival.fingerprint for rival in rivals.values()]
        stage = data.stages.run(f"{self.role}-comparison", after, data.seed, build)
        n_train = data.mapped[0].part.size
        shared = {
            "n_train": n_train,
            "n_sampled": min([n_train, *(rival.facts["n_sampled"] for rival in rivals.values())]),
            "is_constant": len(self.ours.metric_.centers) == 1,
            "left_out": left_out,
        }
        return [outcome | shared for outcome in stage.facts["outcomes"]]

    def _judged(
        self, methods: list[str], counts: np.ndarray, losses: np.ndarray, wins: np.ndarray
    ) -> list[Record]:
        """From the sums of `_loss_sums`, in which the run's own model comes first."""
        losses = losses[counts > 0]
        outcomes: list[Record] = []
        for at in range(losses.shape[2]):
            errors = losses[:, :, at].sum(axis=0) / counts.sum()
            if self.role == "label":
                name = None
                beside = [compare_mistakes(*pair) for pair in wins[1:].tolist()]
            else:
                name, errors = self.data.rows.train.data["output"].values[at], np.sqrt(errors)
                ours, *theirs = losses[:, :, at].T
                beside = [compare_losses(ours, each, self.data.seed) for each in theirs]
            rivals = zip(methods, errors[1:].tolist(), beside, strict=True)
            outcomes.append(
                {
                    "target": name,
                    "n": int(counts.sum()),
                    "error": float(errors[0]),
                    "against": {m: {"error": error, "ours_is": is_} for m, error, is_ in rivals},
                }
            )
        if self.role == "label":
            scores = held_out_scores(self.data)
            outcome = "lower" if scores["beats_chance"] else "level"
            outcomes[0]["against"]["chance"] = {"error": scores["chance"], "ours_is": outcome}
        return outcomes

    def _predictions(self, method: str) -> Stage:
        """A rival's for the held-out rows. They outlast a change of the run's own metric."""
        data, model = self.data, self._model(method)

        def build(stage: Stage) -> Record:
            X, y = self._sample
            # The run's own stages have said what there is to say about these rows.
            with warnings.catch_warnings(action="ignore", category=RiemdaskWarning):
                model.fit(X, y[:, 0] if self.role == "label" else y)
            rows, predict = [data.mapped[1].features["X"].data], partial(_predict, model)
            predicted = map_blocks(predict, rows, name=f"predict-{method}", width=y.shape[1])
            stage.write(xr.Dataset({"predicted": (("sample", "output"), predicted)}), _PREDICTIONS)
            return {"n_sampled": len(X)}

        parameters = {k: v for k, v in model.get_params().items() if np.isscalar(v)}
        classes = [str(value) for value in getattr(self.ours, "classes_", ())]
        settings = [parameters, classes, self.settings.max_samples, data.seed]
        after = [part.prepared for part in data.mapped]
        return data.stages.run(f"{self.role}-{method}", after, settings, build)

    def _model(self, method: str) -> Any:
        classes = self.role == "label"
        if method == "chance":
            return DummyRegressor()
        if method == "linear":
            linear = LogisticRegression(max_iter=2_000) if classes else LinearRegression()
            return make_pipeline(StandardScaler(), linear)
        if method == "boosting":
            # Stopping early would take rows away from it, and fails on a class of one row.
            boosting = {"early_stopping": False, "random_state": self.data.seed}
            if classes:
                # Without a penalty, the leaves of a rare class diverge.
                return HistGradientBoostingClassifier(l2_regularization=_PENALTY, **boosting)
            return MultiOutputRegressor(HistGradientBoostingRegressor(**boosting))
        solving = {"progress": False, "on_failure": self.ours.on_failure}
        if classes:
            return TangentClassifier(self._learner, self.ours.n_components, **solving)
        keys = {key: getattr(self.ours, key) for key in ("alpha", "n_components", "coordinates")}
        return TangentRegressor(self._learner, **solving, **keys)

    @property
    def _learner(self) -> TangentLearner:
        """Of one tensor, and otherwise like the run's own."""
        own = self.data.learner
        learner = clone(own) if isinstance(own, TangentLearner) else TangentLearner()
        learner.set_params(n_centers=1, target="numbers", random_state=self.data.seed)
        if self.role == "label":
            learner.set_params(target="classes", n_components=self.ours.n_components)
        return learner.set_params(progress=False)

    def _obstacle(self, method: str) -> str | None:
        if method == "boosting" and len(getattr(self.ours, "classes_", ())) > _MOST_BOOSTED_CLASSES:
            return f"It takes at most {_MOST_BOOSTED_CLASSES} classes."
        if method == "constant":
            try:
                require_tangent_size(self._learner, self._size, self.ours.n_features_in_, IN_PYTHON)
            except InputError:
                return "There are too many features to learn one: see prepare.n_components."
        return None

    @property
    def _size(self) -> int:
        n_rows, width = self.data.mapped[0].features["X"].shape
        return min(n_rows, self.settings.max_samples, _MOST_CELLS // width)

    @cached_property
    def _sample(self) -> tuple[np.ndarray, ...]:
        """The training rows, or a seeded sample of them that keeps every class."""
        rows, truth = as_samples(self.data.mapped[0].features["X"]), self._truth(0)
        random = np.random.default_rng(self.data.seed)
        if self.role == "label":
            codes = np.unique(truth.compute(), return_inverse=True)[1].ravel()
            chosen, _ = sample_classes(codes, self._size, random)
        else:
            chosen = random.choice(rows.n_samples, self._size, replace=False)
        return rows.take(chosen, rows.align(truth, self.role))

    def _truth(self, part: int) -> da.Array:
        """(n, T): the first targets, or each label's position among the classes."""
        values = self.data.mapped[part].features[self.role].data
        if self.role == "target":
            return values[:, :_MOST_TARGETS]
        encode = partial(class_codes, classes=self.ours.classes_)
        return map_blocks(encode, [values], name="encode", width=None, dtype=np.int64)[:, None]


def _predict(model: Any, X: np.ndarray) -> np.ndarray:
    return np.asarray(model.predict(X), float).reshape(len(X), -1)


def _loss_sums(
    classes: bool, truth: np.ndarray, status: np.ndarray, *guesses: np.ndarray, first_row: int
) -> tuple[np.ndarray, ...]:
    """Over the solved rows, dealt into G groups so that a bootstrap needs no list of them.

    Returns the groups' sizes (G,), each model's losses (G, M, T), and in how many rows the first
    model has the lesser and the greater loss (M, 2).
    """
    solved = np.flatnonzero(status == Status.CONVERGED)
    misses = np.stack([each[solved, : truth.shape[1]] - truth[solved] for each in guesses], axis=1)
    losses = (misses != 0).astype(float) if classes else misses**2
    groups, sums = (first_row + solved) % _GROUPS, np.zeros((_GROUPS, *losses.shape[1:]))
    np.add.at(sums, groups, losses)
    gaps = losses[:, :, 0] - losses[:, :1, 0]
    wins = np.stack([(gaps > 0).sum(axis=0), (gaps < 0).sum(axis=0)], axis=1)
    return np.bincount(groups, minlength=_GROUPS), sums, wins
