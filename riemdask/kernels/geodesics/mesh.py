"""How well each element resolves the curve, and the halving of those that don't."""

import numpy as np

from riemdask.kernels.compiler import inlined, leaf
from riemdask.kernels.geodesics.algebra import (
    NODES,
    TO_SERIES,
    convert,
    first_half,
    integral,
    second_half,
    values_at,
)
from riemdask.kernels.geodesics.field import NETWORK, is_blend
from riemdask.kernels.geodesics.work import Work
from riemdask.kernels.lanes import WIDTH, constant, load, maximum, mixer, spread, store, total
from riemdask.kernels.views import View

_MODES = np.arange(WIDTH)
# To the coefficients of the orthonormal Legendre polynomials, with and without the constant.
_SPECTRUM = TO_SERIES.T / np.sqrt(2 * _MODES + 1)
_spectrum = mixer(_SPECTRUM)
_variation = mixer(np.where(_MODES > 0, _SPECTRUM, 0.0))
_highest_modes = constant(np.where(_MODES >= WIDTH - 2, 1.0, 0.0))
_END_VALUES = values_at(np.array([0.0, 1.0]))
_at_start = constant(_END_VALUES[:, 0])
_at_end = constant(_END_VALUES[:, 1])
_INVERSE_GAPS = tuple(1 / np.diff([0, *NODES, 1]))
# A row's slope in each gap between the ends and the nodes. Lanes have no room for the middle one.
_MIDDLE = WIDTH // 2
_SLOPES = np.diff(np.c_[_END_VALUES[:, 0], np.eye(WIDTH), _END_VALUES[:, 1]]) * _INVERSE_GAPS
_outer_slopes = mixer(np.delete(_SLOPES, _MIDDLE, axis=1))
# A logit that changes by more than this over an element can switch its weight between two nodes.
_STEEPEST_RESOLVED = 24.0
# Between two nodes, a logit can top both by this share of its change over the element.
_OVERSHOOT = 0.03
# A small weight still counts when its tensor is this much larger than the others.
_CONTRAST = 1e3
# On a rougher element than this, neither the energy nor the length means much.
ROUGHEST_TRUSTED = 0.03


@leaf
def hidden_weights(work: Work) -> float:
    """Set `rough` to a bound from 0 to 1 on the effect of weights that the nodes can't see.

    Logits are smooth however sharp the weights are, so they betray a thin cell that lies wholly
    between two nodes. Returns the steepest change of a logit that matters. The inputs of a
    network's units play the same part.
    """
    out = work.progress.rough
    logits = work.logits
    steepest = 0.0
    for e in range(work.curve.elements):
        out[e] = 0.0
        if work.field.kind == NETWORK and work.progress.steepest[e] > _STEEPEST_RESOLVED:
            out[e] = 1.0
            steepest = max(steepest, work.progress.steepest[e])
        for r in range(logits.shape[1]):
            if _is_gentle(logits[e], r):
                continue
            before = top = total(load(logits, (e, r)) * _at_start(logits))
            end = total(load(logits, (e, r)) * _at_end(logits))
            rate = 0.0
            for q in range(WIDTH + 1):
                logit = logits[e, r, q] if q < WIDTH else end
                rate = max(rate, abs(logit - before) * _INVERSE_GAPS[q])
                before = logit
                top = max(top, logit)
            if rate > _STEEPEST_RESOLVED:
                effect = min(1.0, _CONTRAST * np.exp(min(0.0, top + _OVERSHOOT * rate)))
                out[e] = max(out[e], effect)
                if effect == 1.0:
                    steepest = max(steepest, rate)
    return steepest


@inlined
def _is_gentle(logits: View, r: int) -> bool:
    """Whether the nodes resolve logit r, as they do nearly all: a quick test, in lanes."""
    slopes = _outer_slopes(logits, r)
    excess = maximum(slopes * slopes - _STEEPEST_RESOLVED**2, spread(0.0, logits))
    middle = (logits[r, _MIDDLE] - logits[r, _MIDDLE - 1]) * _INVERSE_GAPS[_MIDDLE]
    return total(excess) == 0 and abs(middle) <= _STEEPEST_RESOLVED


