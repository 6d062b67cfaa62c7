"""[regression]: predictions of the target, their errors, and those from fewer components."""

from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, ClassVar

import dask.array as da
import numpy as np
import xarray as xr
from pydantic import Field

from riemdask import plot
from riemdask.chunked.moments import Moments
from riemdask.errors import InputError
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.analyses.labelled import labelled_sides
from riemdask.pipeline.analyses.nested_errors import rmse_by_dimension, with_targets
from riemdask.pipeline.analyses.pga_analysis import METHODS, PgaAnalysis, scores_by_method
from riemdask.pipeline.learners.refusals import known_values
from riemdask.pipeline.noise import effective_count
from riemdask.pipeline.prepared import Mapped, Prepared, Setup
from riemdask.pipeline.report.chapter import (
    FEW_ROWS,
    Answer,
    Chapter,
    Check,
    Picture,
    Subject,
    Table,
    fixed,
    number,
    picture,
    worth,
)
from riemdask.pipeline.report.sway import sway
from riemdask.pipeline.sections import Count, Section
from riemdask.pipeline.stages import Stage
from riemdask.statistics import TangentRegressor, Tangents
from riemdask.storage.output.folder import Record
from riemdask.storage.readers.choice import canonical
from riemdask.wording import counted

_MOST_ANSWERS = 3
_MOST_PICTURES = 4
_OVERFIT = 1.5
# A few large misses are usual. Past this share, the error says nothing of the other rows.
_ALL_OF_THE_ERROR = 0.9


class RegressionSection(Section):
    alpha: Annotated[float, Field(ge=0)] = 0.0
    n_components: Count | None = None


class RegressionAnalysis(Analysis):
    name = "regression"
    Settings = RegressionSection
    always = True
    needs = "target"
    store = "regressor.zarr"
    Estimator = TangentRegressor
    tables: ClassVar = {"predictions": ["prediction", "target"]}
    reserves_files = True

    def estimator(self, setup: Setup) -> TangentRegressor:
        if (wanted := self.settings.n_components or 0) > setup.width:
            raise InputError(
                f"regression.n_components = {wanted}, but there are {setup.width} features."
            )
        known_values(setup.rows.train.data, "target")
        return (
            super()
            .estimator(setup)
            .set_params(coordinates=setup.estimators[PgaAnalysis.store].coordinates)
        )

    def check(self, setup: Setup) -> None:
        data = setup.rows.train.data
        regressor = setup.estimators[self.store]
        if "target" in data and hasattr(regressor, "target_layout_"):
            given = data["output"].values.tolist()
            predicted = _target_names(regressor)
            if len(given) != len(predicted):
                raise InputError(f"input.target is {given}, but the model predicts {predicted}.")

    def fit(self, estimator: TangentRegressor, train: Mapped, learner: Any) -> TangentRegressor:
        target = train.features["target"]
        if target.sizes["output"] == 1:
            target = target.isel(output=0, drop=True).rename(target["output"].item())
        # A taught learner brings the linear head that it was trained with.
        estimator.metric = learner
        return estimator.fit(train.tangents, target).set_params(metric=None)

    def evaluate(self, data: Prepared) -> Record:
        """The errors of the predictions; after a fit, also those from each number of components."""
        regressor = data.model.estimators[self.store]
        if "target" not in data.mapped[0].features:
            return {}
        if not (judged := labelled_sides(data, "target")):
            return {}
        given = data.rows.train.data["output"].values.tolist()
        names = _target_names(regressor)
        if list(map(canonical, given)) != list(map(canonical, names)):
            data.stages.warn(f"The model predicts {names}, and is judged against {given}.")

        def build(stage: Stage) -> Record:
            sides = {
                side: _errors(regressor.predict(part.tangents).data, part)
                for side, part in judged.items()
            }
            targets = [
                {"target": name, "train": None, "test": None}
                | {side: found[at] for side, found in sides.items()}
                for at, name in enumerate(names)
            ]
            if not data.fitted:
                return {"targets": targets}
            parts = list(judged.values())
            scores = scores_by_method(data, parts)
            rmse = [rmse_by_dimension(each, parts, regressor.alpha) for each in scores]
            return {"targets": targets, "rmse": np.array(rmse).tolist()}

        return data.stages.run("evaluation", data.fingerprints, None, build).facts

    @staticmethod
    def answers(estimator: TangentRegressor, tangents: Tangents, X: xr.DataArray) -> xr.Dataset:
        predicted = estimator.predict(tangents).data.reshape(len(X), -1)
        names = np.array(_target_names(estimator), object)
        return xr.Dataset({"prediction": (("sample", "output"), predicted)}, {"output": names})

    def results(self, data: Prepared, found: Record) -> xr.Dataset:
        results = self.all_answers(data)
        if "rmse" in found:
            rmse = np.array(found["rmse"])
            results["regression_rmse"] = (("projection", "regression_dimension", "output"), rmse)
            results["regression_dimension"] = np.arange(1, rmse.shape[1] + 1)
            results["projection"] = np.array(METHODS, object)
        return results

    def summary(self, found: Record) -> list[Record] | None:
        return found.get("targets")

    @staticmethod
    def headlines(summary: list[Record]) -> list[str]:
        lines = []
        for fit in summary:
            errors, side = (fit["test"], "held-out") if fit["test"] else (fit["train"], "training")
            r2 = "" if errors["r2"] is None else f", R² {errors['r2']:.3f}"
            rmse = f"{errors['rmse']:.4g}" if errors["rmse"] < 1_000 else number(errors["rmse"])
            lines.append(f"Regression of {fit['target']}: RMSE {rmse}{r2} ({side} rows).")
        return lines

    @staticmethod
    def report(subject: Subject) -> Chapter:
        fits = subject.summary.get("regression") or []
        return Chapter(
            "Regression",
            answers=[*_answers(subject, fits)],
            checks=[*_checks(subject, fits)],
            pictures=_pictures(subject, fits),
            tables=_tables(fits),
            rank=10,
        )


