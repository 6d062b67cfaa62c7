"""The leading principal axes of rows too wide for a covariance matrix: block Lanczos over chunks.

Each pass multiplies a block of vectors by the covariance C, as Xᵀ(X B), and what is new in the
product is the next block. The axes are the eigenvectors of C within the span of all blocks.
Vectors are rows here, as axes are.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from riemdask.errors import InputError, SolverError
from riemdask.learning.axes import orient

MOST_LOADINGS = 50_000_000
# With full blocks. Smaller ones may multiply as many vectors in all.
_MOST_PASSES = 200
# Past this many numbers in the basis, only its best vectors are kept.
_BASIS_CELLS = 2**26
_MOST_BASIS_VECTORS = 2000
# Where passes are cheap, a basis of more blocks than this costs more to keep than it saves.
_SMALL_BLOCKS_KEPT = 8
# A product this small beside the largest variance is rounding noise.
_NOISE = 1e-13
# Variances within this many times `tol` of each other can't be told from a repeated one.
_REPEATED = 10
# Ratios of singular values: above the first, a Gram matrix resolves the smallest; above the
# second, scaling it up leaves its rounding errors harmless.
_RESOLVED = 1e-6
_HARMLESS = 1e-2


@dataclass(frozen=True)
class Covariance:
    """A covariance matrix that is known only by its products.

    Attributes
    ----------
    times : callable
        From vectors (b, D) to their products (b, D), in one pass over the rows.
    rank : int
        A bound on its rank, such as the number of rows less one.
    step : int or None
        If a pass costs little beyond its arithmetic: the number of vectors that it takes at once.
    """

    times: Callable[[np.ndarray], np.ndarray]
    width: int
    rank: int
    step: int | None = None


def leading_axes(covariance: Covariance, count: int, tol: float) -> tuple[np.ndarray, np.ndarray]:
    """At most `count` variances and axes (k, D).

    Each pair has |C v − λ v| ≤ tol · λ, or as near as rounding allows.
    """
    width = covariance.width
    require_loadings(count, width)
    # A full block has spare vectors, which speed up the convergence of the last wanted ones.
    full = min(width, covariance.rank, count + int(np.clip(count, 30, 100)))
    most = max(3 * full, min(_BASIS_CELLS // width, _MOST_BASIS_VECTORS))
    if step := covariance.step:
        # Small blocks take more passes, and far fewer products in all.
        size = step * max(1, count // (4 * step))
        room = min(most, 2 * count + _SMALL_BLOCKS_KEPT * size)
        passes = _MOST_PASSES * full // size
        variances, axes = _iterate(covariance, count, tol, size, room, passes)
        # A block finds no more copies of a repeated variance than it has vectors.
        lasts = variances[size - 1 :]
        close = np.maximum(_REPEATED * tol * lasts, _REPEATED * _NOISE * variances[:1])
        if size >= count or (variances[: len(lasts)] - lasts > close).all():
            return variances, axes
    return _iterate(covariance, count, tol, full, most, _MOST_PASSES)


def require_loadings(count: int, width: int, name: str = "n_components") -> None:
    if count * width > MOST_LOADINGS:
        raise InputError(
            f"{count:,} components of {width:,} features are too many to hold: "
            f"set {name} to at most {MOST_LOADINGS // width:,}."
        )


def _iterate(
    covariance: Covariance, count: int, tol: float, size: int, room: int, passes: int
) -> tuple[np.ndarray, np.ndarray]:
    """With blocks of `size` vectors, in a basis of at most `room`."""
    width = covariance.width
    start = covariance.times(np.random.default_rng(0).normal(size=(width, size)).T)
    store = np.empty((room, width))
    block = _new_directions(start, store[:0], _NOISE * np.linalg.norm(start))
    if not block.size:
        return np.zeros(0), block
    projected = np.zeros((0, 0))
    # But for rounding, a product has no part along the vectors before this one.
    linked = 0
    for _ in range(passes):
        older = len(projected)
        basis = store[: older + len(block)]
        basis[older:] = block
        within, beyond = _split(covariance.times(block), basis, linked)
        projected = np.block([[projected, within[:, :older].T], [within]])
        # The eigenpairs of C within the basis (Ritz pairs), largest first.
        variances, vectors = np.linalg.eigh(projected)
        variances = variances[::-1]
        vectors = np.ascontiguousarray(vectors.T[::-1])
        noise = _NOISE * variances[0]
        found = int(np.count_nonzero(variances[:count] > 10 * noise))
        # C takes every older block into the basis, so only the newest leaves a residual.
        residuals = np.linalg.norm(vectors[:found, older:] @ beyond, axis=1)
        has_converged = (residuals <= np.maximum(tol * variances[:found], noise)).all()
        if has_converged and len(basis) >= count:
            break
        block = _new_directions(beyond, basis, noise / 2)
        if not block.size:  # the basis spans all that varies
            break
        linked = older
        if len(basis) + size > room:  # restart from the best Ritz vectors
            kept = room // 2
            store[:kept] = vectors[:kept] @ basis
            projected = np.diag(variances[:kept])
            linked = 0
    else:
        worst = np.max(residuals / variances[:found])
        raise SolverError(
            f"The principal components have a residual of {worst:.1e} "
            f"after {passes} passes, and tol is {tol:g}. Ask for fewer, or raise tol."
        )
    return variances[:found], orient(vectors[:found] @ basis)


def _split(product: np.ndarray, basis: np.ndarray, linked: int) -> tuple[np.ndarray, np.ndarray]:
    """The coordinates of `product` in the basis, and what is left of it."""
    large = product @ basis[linked:].T
    beyond = product - large @ basis[linked:]
    # A second projection removes the rounding errors of the first too.
    within = beyond @ basis.T
    beyond -= within @ basis
    within[:, linked:] += large
    return within, beyond


def _new_directions(vectors: np.ndarray, basis: np.ndarray, noise: float) -> np.ndarray:
    """Orthonormal rows for what `vectors`, which are normal to `basis`, hold above the noise."""
    # In units of the largest entry, since the squares of variances may overflow.
    unit = np.abs(vectors).max() or 1.0
    directions = vectors / unit
    squares, turn = np.linalg.eigh(directions @ directions.T)
    sizes = np.sqrt(np.maximum(squares, 0))
    if sizes[0] > max(_RESOLVED * sizes[-1], noise / unit):
        directions = (turn / sizes).T @ directions
    else:
        left, singular, _ = np.linalg.svd(vectors.T, full_matrices=False)
        directions = left.T[singular > noise]
    # Scaling up a small remainder scales up its rounding errors along the basis too.
    if sizes[0] <= max(_HARMLESS * sizes[-1], noise / unit):
        directions -= (directions @ basis.T) @ basis
    return np.linalg.inv(np.linalg.cholesky(directions @ directions.T)) @ directions
