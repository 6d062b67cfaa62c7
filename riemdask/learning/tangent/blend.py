"""The metric while it is learned: its parameters, its rough geodesics and their gradient.

M_r = A_rᵀ A_r + floor · I, with A_r = (I + local_r) shared, so that decay of `local` leads to a
constant metric. For low rank, A_r is `shared` with the few rows `own_r shared` below it.
The weights are global, with Γ = gateᵀ gate. The base point is the origin.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import legendre

from riemdask.geometry import BlendedMetric
from riemdask.kernels.coarse.energy import Blend, CoarseWork, work_for
from riemdask.kernels.coarse.newton import Gradients, Rough, pull_back, solve_momenta, vectors_for
from riemdask.kernels.lanes import WIDTH
from riemdask.learning.blending import in_data_units

Parameters = dict[str, np.ndarray]
MATRICES = ("local", "own", "shared", "gate")
_FLOOR = 0.02
_GATE_FLOOR = 1e-6
# The trace of Γ at the start: weights that change by about one logit from row to row.
_FIRST_GATE = 2.0
# At zero, the rows of a low-rank term would have no gradient.
_FIRST_OWN = 0.3


def flat_blend(
    centers: np.ndarray,
    rank: int | None = None,
    random: np.random.Generator | None = None,
    gate: float = _FIRST_GATE,
) -> Parameters:
    """The parameters of a constant metric, or nearly, with weights about `centers` (R, D)."""
    count, size = centers.shape
    if rank and random:
        varying = {"own": random.normal(0, _FIRST_OWN / np.sqrt(size), (count, rank, size))}
    else:
        varying = {"local": np.zeros((count, size, size))}
    return {
        **varying,
        "shared": np.eye(size),
        "gate": np.sqrt(gate / size) * np.eye(size),
        "centers": centers,
    }


@dataclass(frozen=True)
class Accuracy:
    """The tolerances of a geodesic and of its Jacobi field.

    The field explodes near a conjugate point, so it is cut to `most_gain` times its flat size.
    """

    geodesic: float = 0.03
    jacobi: float = 0.05
    most_gain: float = 3.0


class RoughMetric:
    """The metric that `parameters` stand for, solved in their precision on one polynomial."""

    def __init__(
        self,
        parameters: Parameters,
        accuracy: Accuracy | None = None,
        work: CoarseWork | None = None,
    ) -> None:
        self.parameters = parameters
        self.accuracy = accuracy or Accuracy()
        centers = parameters["centers"]
        gate = parameters["gate"]
        count, size = centers.shape
        dtype = centers.dtype
        identity = np.eye(size, dtype=dtype)
        if "own" in parameters:
            self._factors = np.hstack([np.tile(identity, (count, 1, 1)), parameters["own"]])
        else:
            self._factors = identity + parameters["local"]
        self._roots = self._factors @ parameters["shared"]
        # Copied, because NumPy's product of a stack with its own transpose is slow.
        self.tensors = self._roots.mT.copy() @ self._roots + _FLOOR * identity
        self.gamma = gate.T @ gate + _GATE_FLOOR * identity
        # The logits are tilt · x + bias, since xᵀ Γ x is the same in all of them.
        tilt = centers @ self.gamma
        bias = -0.5 * (tilt * centers).sum(axis=1)
        self._blend = Blend(
            self.tensors.reshape(-1, size),
            np.ascontiguousarray(self.tensors.reshape(count, -1).T[_lower_triangle(size)]),
            tilt,
            tilt.T.copy(),
            bias,
            *_gauss_rule(dtype),
        )
        self.work = work or work_for(count, size, dtype)
        self._room = (self._blend, self.work, vectors_for(size, dtype))

    def solve(self, ends: np.ndarray) -> Rough:
        """The geodesics from the origin to `ends` (n, D), with their momenta at the origin."""
        ends = np.ascontiguousarray(ends, self.tensors.dtype)
        if len(self.tensors) == 1:  # straight lines
            velocities = np.broadcast_to(ends[:, :, None], (*ends.shape, WIDTH))
            return Rough(ends, ends @ self.tensors[0], velocities, np.ones(len(ends), bool))
        velocities = np.empty((*ends.shape, WIDTH), ends.dtype)
        rough = Rough(ends, np.empty_like(ends), velocities, np.empty(len(ends), bool))
        solve_momenta(*self._room, rough, self.accuracy.geodesic)
        return rough

    def gradient(self, velocities: np.ndarray, by_momenta: np.ndarray) -> Parameters:
        """The gradient of Σ by_momenta · momenta in each parameter, by the chain rule.

        Here and in the heads, `by_x` is the gradient with respect to x.
        """
        centers = self.parameters["centers"]
        gate = self.parameters["gate"]
        by_tensors, by_tilt, by_bias = self._pull_back(velocities, by_momenta.astype(centers.dtype))
        by_roots = self._roots @ (by_tensors + by_tensors.mT)
        size = len(gate)
        by_gamma = centers.T @ (by_tilt - 0.5 * by_bias * centers)
        by_factors = by_roots.reshape(-1, size) @ self.parameters["shared"].T
        by_factors = by_factors.reshape(by_roots.shape)
        if "own" in self.parameters:
            varying = {"own": by_factors[:, size:]}
        else:
            varying = {"local": by_factors}
        return {
            **varying,
            "shared": self._factors.reshape(-1, size).T @ by_roots.reshape(-1, size),
            "gate": gate @ (by_gamma + by_gamma.T),
            "centers": (by_tilt - by_bias * centers) @ self.gamma,
        }

    def in_units(
        self, origin: np.ndarray, scale: np.ndarray, full: bool, axes: np.ndarray | None = None
    ) -> BlendedMetric:
        """The same metric for x, where these coordinates are (x − origin) / scale @ axes.

        Across the `axes` (D, k) it is flat, and as weak as a tensor can be.
        """
        matrices = np.concatenate([self.tensors, self.gamma[None]])
        centers = self.parameters["centers"]
        if axes is not None:
            back = np.linalg.pinv(axes)
            matrices = axes @ matrices @ axes.T + _FLOOR * (np.eye(len(axes)) - axes @ back)
            centers = centers @ back
        matrices = in_data_units(matrices, scale)
        matrices = (matrices + matrices.mT) / 2 if full else matrices.diagonal(axis1=1, axis2=2)
        gamma = matrices[-1]
        centers = origin + scale * centers
        if "own" not in self.parameters:
            return BlendedMetric(centers, matrices[:-1], weighting="global", gamma=gamma)
        root = self._roots[0, : len(scale)]
        own = self._roots[:, len(scale) :]
        shared = root.T @ root + _FLOOR * np.eye(len(root))
        shared = in_data_units(shared[None], scale)[0]
        factors = (own / scale).mT
        return BlendedMetric(
            centers, weighting="global", gamma=gamma, shared=shared, factors=factors
        )

    def _pull_back(self, velocities: np.ndarray, by_momenta: np.ndarray) -> tuple[np.ndarray, ...]:
        """The gradient by the tensors, and by the logits' slopes and offsets."""
        count, size = self.parameters["centers"].shape
        dtype = by_momenta.dtype
        by_tilt = np.zeros((count, size, WIDTH), dtype)
        by_bias = np.zeros((count, WIDTH), dtype)
        if count == 1:
            by_tensors = by_momenta.T @ velocities[:, :, 0]
        else:
            lowered = np.empty((count * size, len(velocities), WIDTH), dtype)
            given = np.ascontiguousarray(velocities), np.ascontiguousarray(by_momenta)
            out = Gradients(*given, lowered, by_tilt, by_bias)
            pull_back(*self._room, out, self.accuracy.jacobi, self.accuracy.most_gain)
            nodes = velocities.transpose(0, 2, 1).reshape(-1, size)
            by_tensors = lowered.reshape(count * size, -1) @ nodes
        by_tensors = by_tensors.reshape(count, size, size)
        return by_tensors, by_tilt.sum(axis=2), by_bias.sum(axis=1, keepdims=True)


@cache
def _lower_triangle(size: int) -> np.ndarray:
    return np.flatnonzero(np.tri(size))


@cache
def _gauss_rule(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """On [0, 1]: the nodes' weights, and the matrix that takes values there to their integrals."""
    nodes, weights = legendre.leggauss(WIDTH)
    cardinal = np.linalg.inv(legendre.legvander(nodes, WIDTH - 1))
    integrate = legendre.legval(nodes, legendre.legint(cardinal, lbnd=-1))
    return (weights[None] / 2).astype(dtype), np.ascontiguousarray(integrate / 2, dtype)
