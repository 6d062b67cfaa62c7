"""Full tensors under global weights, without a product with every tensor at every step.

An exact evaluation leaves an *anchor*: the element's velocity a, and each M_r a. For u = a + δ,

    uᵀ M(x) u = Σ_r w_r(x) (2 u · M_r a − a · M_r a) + δᵀ M(x) δ.

With the last M(x) held at its value at the anchor, this takes R D + D² terms in place of R D². Its
gradient is off by the change of the weights times δ, which is of second order in the curve's move.
"""

import numpy as np

from riemdask.kernels.compiler import inlined, leaf
from riemdask.kernels.geodesics.algebra import convert, integral, overlap
from riemdask.kernels.geodesics.field import STRIP
from riemdask.kernels.geodesics.work import Work, is_single
from riemdask.kernels.lanes import WIDTH, load, maximum, spread, store, total
from riemdask.kernels.matmul import product
from riemdask.kernels.views import View, shaped

# An anchor serves while its error is below this share of the step that is being tried.
# The error estimate counts what is left as unfinished descent.
_LEEWAY = 0.03
_LEEWAY_IN_SINGLE = 0.2
# A new anchor keeps the last one's matrices if they are true to this share of the leeway.
_STILL_TRUE = 0.1
_SLIGHT_IN_SINGLE = 0.1  # weight


@inlined
def has_anchors(work: Work) -> bool:
    return work.curve.elements <= len(work.anchors.velocity)


@leaf
def lower(work: Work, e: int, weights: View, speeds: View) -> float:
    """Set element e's momentum and its `speeds`. Returns the energy that those leave out."""
    anchors = work.anchors
    leeway = _LEEWAY_IN_SINGLE if is_single(work) else _LEEWAY
    stride = work.progress.stride
    may_reuse = work.progress.is_stepping and stride < leeway
    mismatch = _mismatch(work, e, weights) if may_reuse or anchors.is_blended[e] else np.inf
    if may_reuse and mismatch + stride < leeway:
        drift = _push(work, e)
        error = drift * (mismatch + drift)
        if error < leeway * stride:
            if not is_single(work):
                work.progress.anchor_error = max(work.progress.anchor_error, error)
            _mix(work.momentum[e], speeds, anchors.lowered[e], weights, work.velocity[e])
            for r in range(len(speeds)):
                store(speeds, r, 2.0 * load(speeds, r) - load(anchors.speeds, (e, r)))
            return drift * drift * work.progress.energy[e]
    if not mismatch < _STILL_TRUE * leeway:
        convert(anchors.weights[e], weights)
        anchors.is_blended[e] = False
    _set_anchor(work, e, weights, speeds)
    return 0.0


@leaf
def _set_anchor(work: Work, e: int, weights: View, speeds: View) -> None:
    anchors = work.anchors
    u = work.velocity[e]
    size = len(u)
    product(anchors.lowered[e], shaped(work.tables.tensors, (len(weights) * size, size)), u)
    for d in range(size):
        store(work.momentum, (e, d), 0.0)
    _mix(work.momentum[e], speeds, anchors.lowered[e], weights, u)
    product(work.scale[e], work.tables.diagonals_t, weights)
    convert(anchors.velocity[e], u)
    convert(anchors.speeds[e], speeds)


@leaf
def _mismatch(work: Work, e: int, weights: View) -> float:
    """About the relative change of M since the element's `matrices` were true.

    That is at most the largest of any weight that matters. A draft heeds only the large weights.
    """
    then = work.anchors.weights[e]
    now = work.anchors.spare
    slight = _SLIGHT_IN_SINGLE if is_single(work) else 1 / (len(weights) * work.field.contrast)
    largest = spread(0.0, now)
    for r in range(len(weights)):
        store(now, r, load(weights, r))
        change = (load(now, r) - load(then, r)) / (load(then, r) + slight)
        largest = maximum(largest, change * change)
    return np.sqrt(np.float64(total(largest)) / WIDTH)


@leaf
def _push(work: Work, e: int) -> float:
    """Set element e's momentum to M δ. Returns the length of δ, relative to the element's."""
    anchors = work.anchors
    shift = anchors.shift
    pushed = anchors.spare
    momentum = work.momentum[e]
    if not anchors.is_blended[e]:
        product(anchors.matrices[e], work.field.singles.triangles, anchors.weights[e])
        anchors.is_blended[e] = True
    # In this unit, δ is within the range of single precision however short the curve is.
    unit = work.progress.stride * np.sqrt(work.progress.energy[e])
    for d in range(len(momentum)):
        moved = load(work.velocity, (e, d)) - load(anchors.velocity, (e, d))
        store(shift, d, moved * (1 / unit))
    _apply_triangle(pushed, anchors.matrices[e], shift)
    convert(momentum, pushed[: len(momentum)])
    for d in range(len(momentum)):
        store(momentum, d, unit * load(momentum, d))
    return work.progress.stride * np.sqrt(np.float64(integral(overlap(shift, pushed), shift)))


@leaf
def _mix(momentum: View, speeds: View, lowered: View, weights: View, u: View) -> None:
    """momentum += Σ_r weights_r lowered_r and speeds_r = u · lowered_r, in one pass."""
    count = len(weights)
    rows = shaped(lowered, (count, len(u), WIDTH))
    whole = count - count % 4
    for r in range(0, whole, 4):
        w0 = load(weights, r)
        w1 = load(weights, r + 1)
        w2 = load(weights, r + 2)
        w3 = load(weights, r + 3)
        s0 = s1 = s2 = s3 = spread(0.0, u)
        for d in range(len(u)):
            l0 = load(rows, (r, d))
            l1 = load(rows, (r + 1, d))
            l2 = load(rows, (r + 2, d))
            l3 = load(rows, (r + 3, d))
            s0 += l0 * load(u, d)
            s1 += l1 * load(u, d)
            s2 += l2 * load(u, d)
            s3 += l3 * load(u, d)
            store(momentum, d, load(momentum, d) + w0 * l0 + w1 * l1 + w2 * l2 + w3 * l3)
        store(speeds, r, s0)
        store(speeds, r + 1, s1)
        store(speeds, r + 2, s2)
        store(speeds, r + 3, s3)
    for r in range(whole, count):
        store(speeds, r, overlap(u, rows[r]))
        for d in range(len(u)):
            store(momentum, d, load(momentum, d) + load(weights, r) * load(rows, (r, d)))


@leaf
def _apply_triangle(out: View, triangle: View, vector: View) -> None:
    """out = M vector at each node, for M in the strips of `Tables.triangles`."""
    at = 0
    for i in range(0, len(vector), STRIP):
        x0 = load(vector, i)
        x1 = load(vector, i + 1)
        x2 = load(vector, i + 2)
        x3 = load(vector, i + 3)
        s0 = s1 = s2 = s3 = spread(0.0, out)
        for k in range(STRIP):
            store(out, i + k, 0.0)
        for j in range(i + STRIP):
            m0 = load(triangle, at)
            m1 = load(triangle, at + 1)
            m2 = load(triangle, at + 2)
            m3 = load(triangle, at + 3)
            s0 += m0 * load(vector, j)
            s1 += m1 * load(vector, j)
            s2 += m2 * load(vector, j)
            s3 += m3 * load(vector, j)
            store(out, j, load(out, j) + m0 * x0 + m1 * x1 + m2 * x2 + m3 * x3)
            at += STRIP
        store(out, i, load(out, i) + s0)
        store(out, i + 1, load(out, i + 1) + s1)
        store(out, i + 2, load(out, i + 2) + s2)
        store(out, i + 3, load(out, i + 3) + s3)