def _target_names(regressor: TangentRegressor) -> list[str]:
    layout = regressor.target_layout_
    return [
        str(name) for name in (layout.labels if layout else [regressor.target_name_ or "target"])
    ]


def _errors(predicted: da.Array, part: Mapped) -> list[dict[str, Any]]:
    """For each target: the number of rows, RMSE, mean absolute error and R²."""
    samples, targets = with_targets(predicted, part)
    squared, absolute, moments = samples.reduce(_residual_sums, targets, name="residuals")
    count = samples.n_samples
    return [
        {
            "n": count,
            "n_units": effective_count(part.part.units),
            "rmse": float(np.sqrt(squared[at] / count)),
            "mae": float(absolute[at] / count),
            "r2": float(1 - squared[at] / spread) if spread > 0 else None,
        }
        for at, spread in enumerate(np.diag(moments.scatter))
    ]


def _residual_sums(predicted: np.ndarray, targets: np.ndarray) -> tuple[Any, ...]:
    residuals = predicted - targets
    return (residuals**2).sum(axis=0), np.abs(residuals).sum(axis=0), Moments.of(targets)


def _answers(subject: Subject, fits: list[Record]) -> Iterator[Answer]:
    for at, fit in enumerate(fits[:_MOST_ANSWERS]):
        if scores := fit.get("test") or fit.get("train"):
            rows = counted(scores["n"], "held-out row" if fit.get("test") else "training row")
            yield Answer(
                number(scores["rmse"]),
                "root-mean-square error",
                f"“{fit['target']}” is predicted with R² = {fixed(scores['r2'], 3)} on {rows}."
                + _baseline(subject, at),
            )


def _baseline(subject: Subject, output: int) -> str:
    """PGA beside as many plain principal components; the headline may use more than either."""
    if "regression_rmse" not in subject.results or not subject.is_curved:
        return ""
    if subject.summary.get("baselines"):  # whole models are the fairer comparison
        return ""
    errors = subject.results["regression_rmse"].isel(output=output)
    count = errors.sizes["regression_dimension"]
    last = errors.isel(regression_dimension=-1)
    each = " and ".join(f"{number(error)} with {name}" for name, error in last.to_series().items())
    return f" From {counted(count, 'component')}, the error is {each}."


