"""L-BFGS on the energy of a curve with fixed ends, on one mesh, for every kind of metric.

The stationary points of the energy under Gauss quadrature are exactly the solutions of Gauss
collocation on Hamilton's equations, whose momentum at the ends has order 16.
"""

import numpy as np

from riemdask.kernels.compiler import inlined, leaf
from riemdask.kernels.geodesics.algebra import (
    combine,
    combine_and_overlap,
    convert,
    copy,
    integral,
    integrals,
    integrated,
    overlap,
    rows_of,
)
from riemdask.kernels.geodesics.anchors import has_anchors
from riemdask.kernels.geodesics.field import is_blend, separation
from riemdask.kernels.geodesics.mesh import halve, unresolved
from riemdask.kernels.geodesics.nodes import evaluate, integrate
from riemdask.kernels.geodesics.preconditioner import precondition
from riemdask.kernels.geodesics.work import Work, is_single
from riemdask.kernels.lanes import WIDTH, load, spread, store
from riemdask.kernels.views import View, shaped

REACHED, INTERRUPTED, STUCK = range(3)

_LONGEST_STEP = 0.5  # of the curve's length
_LONGEST_ANCHORED_STEP = 0.35
# Wolfe's two conditions on a step: the shares of the first slope that it must gain, and may leave.
_SUFFICIENT_DECREASE = 1e-4
_STILL_STEEP = 0.9
# A step that was too short grows by this factor, and one that was too long shrinks to these shares.
_GROWTH = 3
_LEAST_SHARE = 0.1
_MOST_SHARE = 0.5
_STEPS_IN_ROUND = 25
# A draft's round that begins with a longer stride ends once that has fallen to this share.
_FAR_STRIDE = 0.05
_FALL_IN_ROUND = 0.2
# After shorter strides, a blend's logits are looked at only at the round's end.
_SHORT_STRIDE = 1e-5
_SHORT_STRIDE_IN_SINGLE = 0.05
# Until a curve with anchors has taken so many evaluations, only so many steps are remembered.
_QUICK_EVALUATIONS = 60
_QUICK_MEMORY = 14
# The two halves of a slot in the ring.
_STEP, _CHANGE = range(2)

# Relative differences of energy below this are rounding.
_ENERGY_NOISE = 1e-11
_ENERGY_NOISE_IN_SINGLE = 1e-5
_ENERGY_NOISE_OF_LAYERS = 1e-8  # whose large weights may cancel, as may a function's terms
_MOST_TRIALS = 30
_MOST_TRIALS_IN_SINGLE = 8
_SHORTEST_STRIDE_IN_SINGLE = 2e-6


