"""Under NUMBA_DISABLE_JIT=1 everything imports, and a kernel runs as Python or says why not."""

import importlib
import inspect
import os
import pickle
import pkgutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import riemdask as rd
from riemdask.errors import RiemdaskError
from riemdask.kernels import compiler, lanes
from riemdask.kernels.geodesics.logs import solve_logs
from riemdask.kernels.images import shear
from riemdask.kernels.lmnn import hinges
from riemdask.kernels.manifolds import contingency, mixture, splines, tours

pytestmark = pytest.mark.slow


def calls():
    """Small arguments for each kernel that doesn't work in lanes."""
    rng = np.random.default_rng(0)
    points = rng.normal(size=(30, 2))
    weights = rng.uniform(size=30)
    pairs = tuple(rng.integers(30, size=(2, 30)))
    x, y = rng.integers(4, size=(2, 30), dtype=np.uint8)
    scores = rng.normal(size=(4, 4))
    state = np.uint64(2**63 + 5)
    control = rng.normal(size=(5, 1, 2))
    grid = splines.evaluate(control, False, np.linspace(0, 1, 20)[:, None])[:, 0].T.copy()
    # Two nodes between each two of three control points.
    value = np.tile([[0.75, 0.25], [0.25, 0.75]], (2, 1))
    basis = np.array([[0, 1], [0, 1], [1, 2], [1, 2]]), value, value / 1.5, np.eye(3)
    edges = np.array([-8.0, -0.7, 0.0, 0.7, 8.0])
    table = np.argwhere(np.ones((4, 4))).copy(), rng.uniform(1, 9, 16), np.full(16, 1 / 16)
    margin = np.full(4, 0.25)

    def model():
        return basis, np.array([[-1.0, 0.0, 1.0], [1.0, -1.0, 1.0]]), np.ones(3) / 3, np.ones(2)

    return {
        shear.shear_upright: (rng.uniform(size=(2, 5, 6)),),
        hinges.squared_distances: (points, np.ones(2), *pairs),
        hinges.weighted_squares: (points, weights, *pairs),
        hinges.laplacian_product: (points, weights, *pairs),
        hinges.hinge: (points, weights, pairs[0], weights, np.zeros((30, 2))),
        hinges.scaled_offsets: (points, pairs[0], np.ones(2), np.ones(2), np.zeros((30, 4))),
        hinges.smallest_columns: (scores, 2),
        tours.centroids: (points.T.copy(), weights, 4),
        tours.shortest_tour: (np.linalg.norm(points[:9] - points[:9, None], axis=2),),
        splines.evaluate: (control, True, weights[:, None].copy()),
        splines.nearest_coordinates: (points, control, False, grid, 20, 0.1),
        mixture.expect: (points, *model()),
        mixture.maximise: (rng.uniform(1, 2, (3, 4)), np.full(2, 30.0), *model(), 1.0),
        contingency.count_cells: (x[None], y[None], x % 2, 2, np.zeros((1, 2), np.int64)),
        contingency.improve_on_table: (*table, edges, edges, *model(), 3, 0.0, 1.0),
        contingency.dependence_ratio: (np.abs(scores), margin, margin),
        contingency.permuted_sums: (scores, x, y, 3, state),
        contingency.shifted_sums: (scores, x, y, np.array([1, 29])),
        contingency.shuffled_products: (scores, scores, x, y, 3, state),
    }


def results():
    """What each kernel returns, and its arrays afterwards, since some work in place."""
    found = {}
    for function, arguments in calls().items():
        returned = function(*arguments)
        parts = [*(returned if isinstance(returned, tuple) else [returned]), *arguments]
        found[function.__name__] = [part for part in parts if isinstance(part, np.ndarray | float)]
    return found


def refusal(call):
    with pytest.raises(RiemdaskError) as caught:
        call()
    return str(caught.value)


def observe(path):
    """Run by the process without the JIT."""
    modules = [module.name for module in pkgutil.walk_packages(rd.__path__, "riemdask.")]
    for name in modules:
        importlib.import_module(name)
    blended = rd.BlendedMetric([[0.0], [1.0]], [[1.0], [2.0]])
    function = rd.FunctionMetric(lambda x: np.eye(1) + x**2, 1)
    rows = np.random.default_rng(0).normal(size=(40, 2))
    seen = {
        "modules": modules,
        "plain": all(inspect.isfunction(kernel) for kernel in calls()),
        "cached": compiler.is_cached(solve_logs),
        "results": results(),
        "refusals": {
            "solve_logs": refusal(lambda: blended.log([1.0], [0.0], on_failure="flag")),
            "solve_exps": refusal(lambda: function.exp([1.0], [0.0])),
            "work_off": refusal(lambda: rd.TangentLearner().fit(rows, rows[:, 0] > 0)),
            "load": refusal(lambda: lanes.load(np.ones((1, lanes.WIDTH)), 0)),
        },
    }
    Path(path).write_bytes(pickle.dumps(seen))


@pytest.fixture(scope="module")
def seen(tmp_path_factory):
    path = tmp_path_factory.mktemp("interpreted") / "seen.pickle"
    code = f"from tests.kernels.test_interpreted import observe; observe({str(path)!r})"
    subprocess.run(
        [sys.executable, "-W", "error::RuntimeWarning", "-c", code],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1"},
        check=True,
    )
    return pickle.loads(path.read_bytes())


def test_every_module_imports(seen):
    files = list(Path(rd.__file__).parent.rglob("*.py"))
    assert len(seen["modules"]) == len(files) - 1  # but for the package itself


def test_no_run_waits_for_a_compiler(seen):
    assert seen["cached"]


def test_kernels_without_lanes_run_as_python_and_give_the_compiled_results(seen):
    modules = shear, hinges, contingency, mixture, splines, tours
    marked = sum(inspect.getsource(module).count("@kernel\n") for module in modules)
    assert len(seen["results"]) == marked
    assert seen["plain"]
    for name, compiled in results().items():
        # That one works in single precision.
        accuracy = 1e-4 if name == "improve_on_table" else 1e-9
        for part, expected in zip(seen["results"][name], compiled, strict=True):
            np.testing.assert_allclose(part, expected, accuracy, accuracy, err_msg=name)


def test_kernels_in_lanes_say_why_they_cannot_run_and_what_to_do(seen):
    for name, message in seen["refusals"].items():
        assert f"{name} can't run under NUMBA_DISABLE_JIT" in message
        assert "NUMBA_BOUNDSCHECK=1" in message
