"""The step that would be exact if the metric along the curve didn't move with the curve."""

from typing import NamedTuple

import numpy as np

from riemdask.kernels.compiler import helper
from riemdask.kernels.geodesics.algebra import apply, invert, product
from riemdask.kernels.geodesics.field import DIAGONAL, Field, Frame, blend
from riemdask.kernels.geodesics.lanes import load, spread, store, total
from riemdask.kernels.geodesics.nodes import Nodes
from riemdask.kernels.geodesics.rule import WEIGHTS, integrals_to

_TO_MIDDLE = np.ascontiguousarray(integrals_to(np.array([0.5])).T)


class Inverses(NamedTuple):
    """Stand-ins for M⁻¹ along a curve. Diagonal metrics need none, as theirs is free."""

    by_element: np.ndarray  # (E, D, D), or (1, D, D) for all elements
    closing: np.ndarray  # (D, D): the inverse of their integral


@helper
def base_inverses(frame: Frame) -> Inverses:
    rows, size = frame.inverse.shape
    return Inverses(frame.inverse.reshape(1, rows, size), frame.matrix)


@helper
def local_inverses(
    field: Field, frame: Frame, nodes: Nodes, velocity: np.ndarray, durations: np.ndarray
) -> Inverses:
    """M⁻¹ at the middle of each element."""
    elements, size, _ = velocity.shape
    by_element, closing = np.empty((elements, size, size)), np.zeros((size, size))
    start, middle, logits = frame.base.copy(), np.empty(size), np.empty(len(frame.logits))
    for e in range(elements):
        for d in range(size):
            middle[d] = start[d] + total(load(velocity, (e, d)) * load(_TO_MIDDLE, 0))
            start[d] += total(load(velocity, (e, d)) * load(WEIGHTS, 0))
        for r in range(len(logits)):
            logits[r] = total(load(nodes.logits, (e, r)) * load(WEIGHTS, 0))
        blend(by_element[e], field, middle, logits)
        invert(by_element[e])
        for i in range(size):
            for j in range(size):
                closing[i, j] += durations[e] * by_element[e, i, j]
    if np.isnan(closing[0, 0]):
        return base_inverses(frame)
    invert(closing)
    return Inverses(by_element, closing)


@helper
def precondition(
    values: np.ndarray, kind: int, nodes: Nodes, inverses: Inverses, durations: np.ndarray
) -> None:
    """Turn momenta q into velocities M⁻¹ (q − λ) in place, with λ such that the end stays put."""
    elements, size, _ = values.shape
    weights = load(WEIGHTS, 0)
    if kind == DIAGONAL:
        for d in range(size):
            moved = give = spread(0.0)
            for e in range(elements):
                compliance = durations[e] / load(nodes.scale, (e, d))
                store(nodes.momentum, (e, d), compliance)
                moved += compliance * load(values, (e, d))
                give += compliance
            shift = total(moved * weights) / total(give * weights)
            for e in range(elements):
                store(values, (e, d), load(nodes.momentum, (e, d)) * (load(values, (e, d)) - shift))
        return
    last, solved = len(inverses.by_element) - 1, nodes.by_feature[0]
    drift, shifts, correction = np.zeros(size), np.empty(size), np.empty(size)
    for e in range(elements):
        product(solved, inverses.by_element[min(e, last)], values[e])
        for d in range(size):
            store(values, (e, d), durations[e] * load(solved, d))
            drift[d] += total(load(values, (e, d)) * weights)
    apply(shifts, inverses.closing, drift)
    for e in range(elements):
        if e <= last:
            apply(correction, inverses.by_element[e], shifts)
        for d in range(size):
            store(values, (e, d), load(values, (e, d)) - durations[e] * correction[d])
