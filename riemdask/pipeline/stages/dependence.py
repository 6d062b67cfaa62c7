"""The correlate stage of a run: dependence among the input's columns, or among the PGA scores."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from riemdask.chunked import as_samples
from riemdask.correlation import pair_table
from riemdask.correlation.limits import require_pair_count
from riemdask.correlation.pairwise import Correlating
from riemdask.errors import InputError
from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.pairs import compile_kernels, correlation_summary, measure_pairs
from riemdask.pipeline.stages.mapping import Outcome
from riemdask.pipeline.stages.rows import Rows, select_features
from riemdask.pipeline.stages.runner import Stage, Stages
from riemdask.storage.export import write_csv
from riemdask.storage.location import Location
from riemdask.storage.output.runs import CORRELATIONS
from riemdask.storage.stores import open_store, write_store

_STORE = "correlations.zarr"


@dataclass(frozen=True, eq=False)
class Correlations:
    result: xr.Dataset
    on: str

    @property
    def variables(self) -> xr.Dataset:
        """For the results, where `feature` means the prepared features."""
        return self.result.rename(feature="variable", feature_other="variable_other").drop_attrs()

    @property
    def summary(self) -> dict[str, Any]:
        return {"on": self.on, **correlation_summary(self.result)}

    def export(self, folder: Location) -> None:
        write_csv(pair_table(self.result), folder / CORRELATIONS)


def check_correlate(config: RunConfig, rows: Rows, n_components: int) -> None:
    if (section := config.correlate) is None:
        return
    data = rows.train.data
    if section.against_target and data.sizes.get("output") != 1:
        raise InputError("correlate.against_target needs one column as input.target.")
    if section.on == "features":
        table = data["X"]
    elif n_components:
        names = np.array([f"pga{at}" for at in range(n_components)], object)
        table = xr.DataArray(np.empty((1, n_components)), {"feature": names}, data["X"].dims)
    else:
        raise InputError('correlate.on = "scores" needs a model with principal geodesics.')
    count = _chosen(table, section.columns).sizes["feature"]
    if count < 2 and not section.against_target:
        raise InputError("[correlate] needs two columns, or against_target = true.")
    require_pair_count(count if section.against_target else count * (count - 1) // 2)


def correlations_stage(
    config: RunConfig, rows: Rows, outcome: Outcome, stages: Stages
) -> Correlations | None:
    """Over all rows, in the input's order: each pair holds out rows of its own."""
    if (section := config.correlate) is None:
        return None

    def build(stage: Stage) -> None:
        table = _chosen(_table(section.on, rows, outcome), section.columns)
        target = None
        if section.against_target:
            values = rows.join([part.data["target"].data for part in rows.parts])[:, 0]
            target = xr.DataArray(values, dims="sample", name=rows.train.data["output"].item())
        if config.cluster.kind == "local":
            compile_kernels()
        samples = as_samples(table, allow_nan=True)
        result, notes = measure_pairs(
            Correlating.of(samples, None, target, section.split, config.seed)
        )
        for note in notes:
            stages.warn(note)
        write_store(result, stage.folder / _STORE, "stage")

    after = [rows.fingerprint, *(outcome.fingerprints if section.on == "scores" else [])]
    stage = stages.run("correlate", after, [section, config.seed], build)
    return Correlations(open_store(stage.folder / _STORE, "stage", lazy=False), section.on)


def _table(on: str, rows: Rows, outcome: Outcome) -> xr.DataArray:
    pga, X = outcome.model.pga, rows.train.data["X"]
    if on == "scores" and pga is not None:
        scores = rows.join([pga.transform(part.tangents).data for part in outcome.mapped])
        return xr.DataArray(scores, {"feature": pga.get_feature_names_out()}, X.dims)
    return xr.DataArray(rows.join([part.data["X"].data for part in rows.parts]), X.coords, X.dims)


def _chosen(table: xr.DataArray, columns: list[str]) -> xr.DataArray:
    if not columns:
        return table
    if "feature" not in table.coords:
        raise InputError("correlate.columns needs named columns, and the input's have no names.")
    return select_features(table, np.array(columns, object), "For correlate.columns, the table")
