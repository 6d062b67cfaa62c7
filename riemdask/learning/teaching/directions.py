"""The few directions in which a teacher's answers change. The metric starts to bend in those."""

import numpy as np
from scipy.linalg import eigh

from riemdask.learning.axes import orient
from riemdask.learning.teaching.examples import Teacher
from riemdask.learning.teaching.kernel_ridge import stretch_of

# A step of training costs about the square of their number. Many outputs get more.
_FEWEST_DIRECTIONS = 12
_SPARE_DIRECTIONS = 6
MOST_DIRECTIONS = 32
# Labels alone get more, since a quick model's guess at them is rough.
_FEWEST_FOR_LABELS = 20
_PROBES = 400
_LEAST_PROBABILITY = 0.01
_RIDGE = 1e-6


def count_directions(n_outputs: int, taught: bool) -> int:
    fewest = _FEWEST_DIRECTIONS if taught else _FEWEST_FOR_LABELS
    return int(np.clip(n_outputs + _SPARE_DIRECTIONS, fewest, MOST_DIRECTIONS))


def directions_of(teacher: Teacher, x: np.ndarray, y: np.ndarray, classes: bool) -> np.ndarray:
    """(D, k): x @ this has columns of unit deviation. y are the answers at the made-up rows x.

    First come the slopes of a linear fit, so that no column's plain effect is lost. Then come the
    directions in which the answers change most.
    """
    count = count_directions(y.shape[1], taught=True)
    n_slopes = min(3 * count // 4, y.shape[1] - 1 if classes else y.shape[1])
    basis = np.linalg.svd(_slopes(x, y, classes))[0]
    linear = basis[:, :n_slopes]
    rest = basis[:, n_slopes:]
    scatter = _change_scatter(teacher, x, y)
    strongest = eigh(rest.T @ scatter @ rest)[1][:, n_slopes - count :]
    span = np.hstack([linear, rest @ strongest])
    return _of_unit_deviation(span @ eigh(span.T @ scatter @ span)[1], x)


def directions_of_labels(x: np.ndarray, outputs: np.ndarray) -> np.ndarray:
    """The same without a teacher: those in which a kernel model of the `outputs` changes most."""
    stretch = stretch_of(x, outputs, np.ones(len(x)), rotate=True)
    return _of_unit_deviation(stretch[:, -count_directions(outputs.shape[1], taught=False) :], x)


def _of_unit_deviation(directions: np.ndarray, x: np.ndarray) -> np.ndarray:
    axes = orient(directions.T).T
    spreads = (x @ axes).std(axis=0)
    # Along some, the rows may not vary at all.
    varying = spreads > _RIDGE * spreads.max()
    return axes[:, varying] / spreads[varying]


def _slopes(x: np.ndarray, y: np.ndarray, classes: bool) -> np.ndarray:
    if classes:
        y = np.log(y + _LEAST_PROBABILITY)
        y = y - y.mean(axis=1, keepdims=True)
    centered = x - x.mean(axis=0)
    scatter = centered.T @ centered + _RIDGE * len(x) * np.eye(x.shape[1])
    return np.linalg.solve(scatter, centered.T @ y)


def _change_scatter(teacher: Teacher, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """(D, D), of the answers' changes when one column takes another row's value.

    Unlike a gradient, these see the steps of trees, and weigh a column by how much it varies.
    """
    width = x.shape[1]
    probes = x[:_PROBES]
    moved = np.tile(probes, (width, 1, 1))
    for column in range(width):
        moved[column, :, column] = np.roll(x[:, column], column + 1)[-_PROBES:]
    rises = np.sign(moved.diagonal(axis1=0, axis2=2) - probes).T
    answers = teacher.answer_all(moved.reshape(-1, width)).reshape(width, len(probes), -1)
    changes = ((answers - y[:_PROBES]) * rises[:, :, None]).reshape(width, -1)
    return changes @ changes.T
