"""From learned tensors to a metric: their scales, shrinkage, and the choice of rho."""

from typing import Any

import numpy as np
from scipy.optimize import brentq

from riemdask.arguments import is_number
from riemdask.errors import InputError
from riemdask.geometry import BlendedMetric
from riemdask.geometry.tensors import squared_lengths

MEDIAN_WEIGHT = 0.7
_MOST_ENTRIES = 5_000_000
# Relative gaps between distances below this are rounding: the centres can't be told apart.
_SMALLEST_GAP = 1e-9


def require_rho(value: Any) -> None:
    if not (value == "auto" if isinstance(value, str) else is_number(value) and value > 0):
        raise InputError(f"rho must be 'auto' or a positive number, not {value!r}.")


def blend(
    centers: np.ndarray, tensors: np.ndarray, rho: float | str, points: np.ndarray
) -> BlendedMetric:
    """The locally weighted metric; `rho="auto"` is found from `points` (n, D)."""
    if tensors.ndim == 3:
        tensors = (tensors + tensors.transpose(0, 2, 1)) / 2
    chosen = auto_rho(centers, tensors, points) if isinstance(rho, str) else float(rho)
    return BlendedMetric(centers, tensors, weighting="local", rho=chosen)


def shrink(tensors: np.ndarray, target: np.ndarray, shrinkage: float) -> np.ndarray:
    """(1 − shrinkage) tensors + shrinkage diag(target), for tensors (R, D) or (R, D, D)."""
    return (1 - shrinkage) * tensors + shrinkage * (
        np.diag(target) if tensors.ndim == 3 else target
    )


def level(tensors: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Scale each tensor so that `step` (D,) has the same length in all of them."""
    lengths = (tensors @ step if tensors.ndim == 3 else tensors * step) @ step
    return (tensors.T * (lengths.mean() / lengths)).T if lengths.all() else tensors


def in_data_units(tensors: np.ndarray, scale: np.ndarray) -> np.ndarray:
    """Tensors that were learned on X / scale, for X itself."""
    return tensors / (np.outer(scale, scale) if tensors.ndim == 3 else scale**2)


def auto_rho(centers: np.ndarray, tensors: np.ndarray, points: np.ndarray) -> float:
    """The rho at which the median point's largest weight is `MEDIAN_WEIGHT`.

    Where no rho reaches that, as with one centre, it is 1 over the typical squared distance.
    """
    points = points[:: 1 + len(points) * len(centers) // _MOST_ENTRIES]
    distances = np.empty((len(points), len(centers)))
    for r, (center, tensor) in enumerate(zip(centers, tensors, strict=True)):
        distances[:, r] = squared_lengths(points - center, tensor)
    distances.sort(axis=1)
    typical = float(np.median(distances)) or 1.0
    gaps = distances - distances[:, :1]
    if len(centers) == 1 or (runner_up := np.median(gaps[:, 1])) <= _SMALLEST_GAP * typical:
        return 1 / typical

    def excess(log_rho: float) -> float:
        largest = 1 / np.exp(-0.5 * np.exp(log_rho) * gaps).sum(axis=1)
        return float(np.median(largest)) - MEDIAN_WEIGHT

    lowest, highest = np.log(1e-3 / gaps.max()), np.log(100 / runner_up)
    if excess(highest) <= 0:
        return 1 / typical
    return float(np.exp(brentq(excess, lowest, highest, xtol=1e-12)))
