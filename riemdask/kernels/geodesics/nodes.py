"""The metric along a curve: momentum, force and speed at every node."""

import numpy as np

from riemdask.kernels.compiler import inlined, leaf
from riemdask.kernels.geodesics.algebra import convert, integral, integrated, overlap
from riemdask.kernels.geodesics.anchors import has_anchors, lower
from riemdask.kernels.geodesics.decoding import FORCES, MOMENTA, OFFSETS, VECTORS, pull_back
from riemdask.kernels.geodesics.field import (
    ASK_NODES,
    DIAGONAL,
    FORCE,
    FULL,
    FUNCTION,
    LOW_RANK,
    MOMENTUM,
    NETWORK,
    POSITION,
    SCALE,
    VELOCITY,
    Tables,
    ask,
    has_center,
    is_blend,
)
from riemdask.kernels.geodesics.work import Work
from riemdask.kernels.lanes import WIDTH, Lanes, exp, load, maximum, spread, store
from riemdask.kernels.matmul import product
from riemdask.kernels.views import View, shaped

# The rows of `Work.by_center`: |offset|²_r, |u|²_r, the weights and the pulls.
SPANS, SPEEDS, WEIGHTS, PULLS = range(4)
# `Work.by_feature[OFFSET]` is left holding the last element's nodes, as offsets from the base.
_START, OFFSET = range(2)


@leaf
def evaluate(work: Work) -> None:
    """Fill the nodes of `work.velocity`. Energy is NaN outside the domain."""
    elements = work.curve.elements
    kind = work.field.kind
    start = work.by_feature[_START]
    offset = work.by_feature[OFFSET]
    work.progress.anchor_error = 0.0
    for e in range(elements):
        u = work.velocity[e]
        integrate(offset, start, u, e, elements)
        if kind == DIAGONAL:
            _diagonal(work, e, offset, u)
        elif has_anchors(work):
            _anchored(work, e, offset)
        elif kind == FULL:
            _full(work, e, offset, u)
        elif kind == LOW_RANK:
            _low_rank(work, e, offset, u)
        elif kind == NETWORK:
            _network(work, e, offset, u)
        else:
            _put_question(work, e, offset, u)
    work.progress.asked += elements
    if kind == FUNCTION:
        _ask_function(work)


@leaf
def integrate(out: View, start: View, rate: View, e: int, elements: int) -> None:
    """out = ∫ rate from the base to the nodes of element e; `start` carries it to the next."""
    for d in range(len(rate)):
        store(out, d, integrated(rate, d) + load(start, d) if e > 0 else integrated(rate, d))
    if e + 1 < elements:
        for d in range(len(rate)):
            gained = spread(integral(load(rate, d), out), out)
            store(start, d, gained + load(start, d) if e > 0 else gained)


@inlined
def axes_of(tables: Tables) -> View:
    """The rows of all tensors, one below another."""
    count, rows, size = tables.tensors.shape
    return shaped(tables.tensors, (count * rows, size))


@leaf
def speeds_of(speeds: View, work: Work, u: View) -> None:
    """speeds (R, WIDTH) = uᵀ M_r u, for any eight vectors. Leaves `by_axis[0]` = `axes_of` @ u."""
    tables = work.tables
    along = work.by_axis[0]
    if not is_blend(work.field):
        return
    if work.field.kind == DIAGONAL:
        squares = work.by_feature[2]
        for d in range(len(u)):
            store(squares, d, load(u, d) * load(u, d))
        product(speeds, tables.diagonals, squares)
        return
    product(along, axes_of(tables), u)
    if work.field.kind == FULL:
        for r in range(len(speeds)):
            store(speeds, r, overlap(u, along[r * len(u) : (r + 1) * len(u)]))
    else:
        _add_strengths(speeds, overlap(u, u), tables.strengths, along)


@leaf
def _add_strengths(out: View, common: Lanes, strengths: View, along: View) -> None:
    """out_r = common + Σ_k strengths[r, k] along_rk², for `along` (R rank, WIDTH)."""
    count, rank = strengths.shape
    for r in range(count):
        square = common
        for k in range(rank):
            square += strengths[r, k] * load(along, r * rank + k) * load(along, r * rank + k)
        store(out, r, square)


