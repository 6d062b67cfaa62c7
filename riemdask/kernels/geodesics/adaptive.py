"""One geodesic from one starting curve: descend, refine and sharpen until the Log is certain."""

from typing import NamedTuple

import numpy as np

from riemdask.errors import Status
from riemdask.kernels.compiler import helper
from riemdask.kernels.geodesics.algebra import combine, separation
from riemdask.kernels.geodesics.descent import REACHED, STUCK, Memory, descend, new_memory
from riemdask.kernels.geodesics.field import DIAGONAL, Field, Frame
from riemdask.kernels.geodesics.mesh import halve, hidden_weights, roughness
from riemdask.kernels.geodesics.nodes import evaluate, new_nodes
from riemdask.kernels.geodesics.preconditioner import base_inverses, local_inverses

CONVERGED, TOO_SHARP = int(Status.CONVERGED), int(Status.TOO_SHARP)
STALLED, OUT_OF_DOMAIN = int(Status.STALLED), int(Status.OUT_OF_DOMAIN)

# Limits, which bound the time and memory of one solve.
_MOST_ELEMENTS = 1024
_MOST_ROWS = 100_000  # elements × features
_MOST_INVERSE_ENTRIES = 20_000_000
_MOST_EVALUATIONS = 4000
_MOST_ROUNDS = 400
_MOST_SETBACKS = 6
_STEPS_IN_ROUND = 25
_SLOTS = 21

# Weights start no steeper than this along the curve, and are sharpened by steps.
_STEEPEST_START = 64.0
_SHARPENING = 3.0
_ROUGH_ENOUGH = 0.03

_ERROR_PER_ROUGHNESS = 0.01
_MARKED_SHARE = 0.003
_SAME_GEODESIC = 0.02


class Geodesic(NamedTuple):
    status: int
    length: float  # infinite where no resolved curve was found
    error: float
    evaluations: int
    momentum: np.ndarray  # (D,): M(base) times the Log
    velocity: np.ndarray  # (E, D, WIDTH)
    durations: np.ndarray  # (E,)


