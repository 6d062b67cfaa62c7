"""What an analysis is given: a `Setup` before any work, and then the `Prepared` rows."""

from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from sklearn.pipeline import make_pipeline

from riemdask.chunked import Layout
from riemdask.chunked.coded import CodedTable
from riemdask.errors import Status
from riemdask.learning import Deskewer, TableEncoder, Whitener
from riemdask.models import save
from riemdask.pipeline.rows import Part, Rows, Side, rows_where
from riemdask.pipeline.sections import SolverSection
from riemdask.pipeline.stages import Stage, Stages
from riemdask.statistics import Tangents, TangentSpace
from riemdask.storage.location import Location
from riemdask.storage.output.folder import Record

Preparation = list[TableEncoder | Deskewer | Whitener]


def encoder_in(preparation: Preparation) -> TableEncoder | None:
    return next((step for step in preparation if isinstance(step, TableEncoder)), None)


def image_dims(shape: tuple[int, ...]) -> list[str]:
    return ["row", "column", *(f"channel{at or ''}" for at in range(len(shape) - 2))]


@dataclass(frozen=True, eq=False)
class Setup:
    """What is known before any work.

    Attributes
    ----------
    width : int
        The number of prepared features.
    estimators : dict
        By the names of their stores: those of the saved model, or else the unfitted ones
        of the analyses that come earlier in the list.
    uses_labels : bool
        Whether a label or a target shapes the metric, or may have.
    mode : {"fit", "keep", "apply"}
    learns : bool
        Whether this run learns the metric.
    warn : callable
        Tells the user now, and in the report.
    """

    rows: Rows
    width: int
    solver: SolverSection
    seed: int
    estimators: dict[str, Any]
    uses_labels: bool
    mode: str
    learns: bool
    warn: Callable[[str], None]

    @property
    def solving(self) -> dict[str, Any]:
        """The arguments of every estimator that solves geodesics."""
        return self.solver.model_dump(include={"tol", "search", "on_failure"})


@dataclass(frozen=True, eq=False)
class Model:
    """The preparation of raw rows, and the analyses' estimators by the names of their stores.

    In a run they take flat rows. Once saved, they take and give the `field` that those came from.
    """

    preparation: Preparation
    estimators: dict[str, Any]
    field: Layout | None = None

    @classmethod
    def of_saved(cls, preparation: Preparation, estimators: dict[str, Any]) -> "Model":
        field = cls(preparation, estimators).input_layout
        if not field.is_field:
            return cls(preparation, estimators)
        labelled = len(field.dims) == 1 and field.coords
        flat = (
            Layout.along("feature", field.labels) if labelled else Layout.unlabelled((field.size,))
        )
        for estimator in estimators.values():
            for step in _before_rotation([*preparation, estimator]):
                step.layout_ = flat
        return cls(preparation, estimators, field)

    @property
    def first(self) -> Any:
        """Holds the metric and the mean, as all of the estimators do."""
        return next(iter(self.estimators.values()))

    @property
    def encoder(self) -> TableEncoder | None:
        """The first step of the preparation, if the model takes a table as it is."""
        return encoder_in(self.preparation)

    @property
    def has_mean(self) -> bool:
        """Whether the Logs start from a Karcher mean, and not from a base point that was given."""
        return len(self.first.history_) > 0

    @property
    def input_layout(self) -> Layout:
        if (encoder := self.encoder) is None:
            return (self.preparation[0] if self.preparation else self.first).layout_
        if hasattr(encoder, "feature_names_in_"):
            return Layout.along("feature", encoder.feature_names_in_)
        return Layout.unlabelled((encoder.n_features_in_,))

    def save(self, place: Callable[[str], Location]) -> None:
        """As the scikit-learn pipelines that users load and apply."""
        for store, estimator in self.estimators.items():
            steps = list(map(copy, [*self.preparation, estimator]))
            if self.field is not None:
                for step in _before_rotation(steps):
                    step.layout_ = self.field
            save(make_pipeline(*steps), place(store))

    def prepare(self, X: Any) -> Any:
        """The input's rows, which may be a `CodedTable`, as the estimators take them."""
        if isinstance(X, CodedTable) and self.encoder is None:
            X = X.values
        for step in self.preparation:
            X = step.transform(X)
        return X

    def restore(self, X: np.ndarray) -> np.ndarray:
        """Prepared rows in the input's units, as (n, D); words and dates as in a `CodedTable`."""
        X = self.unwhiten(X)
        return X if self.encoder is None else self.encoder.inverse_codes(X)

    def unwhiten(self, X: np.ndarray) -> np.ndarray:
        """Prepared rows as they were once they had been encoded or deskewed."""
        for step in reversed(self.preparation):
            if isinstance(step, Whitener):
                X = step.inverse_transform(X).reshape(len(X), -1)
        return X


