"""The energy of one polynomial from the origin, under global weights, and its two derivatives.

The unknowns are the velocities v at the Gauss nodes, one in each lane, and the positions are
c = ∫v. With w = softmax(tilt c + bias) and s_r = vᵀ M_r v, the energy is ∫s̄, for s̄ = Σ w_r s_r.
Up to a constant, half its gradient is the *residual* Σ w_r M_r v − ∫tiltᵀφ, where
φ_r = ½ w_r (s_r − s̄). On a geodesic the residual is the same at every node: it is the momentum
at the origin, M(0) Log x.
"""

from dataclasses import dataclass

import numpy as np

from riemdask.kernels.coarse.products import (
    across,
    aligned_zeros,
    apply,
    apply_transposed,
    combine,
    invert,
    times,
    zero_like,
)
from riemdask.kernels.compiler import leaf
from riemdask.kernels.lanes import WIDTH, exp, load, maximum, store, total
from riemdask.kernels.matmul import product
from riemdask.kernels.structs import Struct
from riemdask.kernels.views import View, shaped


@dataclass(eq=False)
class Blend(Struct):
    """The metric and the quadrature rule, all in one precision."""

    tensors: np.ndarray  # (R, D, D), or (R, 1, D) if diagonal
    entries: np.ndarray  # (D (D + 1) / 2, R): their lower triangles, row by row; or (D, R)
    tilt: np.ndarray  # (R, D)
    tilt_t: np.ndarray  # (D, R)
    bias: np.ndarray  # (R,)
    quadrature: np.ndarray  # (1, WIDTH): the nodes' weights
    integrate: np.ndarray  # (WIDTH, WIDTH): positions = velocities @ integrate


@dataclass(eq=False)
class CoarseWork(Struct):
    """The curve last given to `energy`, and room to work. The last axis is the lanes."""

    position: np.ndarray  # (D,)
    weights: np.ndarray  # (R,)
    lowered: np.ndarray  # (R, D): M_r v
    excess: np.ndarray  # (R,): ½ (s_r − s̄)
    residual: np.ndarray  # (D,)
    matrix: np.ndarray  # (D, D) or (1, D): M at each node
    inverse: np.ndarray  # (D, D): M⁻¹, of this curve or a recent one
    closing: np.ndarray  # (D, D): (∫M⁻¹)⁻¹, in every lane
    level: np.ndarray  # (D,): the constant that `precondition` took from its residual
    moved: np.ndarray  # (D,): δc, as `differentiate` left it
    shifted: np.ndarray  # (R,): δw, likewise
    pull: np.ndarray  # (R,): φ, or δφ after `differentiate`
    entries: np.ndarray  # those of M, as in `Blend`
    spare: np.ndarray  # (D,)


def work_for(blend: Blend) -> CoarseWork:
    count, height, size = blend.tensors.shape

    def lanes(*shape: int) -> np.ndarray:
        return aligned_zeros((*shape, WIDTH), blend.tensors.dtype)

    return CoarseWork(
        position=lanes(size),
        weights=lanes(count),
        lowered=lanes(count, size),
        excess=lanes(count),
        residual=lanes(size),
        matrix=lanes(height, size),
        inverse=lanes(height, size),
        closing=lanes(height, size),
        level=lanes(size),
        moved=lanes(size),
        shifted=lanes(count),
        pull=lanes(count),
        entries=lanes(len(blend.entries)),
        spare=lanes(size),
    )


@leaf
def energy(blend: Blend, work: CoarseWork, velocity: View) -> float:
    """Also leaves the curve's residual, and what `differentiate` needs, in `work`."""
    count = len(blend.tilt)
    weights = work.weights
    excess = work.excess
    zero = zero_like(velocity)
    across(work.position, blend.integrate, velocity)
    product(weights, blend.tilt, work.position)
    largest = load(weights, 0) + blend.bias[0]
    for r in range(count):
        largest = maximum(largest, load(weights, r) + blend.bias[r])
    mass = mean = zero
    for r in range(count):
        store(weights, r, exp(load(weights, r) + blend.bias[r] - largest))
        mass += load(weights, r)
    lower(work.lowered, blend, velocity)
    apply(excess, work.lowered, velocity)
    share = 1.0 / mass
    for r in range(count):
        store(weights, r, share * load(weights, r))
        mean += load(weights, r) * load(excess, r)
    for r in range(count):
        store(excess, r, 0.5 * (load(excess, r) - mean))
        store(work.pull, r, load(weights, r) * load(excess, r))
    _balance(work.residual, blend, work, weights)
    return total(load(blend.quadrature, 0) * mean)


