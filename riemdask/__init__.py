"""Statistics under a learned Riemannian metric, at scale."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from riemdask import _source  # noqa: F401 (notes which code this process has loaded)
from riemdask._imports import collections_held as _collections_held
from riemdask._version import __version__
from riemdask.errors import InputError, RiemdaskWarning, SolverError, StoreError

if TYPE_CHECKING:
    from riemdask.correlation import (
        PrincipalManifold,
        correlate,
        errors_in_variables,
        l_correlation,
        riemann_pearson,
    )
    from riemdask.geometry import BlendedMetric, FunctionMetric, PullbackMetric
    from riemdask.learning import (
        Deskewer,
        LocalCovariance,
        LocalDensity,
        LocalLMNN,
        TableEncoder,
        TangentLearner,
        Whitener,
    )
    from riemdask.models import load, save
    from riemdask.statistics import (
        PGA,
        GeodesicKMeans,
        GeodesicNeighbors,
        GeodesicNeighborsClassifier,
        GeodesicRegression,
        GeometricMedian,
        KarcherMean,
        NeighborClusters,
        TangentClassifier,
        TangentMap,
        TangentRegressor,
        TangentSpace,
        bootstrap,
        compare_groups,
    )
    from riemdask.storage.output.runs import open_results
    from riemdask.storage.readers.dataset import open_dataset

__all__ = [
    "PGA",
    "BlendedMetric",
    "Deskewer",
    "FunctionMetric",
    "GeodesicKMeans",
    "GeodesicNeighbors",
    "GeodesicNeighborsClassifier",
    "GeodesicRegression",
    "GeometricMedian",
    "InputError",
    "KarcherMean",
    "LocalCovariance",
    "LocalDensity",
    "LocalLMNN",
    "NeighborClusters",
    "PrincipalManifold",
    "PullbackMetric",
    "RiemdaskWarning",
    "SolverError",
    "StoreError",
    "TableEncoder",
    "TangentClassifier",
    "TangentLearner",
    "TangentMap",
    "TangentRegressor",
    "TangentSpace",
    "Whitener",
    "__version__",
    "bootstrap",
    "compare_groups",
    "correlate",
    "errors_in_variables",
    "l_correlation",
    "load",
    "open_dataset",
    "open_results",
    "riemann_pearson",
    "save",
]

# Layers load on first use, so that `riemdask --help` doesn't wait for numba and Dask.
_LAYERS = {
    "geometry": ("BlendedMetric", "FunctionMetric", "PullbackMetric"),
    "storage.readers.dataset": ("open_dataset",),
    "storage.output.runs": ("open_results",),
    "learning": (
        "Deskewer",
        "LocalCovariance",
        "LocalDensity",
        "LocalLMNN",
        "TableEncoder",
        "TangentLearner",
        "Whitener",
    ),
    "statistics": (
        "PGA",
        "GeodesicKMeans",
        "GeodesicNeighbors",
        "GeodesicNeighborsClassifier",
        "GeodesicRegression",
        "GeometricMedian",
        "bootstrap",
        "compare_groups",
        "KarcherMean",
        "NeighborClusters",
        "TangentClassifier",
        "TangentMap",
        "TangentRegressor",
        "TangentSpace",
    ),
    "correlation": (
        "PrincipalManifold",
        "correlate",
        "errors_in_variables",
        "l_correlation",
        "riemann_pearson",
    ),
    "models": ("load", "save"),
}


def _load(layer: str) -> Any:
    with _collections_held():
        return import_module(f"riemdask.{layer}")


def __getattr__(name: str) -> Any:
    if name == "plot":
        return _load("plot")
    for layer, names in _LAYERS.items():
        if name in names:
            return getattr(_load(layer), name)
    raise AttributeError(f"module 'riemdask' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "plot"]
