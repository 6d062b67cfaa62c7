import numpy as np
import pandas as pd
import pytest

import riemdask as rd
from riemdask import plot

RNG = np.random.default_rng(1)
T = RNG.uniform(-1, 1, 300)
TABLE = pd.DataFrame(
    {"$x_{$": T, "_square": T**2 + RNG.normal(0, 0.02, 300), "<script>": RNG.uniform(size=300)}
)


def test_pairs_without_dependence_are_blank_in_the_matrix(written):
    result = rd.correlate(TABLE)
    ax = plot.correlation_matrix(result, variable="riemann_pearson")
    shown = ax.images[0].get_array()
    assert shown.mask.tolist() == [[False, False, True], [False, False, True], [True, True, False]]
    assert shown[0, 1] == result["riemann_pearson"][0, 1]
    assert {*TABLE, "grey: no dependence shown"} <= set(written(ax))
    with pytest.raises(rd.InputError, match="choose from"):
        plot.correlation_matrix(result, variable="model")


def test_one_target_is_drawn_as_bars_with_the_strongest_on_top(written):
    ax = plot.correlation_matrix(rd.correlate(TABLE, target="$x_{$"))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["<script>", "_square"]
    assert {"information correlation with $x_{$", "no dependence shown"} <= set(written(ax))


def test_a_large_matrix_is_reordered_with_its_names():
    group = np.arange(20) % 2
    matrix = pd.DataFrame(np.where(group[:, None] == group, 0.9, -0.1))
    ax = plot.correlation_matrix(matrix)
    order = [int(label.get_text()) for label in ax.get_yticklabels()]
    assert np.abs(np.diff(group[order])).sum() == 1
    np.testing.assert_array_equal(ax.images[0].get_array(), matrix.iloc[order, order])
    assert ax.images[0].get_clim() == (-1, 1)


def test_a_pair_has_a_curve_only_if_it_is_related():
    x, y = plot.pair(TABLE["$x_{$"], TABLE["_square"]).lines[0].get_xydata().T
    assert np.median(np.abs(y - x**2)) < 0.03
    assert not plot.pair(TABLE["$x_{$"], TABLE["<script>"]).lines


@pytest.mark.parametrize(("n_components", "kind"), [(1, "rectilinear"), (2, "3d")])
def test_a_manifold_is_drawn_through_its_own_points(written, n_components, kind):
    manifold = rd.PrincipalManifold(n_components, kind="linear").fit(TABLE)
    ax = plot.principal_manifold(manifold, TABLE)
    assert ax.name == kind
    line = np.column_stack(ax.lines[0].get_data_3d() if kind == "3d" else ax.lines[0].get_data())
    nodes = manifold.grid()
    np.testing.assert_allclose(line, nodes[0] if kind == "3d" else nodes[:, :2])
    assert {"$x_{$", "_square"} <= set(written(ax))
