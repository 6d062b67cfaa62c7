"""The stages that take each row through a model, and store it: prepared, then as a Log."""

from dataclasses import dataclass
from typing import Any

import xarray as xr

from riemdask.chunked import default_chunk_rows
from riemdask.errors import SolverError
from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.stages.model import Model, Preparation, prepare
from riemdask.pipeline.stages.rows import Part
from riemdask.pipeline.stages.runner import Stage, Stages
from riemdask.statistics import Tangents, TangentSpace
from riemdask.storage.location import Location
from riemdask.storage.stores import open_store, write_store

_KIND = "stage"
_FEATURES = "features.zarr"


@dataclass(frozen=True, eq=False)
class Mapped:
    """A part's stored rows.

    Attributes
    ----------
    features : xarray.Dataset
        The prepared `X`, with the part's `label` and `target`.
    logs : xarray.Dataset
        `coordinates`, `distance` and `error`, as from `TangentSpace.solve`.
    stage : Stage
        The one that solved the Logs.
    """

    part: Part
    features: xr.Dataset
    space: TangentSpace
    logs: xr.Dataset
    stage: Stage

    @property
    def tangents(self) -> Tangents:
        return Tangents(self.space, self.logs["coordinates"])


@dataclass(frozen=True, eq=False)
class Outcome:
    """A model with every row mapped through it. `facts` describe the fit for the summary."""

    model: Model
    mapped: list[Mapped]
    fingerprint: str
    facts: dict[str, Any]

    @property
    def fingerprints(self) -> list[str]:
        """Of the model and of every part's Logs: all that a score or a prediction depends on."""
        return [self.fingerprint, *(part.stage.fingerprint for part in self.mapped)]


def features_stage(
    stages: Stages, part: Part, preparation: Preparation, after: Stage | str, rows: int | None
) -> tuple[Stage, xr.Dataset]:
    """Store a part's prepared rows in chunks of `rows`, which every later pass then reads."""

    def build(stage: Stage) -> None:
        X = prepare(preparation, part.data["X"])
        features = part.data.drop_dims("feature").assign(X=X.reset_coords(drop=True))
        size = rows or default_chunk_rows(part.size, X.size // part.size)
        store_rows(features.chunk(sample=size), stage.folder / _FEATURES)

    stage = stages.run(part.stage_name("features"), [part.fingerprint, after], rows, build)
    return stage, open_rows(stage.folder / _FEATURES)


def logs_stage(
    stages: Stages, part: Part, features: tuple[Stage, xr.Dataset], space: TangentSpace, after: str
) -> Mapped:
    """Solve and store the Logs of a part that the mean was not fitted to."""
    prepared, rows = features

    def build(stage: Stage) -> dict[str, Any]:
        stages.compute.compile_solver(space.metric_)
        try:
            logs = store_rows(space.solve(rows["X"]), stage.folder / "logs.zarr")
        except SolverError as error:
            raise part.renumbered(error) from None
        stages.solves += part.size
        return describe_logs(logs, "logs.zarr")

    stage = stages.run(part.stage_name("logs"), [prepared, after], [space.tol, space.search], build)
    return Mapped(part, rows, space, open_rows(stage.folder / stage.facts["logs"]), stage)


def describe_logs(logs: xr.Dataset, store: str) -> dict[str, Any]:
    return {"logs": store, "worst_error": float(logs["error"].max())}


def store_rows(rows: xr.Dataset, store: Location) -> xr.Dataset:
    write_store(rows, store, _KIND)
    return open_rows(store)


def open_rows(store: Location) -> xr.Dataset:
    return open_store(store, _KIND)


def held_out_parts(config: RunConfig, parts: list[Mapped]) -> list[bool]:
    """Without a [test] section, all rows count as new to a model from elsewhere."""
    all_new = config.model.path is not None and config.test is None
    return [all_new or mapped.part.held_out for mapped in parts]
