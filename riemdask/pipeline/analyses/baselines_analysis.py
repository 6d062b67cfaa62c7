"""[baselines]: simpler models on the same rows, to tell whether the geometry paid."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, get_args

import dask.array as da
import numpy as np
from pydantic import Field

from riemdask.chunked import as_samples
from riemdask.errors import InputError, Status
from riemdask.learning.labels import several_classes
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.analyses.classification_analysis import ClassificationAnalysis, judge
from riemdask.pipeline.analyses.labelled import labelled_rows, labelled_sides
from riemdask.pipeline.analyses.regression_analysis import RegressionAnalysis
from riemdask.pipeline.analyses.rivals import PREDICTIONS, HeadStart, Known, Rivals
from riemdask.pipeline.class_scores import Judged
from riemdask.pipeline.noise import LOTS, by_lot, compare_losses
from riemdask.pipeline.prepared import Learning, Mapped, Prepared, Setup, encoder_in
from riemdask.pipeline.report.chapter import Chapter, Subject
from riemdask.pipeline.report.payoff import payoff, payoff_chapter
from riemdask.pipeline.rows import Side, rows_where
from riemdask.pipeline.sections import OneOrMany, RunConfig, Section
from riemdask.pipeline.stages import Stage
from riemdask.statistics.karcher import is_flat
from riemdask.storage.output.folder import Record

_Method = Literal["linear", "constant", "boosting"]
_METHODS = get_args(_Method)
_STORES = {"label": ClassificationAnalysis.store, "target": RegressionAnalysis.store}


class BaselinesSection(Section):
    methods: OneOrMany[_Method] = Field(default=list(_METHODS))
    max_samples: Annotated[int, Field(ge=100)] = 100_000


class BaselinesAnalysis(Analysis):
    name = "baselines"
    Settings = BaselinesSection
    needs_held_out = True

    def __init__(self, settings: BaselinesSection) -> None:
        super().__init__(settings)
        self._ahead = HeadStart()

    @classmethod
    def settings_in(cls, config: RunConfig) -> BaselinesSection | None:
        implied = config.test and ClassificationAnalysis.settings_in(config)
        settings = super().settings_in(config) or (BaselinesSection() if implied else None)
        return settings if settings and settings.methods else None

    def check(self, setup: Setup) -> None:
        if not setup.estimators.keys() & set(_STORES.values()):
            raise InputError("[baselines] needs input.target or [classification].")

    def meanwhile(self, learning: Learning) -> AbstractContextManager[None]:
        return self._ahead.beside(learning.learner, partial(self._start, learning))

    def _start(self, learning: Learning) -> None:
        """A fit that `evaluate` turns out not to want has another fingerprint, and goes unused."""
        parts = learning.rows.parts[:2]
        if parts[-1].side != Side.TEST:
            return
        for role, store in _STORES.items():
            if store not in learning.estimators or not parts[1].labelled(role).any():
                continue
            train, test = (
                Known(part.where(keep), rows_where(features, keep), stage)
                for part, (stage, features) in zip(parts, learning.features, strict=False)
                for keep in [part.labelled(role)]
            )
            classes = np.zeros(0)
            if role == "label":
                classes, _ = several_classes(train.features[role].values, "give it as input.target")
            rivals = Rivals(
                role,
                learning.estimators[store],
                learning.learner,
                classes,
                learning.gives_edges,
                encoder_in(learning.preparation),
                train,
                test,
                self.settings.max_samples,
                learning.seed,
                learning.stages,
                self._ahead,
            )
            # The slowest first, so that they get workers of their own.
            for method in reversed(self._methods):
                rivals.start(method)

    @property
    def _methods(self) -> list[str]:
        return [method for method in _METHODS if method in self.settings.methods]

    def evaluate(self, data: Prepared) -> list[Record] | None:
        # An earlier model's training rows are gone, and other rows would make no fair contest.
        if not data.fitted or "test" not in data.sides:
            return None
        found = []
        for role, store in _STORES.items():
            if store in data.model.estimators and "test" in labelled_sides(data, role):
                train, test = (labelled_rows(part, role) for part in data.mapped[:2])
                assert train is not None
                assert test is not None
                ours = data.model.estimators[store]
                rivals = Rivals(
                    role,
                    ours,
                    data.learner,
                    getattr(ours, "classes_", np.zeros(0)),
                    ours.has_edges,
                    data.model.encoder,
                    Known(train.part, train.features, train.prepared),
                    Known(test.part, test.features, test.prepared),
                    self.settings.max_samples,
                    data.seed,
                    data.stages,
                    self._ahead,
                )
                found += _Contest(data, role, ours, rivals, test).outcomes(self._methods)
        return found

    @staticmethod
    def headlines(summary: list[Record]) -> list[str]:
        return [payoff(contest, len(summary) > 1)[1] for contest in summary]

    @staticmethod
    def report(subject: Subject) -> Chapter | None:
        return payoff_chapter(subject)


@dataclass(eq=False)
class _Contest:
    """The run's estimator against the others, on the rows that have a "label" or a "target"."""

    data: Prepared
    role: str
    ours: Any
    rivals: Rivals
    test: Mapped

    def outcomes(self, wanted: list[str]) -> list[Record]:
        """One record for the classes, or one for each target."""
        data = self.data
        left_out = {method: why for method in wanted if (why := self.rivals.obstacle(method))}
        # For classes, chance needs no fit.
        if self.role == "target":
            wanted = [*wanted, "chance"]
        rivals = {each: self.rivals.predictions(each) for each in wanted if each not in left_out}

        def build(stage: Stage) -> Record:
            theirs = {m: rival.open(PREDICTIONS)["predicted"].data for m, rival in rivals.items()}
            compare = self._of_classes if self.role == "label" else self._of_targets
            return {"outcomes": compare(self.test, theirs)}

        after = data.fingerprints + [rival.fingerprint for rival in rivals.values()]
        stage = data.stages.run(f"{self.role}-comparison", after, data.seed, build)
        n_train = self.rivals.train.part.size
        shared = {
            "n_train": n_train,
            "n_sampled": min([n_train, *(rival.facts["n_sampled"] for rival in rivals.values())]),
            "is_constant": is_flat(self.ours.metric_),
            "left_out": left_out,
            "whole_table": data.model.encoder is not None,
        }
        return [outcome | shared for outcome in stage.facts["outcomes"]]

    def _of_classes(self, test: Mapped, rivals: dict[str, da.Array]) -> list[Record]:
        """By log loss, which a model can't lower by leaving a rare class out."""
        seed = self.data.seed
        ours = judge(test, self.ours, self.ours.predict_proba(test.tangents).data, seed)
        if ours is None:
            return []

        def scores(judged: Judged) -> Record:
            wrong = judged.probabilities.argmax(axis=1) != judged.truth
            return {"error": float(wrong.mean()), **judged.measures()}

        own_losses = by_lot(ours.losses, ours.units)
        against = {}
        for method, probabilities in rivals.items():
            theirs = judge(test, self.ours, probabilities, seed)
            assert theirs is not None
            ours_is = compare_losses(own_losses, by_lot(theirs.losses, theirs.units), seed)
            against[method] = scores(theirs) | {"ours_is": ours_is}
        learned = ours.beats_chance(seed)
        is_lower = learned and ours.losses.mean() < ours.blind.losses.mean()
        against["chance"] = scores(ours.blind) | {"ours_is": "lower" if is_lower else "level"}
        found = {"target": None, "n": len(ours.truth), "learned": learned, "against": against}
        return [found | scores(ours)]

    def _of_targets(self, test: Mapped, rivals: dict[str, da.Array]) -> list[Record]:
        truth = as_samples(self.rivals.truth(test.features))
        guesses = [self.ours.predict(test.tangents).data, *rivals.values()]
        columns = [truth.align(each.reshape(len(each), -1), "predictions") for each in guesses]
        status = truth.align(test.logs["status"].data, "status")
        lots = truth.align(test.part.units % LOTS, "units")
        counts, losses = truth.reduce(_squared_errors, status, lots, *columns, name="losses")
        outcomes = []
        for name, each in zip(test.part.data["output"].values, losses[counts > 0].T, strict=False):
            errors = np.sqrt(each.sum(axis=1) / counts.sum()).tolist()
            against = {
                method: {"error": error, "ours_is": compare_losses(each[0], theirs, self.data.seed)}
                for method, error, theirs in zip(rivals, errors[1:], each[1:], strict=True)
            }
            found = {"target": name, "n": int(counts.sum()), "error": errors[0], "against": against}
            outcomes.append(found | {"learned": against["chance"]["ours_is"] == "lower"})
        return outcomes


def _squared_errors(
    truth: np.ndarray, status: np.ndarray, lots: np.ndarray, *guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Over the solved rows: each lot's size (L,), and each model's losses there (L, M, T)."""
    solved = status == Status.CONVERGED
    misses = np.stack([each[solved, : truth.shape[1]] - truth[solved] for each in guesses], axis=1)
    sums = np.zeros((LOTS, *misses.shape[1:]))
    np.add.at(sums, lots[solved], misses**2)
    return np.bincount(lots[solved], minlength=LOTS), sums
