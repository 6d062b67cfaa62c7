"""The linear principal manifold, as probabilistic PCA: a flat signal, and even noise."""

from dataclasses import dataclass

import numpy as np

from riemdask.chunked.moments import Moments
from riemdask.correlation.shapes import Flat
from riemdask.kernels.manifolds.elastic import NOISE_FLOOR
from riemdask.learning.axes import principal_axes


@dataclass(frozen=True, eq=False)
class LinearFit:
    """A flat, the signal's variance along it (k,), and the noise's (D,), in scaled columns."""

    flat: Flat
    signal: np.ndarray
    noise: np.ndarray

    @classmethod
    def of(cls, moments: Moments, n_axes: int, standardize: bool) -> "LinearFit":
        covariance = moments.covariance()
        varying = np.diag(covariance) > 0
        scale = deviations(moments) if standardize else np.ones(len(covariance))
        variances, axes = principal_axes(covariance / np.outer(scale, scale))
        noise = variances[n_axes:].sum() / max(varying.sum() - n_axes, 1)
        # Data of lower rank than asked for get axes of length zero.
        absent = max(n_axes - len(axes), 0)
        axes = np.pad(axes[:n_axes], ((0, absent), (0, 0)))
        signal = np.pad(np.maximum(variances[:n_axes] - noise, 0), (0, absent))
        return cls(Flat(moments.mean, scale, axes), signal, noise * varying)

    def log_likelihood(self, rows: np.ndarray) -> np.ndarray:
        """Of rows (n, D) whose columns all vary, in the rows' own units."""
        scaled = (rows - self.flat.centre) / self.flat.scale
        along = scaled @ self.flat.axes.T
        noise = max(self.noise.max(), NOISE_FLOOR)
        across = ((scaled - along @ self.flat.axes) ** 2).sum(axis=1) / noise
        variances = np.pad(self.signal, (0, rows.shape[1] - len(self.signal))) + noise
        volume = np.log(2 * np.pi * variances * self.flat.scale**2).sum()
        return -0.5 * (along**2 @ (1 / (self.signal + noise)) + across + volume)


def deviations(moments: Moments) -> np.ndarray:
    """Each column's standard deviation, or 1 for a constant one."""
    deviation = np.sqrt(np.diag(moments.covariance()))
    return np.where(deviation > 0, deviation, 1.0)


def flat_residual_variance(flat: Flat, covariance: np.ndarray) -> np.ndarray:
    """Var(X − π(X)) of each column, which for a flat follows from the covariance alone."""
    normal = np.eye(len(covariance)) - flat.axes.T @ flat.axes
    normal *= np.outer(flat.scale, 1 / flat.scale)
    return np.maximum(((normal @ covariance) * normal).sum(axis=1), 0)
