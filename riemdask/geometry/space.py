"""What a kind of metric has to supply; everything else is built on these."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager

import numpy as np

from riemdask.kernels.geodesics.field import Field


class Space(ABC):
    """A field of positive definite matrices, on plain arrays."""

    @property
    @abstractmethod
    def n_features(self) -> int:
        """The dimension D."""

    @abstractmethod
    def _matrices(self, points: np.ndarray) -> np.ndarray:
        """M at each of the (n, D) points: (n, D, D)."""

    @abstractmethod
    def _field(self) -> AbstractContextManager[Field]:
        """The metric as the kernels take it, for use by one thread."""

    @abstractmethod
    def _transport_rate(
        self, point: np.ndarray, velocity: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """u′ = −½ M⁻¹ [(∂_{c′}M) u + (∂_u M) c′ − ∇(c′ᵀ M u)] for each row u of `vectors`."""

    def _constant(self) -> np.ndarray | None:
        """The one tensor, (D,) or (D, D), of a metric that is known not to vary."""
        return None

    def _contains(self, points: np.ndarray) -> np.ndarray:
        """Whether the metric is defined at each of the (n, D) points."""
        return np.ones(len(points), bool)
