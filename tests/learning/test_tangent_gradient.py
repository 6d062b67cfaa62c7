"""The learner's rough geodesics against the exact solver, and its gradient against differences."""

import numpy as np
import pytest

from riemdask.learning.tangent.blend import Accuracy, RoughMetric, flat_blend
from riemdask.learning.tangent.heads import ClassHead, NumberHead

FINE = Accuracy(geodesic=1e-11, jacobi=1e-10, most_gain=np.inf)
SIZE = 3


def bent(random, count=9, rank=None):
    parameters = flat_blend(random.normal(size=(count, SIZE)), rank, random)
    return {
        name: value + 0.3 * random.normal(size=value.shape) for name, value in parameters.items()
    }


@pytest.mark.parametrize(
    ("kind", "count", "rank"),
    [("classes", 9, None), ("numbers", 9, None), ("classes", 1, None), ("classes", 9, 2)],
)
def test_the_gradient_agrees_with_differences_for_every_parameter(kind, count, rank):
    random = np.random.default_rng(0)
    x = random.normal(size=(12, SIZE))
    if kind == "classes":
        head, y = ClassHead(np.array([0.5, 0.3, 0.2]), 2), np.arange(12) % 3
    else:
        head, y = NumberHead(), random.normal(size=(12, 2))
    parameters = bent(random, count, rank) | head.start(x, y, random)

    def loss():
        return head.gradient(parameters, RoughMetric(parameters, FINE).solve(x).momenta, y)[0]

    metric = RoughMetric(parameters, FINE)
    rough = metric.solve(x)
    assert rough.converged.all()
    _, by_momenta, gradient = head.gradient(parameters, rough.momenta, y)
    gradient |= metric.gradient(rough.velocities, by_momenta)
    assert gradient.keys() == parameters.keys()
    for name, values in parameters.items():
        expected = np.empty(values.shape)
        for at in np.ndindex(values.shape):
            values[at] += 1e-5
            above = loss()
            values[at] -= 2e-5
            expected[at] = (above - loss()) / 2e-5
            values[at] += 1e-5
        assert (np.abs(expected).max() > 1e-4) == (count > 1 or name not in ("gate", "centers"))
        np.testing.assert_allclose(gradient[name], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("rank", [None, 2])
@pytest.mark.parametrize(("kind", "accuracy", "gap"), [(float, FINE, 1e-4), ("f4", None, 0.05)])
def test_rough_momenta_are_those_of_the_exact_solver(kind, accuracy, gap, rank):
    random = np.random.default_rng(1)
    parameters, x, origin = bent(random, rank=rank), random.normal(size=(20, SIZE)), np.zeros(SIZE)
    exact = RoughMetric(parameters).in_units(origin, np.ones(SIZE), full=True)
    expected = exact.log(x, origin) @ exact.metric_matrix(origin)
    typed = {name: value.astype(kind) for name, value in parameters.items()}
    found = RoughMetric(typed, accuracy).solve(x).momenta
    sizes = np.linalg.norm(expected, axis=1)
    assert (np.linalg.norm(found - expected, axis=1) < gap * sizes).all()
    straight = x @ exact.metric_matrix(origin)
    assert (np.linalg.norm(straight - expected, axis=1) > (0.01 if rank else 0.1) * sizes).any()