def _checks(subject: Subject, fits: list[Record]) -> Iterator[Check]:
    held_out = [fit for fit in fits if fit.get("test")]
    if len(held_out) < len(fits):
        yield Check(
            "caution",
            "The regression's error is measured on the rows that it was fitted to, which "
            f"flatters it. {subject.how_to_test('target')}",
        )
    elif held_out and subject.part("input").get("test_is_unseen", True):
        n_rows = held_out[0]["test"]["n"]
        count = min(n_rows, subject.n_independent(held_out[0]["test"]))
        rows = f"{counted(n_rows, 'row')}{worth(n_rows, count)} that no part of the fit has seen"
        if count >= FEW_ROWS:
            yield Check("passed", f"The regression's error is measured on {rows}.")
        else:
            yield Check("caution", f"The regression's error is measured on only {rows}.")
    if "prediction" in subject.results and "target" in subject.results:
        misses = subject.results["prediction"] - _judged_targets(subject)
        for at, fit in enumerate(fits[:_MOST_ANSWERS]):
            result = f"the squared error in “{fit['target']}”"
            mae = (fit.get("test") or fit["train"])["mae"]
            advice = f"Check those rows. The mean absolute error, {number(mae)}, is more typical."
            held = bool(fit.get("test"))
            yield from sway(
                subject, misses.isel(output=at), held, result, advice, _ALL_OF_THE_ERROR
            )
    for fit in held_out:
        test = fit["test"]
        train = fit.get("train")
        if test["r2"] is not None and test["r2"] <= 0:
            yield Check(
                "caution",
                f"“{fit['target']}” is predicted no better than by its average "
                f"(R² = {fixed(test['r2'])}).",
            )
        elif train and test["rmse"] > _OVERFIT * train["rmse"]:
            # A metric that is trained on the rows fits them closely, and no setting is known to
            # predict better for fitting them less.
            is_usual = subject.metric_kind.trains_map
            remedy = "" if is_usual else ", or try fewer components, or a larger alpha"
            yield Check(
                "note" if is_usual else "caution",
                f"“{fit['target']}” is fitted far better than it is predicted: an error of "
                f"{number(train['rmse'])} on training rows, and {number(test['rmse'])} on "
                f"held-out ones. Trust the second{remedy}.",
            )


def _judged_targets(subject: Subject) -> xr.DataArray:
    """A row that lacks one of its targets is judged in none."""
    targets = subject.results["target"]
    return targets.where(targets.notnull().all("output"))


def _pictures(subject: Subject, fits: list[Record]) -> list[Picture]:
    results = subject.results
    pictures = []
    if "prediction" not in results or "target" not in results or not fits:
        return []
    held_out = any(fit.get("test") for fit in fits)
    rows = "held-out rows" if held_out else "the training rows"
    shown = results[["prediction"]].assign(target=_judged_targets(subject))
    shown = shown.isel(output=slice(_MOST_PICTURES))
    drawn = subject.drawn(shown, held_out)
    for at, name in enumerate(results["output"].values[:_MOST_PICTURES]):
        columns = drawn.isel(output=at, drop=True)
        draw = partial(plot.predictions, columns["target"].rename(name), columns["prediction"])
        pictures.append(picture(draw, f"“{name}” on {rows}. On the line, a prediction is exact."))
        if "regression_rmse" in results:
            table = (
                results["regression_rmse"].isel(output=at).transpose(..., "projection").to_pandas()
            )
            draw = partial(plot.error_by_dimension, table, ylabel="root-mean-square error")
            caption = f"The error in “{name}” on {rows}, by the number of components used."
            pictures.append(picture(draw, caption))
    return pictures


def _tables(fits: list[Record]) -> list[Table]:
    rows = []
    for fit in fits:
        for side, name in (("test", "held out"), ("train", "training")):
            if scores := fit.get(side):
                errors = [number(scores["rmse"]), number(scores["mae"]), fixed(scores["r2"], 3)]
                rows.append([fit["target"], name, f"{scores['n']:,}", *errors])
    header = ["target", "rows", "count", "RMSE", "MAE", "R²"]
    caption = "The root-mean-square and the mean absolute error are in the target's units."
    return [Table(caption, header, rows, 2)] if rows else []
