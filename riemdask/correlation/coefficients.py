"""The L-correlation and the Riemann-Pearson correlation, of all columns on one manifold."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from sklearn.base import clone

from riemdask.arguments import require_choice, require_count
from riemdask.chunked import Layout, Samples, as_samples
from riemdask.chunked.moments import Moments
from riemdask.correlation.arguments import noise_variances
from riemdask.correlation.limits import require_feature_count
from riemdask.correlation.linear import LinearFit, flat_residual_variance
from riemdask.correlation.manifold import PrincipalManifold, shape_of
from riemdask.correlation.results import (
    DIMS,
    Outcome,
    constant_note,
    deliver,
    labelled_matrix,
    step,
)
from riemdask.correlation.sensitivity import sensitivities, summed_products
from riemdask.correlation.shapes import Flat, Shape
from riemdask.correlation.swept import swept_spline
from riemdask.errors import InputError
from riemdask.statistics import PGA
from riemdask.wording import named

VARIANTS = ("noise", "slope", "printed")
_CHUNK_CELLS = 2**22


def l_correlation(
    X: Any,
    n_components: int = 1,
    noise_variance: Any = None,
    *,
    standardize: bool = True,
    sample_dim: str | None = None,
) -> xr.DataArray:
    """Michl's L-correlation, √(R_i R_j), with R_i = 1 − Var_i(X − π(X)) / Var_i(X).

    π projects onto the linear principal manifold. For two standardised columns this is
    (1 + |r|) / 2, so 0.5 for unrelated ones.

    Parameters
    ----------
    X : array-like, shape (n, D)
    n_components : int
        The manifold's dimension.
    noise_variance : float, array-like of shape (D,) or mapping by column, optional
        Known variances of the noise, which take the place of the residuals'.
    standardize : bool
        Fit the manifold to standardised columns, or else to the columns in their own units.
    sample_dim : str, optional

    Returns
    -------
    xarray.DataArray, dims (feature, feature_other)
        Lazy if `X` is. The diagonal is 1, and the coordinate ``reliability`` holds R.
    """
    samples = as_samples(X, sample_dim=sample_dim)
    require_feature_count(samples.n_features)
    require_count("n_components", n_components, 1, samples.n_features)
    labels = samples.layout.labels
    known = None if noise_variance is None else noise_variances(noise_variance, labels)

    def finish(moments: Moments) -> Outcome:
        covariance = moments.covariance()
        if known is not None:
            return _matrix(labels, np.diag(covariance), known, 1.0, given=True)
        flat = LinearFit.of(moments, n_components, standardize).flat
        return _matrix(labels, np.diag(covariance), flat_residual_variance(flat, covariance), 1.0)

    moments = samples.reduce(Moments.of, name="moments", compute=False)
    return _labelled(samples, step(finish, "l-correlation")(moments), "l_correlation")


def riemann_pearson(
    X: Any,
    manifold: PrincipalManifold | PGA | None = None,
    variant: str = "noise",
    *,
    noise_variance: Any = None,
    return_sensitivity: bool = False,
    sample_dim: str | None = None,
) -> Any:
    """The Riemann-Pearson correlation, √(R_i R_j · mean S_ij S_ji), on a given manifold.

    It trusts the manifold: a curve that winds through two unrelated uniform columns scores
    about 0.9. To learn whether columns are related at all, use `correlate`.

    Parameters
    ----------
    X : array-like, shape (n, D)
    manifold : PrincipalManifold or PGA, optional
        A fitted PGA with one or two components stands for the curve or surface that its principal
        geodesics sweep out. An unfitted `PrincipalManifold`, by default a curve, is fitted to `X`
        at once.
    variant : {"noise", "slope", "printed"}
        "printed" is Michl's definition: R from the orthogonal residuals, and S = I − P, with P
        the tangent projector. "slope" has S_ij = P_ij / P_jj, the slope along the manifold.
        "noise" also takes R from the variance of the noise, and equals |r| on a line in the plane.
    noise_variance : float, array-like of shape (D,) or mapping by column, optional
        For "noise": known variances, in place of the estimated ones.
    return_sensitivity : bool
    sample_dim : str, optional

    Returns
    -------
    correlation : xarray.DataArray, dims (feature, feature_other)
        Lazy if `X` is. The diagonal is 1, and the coordinate ``reliability`` holds R.
    sensitivity : xarray.DataArray, dims (sample, feature, feature_other)
        With `return_sensitivity`: S at each row's nearest point, in the columns' units.
    """
    require_choice("variant", variant, *VARIANTS)
    if noise_variance is not None and variant != "noise":
        raise InputError(f'noise_variance belongs to variant="noise", not {variant!r}.')
    samples = as_samples(X, sample_dim=sample_dim or getattr(manifold, "sample_dim", None))
    require_feature_count(samples.n_features)
    labels = samples.layout.labels
    known = None if noise_variance is None else noise_variances(noise_variance, labels)
    local = _Local.of(manifold, samples, variant)

    def finish(sums: tuple[Moments, Moments, np.ndarray, np.ndarray]) -> Outcome:
        moments, residuals, products, tangential = sums
        unexplained = np.diag(residuals.covariance())
        if known is not None:
            unexplained = known
        elif variant == "noise":
            unexplained = local.noise(unexplained, 1 - tangential / moments.weight)
        variance = np.diag(moments.covariance())
        return _matrix(labels, variance, unexplained, products / moments.weight, known is not None)

    sums = samples.reduce(local.sums, name="manifold-residuals", compute=False)
    matrix = _labelled(samples, step(finish, "riemann-pearson")(sums), "riemann_pearson")
    matrix.attrs["variant"] = variant
    return (matrix, _sensitivity(samples, local)) if return_sensitivity else matrix


@dataclass(frozen=True, eq=False)
class _Local:
    """What one variant reads off a manifold at each row's nearest point."""

    shape: Shape
    printed: bool
    fitted_noise: np.ndarray | None = None
    signal: np.ndarray | None = None

    @classmethod
    def of(cls, manifold: Any, samples: Samples, variant: str) -> "_Local":
        if isinstance(manifold, PGA):
            local = cls(swept_spline(manifold), variant == "printed")
        elif manifold is None or isinstance(manifold, PrincipalManifold):
            if not hasattr(manifold, "kind_"):
                manifold = clone(manifold or PrincipalManifold()).fit(samples)
            signal = getattr(manifold, "signal_variance_", None) if variant == "noise" else None
            local = cls(shape_of(manifold), variant == "printed", manifold.noise_variance_, signal)
        else:
            raise InputError(f"manifold must be a PrincipalManifold or a PGA, not {manifold!r}.")
        manifold.layout_.require_same(samples.layout, type(manifold).__name__)
        return local

    def frames(self, coordinates: np.ndarray) -> np.ndarray:
        frames = self.shape.frames(coordinates)
        if self.signal is None or not self.signal.any():
            return frames
        return frames * np.sqrt(self.signal / self.signal.max())[:, None]

    def sums(self, rows: np.ndarray) -> tuple[Moments, Moments, np.ndarray, np.ndarray]:
        """The moments of rows and of residuals, Σ S_ij S_ji, and Σ P_jj."""
        at = self.shape.locate(rows)
        # A flat has the same tangents everywhere.
        frames = self.frames(at[:1] if isinstance(self.shape, Flat) else at)
        repeats = len(rows) / len(frames)
        products = repeats * summed_products(frames, self.printed)
        residuals = Moments.of(rows - self.shape.points(at))
        return Moments.of(rows), residuals, products, repeats * (frames**2).sum(axis=(0, 1))

    def noise(self, residual: np.ndarray, normal_share: np.ndarray) -> np.ndarray:
        """The noise's variance. A PGA has no model of it, but residuals show its normal part."""
        if self.fitted_noise is not None:
            return self.fitted_noise
        pooled = residual.sum() / max(normal_share.sum(), 1)
        return np.where(normal_share > 1e-9, residual / np.maximum(normal_share, 1e-9), pooled)


