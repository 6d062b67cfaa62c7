"""The learner's rough geodesics against the exact solver, and its gradient against differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from riemdask.learning.tangent.blend import RoughMetric, along_axes, flat_blend
from riemdask.learning.tangent.crew import Accuracy, Crew
from riemdask.learning.tangent.heads import ClassHead, NumberHead, class_probabilities
from riemdask.learning.tangent.layout_training import LayoutHead

FINE = Accuracy(geodesic=1e-11, jacobi=1e-10, most_gain=np.inf)
SIZE = 3
PRIOR = np.array([0.5, 0.3, 0.2])


def problem(kind="classes", count=9, form="full", width=SIZE, n_rows=12):
    """Bent parameters, their head, and rows."""
    random = np.random.default_rng(0)
    x = random.normal(size=(n_rows, width))
    heads = {
        "classes": ClassHead(PRIOR, 2),
        "numbers": NumberHead(),
        "layout": LayoutHead(random.normal(size=(5, 2))),
    }
    y = np.arange(n_rows) % 3 if kind == "classes" else random.normal(size=(n_rows, 2))
    flat = flat_blend(random.normal(size=(count, SIZE)), form, 2, random, gate=2.0)
    parameters = {name: each + 0.3 * random.normal(size=each.shape) for name, each in flat.items()}
    if width > SIZE:
        parameters["axes"] = random.normal(size=(width, SIZE)) / np.sqrt(width)
    parameters |= heads[kind].start(along_axes(parameters, x), y, random)
    return {name: each.copy() for name, each in parameters.items()}, heads[kind], x, y


def crew_of(parameters, head, n_threads=1, accuracy=FINE):
    gradient = {name: np.zeros_like(each) for name, each in parameters.items()}
    return Crew(parameters, gradient, head, n_threads, accuracy), gradient


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"kind": "numbers"},
        {"kind": "layout"},
        {"count": 1},
        {"count": 1, "form": "diagonal"},
        {"form": "low-rank"},
        {"form": "diagonal"},
        {"width": 5},
        {"width": 5, "form": "low-rank", "kind": "numbers"},
    ],
    ids=str,
)
def test_the_gradient_agrees_with_differences_for_every_parameter(shape):
    parameters, head, x, y = problem(**shape)
    crew, found = crew_of(parameters, head)

    def loss():
        return crew.learn(x, y, 0.0, np.zeros(len(x)))[0]

    loss()
    gradient = {name: each.copy() for name, each in found.items()}
    for name, values in parameters.items():
        expected = np.empty(values.shape)
        for at in np.ndindex(values.shape):
            values[at] += 1e-5
            above = loss()
            values[at] -= 2e-5
            expected[at] = (above - loss()) / 2e-5
            values[at] += 1e-5
        matters = "count" not in shape or name not in ("gate", "centers")
        assert (np.abs(expected).max() > 1e-4) == matters
        assert_allclose(gradient[name], expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("kind", ["classes", "numbers"])
def test_the_kernels_loss_is_that_of_the_predictions(kind):
    parameters, head, x, y = problem(kind)
    crew, _ = crew_of(parameters, head)
    places = crew.momenta(x) @ parameters["projection"]
    if kind == "classes":
        chances = class_probabilities(places, parameters["prototypes"], PRIOR, 1.0)
        expected = -np.log(chances[np.arange(len(y)), y]).mean()
    else:
        expected = np.mean((places + parameters["intercept"] - y) ** 2)
    assert crew.learn(x, y, 0.0, np.zeros(len(x)))[0] == pytest.approx(expected, rel=1e-10)


def test_leaving_out_rows_with_small_slopes_biases_nothing():
    parameters, head, x, y = problem()
    crew, gradient = crew_of(parameters, head)
    _, size = crew.learn(x, y, 0.0, np.zeros(len(x)))
    whole = gradient["local"].copy()
    sampled = []
    for luck in np.arange(0.5, 400) / 400:
        crew.learn(x, y, 2 * size, np.full(len(x), luck))
        sampled.append(gradient["local"].copy())
    assert np.linalg.norm(sampled[-1] - whole) > 0.3 * np.linalg.norm(whole)
    assert np.linalg.norm(np.mean(sampled, axis=0) - whole) < 0.01 * np.linalg.norm(whole)


@pytest.mark.parametrize("n_threads", [2, 5])
def test_any_number_of_threads_gives_the_same_bits(n_threads):
    parameters, head, x, y = problem(width=5, n_rows=100)
    parameters = {name: each.astype(np.float32) for name, each in parameters.items()}
    alone, expected = crew_of(parameters, head, accuracy=None)
    several, found = crew_of(parameters, head, n_threads, accuracy=None)
    random = np.random.default_rng(0)
    n_batches = 0
    # On a busy machine, the helpers may be late.
    while n_batches < 100 or not any(each.work.weights.any() for each in several._spare):
        n_batches += 1
        assert n_batches < 50_000
        count = random.integers(1, 100)
        batch = x[:count], y[:count], 0.5, random.random(count)
        assert several.learn(*batch) == alone.learn(*batch)
        for name in expected:
            assert_array_equal(found[name], expected[name])
    several.dismiss()


@pytest.mark.parametrize(
    "shape",
    [
        {},
        {"form": "low-rank"},
        {"form": "diagonal"},
        {"width": 5},
        {"width": 5, "form": "low-rank"},
    ],
    ids=str,
)
@pytest.mark.parametrize(("kind", "accuracy", "gap"), [(float, FINE, 1e-4), ("f4", None, 0.05)])
def test_rough_momenta_are_those_of_the_exact_solver(kind, accuracy, gap, shape):
    parameters, head, x, _ = problem(n_rows=20, **shape)
    origin = np.zeros(x.shape[1])
    exact = RoughMetric(parameters).in_units(origin, origin + 1, parameters.get("axes"))
    expected = exact.log(x, origin) @ exact.metric_matrix(origin)
    typed = {name: value.astype(kind) for name, value in parameters.items()}
    found = crew_of(typed, head, accuracy=accuracy)[0].momenta(x)
    straight = x @ exact.metric_matrix(origin)
    if "axes" in parameters:
        back = np.linalg.pinv(parameters["axes"]).T
        expected = expected @ back
        straight = straight @ back
    sizes = np.linalg.norm(expected, axis=1)
    assert (np.linalg.norm(found - expected, axis=1) < gap * sizes).all()
    least = 0.01 if "form" in shape else 0.1
    assert (np.linalg.norm(straight - expected, axis=1) > least * sizes).any()
