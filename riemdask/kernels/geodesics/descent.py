"""L-BFGS on the energy of a curve with fixed ends, on one mesh, for every kind of metric.

The stationary points of the energy under Gauss quadrature are exactly the solutions of Gauss
collocation on Hamilton's equations, whose momentum at the ends has order 16.
"""

import numpy as np

from riemdask.kernels.compiler import leaf
from riemdask.kernels.geodesics.algebra import combine, pairing, product, separation
from riemdask.kernels.geodesics.field import FUNCTION, Field, Frame
from riemdask.kernels.geodesics.lanes import load, store, total
from riemdask.kernels.geodesics.memory import Memory
from riemdask.kernels.geodesics.mesh import unresolved
from riemdask.kernels.geodesics.nodes import Nodes, evaluate, integrate
from riemdask.kernels.geodesics.preconditioner import Inverses, precondition
from riemdask.kernels.geodesics.rule import INTEGRATE, WEIGHTS

REACHED, INTERRUPTED, STUCK = range(3)

_LONGEST_STEP = 0.5  # of the curve's length
_SUFFICIENT_DECREASE = 1e-4
_ENERGY_NOISE = 1e-11
_STILL_STEEP = 0.9
_MOST_TRIALS = 30
_STEPS_IN_ROUND = 25


@leaf
def gradient_of(
    gradient: np.ndarray, momentum: np.ndarray, nodes: Nodes, durations: np.ndarray
) -> float:
    """Return the energy, and fill in the curve's initial momentum and the gradient of E/2.

    Each node implies an initial momentum, p(t) − ∫₀ᵗ force. On a geodesic all agree; the
    gradient is their departure from their mean.
    """
    elements, size, _ = gradient.shape
    impulse, mean, weights = nodes.by_feature[0], nodes.by_feature[1], load(WEIGHTS, 0)
    energy = 0.0
    for d in range(size):
        store(impulse, d, 0.0)
        store(mean, d, 0.0)
    for e in range(elements):
        rate = 1 / durations[e]
        energy += rate * nodes.energy[e]
        product(gradient[e], nodes.force[e], INTEGRATE)
        for d in range(size):
            implied = rate * (load(nodes.momentum, (e, d)) - load(gradient, (e, d)))
            implied = implied - load(impulse, d)
            store(gradient, (e, d), implied)
            store(mean, d, load(mean, d) + durations[e] * implied)
            if e + 1 < elements:
                gained = rate * total(load(nodes.force, (e, d)) * weights)
                store(impulse, d, load(impulse, d) + gained)
    for d in range(size):
        momentum[d] = total(load(mean, d) * weights)
        for e in range(elements):
            store(gradient, (e, d), load(gradient, (e, d)) - momentum[d])
    return energy


@leaf
def _direction(
    out: np.ndarray,
    gradient: np.ndarray,
    memory: Memory,
    stored: int,
    field: Field,
    frame: Frame,
    nodes: Nodes,
    inverses: Inverses,
    durations: np.ndarray,
) -> None:
    """The two-loop recursion. The ring's next slot is left out: it is about to be overwritten."""
    slots = len(memory.curvatures)
    oldest = max(0, stored - slots + 1)
    shares = memory.shares
    combine(out, -1.0, gradient, 0.0, gradient)
    for pair in range(stored - 1, oldest - 1, -1):
        k = pair % slots
        shares[k] = pairing(memory.pairs[k, 0], out) / memory.curvatures[k]
        combine(out, 1.0, out, -shares[k], memory.pairs[k, 1])
    precondition(out, field, frame, nodes, inverses, durations)
    for pair in range(oldest, stored):
        k = pair % slots
        share = shares[k] - pairing(memory.pairs[k, 1], out) / memory.curvatures[k]
        combine(out, 1.0, out, share, memory.pairs[k, 0])


