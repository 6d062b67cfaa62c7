"""The step that would be exact if the metric along the curve didn't move with the curve."""

import numpy as np

from riemdask.kernels.compiler import leaf
from riemdask.kernels.geodesics.algebra import (
    add_multiple,
    apply,
    convert,
    copy,
    fill,
    flat,
    integral,
    integrals,
    integrals_to,
    invert,
)
from riemdask.kernels.geodesics.covariant import covariant_step, prepare_steps
from riemdask.kernels.geodesics.field import DIAGONAL, FULL, FUNCTION, NETWORK, Frame, blend
from riemdask.kernels.geodesics.work import Work
from riemdask.kernels.lanes import Lanes, constant, exp, load, maximum, spread, sqrt, store, total
from riemdask.kernels.matmul import product
from riemdask.kernels.views import View

# Centers that are left out of an element's mean matrix can't, together, change it by this share.
_LEAST_EFFECT = 0.1
_to_middle = constant(integrals_to(np.array([0.5]))[:, 0])


@leaf
def choose_preconditioner(work: Work) -> None:
    """For the present mesh: each element's own inverse, where that is worth its cost."""
    if work.progress.adopted:
        work.progress.inverted = set_closing(work)
        work.progress.adopted = False
    elif len(work.at_nodes) > 0:
        work.progress.inverted = prepare_steps(work)
    else:
        work.progress.inverted = _is_worth_inverting(work) and _invert_elements(work)


@leaf
def _is_worth_inverting(work: Work) -> bool:
    """Inverting costs about D / R evaluations, so it waits until that many have been spent."""
    count, size = work.field.centers.shape
    affordable = work.field.kind != DIAGONAL and work.curve.elements <= len(work.inverses)
    return affordable and (count == 0 or work.curve.evaluations * count > size)


@leaf
def _invert_elements(work: Work) -> bool:
    """Set `inverses` from M at the middle of each element, unless that is outside the domain."""
    velocity = work.velocity
    progress = work.progress
    start = progress.points[0]
    middle = progress.points[1]
    logits = progress.logits
    copy(start, work.frame.base)
    for e in range(work.curve.elements):
        matrix = work.inverses[e]
        if work.field.kind == FUNCTION:  # it left the element's mean with its last answer
            for d in range(len(start)):
                copy(matrix[d], work.tables.tensors[e, d])
        elif work.field.kind == FULL:
            _mean_matrix(matrix, work, e)
        else:
            for d in range(len(start)):
                middle[d] = start[d] + total(load(velocity, (e, d)) * _to_middle(velocity))
                start[d] += integral(load(velocity, (e, d)), velocity)
            for r in range(len(logits)):
                logits[r] = integral(load(work.logits, (e, r)), velocity)
            blend(matrix, work.field, work.tables, middle, logits)
        if work.field.kind == NETWORK:
            for d in range(len(start)):
                store(work.scale, (e, d), matrix[d, d])
        invert(matrix)
    return set_closing(work)


@leaf
def set_closing(work: Work) -> bool:
    """From the `inverses`. False if one of them is NaN."""
    closing = work.closing
    fill(flat(closing), 0.0)
    for e in range(work.curve.elements):
        add_multiple(flat(closing), work.curve.durations[e], flat(work.inverses[e]))
    invert(closing)
    return not np.isnan(closing[0, 0])


@leaf
def _mean_matrix(out: View, work: Work, e: int) -> None:
    """Of full tensors, over element e."""
    weights = work.by_center[0]
    count = len(weights)
    mass = spread(0.0, weights)
    for r in range(count):
        store(weights, r, exp(load(work.logits, (e, r))))
        mass += load(weights, r)
    share = 1.0 / mass
    fill(flat(out), 0.0)
    for r in range(count):
        weight = integral(share * load(weights, r), weights)
        if count * weight * work.field.contrast > _LEAST_EFFECT:
            add_multiple(flat(out), weight, flat(work.tables.tensors[r]))


@leaf
def precondition(values: View, work: Work) -> None:
    """Turn momenta q into velocities M⁻¹ (q − λ) in place, with λ such that the end stays put."""
    if work.field.kind == DIAGONAL:
        _by_diagonals(values, work)
    elif work.progress.inverted and len(work.at_nodes) > 0:
        covariant_step(values, work)
    elif work.progress.inverted:
        _by_inverses(values, work)
    else:
        _by_known_inverses(values, work)


