"""[map]: each row's place on a map that keeps neighbours together, and how well it keeps them."""

from typing import Annotated, Any, ClassVar

import numpy as np
import xarray as xr
from pydantic import Field
from scipy.spatial.distance import pdist, squareform
from sklearn.decomposition import PCA
from sklearn.manifold import trustworthiness

from riemdask.chunked import as_samples
from riemdask.errors import InputError
from riemdask.learning.axes import column_scale
from riemdask.learning.blending import one_thread
from riemdask.learning.layout import MOST_DIMENSIONS
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.learners import kind_of
from riemdask.pipeline.prepared import Mapped, Prepared, Setup
from riemdask.pipeline.report.chapter import FEW_ROWS, Chapter, Subject
from riemdask.pipeline.report.place_chapter import IMAGES, frame_of, headline, place_chapter
from riemdask.pipeline.sections import RunConfig, Section
from riemdask.pipeline.stages import Stage
from riemdask.statistics import TangentMap, Tangents
from riemdask.storage.output.folder import Record

# Every pair of the judged rows is compared.
_MOST_JUDGED = 2_000
_NEIGHBORS = 10
# Neighbours are at most one row in this many, or any map would keep them.
_ONE_IN = 4


class MapSection(Section):
    n_components: Annotated[int, Field(ge=1, le=MOST_DIMENSIONS)] = 2


class MapAnalysis(Analysis):
    name = "map"
    Settings = MapSection
    store = "map.zarr"
    Estimator = TangentMap
    tables: ClassVar = {"places": ["place", "label"]}

    @classmethod
    def settings_in(cls, config: RunConfig) -> MapSection | None:
        given = super().settings_in(config)
        if kind_of(config.metric).follows_layout:
            return given or MapSection()
        if given is not None:
            raise InputError(
                '[map] needs metric.kind = "map", which learns a metric for it. To use a map that '
                "you have saved, give it as model.path."
            )
        return None

    def estimator(self, setup: Setup) -> TangentMap:
        return TangentMap(self.settings.n_components, progress=False, **setup.solving)

    def check(self, setup: Setup) -> None:
        # A saved map keeps no record of its rows, so these may be among them.
        self._knows_its_rows = setup.mode != "apply"

    def fit(self, estimator: TangentMap, train: Mapped, learner: Any) -> TangentMap:
        return estimator._fit_to(train.tangents, learner)

    def evaluate(self, data: Prepared) -> Record:
        model = data.model.estimators[self.store]
        sides = data.sides
        side = next(iter(sides))
        if "test" in sides and sides["test"].part.size >= FEW_ROWS:
            side = "test"

        def build(stage: Stage) -> Record:
            rows, places = _sample(sides[side], model, data.seed)
            fitted, _ = _sample(data.solved[0], model, data.seed)
            # A map from Python may have seen to the units itself.
            scale = column_scale(fitted) if model.standardize_ else 1.0
            with one_thread():
                return {"neighbors": _beside_pca(rows / scale, places, fitted / scale)}

        stage = data.stages.run("kept-neighbors", data.fingerprints, data.seed, build)
        found = stage.facts["neighbors"]
        return {
            "n_components": len(model.components_),
            "n_placed": sum(part.solved.part.size for part in data.mapped),
            "neighbors": found and found | {"held_out": side == "test" and self._knows_its_rows},
        }

    @staticmethod
    def answers(estimator: TangentMap, tangents: Tangents, X: xr.DataArray) -> xr.Dataset:
        places = (("sample", "place_component"), estimator.transform(tangents).data)
        return xr.Dataset({"place": places}, {"place_component": estimator.get_feature_names_out()})

    def results(self, data: Prepared, found: Record) -> xr.Dataset:
        results = self.all_answers(data)
        results.update(IMAGES.results(data, data.model.estimators[self.store], frame_of))
        return results

    @staticmethod
    def headlines(summary: Record) -> list[str]:
        return [headline(summary)]

    @staticmethod
    def report(subject: Subject) -> Chapter | None:
        return place_chapter(subject)


def share_kept(rows: np.ndarray, places: np.ndarray, count: int) -> float:
    """Of each row's `count` nearest on the map, the share that are among its nearest as rows.

    Tables of words are full of equal distances, and a row that ties with the last of them counts.
    """
    apart = _distances(rows)
    reach = np.partition(apart, count - 1, axis=1)[:, [count - 1]]
    nearest = np.argsort(_distances(places), axis=1, kind="stable")[:, :count]
    return float(np.mean(np.take_along_axis(apart, nearest, axis=1) <= reach * (1 + 1e-9)))


def _distances(points: np.ndarray) -> np.ndarray:
    apart = squareform(pdist(points))
    np.fill_diagonal(apart, np.inf)
    return apart


def _sample(part: Mapped, model: TangentMap, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Prepared rows and their places, without copies, which any map keeps together."""
    samples = as_samples(part.features["X"].data)
    count = min(samples.n_samples, _MOST_JUDGED)
    chosen = np.random.default_rng(seed).choice(samples.n_samples, count, replace=False)
    every_place = samples.align(model.transform(part.tangents).data, "places")
    rows, places = samples.take(chosen, every_place)
    rows, first = np.unique(rows, axis=0, return_index=True)
    return rows, places[first]


def _beside_pca(rows: np.ndarray, places: np.ndarray, fitted: np.ndarray) -> Record | None:
    """None if the rows are too few to judge. PCA is `fitted` to training rows, as the map was."""
    count = min(_NEIGHBORS, len(rows) // _ONE_IN)
    if not count or len(fitted) < 2:
        return None
    pca = PCA(min(places.shape[1], *fitted.shape), svd_solver="full").fit(fitted)

    def scores(points: np.ndarray) -> Record:
        trust = trustworthiness(rows, points, n_neighbors=count)
        return {"kept": share_kept(rows, points, count), "trustworthiness": float(trust)}

    views = {"map": scores(places), "pca": scores(pca.transform(rows))}
    return {"n": len(rows), "n_neighbors": count, **views}