@helper
def solve_from(
    field: Field,
    frame: Frame,
    velocity: np.ndarray,
    tol: float,
    most_roughness: float,
    rival_momentum: np.ndarray,
    rival_length: float,
) -> Geodesic:
    """The geodesic downhill from a curve. Gives up once it can't beat the rival's length."""
    elements, size, _ = velocity.shape
    nodes, memory = new_nodes(field, elements), new_memory(_SLOTS, elements, size)
    durations, rough = np.empty(elements), np.empty(elements)
    momentum, coarse_momentum, zero = np.zeros(size), np.zeros(size), np.zeros(size)
    sharpness, sensitivity, caution, coarse_roughness = 1.0, 1.0, 1.0, -1.0
    status, known_length, error = STALLED, np.inf, np.inf
    evaluations, stored, setbacks, stale = 0, 0, 0, True

    for round_number in range(_MOST_ROUNDS):
        if stale:
            evaluate(nodes, field, frame, sharpness, velocity)
            evaluations, stale = evaluations + 1, False
        if not _retime(durations, nodes.energy):
            status = OUT_OF_DOMAIN
            break
        steepest = hidden_weights(rough, nodes.logits)
        if round_number == 0 and steepest > _STEEPEST_START:
            sharpness, stale = _STEEPEST_START / steepest, True
            continue

        threshold = 0.5
        if steepest == 0:
            overall = roughness(rough, nodes, velocity)
            final = coarse_roughness >= 0 and _ERROR_PER_ROUGHNESS * overall < tol
            target = max(0.5 * tol * caution, 0.0 if final else min(0.01 * overall, 0.01))
            if sharpness < 1:
                target = 0.003
            # Slow descent hints at soft directions that L-BFGS has yet to find.
            doubt = min(30.0, max(1.0, evaluations / 15))
            inverses = base_inverses(frame)
            if _worth_inverting(field, elements, evaluations):
                inverses = local_inverses(field, frame, nodes, velocity, durations)
            outcome, length, unfinished, sensitivity, stored, spent = descend(
                velocity, momentum, nodes, memory, stored, field, frame, sharpness,
                durations, inverses, target / doubt, _STEPS_IN_ROUND, sensitivity,
            )  # fmt: skip
            evaluations += spent
            overall = roughness(rough, nodes, velocity)
            worst = _largest(rough)
            settled = outcome == REACHED
            if outcome == STUCK:
                stored, setbacks = 0, setbacks + 1

            if sharpness == 1 and worst < _ROUGH_ENOUGH:
                known_length = length
                same = separation(frame.inverse, momentum, rival_momentum) < _SAME_GEODESIC * length
                longer = settled and length * (1 - overall - target) > rival_length
                if longer or (same and rival_length < np.inf):
                    known_length = np.inf
                    break
            if sharpness == 1 and settled:
                if coarse_roughness >= 0:
                    change = separation(frame.inverse, momentum, coarse_momentum) / length
                    gain = np.sqrt(overall / coarse_roughness) if overall < coarse_roughness else 1
                    gap = abs(separation(frame.inverse, momentum, zero) / length - 1)
                    error = max(change * max(gain, 0.01), _ERROR_PER_ROUGHNESS * overall, gap)
                    error = max(error, 0.5 * error + doubt * unfinished)
                    if error <= tol and overall <= most_roughness:
                        status = CONVERGED
                        break
                    if final and error > tol:
                        caution, setbacks = 0.3 * caution, setbacks + 1
                coarse_momentum, coarse_roughness = momentum.copy(), overall
                threshold = _MARKED_SHARE * worst if worst < _ROUGH_ENOUGH else 0.1 * worst
            elif settled and worst < _ROUGH_ENOUGH:
                sharpness = min(1.0, _SHARPENING * sharpness)
                sensitivity, stored, stale = 1.0, 0, True
                continue
            else:
                threshold = max(_ROUGH_ENOUGH, 0.1 * min(worst, 1.0))
            if setbacks > _MOST_SETBACKS or evaluations > _MOST_EVALUATIONS:
                break

        marked, finer = np.empty(elements, np.bool_), elements
        for e in range(elements):
            marked[e] = rough[e] >= threshold
            finer += marked[e]
        if finer > _MOST_ELEMENTS or finer * size > _MOST_ROWS:
            status = TOO_SHARP
            break
        if finer > elements:
            velocity = halve(velocity, marked, finer, 0.5)
            memory, stored = _carry_over(
                memory, stored if threshold < _ROUGH_ENOUGH else 0, marked, finer
            )
            elements, stale = finer, True
            nodes, durations, rough = new_nodes(field, finer), np.empty(finer), np.empty(finer)
    return Geodesic(status, known_length, error, evaluations, momentum, velocity, durations)


@helper
def _retime(durations: np.ndarray, energies: np.ndarray) -> bool:
    """Share out time by length. The mesh then stays on a sharp feature while its timing moves."""
    length = 0.0
    for e in range(len(energies)):
        length += np.sqrt(energies[e])
    for e in range(len(energies)):
        durations[e] = np.sqrt(energies[e]) / length
    return np.isfinite(length)


@helper
def _largest(values: np.ndarray) -> float:
    largest = 0.0
    for value in values:
        largest = max(largest, value)
    return largest


@helper
def _worth_inverting(field: Field, elements: int, evaluations: int) -> bool:
    """Inverting costs about D / R evaluations, so it waits until that many have been spent."""
    count, size = field.centers.shape
    affordable = elements * size * size <= _MOST_INVERSE_ENTRIES
    return field.kind != DIAGONAL and affordable and (count == 0 or evaluations * count > size)


@helper
def _carry_over(
    memory: Memory, stored: int, marked: np.ndarray, elements: int
) -> tuple[Memory, int]:
    """What L-BFGS has learnt about the energy holds on the finer mesh too."""
    slots, _, size, _ = memory.steps.shape
    finer = new_memory(slots, elements, size)
    kept = min(stored, slots - 1)
    for k in range(kept):
        slot = (stored - kept + k) % slots
        step = halve(memory.steps[slot], marked, elements, 0.5)
        change = halve(memory.changes[slot], marked, elements, 1.0)
        combine(finer.steps[k], 1.0, step, 0.0, step)
        combine(finer.changes[k], 1.0, change, 0.0, change)
        finer.curvatures[k] = memory.curvatures[slot]
    return finer, kept
