"""The base of the estimators that are a map: a row's place is a projection of its Log."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from riemdask.chunked import Layout, Samples, as_samples
from riemdask.statistics.at_a_point import TangentEstimator
from riemdask.statistics.linear_fit import affine


class PlacingEstimator(TransformerMixin, TangentEstimator):
    """`components_` (n_components, D) takes normal coordinates to places."""

    _sign_of_fit = "components_"
    components_: np.ndarray

    def transform(self, X: Any) -> Any:
        """The places of rows on the map.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            Rows with the features seen at `fit`.

        Returns
        -------
        array-like of shape (n, n_components)
            In the type of X; lazy if X is.
        """
        places = self._places(X)
        return self._told(places.wrap(places.data, self._map_layout()), places)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the columns that `transform` gives.

        Parameters
        ----------
        input_features : array-like of str or None, default=None
            Only checked against the names seen at `fit`.

        Returns
        -------
        ndarray of shape (n_components,)
            "map0", "map1", and so on.
        """
        check_is_fitted(self)
        OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return self._map_layout().labels

    def _places(self, X: Any) -> Samples:
        coordinates = self._tangent_samples(X)
        project = partial(affine, self.components_.T, 0.0)
        places = coordinates.map(project, name="places", width=len(self.components_))
        return coordinates.with_data(places)

    def _given_places(self, places: Any, allow_nan: bool) -> Samples:
        check_is_fitted(self)
        samples = as_samples(places, sample_dim=self.sample_dim, allow_nan=allow_nan)
        self._map_layout().require_same(samples.layout, "the map")
        return samples

    def _map_layout(self) -> Layout:
        return Layout.along("component", [f"map{k}" for k in range(len(self.components_))])
