"""Leading eigenvectors of a covariance that rounding, and so chunking, has no say in."""

import numpy as np

from riemdask.learning.axes import count_components, orient, principal_axes

# Features this close in their share of a subspace are taken in their order.
_TIED_PIVOT = 1e-6


def leading_components(
    covariance: np.ndarray, n_components: float | None, accuracy: float
) -> tuple[np.ndarray, np.ndarray]:
    """Variances (k,), largest first, and orthonormal axes (k, D).

    Parameters
    ----------
    n_components : int, float or None
        How many; or the share of the variance to keep; or None for all D.
    accuracy : float
        The rows' relative error. Variance that such errors could have made counts as zero.
    """
    variances, axes = principal_axes(covariance)
    real = variances > accuracy**2 * variances.sum()
    variances, axes = variances[real], axes[real]
    count = count_components(n_components or len(covariance), variances)
    missing = count - len(variances)
    if missing > 0:
        rest = _basis_near_features(np.eye(len(covariance)) - axes.T @ axes, missing)
        variances, axes = np.pad(variances, (0, missing)), np.vstack([axes, rest])
    return variances[:count], axes[:count]


def _basis_near_features(projector: np.ndarray, count: int) -> np.ndarray:
    """Orthonormal rows (count, D) in a projector's range, each as near a feature as can be."""
    basis = np.zeros((count, len(projector)))
    left = np.diag(projector).copy()
    for row in range(count):
        feature = np.argmax(left >= (1 - _TIED_PIVOT) * left.max())
        axis = projector[feature] - basis[:row, feature] @ basis[:row]
        basis[row] = axis / np.linalg.norm(axis)
        left -= basis[row] ** 2
    return orient(basis)
