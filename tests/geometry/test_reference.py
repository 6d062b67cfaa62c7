"""Against numbers from an independent solver, and against the equation as it was printed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad, solve_ivp, trapezoid
from scipy.special import softmax

import riemdask as rd
from benchmarks import references, sweep
from benchmarks.shooting import Shooter

REFERENCE = json.loads((Path(__file__).parents[1] / "reference" / "small.json").read_text())


def cases(kind):
    return pytest.mark.parametrize("case", REFERENCE[kind], ids=lambda case: case["name"])


def columns(case, *keys):
    return [np.array([pair[key] for pair in case["pairs"]]) for key in keys]


@cases("geodesics")
def test_logs_and_distances_match(case):
    metric = rd.BlendedMetric(**case["metric"])
    bases, points, logs, distances = columns(case, "base_point", "point", "log", "distance")
    solved = metric.solve(points, base_point=bases)
    miss = solved["log"].values - logs
    errors = np.sqrt(np.einsum("nd,nde,ne->n", miss, metric.metric_matrix(bases), miss)) / distances
    assert errors.max() < 1e-6
    assert (solved["error"] <= 1e-6).all()
    np.testing.assert_allclose(solved["distance"], distances, rtol=1e-7)
    np.testing.assert_allclose(metric.exp(logs, base_point=bases), points, atol=1e-6)


@cases("detours")
@pytest.mark.parametrize(
    ("search", "key"),
    [("chord", "distance_from_chord"), ("detours", "distance"), ("thorough", "distance")],
)
def test_detours_are_found_unless_declined(case, search, key):
    metric = rd.BlendedMetric(**case["metric"])
    found = metric.dist(case["point"], case["base_point"], search=search)
    # Whether rounding tips the chord off a hilltop, into the detour, depends on the processor.
    # The chord through a pass, below, has only one answer.
    on_saddle = case["name"] == "hill-on-the-chord"
    allowed = [case[key], case["distance"]] if on_saddle else [case[key]]
    assert found in [pytest.approx(length, rel=1e-6) for length in allowed]


def ridge_with_a_pass():
    """Along the y axis, with a pass at the origin, though the way round either end is shorter."""
    ridge = [[0, -1.2], [0, 0], [0, 1.2]]
    plain = [[-1.84, 0], [1.84, 0], [0, -2.4], [0, 2.4]]
    heights = [30, 16, 30, 1, 1, 1, 1]
    return rd.BlendedMetric(ridge + plain, np.outer(heights, [1.0, 1.0]), "global", gamma=2.0)


def test_the_chord_s_search_stays_in_a_pass_and_the_others_go_round():
    """By symmetry the chord is a geodesic. It is a strict minimum, so no rounding can tip it."""
    metric = ridge_with_a_pass()
    matrix = Shooter(metric, np.zeros(2)).matrix
    through, _ = quad(lambda x: np.sqrt(matrix(np.array([x, 0.0]))[0, 0]), -3, 3)
    assert metric.dist([3, 0], [-3, 0], search="chord") == pytest.approx(through, rel=1e-6)
    for search in ("detours", "thorough"):
        assert metric.dist([3, 0], [-3, 0], search=search) < 0.98 * through


@pytest.mark.slow
def test_a_slanting_chord_bends_into_the_pass_as_the_independent_solver_s_does():
    metric = ridge_with_a_pass()
    base = [-3.0, -0.05]
    point = [3.0, 0.1]
    lengths = references.detour(metric, base, point)
    assert lengths["distance"] < 0.98 * lengths["distance_from_chord"]
    for search, key in (("chord", "distance_from_chord"), ("detours", "distance")):
        assert metric.dist(point, base, search=search) == pytest.approx(lengths[key], rel=1e-6)


def test_a_hill_with_no_center_beside_it_is_rounded():
    hill = rd.BlendedMetric(np.zeros((2, 2)), [[30.0, 30.0], [1.0, 1.0]], rho=0.1)
    over = hill.dist([3.0, 0.0], [-3.0, 0.0], search="chord")
    assert hill.dist([3.0, 0.0], [-3.0, 0.0]) < 0.8 * over


def test_a_thin_wall_between_the_nodes_is_paid_for():
    centers = np.array([[-1e-3], [0.0], [1e-3]]) + 0.47
    wall = rd.BlendedMetric(centers, [[1.0], [1e4], [1.0]], "global", gamma=1e7)
    grid = np.linspace(0.46, 0.48, 20_001)
    crossing = np.trapezoid(np.sqrt(wall.metric_matrix(grid[:, None])[:, 0, 0]), grid)
    assert crossing > 0.1
    assert wall.dist([1.0], [0.0]) == pytest.approx(0.98 + crossing, rel=1e-6)


def test_the_printed_equation_misses_the_reference_points():
    case = REFERENCE["geodesics"][0]
    metric = rd.BlendedMetric(**case["metric"])
    matrix = Shooter(metric, np.zeros(2)).matrix

    def printed(_, state):
        x, v = np.split(state, 2)
        slope = [v @ (matrix(x + h) - matrix(x - h)) @ v / 2e-5 for h in 1e-5 * np.eye(2)]
        return np.r_[v, -0.5 * np.linalg.solve(matrix(x), slope)]

    bases, points, logs = columns(case, "base_point", "point", "log")
    ends = [solve_ivp(printed, (0, 1), row, rtol=1e-8).y[:2, -1] for row in np.c_[bases, logs]]
    assert np.abs(ends - points).max() > 0.1
    assert np.abs(metric.exp(logs, bases) - points).max() < 1e-6


@pytest.mark.parametrize("tol", [1e-3, 1e-6, 1e-9])
def test_the_error_follows_tol(metric, points, tol):
    shooter = Shooter(metric, points[0])
    log = metric.log(2 * points[1], points[0], tol=tol)
    exact = shooter.polish(log, 2 * points[1] - points[0], 1e-9)
    assert shooter.norm(log - exact) <= tol * shooter.norm(exact)


def test_the_sweep_s_multiple_shooting_finds_a_reference_log_from_the_chord():
    case = REFERENCE["geodesics"][0]
    base, point, log = (column[0] for column in columns(case, "base_point", "point", "log"))
    shooter = Shooter(rd.BlendedMetric(**case["metric"]), base)
    times = np.linspace(0, 1, 9)
    chord = point - base
    assert shooter.norm(chord - log) > 0.01 * shooter.norm(log)
    found = shooter.polish_in_legs(times, np.outer(times, chord), np.tile(chord, (9, 1)), 1e-6)
    np.testing.assert_allclose(found, log, atol=1e-7)


def thin_cell(place, contrast):
    """A metric on a line that is 1 but for a cell at `place`, and the length from 0 to 1."""
    offsets = np.array([-0.01, 0.0])
    tensors = np.array([1.0, contrast])
    x = np.linspace(-0.01, 0.01, 2001)  # beyond these, the cell's weight is below 1e-300
    blend = softmax(-5e4 * tensors * (x[:, None] - offsets) ** 2, axis=1) @ tensors
    length = 1 + trapezoid(np.sqrt(blend) - 1, x)
    assert length > 1.01
    return rd.BlendedMetric(place + offsets[:, None], tensors[:, None], rho=1e5), length


@pytest.mark.parametrize("place", [0.313, 0.577, 0.841])
@pytest.mark.parametrize("contrast", [100.0, 400.0])
def test_the_independent_solver_feels_a_thin_cell_on_a_line(place, contrast):
    metric, length = thin_cell(place, contrast)
    assert Shooter(metric, np.zeros(1)).exp(np.array([[length]]))[0] == pytest.approx([1], rel=1e-8)


@pytest.mark.parametrize(
    ("contrast", "placings", "most_stalls"),
    [
        (100.0, 3, 0),
        # The thinner cell stalls the solver at up to one place in 25, and rounding decides which.
        # At that rate, chance exceeds each of these limits on fewer than one processor in 5,000.
        (400.0, 25, 6),
        pytest.param(400.0, 400, 32, marks=pytest.mark.slow),
    ],
)
def test_a_thin_cell_is_felt_wherever_it_lies(contrast, placings, most_stalls):
    stalls = 0
    for place in np.linspace(0.313, 0.841, placings):
        metric, length = thin_cell(place, contrast)
        (log,) = metric.log(np.ones(1), np.zeros(1), on_failure="flag")
        if np.isnan(log):
            stalls += 1
        else:
            assert log == pytest.approx(length, rel=1e-6)
    assert stalls <= most_stalls


@pytest.mark.slow
def test_a_slice_of_the_sweep_has_no_silent_error():
    small = [seed for seed in range(45) if sweep.draw(seed)[0].features <= 20]
    rows = [sweep.check(seed) for seed in small]
    errors = np.array([row["error"] for row in rows if row["converged"]])
    assert len(errors) >= 0.9 * len(rows) > 15
    assert errors.max() <= 1e-6


@pytest.mark.slow
def test_shooting_gives_no_wrong_reference_where_exp_is_chaotic():
    assert sweep.check(1457)["error"] < 1e-7
    # Rounding decides whether shooting gives up here, so many roundings are tried.
    _, metric, a, b = sweep.draw(1457, "blend")
    shooter = Shooter(metric, a)
    log = metric.log(b, a)
    guesses = log * np.random.default_rng(0).normal(1, 1e-14, (60, len(log)))
    found = [shooter.polish(guess, b - a, 1e-6) for guess in guesses]
    errors = [shooter.norm(each - log) for each in found if each is not None]
    assert max(errors, default=0.0) < 1e-6 * shooter.norm(log)


@pytest.mark.parametrize(
    ("seed", "converged", "error", "expected"),
    [
        (1, True, 9e-7, {}),
        (1, False, np.nan, {}),
        (1, True, 1.1e-6, {"over tol": [1]}),
        (1, True, np.nan, {"unchecked": [1]}),
        (2, True, np.nan, {}),
        (2, True, 1.1e-6, {"over tol": [2]}),
    ],
)
def test_what_fails_the_sweep(monkeypatch, seed, converged, error, expected):
    monkeypatch.setattr(sweep, "UNCHECKABLE", {"blend": {2: "listed"}, "pullback": {1: "too"}})
    table = pd.DataFrame([{"seed": seed, "converged": converged, "error": error}])
    assert sweep.faults(table, 1e-6) == expected


def test_the_generator_repeats_a_reference_log():
    case = REFERENCE["geodesics"][0]
    pair = case["pairs"][0]
    found = references.geodesic(
        rd.BlendedMetric(**case["metric"]), pair["base_point"], pair["point"]
    )
    np.testing.assert_allclose(found["log"], pair["log"], rtol=1e-9)
