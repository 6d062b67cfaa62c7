"""The metric while it is learned: from its parameters to its tensors, and the gradient back.

M_r = A_rᵀ A_r + floor · I, with A_r = (I + local_r) shared, so that decay of `local` leads to a
constant metric. For low rank, A_r is `shared` with the few rows `own_r shared` below it. Diagonal
matrices are held as one row. The weights are global, with Γ = gateᵀ gate. The base point is the
origin. With `axes` (D, k), all this holds for x @ axes, and the metric is flat across them.
"""

from functools import cache, partial

import numpy as np
from numpy.polynomial import legendre

from riemdask.geometry import BlendedMetric
from riemdask.kernels.coarse.energy import Blend
from riemdask.kernels.coarse.gradient import Sums
from riemdask.kernels.lanes import WIDTH
from riemdask.learning.blending import in_data_units

Parameters = dict[str, np.ndarray]
_FLOOR = 0.02
_GATE_FLOOR = 1e-6
# The trace of Γ at the start: weights that change by a logit or two from row to row.
_FIRST_GATE = 4.0
# At zero, the rows of a low-rank term would have no gradient.
_FIRST_OWN = 0.3


def flat_blend(
    centers: np.ndarray,
    form: str = "full",
    rank: int = 0,
    random: np.random.Generator | None = None,
    gate: float = _FIRST_GATE,
) -> Parameters:
    """The parameters of a constant metric, or nearly, with weights about `centers` (R, D)."""
    count, size = centers.shape
    identity = np.ones((1, size)) if form == "diagonal" else np.eye(size)
    if form == "low-rank" and random:
        shape = count, min(rank, size), size
        varying = {"own": random.normal(0, _FIRST_OWN / np.sqrt(size), shape)}
    else:
        varying = {"local": np.zeros((count, *identity.shape))}
    return {
        **varying,
        "shared": identity,
        "gate": np.sqrt(gate / size) * identity,
        "centers": centers,
    }


def along_axes(parameters: Parameters, x: np.ndarray) -> np.ndarray:
    """The coordinates in which the metric bends."""
    return x @ parameters["axes"] if "axes" in parameters else x