@inlined
def ring(work: Work, side: int, elements: int) -> View:
    """The latest steps, and the changes of the gradient along them: (slots, 2, E D, WIDTH)."""
    rows = elements * work.velocity.shape[1]
    slots = min(len(work.progress.curvatures), work.rings.shape[1] // (2 * rows))
    return shaped(work.rings[side], (slots, 2, rows, WIDTH))


@leaf
def _remembered(work: Work) -> int:
    """How many of the latest steps are used. With anchors, more cost more than they save."""
    stored = work.progress.stored
    if has_anchors(work) and work.curve.evaluations < _QUICK_EVALUATIONS:
        return min(stored, _QUICK_MEMORY)
    return stored


@inlined
def _by_element(rows: View, elements: int) -> View:
    """An (E D, WIDTH) array as (E, D, WIDTH)."""
    return shaped(rows, (elements, len(rows) // elements, WIDTH))


@leaf
def take_next_step(work: Work) -> None:
    """The one that `descend` found short enough to stop at. The nodes are then out of date."""
    elements = work.curve.elements
    progress = work.progress
    pairs = ring(work, progress.side, elements)
    velocity = rows_of(work.velocity[:elements])
    combine(velocity, 1.0, velocity, 1.0, pairs[progress.stored % len(pairs), _STEP])


@leaf
def keep_latest(work: Work, slots: int, most: int) -> int:
    """Renumber the steps in use from 0, for another ring. Returns the first one's old number."""
    progress = work.progress
    kept = min(_remembered(work), most)
    first = progress.stored - kept
    for k in range(kept):
        progress.shares[k] = progress.curvatures[(first + k) % slots]
    copy(progress.curvatures, progress.shares[:kept])
    progress.stored = kept
    return first


@leaf
def carry_over(work: Work, finer: int, threshold: float) -> None:
    """What was learnt about the energy holds on the finer mesh too: it goes to the other ring."""
    elements = work.curve.elements
    progress = work.progress
    old = ring(work, progress.side, elements)
    new = ring(work, 1 - progress.side, finer)
    first = keep_latest(work, len(old), len(new) - 1)
    for k in range(progress.stored):
        slot = (first + k) % len(old)
        for part in (_STEP, _CHANGE):
            coarse = _by_element(old[slot, part], elements)
            fine = _by_element(new[k, part], finer)
            # A step is a velocity for each element, and so halves with it. A momentum doesn't.
            halve(fine, coarse, progress.rough, threshold, 0.5 if part == _STEP else 1.0)
    progress.side = 1 - progress.side


@leaf
def _gradient(work: Work) -> float:
    """Return the energy, and fill in the curve's initial momentum and the gradient of E/2.

    Each node implies an initial momentum, p(t) − ∫₀ᵗ force. On a geodesic all agree; the
    gradient is their departure from their mean.
    """
    elements = work.curve.elements
    size = work.velocity.shape[1]
    energy = 0.0
    impulse = work.by_feature[0]
    mean = work.by_feature[1]
    gradient = work.gradient
    for e in range(elements):
        duration = work.curve.durations[e]
        momentum = work.momentum[e]
        force = work.force[e]
        rate = spread(1 / duration, gradient)
        own = gradient[e]
        energy += work.progress.energy[e] / duration
        if elements == 1:  # the common case, with no impulse to carry and no mean to take
            for d in range(size):
                store(own, d, load(momentum, d) - integrated(force, d))
            continue
        for d in range(size):
            gained = load(impulse, d) if e > 0 else spread(0.0, own)
            implied = rate * (load(momentum, d) - integrated(force, d)) - gained
            if e + 1 < elements:
                store(impulse, d, gained + rate * integral(load(force, d), own))
            store(own, d, implied)
            store(mean, d, duration * implied + load(mean, d) if e > 0 else duration * implied)
    initial = work.vectors[0]
    integrals(initial, mean if elements > 1 else gradient[0])
    copy(work.curve.momentum, initial)
    for e in range(elements):
        own = gradient[e]
        for d in range(size):
            store(own, d, load(own, d) - initial[d])
    return energy


@inlined
def _pairing(a: View, b: View) -> float:
    """The sum over elements of the integral of a · b."""
    return np.float64(integral(overlap(a, b), a))


@leaf
def _direction(out: View, gradient: View, pairs: View, work: Work) -> float:
    """The two-loop recursion, with one pass for each pair in each loop. Returns the slope.

    The ring's next slot is left out: it is about to be overwritten.
    """
    slots = len(pairs)
    stored = work.progress.stored
    shares = work.progress.shares
    curvatures = work.progress.curvatures
    oldest = stored - min(_remembered(work), slots - 1)
    # Each pass ends one update, out = sign · source − share · term, and starts the next share.
    sign = -1.0
    source = gradient
    share = 0.0
    term = gradient
    for pair in range(stored - 1, oldest - 1, -1):
        k = pair % slots
        along = combine_and_overlap(out, sign, source, -share, term, pairs[k, _STEP])
        share = shares[k] = integral(along, out) / curvatures[k]
        sign = 1.0
        source = out
        term = pairs[k, _CHANGE]
    combine(out, sign, source, -share, term)
    precondition(_by_element(out, work.curve.elements), work)
    paired = _pairing(out, pairs[oldest % slots, _CHANGE] if stored > oldest else gradient)
    for pair in range(oldest, stored):
        k = pair % slots
        following = pairs[(pair + 1) % slots, _CHANGE] if pair + 1 < stored else gradient
        share = shares[k] - paired / curvatures[k]
        along = combine_and_overlap(out, 1.0, out, share, pairs[k, _STEP], following)
        paired = integral(along, out)
    return paired


@leaf
def _safe_step(work: Work, step: View) -> float:
    """The multiple of `step` that changes the metric at no node by more than its own size.

    A function has no logits to warn of a singularity, and a longer step could leap across one.
    """
    start = work.by_feature[0]
    shift = work.by_feature[1]
    changes = work.by_element
    fastest = 0.0
    for e in range(len(step)):
        integrate(shift, start, step[e], e, len(step))
        store(changes, e, overlap(shift, work.force[e]))
        for q in range(WIDTH):
            fastest = max(fastest, 2 * abs(changes[e, q]) / work.progress.energy[e])
    return 1 / fastest


@leaf
def descend(work: Work, target: float, for_log: bool, ahead: bool) -> tuple[int, float]:
    """Improve the curve, whose nodes are evaluated, until the Log is within `target`.

    The remaining error is the `stride` of the next step times the `sensitivity`. Unless it is
    `for_log`, only the curve matters, and `target` bounds the stride itself. With `ahead`, it is
    enough that the next step is likely to reach the target. Returns the outcome and the length.
    """
    curve = work.curve
    progress = work.progress
    frame = work.frame
    pairs = ring(work, progress.side, curve.elements)
    shortest_stride = _SHORTEST_STRIDE_IN_SINGLE if is_single(work) else 0.0
    gradient = rows_of(work.gradient[: curve.elements])
    energy = _gradient(work)
    first_stride = 0.0
    for number in range(_STEPS_IN_ROUND):
        slot = progress.stored % len(pairs)
        step = pairs[slot, _STEP]
        change = pairs[slot, _CHANGE]
        slope = _direction(step, gradient, pairs, work)
        stride = np.sqrt(abs(slope) / energy)
        if number > 0:
            progress.contraction = min(1.0, stride / progress.stride)
        progress.stride = stride
        remaining = stride + progress.anchor_error
        if ahead:
            remaining *= progress.contraction
        if for_log:
            remaining *= progress.sensitivity
        if remaining <= target or stride <= shortest_stride:
            return REACHED, np.sqrt(energy)

        if number == 0:
            first_stride = stride
        elif _has_moved_on(work, first_stride):
            break

        convert(change, gradient)
        copy(progress.before, curve.momentum)
        accepted, taken, energy, new_slope = _search_line(work, step, energy, slope)
        if not accepted:
            return STUCK, np.sqrt(energy)

        curvature = taken * (new_slope - slope)
        if curvature > 0:
            # The slot holds the whole step, so the change is scaled to match.
            combine(change, 1 / taken, gradient, -1 / taken, change)
            progress.curvatures[slot] = curvature / (taken * taken)
            progress.stored += 1
            moved = separation(frame, frame.inverse, curve.momentum, progress.before)
            stretch = np.sqrt(max(curvature, -taken * taken * slope))
            progress.sensitivity = max(progress.sensitivity, moved / stretch)
        is_short = stride < (_SHORT_STRIDE_IN_SINGLE if is_single(work) else _SHORT_STRIDE)
        if not (is_short and is_blend(work.field)) and unresolved(work) > 0:
            break
    return INTERRUPTED, np.sqrt(energy)


@leaf
def _has_moved_on(work: Work, first_stride: float) -> bool:
    """Whether a new round's preconditioner and target would suit the curve much better."""
    was_far = is_single(work) and has_anchors(work) and first_stride > _FAR_STRIDE
    return was_far and work.progress.stride < _FALL_IN_ROUND * first_stride


@leaf
def _search_line(
    work: Work, step: View, energy: float, slope: float
) -> tuple[bool, float, float, float]:
    """Move the curve by a multiple of `step`, or leave it where it was if none lowers the energy.

    Returns whether it moved, the multiple, and the energy and the slope where it now is.
    """
    curve = work.curve
    progress = work.progress
    velocity = rows_of(work.velocity[: curve.elements])
    gradient = rows_of(work.gradient[: curve.elements])
    noise = _ENERGY_NOISE_IN_SINGLE if is_single(work) else _ENERGY_NOISE
    longest = (_LONGEST_ANCHORED_STEP if has_anchors(work) else _LONGEST_STEP) / progress.stride
    if not is_blend(work.field):
        noise = max(noise, _ENERGY_NOISE_OF_LAYERS)
        longest = min(longest, _safe_step(work, _by_element(step, curve.elements)))
    trial = min(1.0, longest)
    taken = 0.0
    may_grow = True
    for _ in range(_MOST_TRIALS_IN_SINGLE if is_single(work) else _MOST_TRIALS):
        combine(velocity, 1.0, velocity, trial - taken, step)
        taken = trial
        progress.is_stepping = True
        evaluate(work)
        progress.is_stepping = False
        curve.evaluations += 1
        new_energy = _gradient(work)
        new_slope = _pairing(gradient, step)
        progress.misjudged = max(progress.misjudged, abs(new_slope / slope))
        rise = 0.5 * (new_energy - energy)
        if abs(rise) < noise * energy:
            # Slopes keep their digits long after differences of energy have lost theirs.
            rise = 0.5 * taken * (slope + new_slope)
        if rise <= _SUFFICIENT_DECREASE * taken * slope and np.isfinite(new_slope):
            too_short = new_slope < _STILL_STEEP * slope and _GROWTH * taken < longest
            if not (too_short and may_grow):
                return True, taken, new_energy, new_slope
            trial = _GROWTH * taken
        else:
            # Where the parabola through both energies and the first slope is lowest.
            share = -0.5 * slope * taken / (rise - slope * taken)
            trial = taken * (min(share, _MOST_SHARE) if share > _LEAST_SHARE else _LEAST_SHARE)
            may_grow = False
    combine(velocity, 1.0, velocity, -taken, step)
    evaluate(work)
    return False, 0.0, _gradient(work), slope
