"""An independent check of a Log: Hamilton's equations in NumPy, integrated by SciPy.

Nothing here calls riemdask's kernels. Its answers serve only as starting guesses.
"""

import numpy as np
from scipy.integrate import solve_bvp, solve_ivp
from scipy.sparse.linalg import LinearOperator, gmres
from scipy.special import softmax

from riemdask import BlendedMetric


class Shooter:
    """Geodesics from one base point. Points are offsets from it, as the rows of (m, D) arrays."""

    def __init__(self, metric: BlendedMetric, base: np.ndarray) -> None:
        self.metric, self.size = metric, metric.n_features
        self.centers = metric.centers - base
        self.at_base = self.matrix(np.zeros(self.size))
        self.root = np.linalg.cholesky(self.at_base)

    def norm(self, vector: np.ndarray) -> float:
        return float(np.linalg.norm(vector @ self.root))

    def matrix(self, offset: np.ndarray) -> np.ndarray:
        blend = np.tensordot(self._weights(offset[None])[0][:, 0], self.metric.tensors, 1)
        return blend if blend.ndim == 2 else np.diag(blend)

    def exp(self, vectors: np.ndarray) -> np.ndarray:
        """Where each of the (m, D) vectors lands; all share one sequence of steps."""
        count, units = len(vectors), np.sqrt(self.at_base.diagonal())
        start = np.hstack([np.zeros(vectors.shape), vectors @ self.at_base])
        scale = self.norm(vectors[0]) * np.tile(np.r_[1 / units, units], count)
        done = solve_ivp(
            lambda _, state: self._flow(state.reshape(count, -1)).ravel(),
            *((0, 1), start.ravel(), "DOP853", [1.0]),
            rtol=1e-13,
            atol=1e-14 * scale,
            max_step=0.05,
        )
        return done.y.reshape(count, -1)[:, : self.size] if done.success else vectors * np.nan

    def polish(self, guess: np.ndarray, offset: np.ndarray, tol: float) -> np.ndarray | None:
        """The Log next to `guess` by Newton's method on the miss, or None if that diverges."""
        length, vector = self.norm(guess), guess
        for _ in range(5):
            miss = offset - self.exp(vector[None])[0]
            if self.norm(miss) <= 1e-4 * tol * length:
                return vector
            if not self.norm(miss) < 0.01 * length:
                return None
            step, solved = self._newton_step(vector, miss)
            vector = vector + step
            if solved and self.norm(step) <= 0.1 * tol * length:
                return vector
        return None

    def collocate(
        self, times: np.ndarray, path: np.ndarray, velocity: np.ndarray
    ) -> np.ndarray | None:
        """The Log of the geodesic next to a path, for curves too unstable to shoot."""
        size, length, units = self.size, self.norm(velocity[0]), np.sqrt(self.at_base.diagonal())
        scale = length * np.r_[1 / units, units]
        momenta = [self.matrix(x) @ v for x, v in zip(path, velocity, strict=True)]
        done = solve_bvp(
            lambda _, state: (self._flow(state.T * scale) / scale).T,
            lambda first, last: np.r_[first[:size], last[:size] - path[-1] / scale[:size]],
            *(times, (np.hstack([path, momenta]) / scale).T),
            tol=1e-5,
            bc_tol=1e-11,
            max_nodes=20_000_000 // (40 * size * size),
        )
        return (
            np.linalg.solve(self.at_base, (done.y[:, 0] * scale)[size:]) if done.success else None
        )

    def _newton_step(self, vector: np.ndarray, miss: np.ndarray) -> tuple[np.ndarray, bool]:
        nudge, basis = 1e-9 * self.norm(vector), np.linalg.inv(self.root)

        def response(direction: np.ndarray) -> np.ndarray:
            size = np.linalg.norm(direction)
            if size == 0:
                return direction
            ends = self.exp(np.stack([vector, vector + nudge / size * direction @ basis]))
            return (ends[1] - ends[0]) @ self.root * size / nudge

        if self.size <= 40:
            ends = self.exp(np.vstack([vector, vector + nudge * basis]))
            return np.linalg.solve((ends[1:] - ends[0]).T / nudge, miss) @ basis, True
        jacobian = LinearOperator((self.size,) * 2, response, dtype=float)
        step, failed = gmres(jacobian, miss @ self.root, rtol=1e-3, restart=30, maxiter=1)
        return step @ basis, not failed

    def _lower(self, vectors: np.ndarray) -> np.ndarray:
        tensors = self.metric.tensors
        return vectors * tensors[:, None] if tensors.ndim == 2 else vectors @ tensors

    def _weights(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The weights (R, m) and their logits' gradients (R, m, D)."""
        gamma = self.metric.gamma
        if gamma is None:
            offsets = points - self.centers[:, None]
            slopes = -self.metric.rho * self._lower(offsets)
            return softmax((offsets * slopes).sum(2) / 2, axis=0), slopes
        # The term that is quadratic in the point is the same for all centers.
        pulled = (self.centers @ gamma if gamma.ndim == 2 else self.centers * gamma)[:, None]
        logits = (pulled * (points - self.centers[:, None] / 2)).sum(2)
        return softmax(logits, axis=0), pulled

    def _flow(self, states: np.ndarray) -> np.ndarray:
        points, momenta = states[:, : self.size], states[:, self.size :]
        weights, slopes = self._weights(points)
        blend = np.tensordot(weights.T, self.metric.tensors, 1)
        if blend.ndim == 2:
            velocity = momenta / blend
        else:
            velocity = np.linalg.solve(blend, momenta[:, :, None])[:, :, 0]
        speeds = (self._lower(velocity[None]) * velocity).sum(2)
        speeds -= speeds[weights.argmax(0), np.arange(len(points))]  # exact where one weight is 1
        pulls = weights * (speeds - (weights * speeds).sum(0)) / 2
        return np.hstack([velocity, (pulls[:, :, None] * slopes).sum(0)])
