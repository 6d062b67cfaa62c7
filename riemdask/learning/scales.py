"""The spread of each column, in which rounding doesn't count."""

import numpy as np

from riemdask.errors import InputError


def column_scale(points: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 where it is constant."""
    deviation = column_deviations((points - points[0]).var(axis=0), points[0])
    return np.where(deviation > 0, deviation, 1.0)


def column_deviations(variance: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Standard deviations (D,), and exactly 0 where a column varies by rounding alone."""
    if not np.isfinite(variance).all():
        raise InputError(
            f"Column {np.argmin(np.isfinite(variance))} (counting from 0) holds values too large "
            "to square. Rescale it, or remove what stands for missing values."
        )
    deviation = np.sqrt(variance)
    return np.where(deviation > 8 * np.finfo(float).eps * np.abs(mean), deviation, 0.0)
