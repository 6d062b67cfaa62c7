"""[clusters]: the clusters, what sets each apart, and the rows farthest from their neighbours."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from dask.base import tokenize
from pydantic import Field
from sklearn.metrics import adjusted_rand_score

from riemdask.chunked import Samples, as_samples
from riemdask.errors import InputError, SolverError, Status
from riemdask.learning import Whitener
from riemdask.learning.axes import are_components
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.analyses.cluster_traits import input_of, mean_images, traits_of
from riemdask.pipeline.analyses.labelled import has_role
from riemdask.pipeline.cluster.background import Background
from riemdask.pipeline.learners import DEFAULT_KIND, all_kinds
from riemdask.pipeline.learners.covariance_kind import CovarianceKind
from riemdask.pipeline.prepared import (
    Learning,
    Mapped,
    Model,
    Preparation,
    Prepared,
    Setup,
    image_dims,
)
from riemdask.pipeline.report.chapter import Chapter, Subject
from riemdask.pipeline.report.cluster_chapter import cluster_chapter, headline
from riemdask.pipeline.rows import Part, Side, naming
from riemdask.pipeline.sections import RunConfig, Section
from riemdask.pipeline.stages import Stage
from riemdask.pipeline.unlabelled import can_test
from riemdask.plot._drawing import is_image
from riemdask.statistics import GeodesicKMeans, GeodesicNeighbors, NeighborClusters, Tangents
from riemdask.statistics.contrasts import ClusterSums
from riemdask.statistics.isolation import References
from riemdask.statistics.kmeans import MOST_CLUSTERS
from riemdask.statistics.neighbor_clusters import Exemplars, plain_clusters
from riemdask.statistics.neighbors import MOST_VALUES
from riemdask.statistics.starting import spread_rows
from riemdask.storage.output.folder import Record

# Distances only rank rows and centers here.
_TIGHTEST_TOL = 1e-4
# The search by neighbours holds about so many copies of its sample.
_COPIES = 8
# The fields of `Exemplars`, as variables of the results.
_EXEMPLARS = {
    "points": ("cluster_exemplars", ("exemplar", "exemplar_axis")),
    "labels": ("exemplar_cluster", ("exemplar",)),
    "origin": ("exemplar_origin", ("feature",)),
    "axes": ("exemplar_axes", ("feature", "exemplar_axis")),
}


class ClustersSection(Section):
    n_clusters: Annotated[int, Field(ge=1, le=MOST_CLUSTERS)] | Literal["auto"] = "auto"
    n_neighbors: Annotated[int, Field(ge=0, le=100)] = 10


class _WithMetric(ClustersSection):
    """`kind` is `metric.kind` as it was written: the fitted metric doesn't tell of "auto"."""

    kind: str


