import numpy as np
import pytest

import riemdask as rd


@pytest.fixture(params=["diagonal-local", "diagonal-global", "full-local", "full-global"])
def metric(request):
    """Each kind of blended metric, with four centers in three dimensions."""
    form, weighting = request.param.split("-")
    rng = np.random.default_rng(1)
    tensors = rng.uniform(0.5, 3, (4, 3))
    if form == "full":
        rotations = np.linalg.qr(rng.normal(size=(4, 3, 3)))[0]
        tensors = rotations * tensors[:, None] @ rotations.transpose(0, 2, 1)
    gamma = np.eye(3) + 0.3 if weighting == "global" else None
    return rd.BlendedMetric(rng.normal(size=(4, 3)), tensors, weighting, gamma=gamma)


@pytest.fixture
def points():
    return np.random.default_rng(2).normal(size=(9, 3))
