"""Routes for metrics without centers, and starting curves."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import riemdask as rd

ANGLES = np.linspace(0.5, 2 * np.pi - 0.5, 200)
HORSESHOE = np.c_[np.cos(ANGLES), np.sin(ANGLES)]
LEFT, RIGHT = np.array([-2.0, 0]), np.array([2.0, 0])


def valley(X):
    """Steps cost 1 on the horseshoe, and up to 30 away from it."""
    angles = np.arctan2(X[..., 1], X[..., 0])
    off = (np.hypot(X[..., 0], X[..., 1]) - 1) ** 2
    nearness = np.exp(-off / 0.5) * (1 - np.exp(-((angles / 0.3) ** 4)))
    return ((30 - 29 * nearness) ** 2)[..., None, None] * np.eye(2)


def hills(*bumps, landmarks=None):
    """A plane with a Gaussian hill for each (x, y, height), from waves that are nearly squares."""
    slow = 0.3
    axes = slow * np.hstack([np.eye(2), np.eye(2)])
    phases = np.array([0, 0, np.pi / 2, np.pi / 2])
    bumps = np.array(bumps)
    sharpness = 8 / slow**2
    waves = np.sin(bumps[:, :2] @ axes + phases).T
    height = [
        (axes, phases, "sin"),
        (sharpness * waves, np.full(len(bumps), -2 * sharpness), "exp"),
        (bumps[:, 2:], np.zeros(1)),
    ]
    return rd.PullbackMetric([[(np.eye(2), np.zeros(2))], height], landmarks)


@pytest.mark.parametrize("vectorized", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_landmarks_lead_a_function_round_a_horseshoe(vectorized):
    a, b = HORSESHOE[[0, -1]]
    across = rd.FunctionMetric(valley, 2, vectorized=True).dist(b, a, search="chord")
    metric = rd.FunctionMetric(valley, 2, vectorized=vectorized, landmarks=HORSESHOE)
    arc = 2 * np.pi - 1
    assert across > 2.5 * arc
    assert 0.95 * arc < metric.dist(b, a) < 1.01 * arc


def test_of_four_ways_past_two_hills_the_shortest_is_found():
    """Both are a little off the line, to opposite sides, so the ways differ by a few percent."""
    around = np.random.default_rng(0).uniform(-3, 3, (300, 2))
    for lean in (0.02, -0.05, 0.1):
        metric = hills((-1.2, lean, 3), (1.2, -lean, 3), landmarks=around)
        ways = [[[-1.2, p], [1.2, q]] for p in (-1, 1) for q in (-1, 1)]
        paths = [metric.geodesic([-3, 0], [3, 0], 200, initial_curve=way) for way in ways]
        lengths = [metric.dist(path[1:], path[:-1]).sum() for path in paths]
        assert np.ptp(lengths) > 0.03 * min(lengths)
        assert metric.dist([3, 0], [-3, 0]) < 1.005 * min(lengths)


def test_a_row_that_is_a_landmark_on_a_wall_is_solved():
    """A contour begins at such a row, so its route has two corners in one place."""
    rows = np.random.default_rng(1).normal(size=(40, 2))
    metric = hills((0, 0, 10), landmarks=rows)
    assert metric.solve(rows, rows[::-1])["converged"].all()


def test_landmarks_may_be_many_lazy_repeated_or_outside_the_domain():
    def half_plane(X):
        return np.where(X[:, 1] > 0, X[:, 1] ** -2, np.nan)[:, None, None] * np.eye(2)

    many = np.random.default_rng(0).normal(size=(3000, 2))
    for landmarks in (da.from_array(many, chunks=700), [[0, 1]] * 3, [[0, -1]], pd.DataFrame(many)):
        metric = rd.FunctionMetric(half_plane, 2, vectorized=True, landmarks=landmarks)
        assert len(metric.landmarks) == min(len(landmarks), 1000)
        assert metric.dist([2, 1], [0, 1]) == pytest.approx(np.arccosh(3), rel=1e-8)
    with pytest.raises(rd.InputError, match="landmarks has 3 features"):
        rd.FunctionMetric(half_plane, 2, landmarks=np.ones((4, 3)))
    with pytest.raises(rd.InputError, match="NaN"):
        rd.FunctionMetric(half_plane, 2, landmarks=[[0, np.nan]])


def test_a_function_may_fail_in_any_way_where_only_the_graph_looks():
    def fussy(X):
        assert (X[:, 1] > 0).all()
        return np.eye(2) / X[:, 1, None, None] ** 2

    metric = rd.FunctionMetric(fussy, 2, vectorized=True, landmarks=[[0, 1], [2, 1], [1, 2]])
    assert metric.dist([2, 1], [0, 1]) == pytest.approx(np.arccosh(3), rel=1e-8)


@pytest.mark.parametrize(
    "metric",
    [
        hills((0, 0.1, 3)),
        rd.BlendedMetric([[0, 0.1], [0, 0]], [[30, 30], [1, 1]], rho=0.3),
    ],
    ids=["decoder", "blend"],
)
def test_a_starting_curve_chooses_the_side(metric):
    north = metric.geodesic(LEFT, RIGHT, 5, initial_curve=[0, 1])
    assert north[2, 1] > 0 > metric.geodesic(LEFT, RIGHT, 5)[2, 1]
    assert metric.geodesic(LEFT, RIGHT, 5, initial_curve=[0, 1], search="thorough")[2, 1] < 0
    angles = np.linspace(np.pi, 0, 3000)
    arc = np.c_[2 * np.cos(angles), np.sin(angles)]
    for curve in (arc, arc[::-1], north, north[1:-1]):
        assert_allclose(metric.geodesic(LEFT, RIGHT, 5, initial_curve=curve), north, atol=1e-5)
    with pytest.raises(rd.InputError, match="initial_curve has 3 features"):
        metric.geodesic(LEFT, RIGHT, initial_curve=np.ones((2, 3)))


def test_a_starting_curve_between_equal_ends_changes_nothing():
    path = hills((0, 0, 1)).geodesic(LEFT, LEFT, 3, initial_curve=[LEFT, LEFT])
    assert_allclose(path, [LEFT] * 3)


def test_an_aimed_search_finds_the_routes_of_a_whole_one():
    """Only the search for a base's first point is aimed."""
    rows = np.random.default_rng(1).normal(size=(40, 2))
    metric = hills((0, 0, 10), landmarks=rows)
    assert metric._graph().bearings.any()
    whole = metric._route_lengths(rows[:5], rows[5:])
    aimed = np.hstack([metric._route_lengths(rows[:5], row[None]) for row in rows[5:]])
    assert_allclose(aimed, whole, rtol=1e-12)
