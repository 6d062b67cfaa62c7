"""A run's fitted model, as the scikit-learn pipelines that users load and apply."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from sklearn.pipeline import Pipeline, make_pipeline

from riemdask.chunked import Layout
from riemdask.errors import InputError
from riemdask.learning import Deskewer, Whitener
from riemdask.models import load, save
from riemdask.statistics import PGA, TangentRegressor
from riemdask.storage.fingerprints import digest, fingerprint
from riemdask.storage.location import Location, Where
from riemdask.storage.output.folder import OutputFolder
from riemdask.storage.output.runs import (
    MODEL,
    REGRESSOR,
    finished_runs,
    run_folder,
)
from riemdask.storage.stores import open_store

Preparation = list[Deskewer | Whitener]


@dataclass(frozen=True, eq=False)
class Model:
    """The preparation of raw rows, then PGA or regression or both, at one mean."""

    preparation: Preparation
    pga: PGA | None
    regressor: TangentRegressor | None

    @property
    def final(self) -> PGA | TangentRegressor:
        """Holds the metric and the mean."""
        final = self.pga or self.regressor
        assert final is not None
        return final

    @property
    def input_layout(self) -> Layout:
        return (self.preparation[0] if self.preparation else self.final).layout_

    @property
    def target_names(self) -> list[str]:
        if self.regressor is None:
            return []
        layout = self.regressor.target_layout_
        names = layout.labels if layout else [self.regressor.target_name_ or "target"]
        return [str(name) for name in names]

    def save(self, folder: Location) -> None:
        for name, final in ((MODEL, self.pga), (REGRESSOR, self.regressor)):
            if final is not None:
                save(make_pipeline(*self.preparation, final), folder / name)

    @classmethod
    def load(cls, stores: list[Location]) -> Self:
        """From the stores that `model_stores` found."""
        finals = {}
        for store in stores:
            saved = load(store)
            *steps, final = [s for _, s in saved.steps] if isinstance(saved, Pipeline) else [saved]
            prepares = all(isinstance(step, Deskewer | Whitener) for step in steps)
            if not (prepares and isinstance(final, PGA | TangentRegressor)):
                held = " and a ".join(type(step).__name__ for step in (*steps, final))
                raise InputError(
                    f"{store} holds a {held}. model.path takes a PGA or a TangentRegressor, alone "
                    "or after Deskewer and Whitener in a Pipeline. For a metric, use [metric] "
                    'with kind = "saved".'
                )
            finals[type(final)] = final
        return cls(steps, finals.get(PGA), finals.get(TangentRegressor))


def model_stores(where: Location) -> list[Location]:
    """The stores of the model at `where`: an output folder, one run's folder, or one store."""
    if finished := finished_runs(OutputFolder(where)):
        where /= run_folder(finished[-1])
    found = [where / name for name in (MODEL, REGRESSOR) if (where / name).exists()]
    if not found and (where / "attempts").exists():
        raise InputError(f"{where} holds no finished run, and so no model.")
    return found or [where]


def model_fingerprint(stores: Sequence[Where]) -> str:
    """Of the saved models' content, wherever they lie."""
    opened = [open_store(store, "model", lazy=False) for store in stores]
    return digest([(fingerprint(store), store.attrs["model"]) for store in opened])


def prepare(preparation: Preparation, X: Any) -> Any:
    for step in preparation:
        X = step.transform(X)
    return X


def restore(preparation: Preparation, X: np.ndarray) -> np.ndarray:
    """Prepared rows in the input's units, as (n, D). Deskewing is not undone."""
    for step in reversed(linear_steps(preparation)):
        X = step.inverse_transform(X).reshape(len(X), -1)
    return X


def linear_steps(preparation: Preparation) -> list[Whitener]:
    return [step for step in preparation if isinstance(step, Whitener)]