class ClustersAnalysis(Analysis):
    name = "clusters"
    Settings = ClustersSection
    tables: ClassVar = {"clusters": ["cluster", "neighbor_distance", "label"]}
    only_describes = True

    def __init__(self, settings: _WithMetric) -> None:
        super().__init__(settings)
        # The search by neighbours, if it was begun early, by a hash of its sample.
        self._ahead: dict[str, Background | None] = {}

    @classmethod
    def settings_in(cls, config: RunConfig) -> _WithMetric | None:
        given = super().settings_in(config)
        return given and _WithMetric(**given.model_dump(), kind=config.metric.kind)

    def check(self, setup: Setup) -> None:
        size = setup.rows.train.size
        wanted = self.settings.n_clusters
        if size < (least := 2 if wanted == "auto" else wanted):
            raise InputError(f"[clusters] needs {least} training rows or more, and has {size}.")
        kind = self.settings.kind
        self._is_plain = all_kinds()[kind].follows_layout or (
            kind == DEFAULT_KIND and not setup.uses_labels
        )
        if self.settings.n_neighbors and not self._is_plain and size * setup.width > MOST_VALUES:
            raise InputError(
                f"Neighbours are sought among at most {MOST_VALUES:,} values, and the prepared "
                f"rows have {size * setup.width:,}. Set clusters.n_neighbors = 0."
            )

    def meanwhile(self, learning: Learning) -> AbstractContextManager[None]:
        if self._is_plain:
            train = as_samples(learning.features[0][1]["X"].data)
            scales = _scales_of_components(learning.preparation, learning.rows.train, train)
            model = self._neighbor_model(learning.seed)
            _, rows = model._draw(train.data * scales)
            search = partial(model._fit_drawn, rows, train.n_samples)
            started = learning.stages.compute.start_ahead(self.name, search, _COPIES * rows.nbytes)
            self._ahead[tokenize(rows)] = started
        return nullcontext()

    def _neighbor_model(self, seed: int) -> NeighborClusters:
        return NeighborClusters(self.settings.n_clusters, standardize=False, random_state=seed)

    def evaluate(self, data: Prepared) -> Record:
        is_geodesic = self._is_geodesic(data)

        def build(stage: Stage) -> Record:
            try:
                return self._find(data, stage, is_geodesic)
            except SolverError as error:
                raise SolverError(f"[clusters] stopped. {error}") from None

        settings = [self.settings.model_dump(exclude={"kind"}), is_geodesic, data.seed]
        stage = data.stages.run("clusters", data.fingerprints, settings, build)
        return stage.facts["found"] | {"stage": stage}

    def _is_geodesic(self, data: Prepared) -> bool:
        """Not under a map's metric, which is good only from its base point, or the default one."""
        kind = all_kinds()[data.facts["metric"]["kind"]]
        is_default = self.settings.kind == DEFAULT_KIND and kind is CovarianceKind
        return not (is_default or kind.follows_layout)

    def _find(self, data: Prepared, stage: Stage, is_geodesic: bool) -> Record:
        placed = [part.where(kept) for part in data.mapped if (kept := _is_placed(part)).any()]
        train = _rows_of(placed[0])
        search = self._by_geodesics if is_geodesic else self._by_neighbors
        clusters, whole, found = search(data, placed)
        labels = clusters[0]
        count = found["n_clusters"]
        columns: dict[str, Any] = {"cluster": ("sample", np.concatenate(clusters))}
        voters = min(self.settings.n_neighbors, train.n_samples - 1)
        if voters:
            gaps, found["n_references"] = _isolation(placed, voters, is_geodesic, data.seed)
            columns["neighbor_distance"] = ("sample", gaps)
        rows = da.concatenate([part.features["X"].data for part in placed])
        if train.n_features > 2:
            rows = Whitener(2, whiten=False).fit(train).transform(rows)
        columns["cluster_view"] = (("sample", "view_axis"), rows)
        stage.write(xr.Dataset(columns).chunk(sample=train.data.chunks[0][0]), "rows.zarr")
        found |= {
            "chosen": self.settings.n_clusters == "auto",
            "sizes": np.bincount(labels[labels >= 0], minlength=count).tolist(),
            "n_neighbors": voters,
            "traits": None,
            **_agreements(placed[0], labels, found, data.seed),
        }
        if (shape := data.image_shape) and is_image(shape):
            images = mean_images(placed[0], labels, count).reshape(count, *shape)
            whole["cluster_images"] = (("cluster_number", *image_dims(shape)), images)
        elif count > 1:
            found["traits"] = traits_of(data, placed[0], labels, count)
        stage.write(whole, "clusters.zarr")
        return {"found": found}

    def _by_neighbors(
        self, data: Prepared, placed: list[Mapped]
    ) -> tuple[list[np.ndarray], xr.Dataset, Record]:
        """Each part's clusters, the variables that aren't of rows, and facts for the summary."""
        train = _rows_of(placed[0])
        scales = _scales_of_components(data.model.preparation, placed[0].part, train)
        model = self._neighbor_model(data.seed)
        samples, rows = model._draw(train.data * scales)
        # Flagged rows are left out, and may so have changed the sample.
        started = self._ahead.pop(tokenize(rows), None)
        model = started.result() if started else model._fit_drawn(rows, train.n_samples)
        fitted = model._label(samples)._rule()
        rule = replace(fitted, origin=fitted.origin / scales, axes=fitted.axes * scales[:, None])
        others = (rule.predict(_rows_of(part)).compute() for part in placed[1:])
        sums = ClusterSums.of(train, model.labels_, model.n_clusters_, rule.origin)
        stored = {name: (dims, getattr(rule, field)) for field, (name, dims) in _EXEMPLARS.items()}
        found = {
            "n_clusters": model.n_clusters_,
            "method": model.method_,
            "converged": True,
            "flagged": 0,
            "neighbors_kept": model.neighbors_kept_ or None,
        }
        whole = _centers(sums.means).assign(stored)
        return [model.labels_, *others], whole, found | _verdict(model)

    def _by_geodesics(
        self, data: Prepared, placed: list[Mapped]
    ) -> tuple[list[np.ndarray], xr.Dataset, Record]:
        train = _rows_of(placed[0])
        count = self.settings.n_clusters
        verdict: Record = {"n_apart": None, "n_tested": None}
        if count == "auto":
            # A metric that knows of labels, or may, can part what the rows alone don't.
            is_blind = all_kinds()[data.facts["metric"]["kind"]].is_blind()
            seen = train if is_blind else placed[0].logs["coordinates"].data
            verdict = _verdict(
                NeighborClusters(standardize=False, random_state=data.seed).fit(seen)
            )
            count = verdict["n_apart"]
        space = placed[0].space
        model = GeodesicKMeans(count, space.metric_, random_state=data.seed, progress=False)
        with naming(placed[0].part):
            clusters = [model.set_params(**_solving(space)).fit(train).labels_]
        for part in placed[1:]:
            with naming(part.part):
                clusters.append(model.predict(_rows_of(part)).compute())
        found = {
            "n_clusters": count,
            "method": "geodesic",
            "converged": model.converged_,
            "flagged": model.n_flagged_,
            "neighbors_kept": None,
        }
        return clusters, _centers(model.cluster_centers_), found | verdict

    def results(self, data: Prepared, found: Record) -> xr.Dataset:
        stored = found["stage"].open("rows.zarr")
        placed = {part: _is_placed(part) for part in data.mapped}
        starts = dict(zip(placed, np.cumsum([0, *map(np.sum, placed.values())]), strict=False))

        def of_part(name: str, part: Mapped) -> da.Array:
            blank = da.full_like(stored[name].data[:1], -1 if name == "cluster" else np.nan)
            kept = placed[part]
            if not kept.any():
                return blank.repeat(part.part.size, axis=0)
            values = stored[name].data[starts[part] : starts[part] + kept.sum()]
            if kept.all():
                return values
            # Row 0 is the blank, for the other rows.
            return da.concatenate([blank, values])[np.where(kept, kept.cumsum(), 0)]

        of_rows = {
            name: data.per_row(partial(of_part, str(name)), *map(str, values.dims[1:]))
            for name, values in stored.items()
        }
        return xr.Dataset(of_rows).merge(found["stage"].open("clusters.zarr").compute())

    @classmethod
    def estimator_for_new_rows(
        cls, model: Model, results: xr.Dataset
    ) -> Exemplars | GeodesicKMeans | None:
        if "cluster_exemplars" in results:
            stored = {field: results[name].values for field, (name, _) in _EXEMPLARS.items()}
            return Exemplars(**stored)
        if "cluster_centers" not in results:
            return None
        centers = results["cluster_centers"].values
        space = model.first
        kmeans = GeodesicKMeans(len(centers), space.metric_, init=centers, progress=False)
        # Each center is a cluster of its own, and so stays where it is.
        return kmeans.set_params(**_solving(space)).fit(centers)

    @staticmethod
    def answers(
        estimator: Exemplars | GeodesicKMeans, tangents: Tangents, X: xr.DataArray
    ) -> xr.Dataset:
        return xr.Dataset({"cluster": ("sample", estimator.predict(as_samples(X.data)))})

    def summary(self, found: Record) -> Record:
        return {key: value for key, value in found.items() if key != "stage"}

    @staticmethod
    def headlines(summary: Record) -> list[str]:
        return [headline(summary)]

    @staticmethod
    def report(subject: Subject) -> Chapter | None:
        return cluster_chapter(subject)