class RoughMetric:
    """The `blend` that `parameters` stand for, in their precision."""

    def __init__(self, parameters: Parameters) -> None:
        self.parameters = parameters
        count, size = parameters["centers"].shape
        height = len(parameters["shared"])
        dtype = parameters["centers"].dtype
        self._is_diagonal = height == 1
        self._identity = np.ones((1, size), dtype) if height == 1 else np.eye(size, dtype=dtype)
        self._floor = _FLOOR * self._identity
        self._entries = np.arange(size) if height == 1 else np.flatnonzero(np.tri(size))
        n_rows = height + (parameters["own"].shape[1] if "own" in parameters else 0)
        self._factors = np.zeros((count, n_rows, size), dtype)
        self._factors[:, :height] = self._identity
        self.blend = Blend(
            np.empty((count, height, size), dtype),
            np.empty((len(self._entries), count), dtype),
            np.empty((count, size), dtype),
            np.empty((size, count), dtype),
            np.empty(count, dtype),
            *_gauss_rule(dtype),
        )
        self.refresh()

    def refresh(self) -> None:
        """Follow the parameters, which descent changes in place."""
        parameters = self.parameters
        blend = self.blend
        centers = parameters["centers"]
        if "own" in parameters:
            self._factors[:, len(self._identity) :] = parameters["own"]
        else:
            np.add(self._identity, parameters["local"], out=self._factors)
        roots = self._times(_stacked(self._factors), parameters["shared"])
        self._roots = roots.reshape(self._factors.shape)
        # Copied, because NumPy's product of a stack with its own transpose is slow.
        np.add(self._inner(self._roots.copy(), self._roots), self._floor, out=blend.tensors)
        blend.entries[:] = blend.tensors.reshape(len(centers), -1).take(self._entries, axis=1).T
        gate = parameters["gate"]
        self._gamma = self._inner(gate, gate) + _GATE_FLOOR * self._identity
        # The logits are tilt · x + bias, since xᵀ Γ x is the same in all of them.
        blend.tilt[:] = self._times(centers, self._gamma)
        blend.tilt_t[:] = blend.tilt.T
        blend.bias[:] = -0.5 * np.vecdot(blend.tilt, centers)

    def chain(self, sums: Sums, gradient: Parameters) -> None:
        """Fill in the `gradient` by each parameter. `by_x` is the gradient with respect to x."""
        centers = self.parameters["centers"]
        shared = self.parameters["shared"]
        by_roots = _stacked(self._times(self._roots, sums.tensors))
        by_factors = self._times(by_roots, self._transposed(shared)).reshape(self._factors.shape)
        if "own" in gradient:
            gradient["own"][:] = by_factors[:, len(shared) :]
        else:
            gradient["local"][:] = by_factors
        gradient["shared"][:] = self._inner(_stacked(self._factors), by_roots)
        shifts = sums.bias[:, None] * centers
        by_gamma = self._inner(centers, sums.tilt - 0.5 * shifts)
        by_gamma = by_gamma + self._transposed(by_gamma)
        gradient["gate"][:] = self._times(self.parameters["gate"], by_gamma)
        gradient["centers"][:] = self._times(sums.tilt - shifts, self._gamma)

    def mean_momenta(self, ends: np.ndarray) -> np.ndarray:
        """Under the mean tensor: those of a metric that is still flat."""
        return self._times(ends, self.blend.tensors.mean(axis=0))

    def in_units(
        self, origin: np.ndarray, scale: np.ndarray, axes: np.ndarray | None = None
    ) -> BlendedMetric:
        """The same metric for x, where these coordinates are (x − origin) / scale @ axes.

        Across the `axes` (D, k) it is flat, and as weak as a tensor can be.
        """
        centers = self.parameters["centers"]
        tensors = self.blend.tensors
        is_low_rank = "own" in self.parameters
        size = centers.shape[1]
        if is_low_rank:
            root = self._roots[:1, :size]
            tensors = root.mT @ root + self._floor
        matrices = np.concatenate([tensors, self._gamma[None]])
        own = self._roots[:, size:]
        if axes is not None:
            back = np.linalg.pinv(axes)
            matrices = axes @ matrices @ axes.T + _FLOOR * (np.eye(len(axes)) - axes @ back)
            centers = centers @ back
            own = own @ axes.T
        is_diagonal = matrices.shape[1] < matrices.shape[2]
        matrices = matrices[:, 0] if is_diagonal else (matrices + matrices.mT) / 2
        matrices = in_data_units(matrices, scale)
        blended = partial(BlendedMetric, origin + scale * centers, weighting="global")
        if is_low_rank:
            return blended(gamma=matrices[-1], shared=matrices[0], factors=(own / scale).mT)
        return blended(matrices[:-1], gamma=matrices[-1])

    def _times(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        return a * b if self._is_diagonal else a @ b

    def _inner(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """aᵀ b, or its diagonal."""
        return (a * b).sum(axis=-2, keepdims=True) if self._is_diagonal else a.mT @ b

    def _transposed(self, a: np.ndarray) -> np.ndarray:
        return a if self._is_diagonal else a.T


def _stacked(matrices: np.ndarray) -> np.ndarray:
    return matrices.reshape(-1, matrices.shape[-1])


@cache
def _gauss_rule(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """On [0, 1]: the nodes' weights, and the matrix that takes values there to their integrals."""
    nodes, weights = legendre.leggauss(WIDTH)
    cardinal = np.linalg.inv(legendre.legvander(nodes, WIDTH - 1))
    integrate = legendre.legval(nodes, legendre.legint(cardinal, lbnd=-1))
    return (weights[None] / 2).astype(dtype), np.ascontiguousarray(integrate / 2, dtype)
