"""What `predict` takes from an output folder, which it only reads."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from riemdask.errors import InputError
from riemdask.pipeline.analyses import Analysis, all_analyses
from riemdask.pipeline.prepared import Model
from riemdask.pipeline.reuse import load_model, model_stores_at
from riemdask.pipeline.sections import SolverSection
from riemdask.storage.location import Location
from riemdask.storage.output.folder import OutputFolder, Record
from riemdask.storage.output.runs import RESULTS, read_summary
from riemdask.storage.stores import open_store


@dataclass(frozen=True, eq=False)
class SavedRun:
    """A model, with the summary and the results of its run. Those are empty for a lone store."""

    model: Model
    summary: Record
    results: xr.Dataset

    @classmethod
    def at(cls, where: Location) -> Self:
        """From an output folder, one run's folder, or a model's store."""
        if not where.exists():
            raise InputError(f"{where} does not exist.")
        if where.is_file():
            raise InputError(f"{where} is a file. The first argument is a run's output folder.")
        stores = model_stores_at(where)
        if stores == [where] and not where.is_zarr():
            raise InputError(f"{where} holds no finished run, and so no model.")
        folder = stores[0].parent
        summary = read_summary(OutputFolder(folder), "") or {}
        has_results = summary and (folder / RESULTS).exists()
        results = open_store(folder / RESULTS, "result") if has_results else xr.Dataset()
        run = cls(load_model(stores), summary, results)
        solving = run._solving()
        for estimator in run.model.estimators.values():
            estimator.set_params(**solving)
        return run

    @property
    def input(self) -> Record:
        """The run's [input] section."""
        return self.summary.get("settings", {}).get("input", {})

    @cached_property
    def kinds(self) -> dict[str, str] | None:
        """What each of the model's columns holds, by name; None if they have no names."""
        if self.model.encoder is not None:
            return self.model.encoder.kinds_
        names = self.model.input_layout.names
        return None if names is None else dict.fromkeys(np.asarray(names).tolist(), "numbers")

    @property
    def n_columns(self) -> int:
        return len(self.kinds) if self.kinds else self.model.input_layout.size

    @property
    def knows_names(self) -> bool:
        """An encoder also has names for the columns of a table that gave them none."""
        return not all(re.fullmatch(r"column \d+", name) for name in self.kinds or ())

    @property
    def role_names(self) -> dict[str, list[str]]:
        """What the run's input called its identifier, label and targets, however it chose them."""
        attrs = self.results.attrs
        identifier = attrs.get("id_name") or self.input.get("id")
        label = attrs.get("label_name")
        return {
            "id": [identifier] if identifier else [],
            "label": [label] if label else self.input.get("label", []),
            "target": self.summary.get("input", {}).get("targets", []),
        }

    def analyses(self) -> dict[type[Analysis], Any]:
        """Those whose columns are written, with their estimators."""
        every = {
            kind: kind.estimator_for_new_rows(self.model, self.results) for kind in all_analyses()
        }
        found = {kind: each for kind, each in every.items() if each is not None}
        if any(kind.needs for kind in found):
            found = {kind: each for kind, each in found.items() if not kind.only_describes}
        # The classes lead the columns.
        return dict(sorted(found.items(), key=lambda pair: pair[0].needs != "label"))

    def _solving(self) -> Record:
        """A run that kept or applied a model may have solved with other settings than its own."""
        first = self.model.first
        search = self.summary.get("settings", {}).get("solver", {}).get("search")
        return {
            "tol": self.summary.get("geodesics", {}).get("tol", first.tol),
            "search": first.search if search in (None, SolverSection().search) else search,
            "on_failure": "flag",
        }
