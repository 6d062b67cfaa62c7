"""The spline basis of an elastic manifold: its nodes, and its stretch and bend penalties."""

from dataclasses import dataclass
from functools import cached_property, lru_cache, reduce

import numpy as np

from riemdask.kernels.manifolds.splines import evaluate

STRETCH = 1e-2
BEND = 1e-3


@dataclass(frozen=True)
class Basis:
    """`size` cubic B-splines, seen at `n_nodes` nodes, along each of `n_axes` coordinates."""

    size: int
    n_nodes: int
    n_axes: int = 1
    closed: bool = False
    stretch: float = STRETCH
    bend: float = BEND

    @cached_property
    def matrix(self) -> np.ndarray:
        """B, (M, K): every function at every node."""
        along = design((np.arange(self.n_nodes) + 0.5) / self.n_nodes, self.size, self.closed)
        return reduce(np.kron, [along] * self.n_axes)

    @cached_property
    def penalty(self) -> np.ndarray:
        """Ω, with cᵀΩc near stretch · ∫|∇f|² + bend · ∫|∇²f|², whatever the size."""
        spans = self.size if self.closed else self.size - 3
        same = np.eye(self.size)
        if self.closed:
            first = np.roll(same, 1, axis=1) - same
            second = first @ first
        else:
            first, second = np.diff(same, axis=0), np.diff(same, 2, axis=0)
        level, slope, curve = same / spans, spans * first.T @ first, spans**3 * second.T @ second
        along = self.stretch * slope + self.bend * curve
        if self.n_axes == 1:
            return along
        return np.kron(along, level) + np.kron(level, along) + 2 * self.bend * np.kron(slope, slope)

    @cached_property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """The basis as the kernels take it."""
        index = np.ascontiguousarray(np.argsort(-self.matrix, axis=1)[:, : 4**self.n_axes])
        value = np.take_along_axis(self.matrix, index, axis=1)
        return index, value, value / self.matrix.sum(axis=0)[index], self.penalty

    @cached_property
    def _inverse(self) -> np.ndarray:
        return np.linalg.pinv(self.matrix)

    def control_through(self, nodes: np.ndarray) -> np.ndarray:
        """Control points (D, K) of the spline that passes nearest to `nodes` (M, D)."""
        return np.ascontiguousarray((self._inverse @ nodes).T)

    def mixture_near(self, weights: np.ndarray) -> np.ndarray:
        """Mixing proportions (K,) that give about the nodes' `weights` (M,)."""
        mixture = (weights / weights.sum() + 0.01 / len(weights)) @ self.matrix
        return mixture / mixture.sum()

    def weights(self, mixture: np.ndarray) -> np.ndarray:
        """The nodes' weights (M,)."""
        return self.matrix @ (mixture / self.matrix.sum(axis=0))


# Equal bases share their matrices, of which thousands of pairs need the same few.
@lru_cache(maxsize=64)
def shared(basis: Basis) -> Basis:
    return basis


def design(t: np.ndarray, size: int, closed: bool = False) -> np.ndarray:
    """The `size` functions of one axis at the coordinates `t`: (len(t), size)."""
    return evaluate(np.eye(size).reshape(size, 1, size), closed, t.reshape(-1, 1).copy())[:, 0]


def mesh(ticks: np.ndarray, n_axes: int) -> np.ndarray:
    """Every combination of `ticks`, (len(ticks) ** n_axes, n_axes), the last axis fastest."""
    return np.stack(np.meshgrid(*[ticks] * n_axes, indexing="ij"), axis=-1).reshape(-1, n_axes)
