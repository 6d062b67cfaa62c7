"""Local metric tensors, blended into one smooth metric."""

import hashlib
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from riemdask.arguments import require_choice, require_not_negative
from riemdask.chunked import Layout
from riemdask.errors import InputError
from riemdask.geometry.limits import require_metric_size
from riemdask.geometry.metric import Metric
from riemdask.geometry.tensors import frozen, positive_definite, squared_lengths, times
from riemdask.kernels.geodesics.field import DIAGONAL, FULL, Field


class BlendedMetric(Metric):
    """The metric M(x) = Σ_r w_r(x) M_r, with w = softmax(ℓ). An immutable value.

    Parameters
    ----------
    centers : array of shape (R, D)
        The points x_r at which the tensors hold.
    tensors : array of shape (R, D) or (R, D, D)
        The positive definite M_r: their diagonals, or in full.
    weighting : {"local", "global"}
        Local weights have ℓ_r = −ρ/2 (x − x_r)ᵀ M_r (x − x_r), and global ones
        ℓ_r = −1/2 (x − x_r)ᵀ Γ (x − x_r).
    rho : float, optional
        ρ ≥ 0, for local weights: larger is sharper. 1 if not given.
    gamma : float, or array of shape (D,) or (D, D), optional
        The positive definite Γ, for global weights. The identity if not given.
    """

    centers: np.ndarray
    tensors: np.ndarray
    weighting: str
    rho: float | None
    gamma: np.ndarray | None

    def __init__(
        self,
        centers: Any,
        tensors: Any,
        weighting: str = "local",
        rho: float | None = None,
        gamma: Any = None,
    ) -> None:
        centers = frozen(centers, "centers")
        if centers.ndim != 2 or centers.size == 0:
            raise InputError(f"centers must have shape (centers, features), not {centers.shape}.")
        count, size = centers.shape
        require_metric_size(count, size, full=np.ndim(tensors) == 3)
        tensors = frozen(tensors, "tensors")
        if tensors.shape not in ((count, size), (count, size, size)):
            raise InputError(
                f"tensors must have shape {(count, size)} or {(count, size, size)} to match "
                f"the centers, not {tensors.shape}."
            )
        checked = [positive_definite(tensor, f"Tensor {r}") for r, tensor in enumerate(tensors)]
        rho, gamma = _sharpness(weighting, rho, gamma, size)
        vars(self).update(
            centers=centers,
            tensors=frozen(checked, "tensors"),
            weighting=weighting,
            rho=rho,
            gamma=gamma,
        )

    @property
    def n_features(self) -> int:
        return int(self.centers.shape[1])

    def weights(self, X: Any, *, sample_dim: str | None = None) -> Any:
        """The weights w_r at each point: (n, R), or (R,) for one point."""
        layout = Layout.along("center", range(len(self.centers)))
        return self._pointwise(self._weights, X, sample_dim, "weights", lambda _: layout)

    def _weights(self, points: np.ndarray) -> np.ndarray:
        field = self._arrays
        logits = field.bias + (points - field.origin) @ field.tilt.T
        for r in range(len(self.centers) if field.rho else 0):
            offsets = points - self.centers[r]
            logits[:, r] -= field.rho / 2 * squared_lengths(offsets, self.tensors[r])
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    def _matrices(self, points: np.ndarray) -> np.ndarray:
        blend = np.tensordot(self._weights(points), self.tensors, 1)
        return blend if blend.ndim == 3 else blend[:, :, None] * np.eye(self.n_features)

    def _transport_rate(
        self, point: np.ndarray, velocity: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        field, weights = self._arrays, self._weights(point[None])[0]
        slopes = field.tilt - field.rho * self._lower(point - self.centers)
        gradients = weights[:, None] * (slopes - weights @ slopes)
        lowered = self._lower(np.broadcast_to(velocity, self.centers.shape))
        change, matrix = np.tensordot([gradients @ velocity, weights], self.tensors, 1)
        twist = (vectors @ gradients.T) @ lowered - (vectors @ lowered.T) @ gradients
        if matrix.ndim == 1:
            return -0.5 * (vectors * change + twist) / matrix
        return -0.5 * np.linalg.solve(matrix, (vectors @ change + twist).T).T

    def _lower(self, vectors: np.ndarray) -> np.ndarray:
        """M_r times row r of `vectors`."""
        if self.tensors.ndim == 2:
            return self.tensors * vectors
        return (self.tensors @ vectors[:, :, None])[:, :, 0]

    def _constant(self) -> np.ndarray | None:
        return self.tensors[0] if len(self.tensors) == 1 else None

    def _field(self) -> AbstractContextManager[Field]:
        return nullcontext(self._arrays)

    @cached_property
    def _arrays(self) -> Field:
        """Writable copies, so that every kind of field has the same compiled signature."""
        full = self.tensors.ndim == 3
        diagonals = (self.tensors.diagonal(axis1=1, axis2=2) if full else self.tensors).copy()
        origin = self.centers.mean(axis=0)
        offsets = self.centers - origin
        tilt = times(offsets, np.zeros(()) if self.gamma is None else self.gamma)
        return Field(
            kind=FULL if full else DIAGONAL,
            tensors=self.tensors.copy() if full else diagonals.reshape(len(diagonals), 1, -1),
            inverses=np.linalg.inv(self.tensors) if full else np.empty((0, 0, 0)),
            diagonals=diagonals,
            diagonals_t=diagonals.T.copy(),
            centers=self.centers.copy(),
            rho=self.rho or 0.0,
            bias=-0.5 * np.einsum("rd,rd->r", tilt, offsets),
            tilt=tilt,
            origin=origin,
            callback=0,
            exchange=np.empty((0, 0, 0)),
        )

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256(repr((self.weighting, self.rho, self.tensors.shape)).encode())
        for array in (self.centers, self.tensors, self.gamma):
            digest.update(b"" if array is None else (array + 0.0).tobytes())
        return digest.hexdigest()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, BlendedMetric) and self._digest == other._digest

    def __hash__(self) -> int:
        return hash(self._digest)

    def __dask_tokenize__(self) -> str:
        return self._digest

    def __reduce__(self) -> tuple[Any, ...]:
        names = ("centers", "tensors", "weighting", "rho", "gamma")
        return _restore, ({name: getattr(self, name) for name in names},)

    def __repr__(self) -> str:
        form = "full" if self.tensors.ndim == 3 else "diagonal"
        weights = "global weights" if self.rho is None else f"local weights, rho={self.rho:.4g}"
        count = len(self.centers)
        return f"BlendedMetric({count} {form} tensors, {self.n_features} features, {weights})"


