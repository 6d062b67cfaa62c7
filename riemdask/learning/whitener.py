"""Principal components and standard scores, from moments that are summed over chunks."""

import warnings
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from riemdask.arguments import is_number, require_choice
from riemdask.chunked import Layout, Samples, as_samples
from riemdask.chunked.blocks import shared
from riemdask.chunked.estimator import ChunkedEstimator
from riemdask.chunked.moments import ColumnMoments, Moments
from riemdask.chunked.tiled import WIDE, Tiled, map_sparse_or_dense
from riemdask.errors import InputError, RiemdaskWarning
from riemdask.geometry.tensors import times
from riemdask.learning.axes import (
    MAX_FEATURES,
    column_deviations,
    count_components,
    principal_axes,
    require_n_components,
)
from riemdask.learning.feature_weights import weights_of
from riemdask.learning.lanczos import Covariance, leading_axes, require_loadings
from riemdask.learning.products import Projection, covariance_of, project, sparse_summary
from riemdask.learning.rounding import Precision

# How many components of wide data are tried first, when a share of the variance is asked for.
_FIRST_GUESS = 32


@dataclass(eq=False, repr=False)
class Whitener(TransformerMixin, ChunkedEstimator):
    r"""Principal component analysis over the chunks: in one pass, or for wide data in several.

    Each column j is centered and scaled, and the rows are projected on the principal axes:

    .. math::

        u_j = \sqrt{w_j} (x_j - m_j) / \sigma_j, \qquad z_k = v_k^T u / \sqrt{\lambda_k}

    Here :math:`m_j` is the column's mean, :math:`w_j` its weight, and :math:`\sigma_j` its standard
    deviation if `standardize` is set and otherwise 1. The :math:`\lambda_k` and :math:`v_k` are the
    eigenvalues, largest first, and the eigenvectors of C, the covariance of u with the divisor
    n − 1. The largest entry of each axis is made positive.

    No covariance matrix is formed above 8,192 features, or above 2,048 if the components are under
    an eighth of them. Block Lanczos iteration then finds the axes. Rows that are mostly
    zeros stay sparse in its products, and in those of `transform`.

    Parameters
    ----------
    n_components : int or float, optional
        How many components to keep; or the share of the variance to keep, between 0 and 1.
        By default, every direction in which the data vary by more than rounding.
    whiten : bool, default=True
        Whether to divide by :math:`\sqrt{\lambda_k}`, which gives the scores unit variance.
    standardize : bool, default=False
        Whether to divide each column by its standard deviation first, so that units don't matter.
    rotate : bool, default=True
        If false, the result is u: the columns keep their place and their names. `whiten` then
        has the effect of `standardize`, and `n_components` must be None.
    feature_weights : "coslat", str, or array-like shaped like a sample, optional
        The :math:`w_j`, which are 1 by default. "coslat" is the cosine of the latitude, a cell's
        area on a regular grid, and any other string names a coordinate. `inverse_transform`
        gives a feature of weight 0 its mean.
    tol : float, default=1e-8
        The Lanczos iteration stops when every axis has :math:`\|C v - \lambda v\| / \lambda` at
        most this, or as small as rounding allows.
    sample_dim : str, optional
        The dimension of xarray input that holds the samples; by default the first.

    Attributes
    ----------
    mean_ : ndarray, shape (D,)
        What is subtracted from each column.
    scale_ : ndarray, shape (D,)
        What each column is then divided by, :math:`\sigma_j / \sqrt{w_j}`.
    components_ : ndarray of shape (k, D), or None
        The orthonormal axes; None without `rotate`. Any beyond the rank of the data are zero.
    explained_variance_ : ndarray, shape (k,)
        The :math:`\lambda_k`; without `rotate`, the variance of each scaled column.
    explained_variance_ratio_ : ndarray, shape (k,)
        Those as shares of the total variance.
    n_components_ : int
        The number of output columns, k.
    n_features_in_ : int
        The number of features, D.
    feature_names_in_ : ndarray, shape (D,)
        The features' names. Set only if all of them are text.

    References
    ----------
    - scikit-learn's API reference, `sklearn.decomposition.PCA`: `n_components` and `whiten` mean
      the same there, but by default it keeps min(n, D) components whatever their variance.
    - C. Musco and C. Musco (2015), *Randomized Block Krylov Methods for Stronger and Faster
      Approximate Singular Value Decomposition*, NIPS, abstract: block Krylov iteration for PCA.
      Here the iteration stops on its residuals, and restarts when its basis grows too large.

    Examples
    --------
    >>> import riemdask as rd
    >>> rd.Whitener(1).fit_transform([[0.0, 0.0], [1.0, 10.0], [3.0, 30.0]]).round(2).ravel()
    array([-0.87, -0.22,  1.09])
    """

    _sign_of_fit = "components_"

    n_components: int | float | None = None
    _: KW_ONLY
    whiten: bool = True
    standardize: bool = False
    rotate: bool = True
    feature_weights: Any = None
    tol: float = 1e-8
    sample_dim: str | None = None

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the mean, the scales and the axes.

        Parameters
        ----------
        X : array-like, shape (n, ...)
            The rows, in any NumPy, pandas, Dask or xarray form. Further axes are flattened
            to D features.
        y : None
            Ignored; scikit-learn's pipelines pass it.

        Returns
        -------
        self
            The fitted estimator.
        """
        samples = self._fit_samples(X)
        self._check_arguments(samples.n_features)
        weights = weights_of(self.feature_weights, samples.layout)
        narrow = self.rotate and not self._is_wide(*samples.data.shape)
        if self.rotate and not narrow and not self._share:
            require_loadings(self._most_components(*samples.data.shape), samples.n_features)
        tiled = Tiled.of(samples) if self.rotate and not narrow else None
        moments, precision = _summary(samples, tiled, narrow)
        covariance = moments.scatter / max(samples.n_samples - 1, 1)
        variance = np.diag(covariance) if narrow else covariance
        factor = self._set_scale(moments.mean, variance, precision, weights)
        if not self.rotate:
            self.components_: np.ndarray | None = None
            variance = np.where(factor > 0, variance, 0.0) / self.scale_**2
            self._set_variances(variance, variance.sum())
            return self
        if narrow:
            variances, axes = principal_axes(covariance * np.outer(factor, factor))
            total = variances.sum()
        else:
            total = variance @ factor**2
            products = covariance_of(samples, tiled, moments, factor)
            variances, axes = self._wide_axes(products, samples.n_samples, total)
        noise = precision.noise(axes * factor, self.mean_, np.sqrt(variance), samples.n_samples)
        above_noise = variances > noise
        self._set_axes(variances[above_noise], axes[above_noise], total)
        return self

    def transform(self, X: Any) -> Any:
        """Project rows on the fitted axes.

        Parameters
        ----------
        X : array-like, shape (n, ...)
            Rows with the features seen by `fit`.

        Returns
        -------
        array-like, shape (n, k)
            The scores, in the type of `X`; lazy if it is. Without `rotate` they have its shape.
        """
        samples = self._fitted_samples(X)
        width = self.n_components_
        if self.components_ is None:
            terms = shared(self.mean_, 1 / self.scale_)
            scores = samples.map(_scale, terms, name="whiten", width=width)
        else:
            matrix = (self.components_ / self.scale_).T / self._score_scale()
            deviation = np.sqrt(self.explained_variance_) / self._score_scale()
            terms = shared(Projection.of(self.mean_, matrix, deviation))
            scores = map_sparse_or_dense(samples, project, terms, name="whiten", width=width)
        return samples.wrap(scores, self._score_layout())

    def inverse_transform(self, X: Any) -> Any:
        """Map scores back to the data's own units.

        Parameters
        ----------
        X : array-like, shape (n, k)
            Scores, as `transform` gives them.

        Returns
        -------
        array-like, shape (n, ...)
            The points, in the shape and with the labels seen by `fit`; lazy if `X` is.
        """
        check_is_fitted(self)
        like = self._score_layout(), "Whitener.inverse_transform"
        # A principal geodesic runs along a dimension of its own.
        dim = self.sample_dim if self.sample_dim in getattr(X, "dims", ()) else None
        scores = as_samples(X, sample_dim=dim, like=like)
        # A feature of weight 0 has an infinite scale, and is restored to its mean.
        matrix = np.where(np.isfinite(self.scale_), self.scale_, 0.0)
        if self.components_ is not None:
            matrix = self._score_scale()[:, None] * self.components_ * matrix
        points = scores.map(
            _restore, shared(self.mean_, matrix), name="unwhiten", width=self.n_features_in_
        )
        return scores.wrap_points(points, self.layout_)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """The names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, shape (D,), optional
            The input's names, which must match any that `fit` saw.

        Returns
        -------
        ndarray of str, shape (k,)
            "pc0", "pc1" and so on; without `rotate`, the input's names.
        """
        check_is_fitted(self)
        names = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        return names if self.components_ is None else self._score_layout().labels

    def _check_arguments(self, n_features: int) -> None:
        for name in ("whiten", "standardize", "rotate"):
            require_choice(name, getattr(self, name), True, False)
        if not (is_number(self.tol) and 0 < self.tol < 1):
            raise InputError(f"tol must lie between 0 and 1, not {self.tol!r}.")
        if self.rotate:
            require_n_components(self.n_components, n_features)
        elif self.n_components is not None:
            raise InputError("n_components needs rotate=True: without it every column is kept.")

    @property
    def _share(self) -> float:
        """The share of the variance to keep, or 0 if `n_components` isn't a share."""
        return self.n_components if self.n_components and self.n_components < 1 else 0

    def _is_wide(self, n_rows: int, width: int) -> bool:
        return width > MAX_FEATURES or width > max(WIDE, 8 * self._most_components(n_rows, width))

    def _most_components(self, n_rows: int, width: int) -> int:
        asked = None if self._share else self.n_components
        return int(min(asked or width, max(n_rows - 1, 1)))

    def _wide_axes(
        self, covariance: Covariance, n_rows: int, total: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Variances and axes by Lanczos iteration. For a share, their number doubles until met."""
        most = self._most_components(n_rows, covariance.width)
        count = min(most, _FIRST_GUESS) if self._share else most
        while True:
            variances, axes = leading_axes(covariance, count, self.tol)
            if count == most or variances.sum() >= self._share * total:
                return variances, axes
            count = min(most, 2 * count)

    def _set_scale(
        self, mean: np.ndarray, variance: np.ndarray, precision: Precision, weights: np.ndarray
    ) -> np.ndarray:
        """Set `mean_` and `scale_`, and give each column's factor: 0 where it doesn't vary."""
        deviation = column_deviations(variance, mean)
        varying = deviation > precision.error(mean)
        scaled = self.standardize or (self.whiten and not self.rotate)
        self.mean_ = mean
        with np.errstate(divide="ignore"):
            self.scale_ = np.where(scaled & varying, deviation, 1.0) / np.sqrt(weights)
        return np.where(varying, 1 / self.scale_, 0.0)

    def _set_axes(self, variances: np.ndarray, axes: np.ndarray, total: float) -> None:
        wanted = self.n_components or max(len(variances), 1)
        count = count_components(wanted, variances, total)
        missing = max(count - len(variances), 0)
        if missing:
            warnings.warn(
                f"X varies in only {len(variances)} direction(s) (constant or dependent columns, "
                f"or few rows), so the last {missing} of the {count} components are zero.",
                RiemdaskWarning,
                stacklevel=3,
            )
        self.components_ = np.pad(axes[:count], ((0, missing), (0, 0)))
        self._set_variances(np.pad(variances[:count], (0, missing)), total)

    def _set_variances(self, kept: np.ndarray, total: float) -> None:
        self.n_components_ = len(kept)
        self.explained_variance_ = kept
        self.explained_variance_ratio_ = kept / (total or 1.0)

    def _score_scale(self) -> np.ndarray:
        variance = self.explained_variance_
        return np.sqrt(np.where(self.whiten & (variance > 0), variance, 1.0))

    def _score_layout(self) -> Layout:
        if self.components_ is None:
            return self.layout_
        return Layout.along("component", [f"pc{k}" for k in range(self.n_components_)])


def _summary(samples: Samples, tiled: Tiled | None, narrow: bool) -> tuple[Any, Precision]:
    if tiled is not None:
        return sparse_summary(tiled)
    summarise = partial(_summarise, Moments if narrow else ColumnMoments)
    return samples.reduce(summarise, name="covariance" if narrow else "variance")


def _summarise(moments: Any, rows: np.ndarray) -> tuple[Any, Precision]:
    return moments.of(rows), Precision.of(rows)


def _scale(rows: np.ndarray, terms: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    mean, factor = terms
    return (rows - mean) * factor


def _restore(scores: np.ndarray, terms: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    mean, matrix = terms
    return times(scores, matrix) + mean
