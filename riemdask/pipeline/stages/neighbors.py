"""The neighbors stage: how well the scores of held-out rows tell their classes."""

from typing import Any

from riemdask.errors import InputError
from riemdask.pipeline.config.sections import RunConfig
from riemdask.pipeline.stages.baseline import METHODS, scores_by_method
from riemdask.pipeline.stages.mapping import Outcome
from riemdask.pipeline.stages.nearest import neighbor_errors, require_comparisons
from riemdask.pipeline.stages.rows import Rows
from riemdask.pipeline.stages.runner import Stage, Stages

_DIMENSIONS = (1, 2, 5, 10, 20, 50, 100, 200, 500)


def check_neighbors(config: RunConfig, rows: Rows, n_components: int) -> None:
    if config.neighbors is None:
        return
    train, test = rows.parts
    if "label" not in train.data:
        raise InputError("[neighbors] needs each row's class: give input.label.")
    if config.neighbors.n_neighbors > train.size:
        raise InputError(f"neighbors.n_neighbors is more than the {train.size} training rows.")
    if (most := max(config.neighbors.dimensions or [1])) > n_components:
        raise InputError(
            f"neighbors.dimensions goes up to {most}, but there are {n_components} principal "
            "geodesics: see pga.n_components."
        )
    require_comparisons(train.size, test.size)


def neighbors_stage(config: RunConfig, outcome: Outcome, stages: Stages) -> Stage | None:
    """The share of held-out rows whose nearest training rows are of another class."""
    section, pga = config.neighbors, outcome.model.pga
    if section is None or pga is None:
        return None
    usual = [count for count in _DIMENSIONS if count < pga.n_components_] + [pga.n_components_]
    dimensions = sorted(set(section.dimensions or usual))

    def build(stage: Stage) -> dict[str, Any]:
        labels = [part.features["label"].data for part in outcome.mapped]
        error = {
            method: neighbor_errors(scores, labels, dimensions, section.n_neighbors)
            for method, scores in zip(METHODS, scores_by_method(outcome), strict=True)
        }
        study = {"n_neighbors": section.n_neighbors, "dimensions": dimensions, "error": error}
        return {"neighbors": study}

    return stages.run("neighbors", outcome.fingerprints, [section.n_neighbors, dimensions], build)
