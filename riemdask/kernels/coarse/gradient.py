"""A batch's gradient, in parts that any thread may do: each row, and then each center's sums.

With g the loss's slope by a row's momentum, g · momentum is −½ the change of the least energy when
the origin moves by g, and the curve then moves by a Jacobi field δ. So the gradient is −½ δ of the
energy's own gradient. Every sum runs over the rows in order, so the bits are the same whichever
thread does a part.
"""

from dataclasses import dataclass

import numpy as np

from riemdask.kernels.coarse.energy import Blend, CoarseWork, lower
from riemdask.kernels.coarse.newton import Vectors, descend, jacobi_field
from riemdask.kernels.coarse.products import apply, combine, zero_like
from riemdask.kernels.coarse.readout import Readout, class_loss, number_loss
from riemdask.kernels.compiler import leaf
from riemdask.kernels.lanes import WIDTH, load, store, total
from riemdask.kernels.matmul import product
from riemdask.kernels.structs import Struct
from riemdask.kernels.views import View, shaped

# The rows of a batch's `curves`: v, δv, c and δc. In its `factors`, what each is multiplied by.
VELOCITY, CHANGE, POSITION, MOVED = range(4)


@dataclass(eq=False)
class RoughBatch(Struct):
    """Room for n rows. Those up to `luck` are given, and the others found."""

    ends: np.ndarray  # (n, D)
    classes: np.ndarray  # (n, K): each class's wanted weight
    numbers: np.ndarray  # (n, k): the wanted place
    small: np.ndarray  # (1,): a row with a shorter slope by its momentum may be left out
    luck: np.ndarray  # (n,): from 0 to 1, which decides that
    momenta: np.ndarray  # (n, D): M(0) Log x
    converged: np.ndarray  # (n,)
    weights: np.ndarray  # (n, R): each center's mean along the geodesic
    losses: np.ndarray  # (n,)
    places: np.ndarray  # (n, k)
    by_places: np.ndarray  # (n, k)
    pulls: np.ndarray  # (n, K)
    sizes: np.ndarray  # (n,): the length of the slope by the momentum
    taken: np.ndarray  # (n,)
    by_ends: np.ndarray  # (n, D)
    curves: np.ndarray  # (n, 4, D, WIDTH)
    factors: np.ndarray  # (n, R, 4, WIDTH)


@dataclass(eq=False)
class Sums(Struct):
    """The mean loss's gradient by the members of a `Blend` and a `Readout`, in their shapes."""

    tensors: np.ndarray  # plus its transpose
    tilt: np.ndarray
    bias: np.ndarray
    projection: np.ndarray
    intercept: np.ndarray
    prototypes: np.ndarray


@dataclass(eq=False)
class Task(Struct):
    """What all threads share."""

    blend: Blend
    readout: Readout
    batch: RoughBatch
    sums: Sums
    geodesic_tol: float
    jacobi_tol: float
    most_gain: float


@dataclass(eq=False)
class Scratch(Struct):
    """One thread's own."""

    work: CoarseWork
    vectors: Vectors
    stacks: np.ndarray  # (2, D, n, WIDTH)


@leaf
def solve_row(task: Task, scratch: Scratch, row: int) -> None:
    """From the chord."""
    batch = task.batch
    work = scratch.work
    velocity = scratch.vectors.velocity
    momentum = work.level
    for d in range(len(velocity)):
        store(velocity, d, batch.ends[row, d])
    if len(task.blend.tensors) == 1:  # a constant metric, whose geodesics are straight
        lower(work.lowered, task.blend, velocity)
        momentum = work.lowered[0]
        store(work.weights, 0, 1.0)
        batch.converged[row] = True
    else:
        batch.converged[row] = descend(task.blend, work, scratch.vectors, task.geodesic_tol)
    for d in range(len(velocity)):
        batch.momenta[row, d] = momentum[d, 0]
    for r in range(len(work.weights)):
        batch.weights[row, r] = total(load(task.blend.quadrature, 0) * load(work.weights, r))


@leaf
def learn_row(task: Task, scratch: Scratch, n_rows: int, row: int) -> None:
    """Score the row that was just solved, and perhaps find its Jacobi field.

    That is costly, so rows with a small slope are subsampled. Dividing by the chance keeps the sum
    unbiased.
    """
    batch = task.batch
    vectors = scratch.vectors
    projection = task.readout.projection
    _score(task, row)
    square = 0.0
    for d in range(len(projection)):
        slope = 0.0
        for j in range(projection.shape[1]):
            slope += projection[d, j] * batch.by_places[row, j]
        store(vectors.start, d, slope)
        square += slope**2
        batch.by_ends[row, d] = 0.0
    size = np.sqrt(square) if batch.converged[row] else 0.0
    batch.sizes[row] = size
    batch.taken[row] = False
    if not size > batch.small[0] * batch.luck[row]:
        return
    if len(task.blend.tensors) == 1:
        combine(vectors.step, -1.0, vectors.start, 0.0, vectors.still)
        share = 1.0
    else:
        share = jacobi_field(task.blend, scratch.work, vectors, task.jacobi_tol, task.most_gain)
    if share > 0:
        batch.taken[row] = True
        _keep_field(task, scratch, row, share * max(1.0, batch.small[0] / size) / n_rows)