def _solving(space: Any) -> Record:
    tol = max(space.tol, _TIGHTEST_TOL)
    return {"tol": tol, "search": space.search, "on_failure": space.on_failure}


def _is_placed(part: Mapped) -> np.ndarray:
    """Which rows get a cluster: the solved ones, and of those set aside only the unlabelled."""
    placed = np.ones(part.part.size, bool)
    if part.stage.facts["flagged"]:
        placed = part.logs["status"].values == Status.CONVERGED
    return placed & ~can_test(part.part) if part.part.side == Side.ASIDE else placed


def _rows_of(part: Mapped) -> Samples:
    return as_samples(part.features["X"].data)


def _centers(centers: np.ndarray) -> xr.Dataset:
    return xr.Dataset({"cluster_centers": (("cluster_number", "feature"), centers)})


def _verdict(model: NeighborClusters) -> Record:
    return {"n_apart": model.n_apart_, "n_tested": model.n_samples_used_}


def _scales_of_components(preparation: Preparation, part: Part, prepared: Samples) -> np.ndarray:
    """(D,): what undoes the standardising of principal components, which would raise their noise.

    For any other input, 1.
    """
    rows, sample = input_of(part)
    rotates = any(getattr(step, "rotate", False) for step in preparation)
    if rotates or rows.n_features != prepared.n_features or not are_components(sample):
        return np.ones(prepared.n_features)
    deviations = spread_rows(prepared, len(sample)).std(axis=0)
    return sample.std(axis=0) / np.where(deviations > 0, deviations, 1.0)


