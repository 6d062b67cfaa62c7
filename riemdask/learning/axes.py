"""Deviations and principal axes from a covariance, accurate whatever the columns' units."""

from typing import Any

import numpy as np

from riemdask.arguments import is_number, require_count
from riemdask.errors import InputError

MAX_FEATURES = 8192
# D × D matrices alive at once: partial sums, the correlation matrix and LAPACK's workspace.
_MATRICES_NEEDED = 10
# Eigenvalues of the correlation matrix below this share of the largest are rounding noise.
_RANK_CUTOFF = 1e-12
# Entries this close to the largest count as tied with it.
_TIE = 1e-6
# Variances this close, relative to each other, are equal but for rounding.
_EQUAL = 1e-10
# Columns whose spreads differ by more than this factor are taken to have different units.
_UNLIKE_UNITS = 10
# For `are_components`: the widths, the order's rank correlation, and a mean squared correlation.
_FEWEST_COMPONENTS = 8
_MOST_COMPONENTS = 500
_IN_ORDER = 0.9
_UNCORRELATED = 0.005


def principal_axes(covariance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Variances (rank,), largest first, and the orthonormal axes (rank, D) that carry them.

    The rank is read from the correlation matrix, and the axes from a square root of the
    covariance. Its own eigenvalues would lose a column in small units among the rounding
    errors of one in large units.
    """
    deviation = np.sqrt(np.diag(covariance))
    varying = np.flatnonzero(deviation)
    if len(varying) == 0:
        return np.zeros(0), np.zeros((0, len(deviation)))
    # The SVD keeps small singular values accurate when the large rows come first.
    varying = varying[np.argsort(-deviation[varying], kind="stable")]
    scale = deviation[varying]
    values, vectors = np.linalg.eigh(covariance[np.ix_(varying, varying)] / np.outer(scale, scale))
    kept = values > _RANK_CUTOFF * values[-1]
    root = scale[:, None] * vectors[:, kept] * np.sqrt(values[kept])
    directions, singular_values, _ = np.linalg.svd(root, full_matrices=False)
    axes = np.zeros((len(singular_values), len(deviation)))
    axes[:, varying] = directions.T
    variances = singular_values**2
    return variances, orient(_settle_ties(variances, axes))


def orient(axes: np.ndarray) -> np.ndarray:
    """Flip each row of (k, D) so that its largest entry, or the first of a tie, is positive.

    Without the tie rule, rounding would choose the sign of an axis such as (1, −1)/√2.
    """
    size = np.abs(axes)
    leading = np.argmax(size >= (1 - _TIE) * size.max(axis=1, keepdims=True), axis=1)
    signs = np.where(axes[np.arange(len(axes)), leading] < 0, -1.0, 1.0)
    return axes * signs[:, None]


def _settle_ties(variances: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """Axes of equal variance may turn freely: turn them towards the columns, in order."""
    preference = np.sqrt(np.arange(axes.shape[1]))
    starts = 1 + np.flatnonzero(variances[1:] < (1 - _EQUAL) * variances[:-1])
    settled = []
    for tied in np.split(axes, starts):
        # Distinct weights on the columns single out one basis of the space that `tied` spans.
        _, rotation = np.linalg.eigh((tied * preference) @ tied.T)
        settled.append(rotation.T @ tied)
    return np.vstack(settled)


def require_n_components(n_components: Any, n_features: int) -> None:
    if n_components is None or (is_number(n_components) and 0 < n_components < 1):
        return
    require_count("n_components (unless a share between 0 and 1)", n_components)
    if n_components > n_features:
        raise InputError(f"n_components={n_components}, but X has n_features={n_features}.")


def count_components(n_components: float, variances: np.ndarray, total: float) -> int:
    """`n_components` itself, or the fewest leading `variances` that hold that share of `total`."""
    if n_components >= 1:
        return int(n_components)
    falls_short = np.cumsum(variances)[:-1] < n_components * total
    return 1 + int(np.count_nonzero(falls_short))


def require_covariance_size(n_features: int) -> None:
    if n_features > MAX_FEATURES:
        needed = _MATRICES_NEEDED * 8 * n_features**2 / 1e9
        raise InputError(
            f"X has {n_features:,} features, and the limit here is {MAX_FEATURES:,}: they would "
            f"need about {needed:,.0f} GB. Reduce them first, as with Whitener(50, whiten=False)."
        )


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


def has_unlike_units(rows: np.ndarray) -> bool:
    """Whether the columns must be standardised before neighbours are sought in them.

    Pixels differ in their deviations, but share a range. Principal components share a unit.
    """
    spreads = (rows - rows[0]).std(axis=0), np.ptp(rows, axis=0)
    return all(map(are_unlike, spreads)) and not are_components(rows)


def are_unlike(spreads: np.ndarray) -> bool:
    """Whether the widest column is far wider than a quarter of those that vary."""
    varying = spreads[spreads > 0]
    low = np.quantile(varying, 0.25, method="lower") if len(varying) else np.inf
    return bool(spreads.max() > _UNLIKE_UNITS * low)


def are_components(rows: np.ndarray) -> bool:
    """Whether the columns look like principal components: uncorrelated, and ever narrower."""
    n_rows, width = rows.shape
    if not _FEWEST_COMPONENTS <= width <= min(n_rows, _MOST_COMPONENTS):
        return False
    with np.errstate(all="ignore"):
        deviations = rows.std(axis=0)
    if not np.all(np.isfinite(deviations) & (deviations > 0)):
        return False
    narrowing = np.corrcoef(np.argsort(-deviations), np.arange(width))[0, 1]
    correlations = np.corrcoef(rows.T)[np.triu_indices(width, 1)]
    return bool(narrowing > _IN_ORDER and np.mean(correlations**2) < _UNCORRELATED + 2 / n_rows)