@leaf
def _score(task: Task, row: int) -> None:
    batch = task.batch
    readout = task.readout
    place = batch.places[row]
    by_place = batch.by_places[row]
    for j in range(len(place)):
        value = readout.intercept[j]
        for d in range(len(readout.projection)):
            value += batch.momenta[row, d] * readout.projection[d, j]
        place[j] = value
        by_place[j] = 0.0
    loss = number_loss(by_place, readout, place, batch.numbers[row])
    if len(readout.prototypes):
        loss += class_loss(by_place, batch.pulls[row], readout, place, batch.classes[row])
    batch.losses[row] = loss


@leaf
def _keep_field(task: Task, scratch: Scratch, row: int, share: float) -> None:
    blend = task.blend
    work = scratch.work
    vectors = scratch.vectors
    curves = task.batch.curves[row]
    factors = task.batch.factors[row]
    scale = -share * load(blend.quadrature, 0)
    for r in range(len(factors)):
        weight = scale * load(work.weights, r)
        store(factors, (r, VELOCITY), 0.5 * scale * load(work.shifted, r))
        store(factors, (r, CHANGE), weight)
        store(factors, (r, POSITION), scale * load(work.pull, r))
        store(factors, (r, MOVED), weight * load(work.excess, r))
    product(work.spare, blend.tilt_t, work.pull)
    for d in range(len(vectors.velocity)):
        store(curves, (VELOCITY, d), load(vectors.velocity, d))
        store(curves, (CHANGE, d), load(vectors.step, d))
        store(curves, (POSITION, d), load(work.position, d))
        store(curves, (MOVED, d), load(work.moved, d))
        # The momentum at the end is the residual plus the whole integral of the force.
        at_end = load(vectors.product, d) + load(work.spare, d)
        task.batch.by_ends[row, d] = total(scale * at_end)


@leaf
def sum_center(task: Task, scratch: Scratch, n_rows: int, r: int) -> None:
    """The gradient by center r's tensor, tilt and bias."""
    batch = task.batch
    by_tilt = scratch.work.spare
    size = len(by_tilt)
    count = 0
    for row in range(n_rows):
        if batch.taken[row]:
            count += 1
    stacks = shaped(scratch.stacks, (2, size, count, WIDTH))
    by_bias = zero_like(by_tilt)
    for d in range(size):
        store(by_tilt, d, 0.0)
    at = 0
    for row in range(n_rows):
        if not batch.taken[row]:
            continue
        curves = batch.curves[row]
        shifted = load(batch.factors, (row, r, VELOCITY))
        weight = load(batch.factors, (row, r, CHANGE))
        more_pull = load(batch.factors, (row, r, POSITION))
        pull = load(batch.factors, (row, r, MOVED))
        by_bias += more_pull
        for d in range(size):
            velocity = load(curves, (VELOCITY, d))
            store(stacks, (0, d, at), velocity)
            store(stacks, (1, d, at), shifted * velocity + weight * load(curves, (CHANGE, d)))
            tilted = more_pull * load(curves, (POSITION, d)) + pull * load(curves, (MOVED, d))
            store(by_tilt, d, load(by_tilt, d) + tilted)
        at += 1
    task.sums.bias[r] = total(by_bias)
    for d in range(size):
        task.sums.tilt[r, d] = total(load(by_tilt, d))
    _outer_sum(task.sums.tensors[r], stacks[0], stacks[1], scratch.work.spare)


@leaf
def _outer_sum(out: View, a: View, b: View, spare: View) -> None:
    """out = Σ a bᵀ + b aᵀ, or its diagonal, over the rows and lanes of a and b (D, n, WIDTH)."""
    size = len(a)
    if len(out) == 1:
        for d in range(size):
            apply(spare[:1], a[d : d + 1], b[d])
            out[0, d] = 2 * total(load(spare, 0))
        return
    for i in range(size):
        apply(spare, a, b[i])
        for j in range(size):
            out[i, j] = total(load(spare, j))
    for i in range(size):
        for j in range(i + 1):
            out[i, j] = out[j, i] = out[i, j] + out[j, i]


@leaf
def sum_readout(task: Task, n_rows: int) -> None:
    """The gradient by the readout's parameters."""
    batch = task.batch
    sums = task.sums
    prototypes = task.readout.prototypes
    for j in range(len(sums.intercept)):
        sums.intercept[j] = 0.0
        for d in range(len(sums.projection)):
            sums.projection[d, j] = 0.0
        for c in range(len(prototypes)):
            sums.prototypes[c, j] = 0.0
    share = 1 / n_rows
    for row in range(n_rows):
        if not np.isfinite(batch.losses[row]):
            continue
        for j in range(len(sums.intercept)):
            slope = share * batch.by_places[row, j]
            sums.intercept[j] += slope
            for d in range(len(sums.projection)):
                sums.projection[d, j] += slope * batch.momenta[row, d]
            for c in range(len(prototypes)):
                offset = batch.places[row, j] - prototypes[c, j]
                sums.prototypes[c, j] += share * batch.pulls[row, c] * offset
