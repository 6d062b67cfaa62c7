"""The loss of one row's place, and its slope. A place is momentum @ projection + intercept."""

from dataclasses import dataclass

import numpy as np

from riemdask.kernels.compiler import leaf
from riemdask.kernels.structs import Struct
from riemdask.kernels.views import View


@dataclass(eq=False)
class Readout(Struct):
    """The loss is the cross-entropy of classes, plus a `weight` times the miss of some numbers.

    Class c is likely in proportion to prior_c (1 + |place − prototype_c|² / ν) ^ −ν, for ν = k + 1.
    The miss counts as its square or, with a `softness`, as √(miss² + softness²).
    """

    projection: np.ndarray  # (D, k)
    intercept: np.ndarray  # (k,)
    prototypes: np.ndarray  # (K, k), perhaps with K = 0
    log_prior: np.ndarray  # (K,)
    weight: float
    softness: float


@leaf
def class_loss(by_place: View, pulls: View, readout: Readout, place: View, wanted: View) -> float:
    """Adds to `by_place`. The slope by prototype c is pulls[c] (place − prototype c)."""
    prototypes = readout.prototypes
    tail = len(place) + 1.0
    largest = -np.inf
    mass = loss = 0.0
    for c in range(len(prototypes)):
        logit = readout.log_prior[c] - tail * np.log(_spread(place, prototypes[c]))
        pulls[c] = logit
        largest = max(largest, logit)
        mass += wanted[c]
        loss -= wanted[c] * logit
    partition = 0.0
    for c in range(len(prototypes)):
        pulls[c] = np.exp(pulls[c] - largest)
        partition += pulls[c]
    for c in range(len(prototypes)):
        miss = mass * pulls[c] / partition - wanted[c]
        pulls[c] = 2 * miss / _spread(place, prototypes[c])
        for j in range(len(place)):
            by_place[j] += pulls[c] * (prototypes[c, j] - place[j])
    return loss + mass * (largest + np.log(partition))


@leaf
def _spread(place: View, prototype: View) -> float:
    """1 + distance² / ν."""
    square = 0.0
    for j in range(len(place)):
        square += (place[j] - prototype[j]) ** 2
    return 1 + square / (len(place) + 1)


@leaf
def number_loss(by_place: View, readout: Readout, place: View, wanted: View) -> float:
    """Adds to `by_place`."""
    loss = 0.0
    for j in range(len(place)):
        loss += (place[j] - wanted[j]) ** 2
    slope = 2.0
    if readout.softness > 0:
        loss = np.sqrt(loss + readout.softness**2)
        slope = 1 / loss
    for j in range(len(place)):
        by_place[j] += readout.weight * slope * (place[j] - wanted[j])
    return readout.weight * loss