@leaf
def lower(out: View, blend: Blend, vector: View) -> None:
    """out (R, D) = M_r vector."""
    count, height, size = blend.tensors.shape
    if height > 1:
        stacked = shaped(blend.tensors, (count * size, size))
        product(shaped(out, (count * size, WIDTH)), stacked, vector)
        return
    for r in range(count):
        for d in range(size):
            store(out, (r, d), blend.tensors[r, 0, d] * load(vector, d))


@leaf
def differentiate(out: View, blend: Blend, work: CoarseWork, change: View, start: View) -> None:
    """The residual's change when the velocities change by `change` and the origin by `start`."""
    count = len(blend.tilt)
    weights = work.weights
    shifted = work.shifted
    pull = work.pull
    across(work.moved, blend.integrate, change)
    combine(work.moved, 1.0, work.moved, 1.0, start)
    product(shifted, blend.tilt, work.moved)
    mean_logit = mean_pull = zero_like(out)
    for r in range(count):
        mean_logit += load(weights, r) * load(shifted, r)
    apply(pull, work.lowered, change)
    for r in range(count):
        along = load(pull, r)
        store(shifted, r, load(weights, r) * (load(shifted, r) - mean_logit))
        store(pull, r, load(shifted, r) * load(work.excess, r) + load(weights, r) * along)
        mean_pull += load(pull, r)
    for r in range(count):
        store(pull, r, load(pull, r) - load(weights, r) * mean_pull)
    _balance(out, blend, work, shifted)
    times(work.spare, work.matrix, change)
    combine(out, 1.0, out, 1.0, work.spare)


@leaf
def _balance(out: View, blend: Blend, work: CoarseWork, shares: View) -> None:
    """out = Σ shares_r M_r v − ∫tiltᵀ pull."""
    product(work.spare, blend.tilt_t, work.pull)
    across(out, blend.integrate, work.spare)
    apply_transposed(work.spare, work.lowered, shares)
    combine(out, 1.0, work.spare, -1.0, out)


@leaf
def blend_tensors(blend: Blend, work: CoarseWork) -> None:
    """Set the curve's `matrix`."""
    matrix = work.matrix
    if len(matrix) == 1:
        product(matrix[0], blend.entries, work.weights)
        return
    product(work.entries, blend.entries, work.weights)
    at = 0
    for i in range(len(matrix)):
        for j in range(i + 1):
            store(matrix, (i, j), load(work.entries, at))
            store(matrix, (j, i), load(work.entries, at))
            at += 1


@leaf
def invert_tensors(blend: Blend, work: CoarseWork) -> None:
    """Set `inverse` and `closing`, from the `matrix`."""
    quadrature = load(blend.quadrature, 0)
    height, size, _ = work.matrix.shape
    for i in range(height):
        for j in range(i + 1 if height > 1 else size):
            store(work.inverse, (i, j), load(work.matrix, (i, j)))
    invert(work.inverse)
    for i in range(height):
        for j in range(i + 1 if height > 1 else size):
            store(work.closing, (i, j), total(quadrature * load(work.inverse, (i, j))))
    invert(work.closing)


@leaf
def precondition(out: View, blend: Blend, work: CoarseWork, residual: View) -> None:
    """out = M⁻¹ (residual − level), with the constant that keeps the curve's end: ∫out = 0.

    The constant is taken from `residual` too.
    """
    quadrature = load(blend.quadrature, 0)
    times(out, work.inverse, residual)
    for d in range(len(out)):
        store(work.spare, d, total(quadrature * load(out, d)))
    times(work.level, work.closing, work.spare)
    combine(residual, 1.0, residual, -1.0, work.level)
    times(out, work.inverse, residual)
    for d in range(len(out)):  # what rounding left
        store(out, d, load(out, d) - total(quadrature * load(out, d)))
