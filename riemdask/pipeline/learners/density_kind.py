"""kind = "density": distances are larger away from the data. It needs no labels."""

from typing import Annotated, Any, Literal

import xarray as xr
from pydantic import Field

from riemdask.learning import LocalDensity
from riemdask.learning.density import clustering_of
from riemdask.pipeline.learners import MetricKind
from riemdask.pipeline.learners.blend_settings import BlendSection, Form
from riemdask.pipeline.learners.covariance_kind import require_clustering_possible
from riemdask.pipeline.sections import Count


class DensitySection(BlendSection):
    form: Form = "full"
    n_centers: Count | Literal["auto"] = "auto"
    void_cost: Annotated[float, Field(ge=1, le=1000)] | None = None


class DensityKind(MetricKind):
    name = "density"
    Settings = DensitySection
    Learner = LocalDensity
    has_base_point = True

    def arguments(self, data: xr.Dataset, map_size: int) -> dict[str, Any]:
        # [prepare] has seen to the units.
        return super().arguments(data, map_size) | {"standardize": False}

    def check(self, learner: LocalDensity, data: xr.Dataset, width: int) -> None:
        n_rows = data.sizes["sample"]
        require_clustering_possible(clustering_of(learner, n_rows, width), n_rows, width)
