"""The base of every estimator: it holds later input to the features seen at `fit`."""

from functools import partial
from typing import Any, ClassVar

from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from riemdask.chunked.samples import Samples, as_samples


class ChunkedEstimator(BaseEstimator):
    """Subclasses take `sample_dim` as a parameter."""

    sample_dim: str | None
    # An attribute that only a finished fit has.
    _sign_of_fit: ClassVar[str]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, self._sign_of_fit)

    def _forget_fit(self) -> None:
        """A fit that fails must not leave the last one's results beside some of its own."""
        for name in [name for name in vars(self) if name.endswith("_")]:
            delattr(self, name)

    def _fit_samples(self, X: Any) -> Samples:
        self._forget_fit()
        samples = as_samples(X, sample_dim=self.sample_dim)
        self.layout_ = samples.layout
        self.n_features_in_ = samples.n_features
        if (names := samples.layout.names) is not None:
            self.feature_names_in_ = names
        return samples

    def _fitted_samples(self, X: Any) -> Samples:
        check_is_fitted(self)
        same_features = partial(self.layout_.require_same, owner=type(self).__name__)
        return as_samples(X, sample_dim=self.sample_dim, check_layout=same_features)