def _before_rotation(steps: list[Any]) -> Iterator[Any]:
    """The steps that take the input's own features."""
    for step in steps:
        yield step
        if isinstance(step, Whitener) and step.rotate:
            return


@dataclass(frozen=True, eq=False)
class Learning:
    """What is known when a run begins to learn its metric.

    Attributes
    ----------
    features : list of tuple
        For each of the rows' parts, the stage that stored its prepared rows, and those rows.
    gives_edges : bool
        Whether the metric will know where the data end.
    estimators : dict
        The analyses', by the names of their stores. Like the `learner`, they are unfitted.
    """

    rows: Rows
    features: list[tuple[Stage, xr.Dataset]]
    preparation: Preparation
    learner: Any
    gives_edges: bool
    estimators: dict[str, Any]
    seed: int
    stages: Stages


@dataclass(frozen=True, eq=False)
class Mapped:
    """A part's stored rows.

    Attributes
    ----------
    features : xarray.Dataset
        The prepared `X`, with the part's `label` and `target`.
    logs : xarray.Dataset
        `coordinates`, `distance`, `error` and `status`, as from `TangentSpace.solve`.
    stage : Stage
        The one that solved the Logs.
    prepared : Stage
        The one that stored the features.
    """

    part: Part
    features: xr.Dataset
    space: TangentSpace
    logs: xr.Dataset
    stage: Stage
    prepared: Stage

    @property
    def tangents(self) -> Tangents:
        return Tangents(self.space, self.logs["coordinates"])

    @cached_property
    def solved(self) -> "Mapped":
        """Without the flagged rows."""
        if not self.stage.facts["flagged"]:
            return self
        return self.where(self.logs["status"].values == Status.CONVERGED)

    def where(self, keep: np.ndarray) -> "Mapped":
        features = rows_where(self.features, keep)
        logs = rows_where(self.logs, keep)
        return replace(self, part=self.part.where(keep), features=features, logs=logs)


@dataclass(frozen=True, eq=False)
class Prepared:
    """A model, with every row mapped through it.

    Attributes
    ----------
    mapped : list of Mapped
        One for each of the rows' parts.
    fingerprint : str
        The model's.
    fitted : bool
        Whether the model was fitted to these rows, or is only applied to them.
    facts : dict
        The `metric` and the `mean`, as the summary describes them.
    learner : estimator or None
        The one that learned the metric, unless the model is only applied.
    """

    rows: Rows
    model: Model
    mapped: list[Mapped]
    fingerprint: str
    fitted: bool
    facts: Record
    seed: int
    stages: Stages
    learner: Any = None

    @property
    def solved(self) -> list[Mapped]:
        """Without the rows that are flagged or set aside, for anything that sums or compares."""
        return [each.solved for each in self.mapped if each.part.side != Side.ASIDE]

    @property
    def sides(self) -> dict[str, Mapped]:
        """The same, as "train" and "test", of which a run may lack either."""
        return {"test" if each.part.held_out else "train": each for each in self.solved}

    @property
    def fingerprints(self) -> list[str]:
        """Of the model, and of every part's Logs and side: all that a score depends on."""
        parts = (f"{each.stage.fingerprint} {each.part.side.name}" for each in self.mapped)
        return [self.fingerprint, *parts]

    @property
    def field(self) -> Layout | None:
        return self.model.field or self.rows.field

    @property
    def image_shape(self) -> tuple[int, ...] | None:
        deskewed = (getattr(step, "image_shape_", None) for step in self.model.preparation)
        return self.rows.image_shape or next(filter(None, deskewed), None)

    def per_row(self, values_of: Callable[[Mapped], da.Array], *dims: str) -> xr.Variable:
        """A lazy variable (sample, *dims) in the input's order, from each part's values."""
        values = self.rows.join([values_of(part) for part in self.mapped])
        size = self.mapped[0].features.chunksizes["sample"][0]
        return xr.Variable(("sample", *dims), values.rechunk({0: size}))