@leaf
def roughness(work: Work) -> float:
    """Set `rough` to an indicator of each element's relative error; returns their sum."""
    hidden_weights(work)
    return add_series_tails(work)


@leaf
def add_series_tails(work: Work) -> float:
    """The rest of `roughness`, once `rough` is as `hidden_weights` leaves it.

    If the Legendre coefficients of velocity and force fall like a·ρ⁻ᵏ, Gauss collocation errs by
    about a·ρ⁻¹⁶. The square of the last two coefficients, over a, is a·ρ⁻¹².
    """
    out = work.progress.rough
    doubled = work.vectors[0]  # twice M's diagonal, from two nodes; then its reciprocal
    overall = 0.0
    for e in range(work.curve.elements):
        velocity = work.velocity[e]
        force = work.force[e]
        scales = work.scale[e]
        of_velocity = of_force = spread(0.0, velocity)
        for d in range(len(velocity)):
            doubled[d] = scales[d, 2] + scales[d, WIDTH - 3]
            modes = _variation(velocity, d)
            of_velocity += doubled[d] * modes * modes
        for d in range(len(velocity)):
            doubled[d] = 1 / doubled[d]
        for d in range(len(velocity)):
            modes = _spectrum(force, d)
            of_force += doubled[d] * modes * modes
        power = (0.5 * of_velocity + 2.0 * of_force) / work.progress.energy[e]
        if total(power) > 0:
            out[e] += total(power * _highest_modes(velocity)) / np.sqrt(total(power))
        overall += out[e]
    return overall


@leaf
def unresolved(work: Work) -> float:
    """Positive if the energy on this mesh can't be trusted; `rough` is then 1 where to refine.

    For blended weights, the result is the steepest change of a logit over an element.
    """
    if is_blend(work.field):
        return hidden_weights(work)
    roughness(work)
    out = work.progress.rough
    found = 0.0
    for e in range(work.curve.elements):
        out[e] = 1.0 if out[e] > ROUGHEST_TRUSTED else 0.0
        found = max(found, out[e])
    return found


@leaf
def roughest(work: Work) -> float:
    """The largest of `rough`."""
    largest = 0.0
    for e in range(work.curve.elements):
        largest = max(largest, work.progress.rough[e])
    return largest


@leaf
def elements_after_halving(work: Work, threshold: float) -> int:
    """How many there will be, once those whose `rough` reaches `threshold` are halved."""
    count = work.curve.elements
    for e in range(work.curve.elements):
        if work.progress.rough[e] >= threshold:
            count += 1
    return count


@leaf
def halve(out: View, values: View, rough: View, threshold: float, factor: float) -> None:
    """The same piecewise polynomial, with the elements halved whose `rough` reaches `threshold`.

    `out` has the finer mesh's length, and may begin where `values` does. Values on the halves are
    multiplied by `factor`: ½ for a rate per element.
    """
    at = len(out)  # from the back, so that nothing is overwritten before it is read
    for e in range(len(values) - 1, -1, -1):
        whole = values[e]
        if rough[e] >= threshold:
            at -= 2
            for d in range(len(whole)):
                first = first_half(whole, d)
                second = second_half(whole, d)
                store(out, (at, d), factor * first)
                store(out, (at + 1, d), factor * second)
        else:
            at -= 1
            convert(out[at], whole)


@leaf
def retime(durations: View, energies: View) -> bool:
    """Share out time by length. The mesh then stays on a sharp feature while its timing moves."""
    length = 0.0
    for e in range(len(energies)):
        length += np.sqrt(energies[e])
    for e in range(len(energies)):
        durations[e] = np.sqrt(energies[e]) / length
    return np.isfinite(length)


@leaf
def bend_to(work: Work, chord: View) -> None:
    """Add a steady drift to the curve, so that it spans `chord`."""
    velocity = work.velocity[: work.curve.elements]
    durations = work.curve.durations
    for d in range(len(chord)):
        moved = spread(0.0, velocity)
        for e in range(len(velocity)):
            moved += load(velocity, (e, d))
        miss = chord[d] - integral(moved, velocity)
        for e in range(len(velocity)):
            store(velocity, (e, d), load(velocity, (e, d)) + miss * durations[e])