def euclidean_metric(n_features: int) -> BlendedMetric:
    return BlendedMetric(np.zeros((1, n_features)), np.ones((1, n_features)))


def _restore(arguments: dict[str, Any]) -> BlendedMetric:
    """A metric on a worker: checking its tensors again would cost every task R eigensolves."""
    metric = object.__new__(BlendedMetric)
    for value in arguments.values():
        if isinstance(value, np.ndarray):
            value.flags.writeable = False
    vars(metric).update(arguments)
    return metric


def _sharpness(
    weighting: str, rho: float | None, gamma: Any, size: int
) -> tuple[float | None, np.ndarray | None]:
    require_choice("weighting", weighting, "local", "global")
    if weighting == "local":
        if gamma is not None:
            raise InputError('gamma belongs to weighting="global"; local weights take rho.')
        rho = 1.0 if rho is None else rho
        require_not_negative("rho", rho)
        return float(rho), None
    if rho is not None:
        raise InputError('rho belongs to weighting="local"; global weights take gamma.')
    gamma = frozen(1.0 if gamma is None else gamma, "gamma")
    if gamma.shape not in ((), (size,), (size, size)):
        raise InputError(f"gamma must be a number, ({size},) or {(size, size)}, not {gamma.shape}.")
    return None, frozen(
        positive_definite(np.atleast_1d(gamma), "gamma").reshape(gamma.shape), "gamma"
    )