@leaf
def _by_diagonals(values: View, work: Work) -> None:
    """Exactly, feature by feature: λ = ∫ M⁻¹ q / ∫ M⁻¹, the `shifts`."""
    elements, size, _ = values.shape
    moved = work.by_feature[0]
    give = work.by_feature[1]
    shifts = work.vectors[0]
    gives = work.vectors[1]
    for e in range(elements):
        duration = work.curve.durations[e]
        scale = work.scale[e]
        own = values[e]
        for d in range(size):
            compliance = duration / load(scale, d)
            pushed = compliance * load(own, d)
            if e > 0:
                pushed += load(moved, d)
            store(moved, d, pushed)
            store(work.compliance, (e, d), compliance)
            if elements > 1:
                store(give, d, compliance + load(give, d) if e > 0 else compliance)
    integrals(shifts, moved)
    integrals(gives, give if elements > 1 else work.compliance[0])
    for d in range(size):
        shifts[d] /= gives[d]
    for e in range(elements):
        compliance = work.compliance[e]
        own = values[e]
        for d in range(size):
            store(own, d, load(compliance, d) * (load(own, d) - shifts[d]))


@leaf
def _by_known_inverses(values: View, work: Work) -> None:
    """M⁻¹ as a mix of the base's and the nearest center's, rescaled to each node's diagonal.

    The diagonals alone give λ, on both sides so that the operator stays symmetric.
    """
    elements, size, _ = values.shape
    gives = work.vectors[0]
    shifts = work.vectors[1]
    durations = work.curve.durations
    scaled = work.by_feature[0]
    roots = work.by_feature[1]
    by_base = work.by_feature[2]
    by_center = work.by_feature[3]
    for d in range(size):
        moved = give = spread(0.0, values)
        for e in range(elements):
            compliance = durations[e] / load(work.scale, (e, d))
            moved += compliance * load(values, (e, d))
            give += compliance
        gives[d] = integral(give, values)
        shifts[d] = integral(moved, values) / gives[d]
    for e in range(elements):
        r, share = _rising_center(work.frame, work.logits[e])
        # Without a center the share is zero, and any positive vector will do.
        diagonal = work.tables.diagonals[r] if r >= 0 else gives
        for d in range(size):
            mixed = (1.0 - share) * (1 / work.frame.matrix[d, d]) + share * (1 / diagonal[d])
            store(roots, d, sqrt(1.0 / (mixed * load(work.scale, (e, d)))))
            store(scaled, d, load(roots, d) * (load(values, (e, d)) - shifts[d]))
        product(by_base, work.inverse, scaled)
        convert(by_center, scaled)
        if r >= 0:
            _by_center(by_center, work, r, scaled)
        for d in range(size):
            solved = (1.0 - share) * load(by_base, d) + share * load(by_center, d)
            store(values, (e, d), durations[e] * load(roots, d) * solved)
    for d in range(size):
        moved = spread(0.0, values)
        for e in range(elements):
            moved += load(values, (e, d))
        drift = integral(moved, values) / gives[d]
        for e in range(elements):
            back = drift * durations[e] / load(work.scale, (e, d))
            store(values, (e, d), load(values, (e, d)) - back)


@leaf
def _by_center(out: View, work: Work, r: int, values: View) -> None:
    """out = M_r⁻¹ values, where `out` begins as a copy of them."""
    tables = work.tables
    along = work.by_axis[0]
    if work.field.kind == FULL:
        product(out, tables.inverses[r], values)
        return
    axes = tables.tensors[r]
    strengths = tables.strengths[r]
    product(along, axes, values)
    for k in range(len(axes)):
        relief = strengths[k] / (1 + strengths[k]) * load(along, k)
        for d in range(len(out)):
            store(out, d, load(out, d) - axes[k, d] * relief)


@leaf
def _rising_center(frame: Frame, logits: View) -> tuple[int, Lanes]:
    """The center that has gained most weight since the base, or −1, and its gain at each node."""
    mass = share = spread(0.0, logits)
    for r in range(len(logits)):
        mass += exp(load(logits, r))
    center = -1
    most = 0.0
    # Keeps the share below 1 despite rounding, and finite where the base has all the weight.
    slack = 1e-9 if logits.itemsize == 8 else 1e-5
    for r in range(len(logits)):
        at_base = np.exp(frame.logits[r])
        gain = maximum(exp(load(logits, r)) / mass - at_base, spread(0.0, logits))
        if total(gain) > most:
            center = r
            most = total(gain)
            share = gain / (1 + slack - at_base)
    return center, share


@leaf
def _by_inverses(values: View, work: Work) -> None:
    """With one M⁻¹ for each element: λ = (∫ M⁻¹)⁻¹ ∫ M⁻¹ q, the `shifts`."""
    elements, size, _ = values.shape
    drift = work.vectors[0]
    shifts = work.vectors[1]
    correction = work.vectors[2]
    solved = work.by_feature[0]
    durations = work.curve.durations
    fill(drift, 0.0)
    for e in range(elements):
        product(solved, work.inverses[e], values[e])
        for d in range(size):
            store(values, (e, d), durations[e] * load(solved, d))
            drift[d] += integral(load(values, (e, d)), values)
    apply(shifts, work.closing, drift)
    for e in range(elements):
        apply(correction, work.inverses[e], shifts)
        for d in range(size):
            store(values, (e, d), load(values, (e, d)) - durations[e] * correction[d])