@leaf
def _safe_step(nodes: Nodes, step: np.ndarray) -> float:
    """The multiple of `step` that changes the metric at no node by more than its own size.

    A function has no logits to warn of a singularity, and a longer step could leap across one.
    """
    start, shift, fastest = nodes.by_feature[0], nodes.by_feature[1], 0.0
    for d in range(len(start)):
        store(start, d, 0.0)
    for e in range(len(step)):
        integrate(shift, start, step[e], e + 1 < len(step))
        for q in range(shift.shape[1]):
            change = 0.0
            for d in range(len(shift)):
                change += 2 * nodes.force[e, d, q] * shift[d, q]
            fastest = max(fastest, abs(change) / nodes.energy[e])
    return 1 / fastest


@leaf
def descend(
    velocity: np.ndarray,
    momentum: np.ndarray,
    nodes: Nodes,
    memory: Memory,
    stored: int,
    field: Field,
    frame: Frame,
    sharpness: float,
    durations: np.ndarray,
    inverses: Inverses,
    target: float,
    sensitivity: float,
) -> tuple[int, float, float, float, int, int]:
    """Improve `velocity`, at which `nodes` were evaluated, until the Log is within `target`.

    The remaining error is the length of the next step times the `sensitivity`: the largest
    change of the Log for each unit of step seen so far. While the weights are still softened
    only the curve matters, and `target` bounds the step itself.

    Returns the outcome, the length, that error, the sensitivity, the pairs stored and the
    number of evaluations.
    """
    size, gradient, hidden, before = len(momentum), memory.gradient, memory.hidden, nodes.vectors[3]
    energy = gradient_of(gradient, momentum, nodes, durations)
    evaluations, outcome, error = 0, INTERRUPTED, np.inf
    for _ in range(_STEPS_IN_ROUND):
        slot = stored % len(memory.curvatures)
        step, change = memory.pairs[slot, 0], memory.pairs[slot, 1]
        _direction(step, gradient, memory, stored, field, frame, nodes, inverses, durations)
        slope = pairing(gradient, step)
        stride = np.sqrt(abs(slope) / energy)
        error = sensitivity * stride
        if (error if sharpness == 1 else stride) <= target:
            outcome = REACHED
            break
        combine(change, 1.0, gradient, 0.0, gradient)
        for d in range(size):
            before[d] = momentum[d]

        taken, new_energy, new_slope = 0.0, energy, slope
        accepted, may_grow = False, True
        longest = _LONGEST_STEP / stride
        if field.kind == FUNCTION:
            longest = min(longest, _safe_step(nodes, step))
        trial = min(1.0, longest)
        for _ in range(_MOST_TRIALS):
            combine(velocity, 1.0, velocity, trial - taken, step)
            taken = trial
            evaluate(nodes, field, frame, sharpness, velocity)
            evaluations += 1
            new_energy = gradient_of(gradient, momentum, nodes, durations)
            new_slope = pairing(gradient, step)
            rise = 0.5 * (new_energy - energy)
            if abs(rise) < _ENERGY_NOISE * energy:
                # Slopes keep their digits long after differences of energy have lost theirs.
                rise = 0.5 * taken * (slope + new_slope)
            if rise <= _SUFFICIENT_DECREASE * taken * slope and np.isfinite(new_slope):
                grow = new_slope < _STILL_STEEP * slope and 3 * taken < longest
                accepted = not (grow and may_grow)
                if accepted:
                    break
                trial = 3 * taken
            else:
                parabola = -0.5 * slope * taken / (rise - slope * taken)
                trial, may_grow = taken * (min(parabola, 0.5) if parabola > 0.1 else 0.1), False
        if not accepted:
            combine(velocity, 1.0, velocity, -taken, step)
            evaluate(nodes, field, frame, sharpness, velocity)
            gradient_of(gradient, momentum, nodes, durations)
            outcome = STUCK
            break

        energy, curvature = new_energy, taken * (new_slope - slope)
        if curvature > 0:
            combine(change, 1 / taken, gradient, -1 / taken, change)
            memory.curvatures[slot] = curvature / (taken * taken)
            stored += 1
            moved = separation(frame.inverse, momentum, before)
            sensitivity = max(sensitivity, moved / np.sqrt(max(curvature, -taken * taken * slope)))
        if unresolved(hidden, field, nodes, velocity) > 0:
            break
    return outcome, np.sqrt(energy), error, sensitivity, stored, evaluations