@leaf
def _diagonal(work: Work, e: int, offset: View, u: View) -> None:
    """Element e's momentum M u and force Σ_r pull_r ∇ℓ_r, from its offsets and u, (D, WIDTH).

    ∇ℓ_r is the frame's slope less ρ M_r offset. `_weigh` gives the first part, and the bend is the
    second. `_full` and `_low_rank` do the same for their tensors.
    """
    tables = work.tables
    bend = work.by_feature[3]  # first the offset's squares, and then Σ_r pull_r M_r
    by_center = work.by_center
    rho = work.field.rho
    momentum = work.momentum[e]
    force = work.force[e]
    scale = work.scale[e]
    squares = work.by_feature[2]
    for d in range(len(u)):
        store(squares, d, load(u, d) * load(u, d))
        store(bend, d, load(offset, d) * load(offset, d))
    product(by_center[SPEEDS], tables.diagonals, squares)
    if rho > 0:
        product(by_center[SPANS], tables.diagonals, bend)
    _weigh(work, e, offset)
    if rho > 0:
        product(bend, tables.diagonals_t, by_center[PULLS])
    for d in range(len(u)):
        store(momentum, d, load(scale, d) * load(u, d))
        store(force, d, load(force, d) - rho * load(bend, d) * load(offset, d))


@leaf
def _anchored(work: Work, e: int, offset: View) -> None:
    """`_full`, where the weights don't depend on the tensors, and so can come first."""
    _set_weights(work, e, offset)
    lacking = lower(work, e, work.by_center[WEIGHTS], work.by_center[SPEEDS])
    _pull(work, e)
    work.progress.energy[e] += lacking


@leaf
def _full(work: Work, e: int, offset: View, u: View) -> None:
    by_center = work.by_center
    rho = work.field.rho
    size = len(u)
    count = by_center.shape[1]
    times_u = shaped(work.by_axis[0], (count, size, WIDTH))
    times_offset = shaped(work.by_axis[1], (count, size, WIDTH))
    speeds_of(by_center[SPEEDS], work, u)
    if rho > 0:
        # M_r times the offset is the integral of M_r u, which saves the second large product.
        integrate(work.by_axis[1], work.by_axis[2], work.by_axis[0], e, work.curve.elements)
        for r in range(count):
            store(by_center, (SPANS, r), overlap(offset, times_offset[r]))
    _weigh(work, e, offset)
    for d in range(size):
        blended = bend = spread(0.0, u)
        for r in range(count):
            blended += load(by_center, (WEIGHTS, r)) * load(times_u, (r, d))
            if rho > 0:
                bend += load(by_center, (PULLS, r)) * load(times_offset, (r, d))
        store(work.momentum, (e, d), blended)
        store(work.force, (e, d), load(work.force, (e, d)) - rho * bend)


@leaf
def _low_rank(work: Work, e: int, offset: View, u: View) -> None:
    """The identity in every tensor adds the same to each logit, and so bends nothing."""
    tables = work.tables
    by_center = work.by_center
    rho = work.field.rho
    along_u = work.by_axis[0]
    along_offset = work.by_axis[1]
    back = work.by_feature[3]
    speeds_of(by_center[SPEEDS], work, u)
    if rho > 0:
        integrate(along_offset, work.by_axis[2], along_u, e, work.curve.elements)
        _add_strengths(by_center[SPANS], spread(0.0, u), tables.strengths, along_offset)
    _weigh(work, e, offset)
    lift(back, tables, by_center[WEIGHTS], along_u)
    for d in range(len(u)):
        store(work.momentum, (e, d), load(u, d) + load(back, d))
    if rho > 0:
        lift(back, tables, by_center[PULLS], along_offset)
        for d in range(len(u)):
            store(work.force, (e, d), load(work.force, (e, d)) - rho * load(back, d))