def _sensitivity(samples: Samples, local: _Local) -> xr.DataArray:
    def at_rows(rows: np.ndarray) -> np.ndarray:
        frames = local.frames(local.shape.locate(rows))
        return sensitivities(frames, local.shape.scale, local.printed).reshape(len(rows), -1)

    width, labels = samples.n_features, samples.layout.labels
    most_rows = max(1, _CHUNK_CELLS // width**2)
    if max(samples.data.chunks[0]) > most_rows:
        samples = samples.with_data(samples.data.rechunk({0: most_rows}))
    values: da.Array = samples.map(at_rows, name="sensitivity", width=width**2)
    layout = Layout(DIMS, (width, width), dict.fromkeys(DIMS, labels))
    return samples.label(
        values if samples.lazy else samples.compute(values)[0], layout, "sensitivity"
    )


def _matrix(
    labels: np.ndarray,
    variance: np.ndarray,
    unexplained: np.ndarray,
    products: np.ndarray | float,
    given: bool = False,
) -> Outcome:
    constant = variance == 0
    if given and (excess := ~constant & (unexplained > variance)).any():
        raise InputError(
            f"noise_variance is more than the whole variance of {named(labels[excess].tolist())}."
        )
    reliability = np.maximum(1 - unexplained / np.where(constant, np.nan, variance), 0)
    matrix = np.sqrt(np.minimum(np.outer(reliability, reliability) * products, 1))
    np.fill_diagonal(matrix, np.where(constant, np.nan, 1))
    return {"matrix": matrix, "reliability": reliability}, constant_note(labels[constant])


def _labelled(samples: Samples, outcome: Delayed, name: str) -> xr.DataArray:
    width, labels = samples.n_features, samples.layout.labels
    kinds = {"matrix": ((width, width), float), "reliability": ((width,), float)}
    arrays = deliver(samples, outcome, kinds)
    matrix = labelled_matrix(arrays["matrix"], labels, labels, name)
    return matrix.assign_coords(reliability=(DIMS[0], arrays["reliability"]))
