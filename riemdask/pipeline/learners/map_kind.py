"""kind = "map": trained so that a projection of the Logs keeps neighbours together."""

from typing import Any, Literal

import xarray as xr

from riemdask.learning.tangent.layout_learner import LayoutLearner, require_map_size
from riemdask.pipeline.learners import FLAG_FAILURES, MetricKind, Proposal
from riemdask.pipeline.learners.refusals import IN_SETTINGS
from riemdask.pipeline.sections import Count, MetricSection
from riemdask.pipeline.survey import Survey
from riemdask.pipeline.toml_lines import Setting

# Fewer rows have no neighbourhoods to keep, and their principal components say more.
_FEWEST_ROWS = 20
# The learner's work grows with the cube of the width, and neighbours lose little to PCA.
_MOST_FEATURES = 50
_REDUCED_FEATURES = 30


class MapMetricSection(MetricSection):
    n_centers: Count | Literal["auto"] = "auto"
    max_iter: Count | Literal["auto"] = "auto"


class MapKind(MetricKind):
    name = "map"
    Settings = MapMetricSection
    Learner = LayoutLearner
    has_base_point = True
    follows_layout = True

    @classmethod
    def propose(cls, survey: Survey) -> Proposal | None:
        # Of a field, users want the EOFs.
        if survey.supervised or survey.field or survey.n_rows < _FEWEST_ROWS:
            return None
        metric = [
            Setting("kind", cls.name, 'keeps neighbours together; "euclidean" gives plain PCA'),
            Setting("n_centers", "auto", "local metrics; 1 is a constant metric", active=False),
        ]
        return Proposal(metric, [FLAG_FAILURES], _MOST_FEATURES, _REDUCED_FEATURES, is_map=True)

    def arguments(self, data: xr.Dataset, map_size: int) -> dict[str, Any]:
        # [prepare] has seen to the units.
        fixed = {"n_components": map_size, "standardize": False, "progress": False}
        return super().arguments(data, map_size) | fixed

    def check(self, learner: LayoutLearner, data: xr.Dataset, width: int) -> None:
        require_map_size(learner, data.sizes["sample"], width, IN_SETTINGS)