def _isolation(
    placed: list[Mapped], count: int, is_geodesic: bool, seed: int
) -> tuple[np.ndarray, int]:
    """Each row's mean distance from its neighbours, and among how many rows those were sought."""
    train = _rows_of(placed[0])
    if not is_geodesic:
        among = References.of(train, seed)
        lazy = [among.mean_distances(_rows_of(each), count, each is placed[0]) for each in placed]
        return da.concatenate(lazy).compute(), len(among.rows)
    space = placed[0].space
    with naming(placed[0].part):
        search = GeodesicNeighbors(count, space.metric_, **_solving(space)).fit(train)
        gaps = [search.kneighbors()[0].mean(axis=1)]
    for part in placed[1:]:
        with naming(part.part):
            gaps.append(search.kneighbors(_rows_of(part))[0].mean(axis=1).compute())
    return np.concatenate(gaps), train.n_samples


def _agreements(train: Mapped, labels: np.ndarray, found: Record, seed: int) -> Record:
    """Adjusted Rand indices, with plain k-means beside the clusters."""
    plain = labels
    if found["n_clusters"] > 1:
        plain = plain_clusters(_rows_of(train), found["n_clusters"], seed)
    with_label = None
    if "label" in train.features and (known := has_role(train, "label")).any():
        truth = pd.factorize(train.features["label"].values[known])[0]
        both = {"geodesic": labels[known], "plain": plain[known]}
        with_label = {name: adjusted_rand_score(truth, each) for name, each in both.items()}
    with_kmeans = adjusted_rand_score(plain, labels)
    return {"agreement_with_kmeans": with_kmeans, "agreement_with_label": with_label}
