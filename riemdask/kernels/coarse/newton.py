"""A rough geodesic by Newton's method, and a Jacobi field along it by one linear solve."""

from dataclasses import dataclass, fields

import numpy as np

from riemdask.kernels.coarse.energy import (
    Blend,
    CoarseWork,
    blend_tensors,
    differentiate,
    energy,
    invert_tensors,
    precondition,
)
from riemdask.kernels.coarse.products import aligned_zeros, combine, inner, times
from riemdask.kernels.compiler import leaf
from riemdask.kernels.lanes import WIDTH, load, store, total
from riemdask.kernels.structs import Struct

_MOST_STEPS = 16
_MOST_CUTS = 6
_MOST_PRODUCTS = 40
# Each Newton step is solved to a share of its residual: at most the first number, and the second
# times that residual. It needn't fall below the third times `tol`.
_FORCING = 0.35
_LATE_FORCING = 5.0
_MARGIN = 0.7
_STEPS_PER_INVERSE = 4


@dataclass(eq=False)
class Vectors(Struct):
    """Each (D, WIDTH)."""

    velocity: np.ndarray
    trial: np.ndarray
    step: np.ndarray
    remainder: np.ndarray
    scaled: np.ndarray
    direction: np.ndarray
    product: np.ndarray
    start: np.ndarray
    still: np.ndarray  # zeros


def vectors_for(size: int, dtype: np.dtype) -> Vectors:
    return Vectors(*aligned_zeros((len(fields(Vectors)), size, WIDTH), dtype))


@leaf
def descend(blend: Blend, work: CoarseWork, vectors: Vectors, tol: float) -> bool:
    """Newton's method on `vectors.velocity`. Returns whether the residual fell to `tol`.

    The momentum is left in `work.level`.
    """
    velocity = vectors.velocity
    trial = vectors.trial
    step = vectors.step
    quadrature = load(blend.quadrature, 0)
    value = energy(blend, work, velocity)
    for number in range(_MOST_STEPS):
        fresh = number % _STEPS_PER_INVERSE == 0
        if fresh:
            blend_tensors(blend, work)
            invert_tensors(blend, work)
        combine(vectors.remainder, 1.0, work.residual, 0.0, vectors.still)
        precondition(vectors.scaled, blend, work, vectors.remainder)
        square = inner(quadrature, vectors.remainder, vectors.scaled)
        if square <= tol**2 * value:
            return True
        if number == _MOST_STEPS - 1:
            break
        if not fresh:
            blend_tensors(blend, work)
        combine(step, 0.0, vectors.still, 0.0, vectors.still)
        forcing = min(_FORCING, _LATE_FORCING * np.sqrt(square / value))
        goal = max(forcing**2 * square, (_MARGIN * tol) ** 2 * value)
        _conjugate_gradients(blend, work, vectors, goal)
        length = 1.0
        for _ in range(_MOST_CUTS):
            combine(trial, 1.0, velocity, length, step)
            reached = energy(blend, work, trial)
            # The slack lets the last steps through, whose gain is lost in rounding.
            if reached <= value * (1 + 1e-3 * tol):
                break
            length /= 3
        value = reached
        combine(velocity, 1.0, trial, 0.0, vectors.still)
    return False


@leaf
def _conjugate_gradients(blend: Blend, work: CoarseWork, vectors: Vectors, goal: float) -> bool:
    """Add to `step` what cancels `remainder`. False if the energy curves down on the way."""
    remainder = vectors.remainder
    scaled = vectors.scaled
    direction = vectors.direction
    quadrature = load(blend.quadrature, 0)
    square = inner(quadrature, remainder, scaled)
    combine(direction, -1.0, scaled, 0.0, vectors.still)
    for number in range(_MOST_PRODUCTS):
        if square <= goal:
            break
        differentiate(vectors.product, blend, work, direction, vectors.still)
        curvature = inner(quadrature, direction, vectors.product)
        if not curvature > 0:
            if number == 0:
                combine(vectors.step, 1.0, vectors.step, 1.0, direction)
            return False
        combine(vectors.step, 1.0, vectors.step, square / curvature, direction)
        combine(remainder, 1.0, remainder, square / curvature, vectors.product)
        precondition(scaled, blend, work, remainder)
        before = square
        square = inner(quadrature, remainder, scaled)
        combine(direction, -1.0, scaled, square / before, direction)
    return True


@leaf
def jacobi_field(
    blend: Blend, work: CoarseWork, vectors: Vectors, tol: float, most_gain: float
) -> float:
    """How the geodesic just found changes when the origin moves by `vectors.start`.

    Leaves δv in `step`, the residual's change in `product`, and the other changes in `work`.
    Returns the share of them to use: near a conjugate point the field explodes, so it is cut to
    `most_gain` times a flat one.
    """
    change = vectors.step
    spare = vectors.trial
    quadrature = load(blend.quadrature, 0)
    blend_tensors(blend, work)
    # Begin with the change of least energy that keeps the curve's end.
    times(spare, work.closing, vectors.start)
    flat = inner(quadrature, spare, vectors.start)
    times(change, work.inverse, spare)
    for d in range(len(change)):
        rounding = total(quadrature * load(change, d)) - load(vectors.start, d)
        store(change, d, rounding - load(change, d))
    differentiate(vectors.remainder, blend, work, change, vectors.start)
    precondition(vectors.scaled, blend, work, vectors.remainder)
    least = _conjugate_gradients(blend, work, vectors, tol**2 * flat)
    differentiate(vectors.product, blend, work, change, vectors.start)
    times(spare, work.matrix, change)
    gain = np.sqrt(inner(quadrature, spare, change) / flat)
    return min(1.0, most_gain / gain) if least and gain > 0 else 0.0
