"""Figures. Each function draws on `ax`, or on a new figure, and returns the axes."""

from riemdask.plot.components import (
    explained_variance,
    geodesic_images,
    principal_geodesics,
    scores,
)
from riemdask.plot.correlation import correlation_matrix, pair, principal_manifold
from riemdask.plot.diagnostics import convergence, solve_errors
from riemdask.plot.evaluation import error_by_dimension, predictions
from riemdask.plot.metrics import metric_ellipses

__all__ = [
    "convergence",
    "correlation_matrix",
    "error_by_dimension",
    "explained_variance",
    "geodesic_images",
    "metric_ellipses",
    "pair",
    "predictions",
    "principal_geodesics",
    "principal_manifold",
    "scores",
    "solve_errors",
]