@leaf
def lift(out: View, tables: Tables, shares: View, along: View) -> None:
    """out = Σ_r shares_r (M_r − I) v, from v's components `along` the axes, which are used up."""
    count, rank = tables.strengths.shape
    for r in range(count):
        for k in range(rank):
            at = r * rank + k
            store(along, at, tables.strengths[r, k] * load(shares, r) * load(along, at))
    product(out, tables.axes_t, along)


@leaf
def _weigh(work: Work, e: int, offset: View) -> None:
    """From the spans and the speeds: the weights and all that follows from them."""
    _set_weights(work, e, offset)
    _pull(work, e)
    product(work.scale[e], work.tables.diagonals_t, work.by_center[WEIGHTS])


@leaf
def _set_weights(work: Work, e: int, offset: View) -> None:
    """And the element's logits, from the spans."""
    field = work.field
    by_center = work.by_center
    logits = work.logits[e]
    spans = by_center[SPANS]
    weights = by_center[WEIGHTS]
    sharpness = work.progress.sharpness
    count = len(logits)
    product(logits, work.slopes, offset)
    largest = spread(-np.inf, logits)
    for r in range(count):
        logit = work.frame.logits[r] + load(logits, r)
        if field.rho > 0 and has_center(field, r):
            logit = logit - 0.5 * field.rho * load(spans, r)
        store(logits, r, sharpness * logit)
        largest = maximum(largest, load(logits, r))
    mass = spread(0.0, logits)
    for r in range(count):
        store(logits, r, load(logits, r) - largest)
        store(weights, r, exp(load(logits, r)))
        mass += load(weights, r)
    share = 1.0 / mass
    for r in range(count):
        store(weights, r, share * load(weights, r))


@leaf
def _pull(work: Work, e: int) -> None:
    """From the speeds s_r: ∫ s̄, the pulls ½ w_r (s_r − s̄), and their force along the slopes."""
    speeds = work.by_center[SPEEDS]
    weights = work.by_center[WEIGHTS]
    pulls = work.by_center[PULLS]
    sharpness = work.progress.sharpness
    count = len(weights)
    speed = overlap(weights, speeds)
    excess = spread(0.0, weights)
    for r in range(count):
        store(pulls, r, 0.5 * sharpness * load(weights, r) * (load(speeds, r) - speed))
        excess += load(pulls, r)
    # The pulls sum to zero; a steep logit would magnify what rounding leaves over.
    for r in range(count):
        store(pulls, r, load(pulls, r) - excess * load(weights, r))
    if work.field.background:  # its logit has no slope to pull with
        store(pulls, count - 1, 0.0)
    work.progress.energy[e] = integral(speed, weights)
    product(work.force[e], work.slopes_t, pulls)


@leaf
def _network(work: Work, e: int, offset: View, u: View) -> None:
    """It gives no `scale`, which would take D passes: the preconditioner leaves one instead."""
    ports = work.tables.network.ports
    convert(ports[OFFSETS], offset)
    convert(ports[VECTORS], u)
    work.progress.steepest[e] = pull_back(work.tables.network, work.frame.base)
    convert(work.momentum[e], ports[MOMENTA])
    convert(work.force[e], ports[FORCES])
    work.progress.energy[e] = integral(overlap(u, work.momentum[e]), u)


@leaf
def _put_question(work: Work, e: int, offset: View, u: View) -> None:
    exchange = work.field.exchange
    for d in range(len(u)):
        store(exchange, (POSITION, e, d), work.frame.base[d] + load(offset, d))
        store(exchange, (VELOCITY, e, d), load(u, d))


@leaf
def _ask_function(work: Work) -> None:
    """Ask Python for all the curve's nodes at once."""
    exchange = work.field.exchange
    ask(work.field.callback, ASK_NODES, work.curve.elements)
    for e in range(work.curve.elements):
        u = work.velocity[e]
        convert(work.momentum[e], exchange[MOMENTUM, e])
        convert(work.force[e], exchange[FORCE, e])
        convert(work.scale[e], exchange[SCALE, e])
        work.progress.energy[e] = integral(overlap(u, work.momentum[e]), u)
