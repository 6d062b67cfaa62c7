"""Metrics, and Log, Exp, distance, geodesics and transport on them."""

from riemdask.geometry.blended import BlendedMetric, euclidean_metric
from riemdask.geometry.function import FunctionMetric
from riemdask.geometry.metric import Metric

__all__ = ["BlendedMetric", "FunctionMetric", "Metric", "euclidean_metric"]
