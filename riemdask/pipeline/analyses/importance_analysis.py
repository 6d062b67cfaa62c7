"""[importance]: how much worse held-out rows are predicted when one column is shuffled."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import xarray as xr
from pydantic import Field

from riemdask.errors import InputError
from riemdask.learning.labels import with_class_weight
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.analyses.classification_analysis import ClassificationAnalysis
from riemdask.pipeline.analyses.labelled import labelled_rows
from riemdask.pipeline.analyses.near_copies import near_copies
from riemdask.pipeline.analyses.regression_analysis import RegressionAnalysis
from riemdask.pipeline.analyses.swapped_losses import MOST_TARGETS, SwappedLosses
from riemdask.pipeline.columns import column_names, holds_words
from riemdask.pipeline.noise import effective_count
from riemdask.pipeline.prepared import Mapped, Prepared, Setup
from riemdask.pipeline.report.chapter import Chapter, Subject
from riemdask.pipeline.report.importance_chapter import importance_chapter, importance_lines
from riemdask.pipeline.sections import RunConfig, Section
from riemdask.pipeline.shuffles import FEWEST_SWAPS, Swaps, mean_rise, most_swaps, spend
from riemdask.pipeline.stages import Stage
from riemdask.plot._drawing import class_codes
from riemdask.storage.output.folder import Record
from riemdask.wording import counted

_STORES = {"label": ClassificationAnalysis.store, "target": RegressionAnalysis.store}
_PARTS = {"label": ("class_importance", "class"), "target": ("target_importance", "output")}
_STORE = "importance.zarr"
_ENDS = ("", "_low", "_high")
_MOST_LISTED = 10


class ImportanceSection(Section):
    max_solves: Annotated[int, Field(ge=0, le=1_000_000)] = 40_000


_IMPLIED = ImportanceSection()


class ImportanceAnalysis(Analysis):
    name = "importance"
    Settings = ImportanceSection

    @classmethod
    def settings_in(cls, config: RunConfig) -> ImportanceSection | None:
        settings = super().settings_in(config) or _IMPLIED
        return settings if settings.max_solves else None

    def check(self, setup: Setup) -> None:
        predicts = setup.estimators.keys() & set(_STORES.values())
        if not predicts and self.settings is not _IMPLIED:
            raise InputError("[importance] needs input.target or [classification].")

    def evaluate(self, data: Prepared) -> Record | None:
        judged = {role: part for role in _STORES if (part := _judged(data, role))}
        if not judged:
            asked = self.settings is not _IMPLIED
            return {"skipped": "no row with a label or a target is held out"} if asked else None
        budget = self.settings.max_solves
        if obstacle := _obstacle(data, budget):
            return {"skipped": obstacle}
        stages = {}
        for role, part in judged.items():
            after = [*data.fingerprints, part.part.fingerprint]
            build = _Ranking(data, role, part, budget).build
            stages[role] = data.stages.run(f"{role}-importance", after, [budget, data.seed], build)
        return {"stages": stages}

    def results(self, data: Prepared, found: Record | None) -> xr.Dataset:
        stages = (found or {}).get("stages", {})
        results = xr.Dataset()
        # The label comes last, and so its ranking is the overall one if there is a target too.
        for stage in reversed(stages.values()):
            results.update(stage.open(_STORE).compute().drop_encoding())
            results["table_column"] = np.array(_names(data), object)
        return results.drop_attrs()

    def summary(self, found: Record | None) -> Record | None:
        if found is None or "skipped" in found:
            return found
        return {role: stage.facts["summary"] for role, stage in found["stages"].items()}

    @staticmethod
    def headlines(summary: Record) -> list[str]:
        return importance_lines(summary)

    @staticmethod
    def report(subject: Subject) -> Chapter | None:
        return importance_chapter(subject)


def _judged(data: Prepared, role: str) -> Mapped | None:
    """The held-out rows whose `role` the model could get right."""
    test = data.sides.get("test")
    estimator = data.model.estimators.get(_STORES[role])
    if test is None or estimator is None or role not in test.features:
        return None
    if role == "target":
        return labelled_rows(test, role)
    known = class_codes(test.features[role].values, estimator.classes_) >= 0
    return test.where(known) if known.any() else None


def _names(data: Prepared) -> list[str]:
    return column_names(data.rows.train.data["X"])


def _used(data: Prepared) -> np.ndarray:
    """The positions of the columns that the model takes."""
    encoder = data.model.encoder
    if encoder is None:
        return np.arange(data.rows.train.data.sizes["feature"])
    return np.flatnonzero([column["name"] in encoder.kinds_ for column in encoder.columns_])


def _obstacle(data: Prepared, budget: int) -> str | None:
    if data.field is not None:
        return "the input is a field, and not a table"
    if data.image_shape:
        return "the input is images, and not a table"
    count = len(_used(data))
    if budget < (needed := FEWEST_SWAPS * count):
        return f"for {counted(count, 'column')}, importance.max_solves must be at least {needed}"
    return None


@dataclass(eq=False)
class _Ranking:
    """Of the columns, for the "label" or the "target" of the rows of `part`."""

    data: Prepared
    role: str
    part: Mapped
    budget: int

    def build(self, stage: Stage) -> Record:
        data = self.data
        used = _used(data)
        swaps = Swaps.draw(self._strata, most_swaps(self.budget, len(used)), data.seed)
        losses = SwappedLosses(data, self.part, self._estimator, self._truth, swaps)
        data.stages.compute.compile_solver(self._estimator.metric_)
        rises = spend(
            self.budget,
            len(used),
            swaps,
            self._shares,
            lambda columns, some: losses.rises(used[columns], some),
        )
        if losses.unsolved:
            data.stages.warn(
                f"In ranking the columns, {losses.unsolved:,} of {counted(losses.solves, 'row')} "
                "could not be solved. Each counts as a blind guess."
            )
        # A column that the model leaves out changes nothing.
        names = _names(data)
        overall = np.zeros((len(names), 3))
        parts = np.zeros((len(names), self._n_parts, 3))
        for column, own in zip(used, rises, strict=True):
            first = swaps[: len(own)]
            overall[column] = self._mean(own[:, 0], first, len(used))
            parts[column] = self._by_part(own, first, len(used))
        name, dim = _PARTS[self.role]
        found = xr.Dataset()
        for at, end in enumerate(_ENDS):
            found[f"importance{end}"] = ("table_column", overall[:, at])
            found[f"{name}{end}"] = (("table_column", dim), parts[:, :, at])
        stage.write(found, _STORE)
        order = used[np.argsort(-overall[used, 0], stable=True)]
        are_words = holds_words(data.rows.coded(self.part.part.data["X"]))
        pairs = near_copies(losses.table[:, order], are_words[order])
        summary = {
            "n": self.part.part.size,
            "n_units": effective_count(self.part.part.units),
            "loss": float(np.average(losses.plain[:, 0], weights=swaps.weights(self._shares))),
            "n_columns": len(used),
            "n_clear": int(np.count_nonzero(overall[:, 1] > 0)),
            "columns": [_entry(names[at], overall[at]) for at in _clear_first(order, overall)],
            "near_copies": [[names[order[at]] for at in pair] for pair in pairs[:_MOST_LISTED]],
            "solves": losses.solves,
            "unsolved": losses.unsolved,
        }
        return {"summary": summary}

    @property
    def _estimator(self) -> Any:
        return self.data.model.estimators[_STORES[self.role]]

    @cached_property
    def _truth(self) -> np.ndarray:
        values = self.part.features[self.role].values
        return class_codes(values, self._estimator.classes_) if self.role == "label" else values

    @property
    def _strata(self) -> np.ndarray:
        return self._truth if self.role == "label" else np.zeros(len(self._truth), int)

    @property
    def _n_parts(self) -> int:
        return len(self._estimator.classes_) if self.role == "label" else self._truth.shape[1]

    @cached_property
    def _shares(self) -> np.ndarray:
        """The classes count as they did in fitting, since the probabilities are meant that way."""
        if self.role == "target":
            return np.ones(1)
        classifier = self._estimator
        weights = with_class_weight(classifier.class_weight, classifier.classes_, self._truth, None)
        return np.bincount(self._truth, weights) / len(self._truth)

    def _mean(self, rises: np.ndarray, swaps: Swaps, n_intervals: int) -> tuple[float, ...]:
        weights = swaps.weights(self._shares)
        return mean_rise(rises, weights, swaps, self.part.part.units, n_intervals)

    def _by_part(self, rises: np.ndarray, swaps: Swaps, n_columns: int) -> np.ndarray:
        """(K, 3) among each class's rows, or (T, 3) for each target."""
        found = np.tile([np.nan, -np.inf, np.inf], (self._n_parts, 1))
        if self.role == "target":
            count = min(self._n_parts, MOST_TARGETS)
            found[:count] = [self._mean(own, swaps, n_columns * count) for own in rises.T[1:]]
            return found
        present = np.unique(swaps.strata)
        for code in present:
            own = swaps.strata == code
            evenly = np.ones(np.count_nonzero(own))
            count = n_columns * len(present)
            found[code] = mean_rise(rises[own, 0], evenly, swaps[own], self.part.part.units, count)
        return found


def _clear_first(order: np.ndarray, overall: np.ndarray) -> np.ndarray:
    """The few that a summary lists, still in order: all clear ones that there is room for."""
    chosen = np.argsort(~(overall[order, 1] > 0), stable=True)[:_MOST_LISTED]
    return order[np.sort(chosen)]


def _entry(name: str, values: np.ndarray) -> Record:
    numbers = [float(value) if np.isfinite(value) else None for value in values]
    return {"column": name, **dict(zip(("importance", "low", "high"), numbers, strict=True))}
