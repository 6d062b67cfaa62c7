"""What is left of columns that the given ones all but fix."""

import numpy as np
import pandas as pd
import pytest

import riemdask as rd
from benchmarks.correlation_data import GAUGES, gauges
from riemdask.correlation import pair_table


@pytest.mark.parametrize("kind", GAUGES)
def test_precise_gauges_share_nothing_but_what_they_measure(kind, random):
    table = gauges(kind, 500, random)
    (found,) = pair_table(rd.correlate(table, given=table.columns[2:])).itertuples()
    assert found.p_value > 0.002
    assert (found.information < 0.15, found.n_samples) == (True, 500)


def test_an_error_that_two_gauges_share_is_found(random):
    depth, shared, own = random.normal(size=(3, 400))
    table = np.column_stack([depth + 1e-3 * shared, np.sinh(depth) + 1e-2 * (shared + own), depth])
    assert rd.correlate(table, given=2)["information"][0, 1] == pytest.approx(0.5**0.5, abs=0.1)


def test_functions_of_the_given_column_leave_nothing(random):
    metres = random.gamma(9, 2, 400)
    left = {"age": random.normal(size=400), "pulse": random.normal(size=400)}
    fixed = {
        "feet": metres / 0.3048,
        "yards": (metres / 0.9144).round(2),
        "single": np.float32(metres * 3),
        "wave": np.sin(metres / 4),
        "deep": metres > 20,
    }
    with pytest.warns(rd.RiemdaskWarning, match="nothing but rounding.*'feet'"):
        found = rd.correlate(pd.DataFrame(left | fixed).assign(metres=metres), given="metres")
    assert found["p_value"].sel(feature=list(fixed)).isnull().all()
    assert len(pair_table(found)) == 1


def test_each_given_column_costs_a_row(random):
    causes = random.normal(size=(30, 12))
    effects = causes @ random.normal(size=(12, 30)) + random.normal(size=(30, 30))
    found = pair_table(rd.correlate(np.hstack([causes, effects]), given=range(12)))
    assert found["n_effective"].median() == pytest.approx(30 - 12, abs=1.5)
    assert 0.015 < (found["p_value"] < 0.05).mean() < 0.09
