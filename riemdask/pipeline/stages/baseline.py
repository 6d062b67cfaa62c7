"""The scores of a model beside those of Euclidean PCA, against which it is judged."""

import dask.array as da

from riemdask.pipeline.stages.mapping import Outcome
from riemdask.statistics import PGA, Tangents, TangentSpace

METHODS = ("PGA", "Euclidean PCA")


def scores_by_method(outcome: Outcome) -> list[list[da.Array]]:
    """For each of `METHODS`, the lazy scores of each part."""
    pga, parts = outcome.model.pga, outcome.mapped
    assert pga is not None
    flat = TangentSpace(progress=False).fit(parts[0].features["X"])
    coordinates = [Tangents(flat, flat.transform(part.features["X"])) for part in parts]
    pca = PGA(pga.n_components_).fit(coordinates[0])
    return [
        [pga.transform(part.tangents).data for part in parts],
        [pca.transform(rows).data for rows in coordinates],
    ]
