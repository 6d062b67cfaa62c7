"""What the studies share: choosing a metric on training rows, and the constant baselines."""

from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from sklearn.decomposition import PCA

import riemdask as rd
from riemdask.geometry.tensors import times
from riemdask.learning.blending import auto_rho, shrink
from riemdask.learning.margin_loss import power

# Far below anything that could change a neighbour or a prediction, and cheaper than the default.
TOL = 1e-4


class Split(NamedTuple):
    train: np.ndarray
    test: np.ndarray

    def map(self, function: Callable[[np.ndarray], np.ndarray]) -> "Split":
        return Split(function(self.train), function(self.test))


class Choice(NamedTuple):
    metric: rd.BlendedMetric
    shrinkage: float
    rho_factor: float


def variant(learner: rd.LocalLMNN, X: np.ndarray, shrinkage: float, rho_factor: float) -> Choice:
    """The metric of a learner fitted with shrinkage=0, at a multiple of the automatic rho."""
    centers = learner.metric_.centers
    tensors = shrink(learner.metric_.tensors, learner.shrinkage_target_, shrinkage)
    rho = rho_factor * auto_rho(rd.BlendedMetric(centers, tensors), X)
    return Choice(rd.BlendedMetric(centers, tensors, rho=rho), shrinkage, rho_factor)


def choose(
    learner: rd.LocalLMNN,
    validation: Split,
    error: Callable[[Split], float],
    shrinkages: Sequence[float],
    rho_factors: Sequence[float] = (1.0,),
) -> Choice:
    """The variant whose PGA scores have the lowest `error` on a split of the training rows."""
    choices = [
        variant(learner, validation.train, *pair) for pair in product(shrinkages, rho_factors)
    ]
    return min(choices, key=lambda choice: error(pga_scores(choice.metric, validation, 300)))


def pga_scores(metric: rd.BlendedMetric, X: Split, rows_for_mean: int) -> Split:
    """All PGA scores, at the Karcher mean of the first training rows."""
    space = rd.TangentSpace(metric, tol=TOL).fit(X.train[:rows_for_mean])
    return pca_scores(X.map(space.transform))


def pca_scores(X: Split, tensor: np.ndarray | None = None) -> Split:
    """All principal component scores, under a constant tensor if one is given."""
    if tensor is not None:
        root = power(tensor, 0.5)
        X = X.map(lambda rows: times(rows, root))
    return X.map(PCA(svd_solver="covariance_eigh").fit(X.train).transform)


def nearest_labels(X: Split, labels: np.ndarray) -> np.ndarray:
    """The label of each test row's nearest training row."""
    # |a − b|² is smallest where a · b − |b|²/2 is largest, which is one product.
    train = np.column_stack([X.train, -0.5 * (X.train**2).sum(axis=1)]).astype(np.float32)
    test = np.column_stack([X.test, np.ones(len(X.test))]).astype(np.float32)
    blocks = np.array_split(test, 1 + len(test) // 100)
    return labels[np.concatenate([(block @ train.T).argmax(axis=1) for block in blocks])]


def save_figure(figure: Figure, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(path, dpi=90, bbox_inches="tight")
