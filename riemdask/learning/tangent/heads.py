"""What is read off a row's Log: a place among the classes' prototypes, or numbers.

Both are linear in the Log: places = vectors @ projection.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy.linalg import eigh
from scipy.optimize import minimize, minimize_scalar

from riemdask.kernels.coarse.readout import Readout
from riemdask.learning.axes import orient
from riemdask.learning.labels import one_hot
from riemdask.learning.tangent.blend import Parameters

_SHRINKAGE = 0.02
_MOST_SHARPNESS = 2.0
# With so many rows, a confidence that is off by the slack costs as much as 1 in cross-entropy.
_MANY_JUDGES = 1000
_CONFIDENCE_SLACK = 0.07
_HEAD_STEPS = 300
_HEAD_PENALTY = 0.1


@dataclass(frozen=True, eq=False)
class Verdict:
    """On held-out rows: each one's loss, and their error."""

    losses: np.ndarray
    error: float


class Head(Protocol):
    """The linear model on top of the Logs, with its loss."""

    def start(self, x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> Parameters:
        """Its best linear parameters for the rows x themselves."""

    def readout(self, parameters: Parameters) -> Readout:
        """Its loss in training, for the kernels. It shares the parameters' memory."""

    def wanted(self, y: np.ndarray) -> tuple[np.ndarray | float, np.ndarray | float]:
        """What the readout is to give: the classes' weights, and the place."""

    def judge(self, parameters: Parameters, vectors: np.ndarray, y: np.ndarray) -> Verdict: ...


def class_probabilities(
    places: np.ndarray, prototypes: np.ndarray, prior: np.ndarray, sharpness: float
) -> np.ndarray:
    """(n, K), in proportion to prior_k (1 + |place − prototype_k|² / ν) ^ (−ν sharpness)."""
    return _posterior(_energies(places, prototypes), prior, sharpness)


@dataclass(frozen=True, eq=False)
class ClassHead:
    """Cross-entropy on a map of `n_components` dimensions.

    y holds the classes' positions (n,). Or it holds each class's weight (n, K), such as a
    teacher's probabilities.
    """

    prior: np.ndarray
    n_components: int

    def start(self, x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> Parameters:
        """Linear discriminant axes, with each prototype at its class's mean."""
        size = x.shape[1]
        if y.ndim == 2:
            # A class is drawn for each row, so that one which is nowhere the likeliest has some.
            y = np.sum(y.cumsum(axis=1)[:, :-1] < random.random((len(y), 1)), axis=1)
        counts = np.bincount(y, minlength=len(self.prior))
        means = class_means(x, y, len(self.prior))
        within = x - means[y]
        between = (means - x.mean(axis=0)) * np.sqrt(counts)[:, None]
        scatter = within.T @ within + _SHRINKAGE * len(x) * np.eye(size)
        _, vectors = eigh(between.T @ between, scatter / len(x))
        axes = vectors.T[::-1]
        axes = orient(axes[: min(self.n_components, len(counts) - 1)])
        # Directions that no linear map can use start small, and not at the saddle at zero.
        rest = random.normal(0, 0.1 / np.sqrt(size), (self.n_components - len(axes), size))
        rest *= x.any(axis=0).astype(float)  # constant columns get no weight
        projection = np.vstack([axes, rest]).T
        return {"projection": projection, "prototypes": means @ projection}

    def readout(self, parameters: Parameters) -> Readout:
        projection = parameters["projection"]
        intercept = np.zeros(self.n_components, projection.dtype)
        return Readout(
            projection, intercept, parameters["prototypes"], np.log(self.prior), 0.0, 0.0
        )

    def wanted(self, y: np.ndarray) -> tuple[np.ndarray, float]:
        return self._wanted(y), 0.0

    def judge(self, parameters: Parameters, vectors: np.ndarray, y: np.ndarray) -> Verdict:
        """By the Brier score, which a few confident mistakes sway less than the cross-entropy."""
        energies = _energies(vectors @ parameters["projection"], parameters["prototypes"])
        wanted = self._wanted(y)
        sharpness = self._best_sharpness(energies, wanted)
        found = _posterior(energies, self.prior, sharpness)
        # Against probabilities, these are the mistakes beyond those of the likeliest class.
        error = float(np.mean(wanted.max(axis=1) - wanted[np.arange(len(y)), found.argmax(axis=1)]))
        return Verdict(((found - wanted) ** 2).sum(axis=1), error)

    def calibrate(self, parameters: Parameters, vectors: np.ndarray, y: np.ndarray) -> float:
        """The sharpness of least cross-entropy, among those whose confidence is near the accuracy.

        Cross-entropy alone leaves a crowded map too modest, for fear of its few gross mistakes.
        """
        energies = _energies(vectors @ parameters["projection"], parameters["prototypes"])
        wanted = self._wanted(y)
        first = self._best_sharpness(energies, wanted)
        chosen = np.arange(len(y)), _posterior(energies, self.prior, first).argmax(axis=1)

        def loss(sharpness: float) -> float:
            found = _posterior(energies, self.prior, sharpness)
            excess = np.mean(found[chosen] - wanted[chosen])
            entropy = _penalised_entropy(found, wanted, sharpness)
            return float(entropy + (excess / _CONFIDENCE_SLACK) ** 2 * len(y) ** 2 / _MANY_JUDGES)

        return float(minimize_scalar(loss, bounds=(0, _MOST_SHARPNESS)).x)

    def fit(self, x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> Parameters:
        """The best parameters for fixed vectors x (n, D), whose columns have a deviation near 1."""
        start = self.start(x, y, np.random.default_rng(0))
        size = x.shape[1]
        wanted = one_hot(y, len(self.prior)) * (weights / weights.mean())[:, None]

        def named(flat: np.ndarray) -> Parameters:
            rows = flat.reshape(-1, self.n_components)
            return {"projection": rows[:size], "prototypes": rows[size:]}

        def objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            projection, prototypes = named(flat).values()
            places = x @ projection
            energies = _energies(places, prototypes)
            found = _posterior(energies, self.prior, 1.0)
            loss = _HEAD_PENALTY * np.sum(projection**2) - np.sum(wanted * np.log(found + 1e-300))
            miss = found * wanted.sum(axis=1, keepdims=True) - wanted
            # The exponential is 1 / (1 + distance² / ν): the energy's slope in distance².
            pulls = 2 * miss * np.exp(-energies / _tail(prototypes))
            by_places = pulls @ prototypes - pulls.sum(axis=1)[:, None] * places
            by_projection = x.T @ by_places + 2 * _HEAD_PENALTY * projection
            by_prototypes = pulls.T @ places - pulls.sum(axis=0)[:, None] * prototypes
            return loss / len(y), np.vstack([by_projection, by_prototypes]).ravel() / len(y)

        flat = np.vstack(list(start.values())).ravel()
        options = {"maxiter": _HEAD_STEPS}
        return named(minimize(objective, flat, jac=True, method="L-BFGS-B", options=options).x)

    def _best_sharpness(self, energies: np.ndarray, wanted: np.ndarray) -> float:
        def entropy(sharpness: float) -> float:
            found = _posterior(energies, self.prior, sharpness)
            return _penalised_entropy(found, wanted, sharpness)

        return float(minimize_scalar(entropy, bounds=(0, _MOST_SHARPNESS)).x)

    def _wanted(self, y: np.ndarray) -> np.ndarray:
        return y if y.ndim == 2 else one_hot(y, len(self.prior))


@dataclass(frozen=True)
class NumberHead:
    """Squared error; y (n, T) holds standard scores."""

    shrinkage: float = _SHRINKAGE

    def start(self, x: np.ndarray, y: np.ndarray, random: np.random.Generator) -> Parameters:
        """Ridge regression."""
        centered = x - x.mean(axis=0)
        scatter = centered.T @ centered + self.shrinkage * len(x) * np.eye(x.shape[1])
        projection = np.linalg.solve(scatter, centered.T @ y)
        return {"projection": projection, "intercept": (y - x @ projection).mean(axis=0)}

    def readout(self, parameters: Parameters) -> Readout:
        projection = parameters["projection"]
        count = projection.shape[1]
        no_prototypes = np.empty((0, count), projection.dtype)
        return Readout(
            projection, parameters["intercept"], no_prototypes, np.empty(0), 1 / count, 0.0
        )

    def wanted(self, y: np.ndarray) -> tuple[float, np.ndarray]:
        return 0.0, y

    def judge(self, parameters: Parameters, vectors: np.ndarray, y: np.ndarray) -> Verdict:
        miss = vectors @ parameters["projection"] + parameters["intercept"] - y
        losses = np.mean(miss**2, axis=1)
        return Verdict(losses, float(np.sqrt(losses.mean())))


def shortest_lift(offsets: np.ndarray, projection: np.ndarray) -> np.ndarray:
    """The right inverse of `projection` that is shortest in the covariance of `offsets`."""
    scatter = offsets.T @ offsets
    ridge = 1e-3 * np.trace(scatter) / len(scatter) or 1.0
    scatter += ridge * np.eye(len(scatter))
    spread = projection.T @ scatter
    return np.linalg.pinv(spread @ projection, rcond=1e-10, hermitian=True) @ spread


def class_means(x: np.ndarray, y: np.ndarray, n_classes: int) -> np.ndarray:
    """(K, D); zeros for a class without rows."""
    sums = np.zeros((n_classes, x.shape[1]))
    np.add.at(sums, y, x)
    return sums / np.maximum(np.bincount(y, minlength=n_classes), 1)[:, None]


def _penalised_entropy(found: np.ndarray, wanted: np.ndarray, sharpness: float) -> float:
    """The penalty keeps the sharpness near 1 where the rows are few, or all correct."""
    return float((sharpness - 1) ** 2 - np.sum(wanted * np.log(found + 1e-300)))


def _tail(prototypes: np.ndarray) -> int:
    """ν, which sets how heavy the tail of each class's Student-t kernel is.

    In a plane, a heavy tail lets a row cross other classes to reach its own. More dimensions have
    room to go around, and there a lighter one draws sharper borders.
    """
    return prototypes.shape[1] + 1


def _energies(places: np.ndarray, prototypes: np.ndarray) -> np.ndarray:
    """(n, K): ν log(1 + |place − prototype|² / ν)."""
    places = places.astype(float)
    prototypes = prototypes.astype(float)
    tail = _tail(prototypes)
    squares = (places**2).sum(axis=1)[:, None] + (prototypes**2).sum(axis=1)
    squared_distances = np.maximum(squares - 2 * places @ prototypes.T, 0)
    return tail * np.log1p(squared_distances / tail)


def _posterior(energies: np.ndarray, prior: np.ndarray, sharpness: float) -> np.ndarray:
    weights = prior * np.exp(sharpness * (energies.min(axis=1, keepdims=True) - energies))
    return weights / weights.sum(axis=1, keepdims=True)
