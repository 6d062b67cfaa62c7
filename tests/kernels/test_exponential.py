from dataclasses import dataclass

import numba
import numpy as np
import pytest

from riemdask.kernels.exponential import decay, decay32
from riemdask.kernels.lanes import WIDTH, exp, load, store
from riemdask.kernels.structs import Struct


@dataclass(eq=False)
class Both(Struct):
    out: np.ndarray
    values: np.ndarray


@pytest.mark.parametrize(
    ("function", "kind", "largest", "accuracy"),
    [(decay, np.float64, 200, 1e-11), (decay32, np.float32, 27, 5e-6)],
)
def test_decay_is_as_accurate_as_it_says(function, kind, largest, accuracy):
    values = np.linspace(0, largest, 2001, dtype=kind)
    exact = np.exp(-values.astype(float))
    np.testing.assert_allclose([function(x) for x in values], exact, rtol=accuracy)
    assert 0 < function(kind(np.inf)) < exact[-1]


@pytest.mark.parametrize(
    ("kind", "lowest", "accuracy"), [(np.float64, -99, 2e-14), (np.float32, -24, 2e-6)]
)
def test_the_exponential_in_lanes_has_full_precision(kind, lowest, accuracy):
    values = np.linspace(lowest, 0, WIDTH, dtype=kind)[None]
    out = np.empty_like(values)
    numba.njit(lambda both: store(both.out, 0, exp(load(both.values, 0))))(Both(out, values))
    np.testing.assert_allclose(out, np.exp(values), rtol=accuracy)
