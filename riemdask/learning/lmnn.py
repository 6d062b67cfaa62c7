"""A metric learned from labels: one large-margin tensor for each class."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import check_random_state

from riemdask.arguments import require_choice, require_count, require_share
from riemdask.chunked.identity import Identity, Outcome
from riemdask.errors import InputError, RiemdaskWarning
from riemdask.geometry.tensors import DEFAULT_RANK, require_metric_size
from riemdask.learning.axes import column_scale
from riemdask.learning.blending import (
    IN_PYTHON,
    Words,
    blend,
    in_data_units,
    in_form,
    level,
    one_thread,
    require_form,
    require_memory,
    require_rho,
    shrink,
)
from riemdask.learning.class_sample import gather_sample
from riemdask.learning.classes import bin_target, class_quotas, encode_labels, sample_classes
from riemdask.learning.distinct_rows import without_repeats_in_classes
from riemdask.learning.impostors import nearest_rows
from riemdask.learning.margin_fit import fit_margins
from riemdask.learning.metric_learner import MetricLearner
from riemdask.learning.weighted import Counted

_ROWS_TO_COMPARE_UNITS = 2000


@dataclass(eq=False, repr=False)
class LocalLMNN(MetricLearner):
    r"""Large-margin nearest-neighbour tensors, one at each class's mean, blended into a metric.

    Each row pulls in its *target neighbours*, the nearest rows of its class before learning, and
    pushes other classes one unit beyond them. Let :math:`d_{ij} = (x_i - x_j)^T M_r (x_i - x_j)`,
    where r is the class of row j. On a seeded sample of n rows, L-BFGS minimises

    .. math::

        \sum_{i,j} u_i d_{ij} + \sum_{i,j,l} u_i h(1 + d_{ij} - d_{il})
        + \lambda \sum_r (\mathrm{tr}(M_r / a) - \log\det(M_r / a) - D)

    over all tensors together. Here j runs over the target neighbours of i, l over the rows of
    other classes, and :math:`u_i` is the row's weight. The smoothed hinge h(t) is 0 below 0,
    :math:`t^2` up to 1/2, and :math:`t - 1/4` beyond. In the last term, which keeps the tensors
    positive definite, :math:`\lambda = 1 + n/1000`, and a I is roughly the best multiple of the
    identity. A large sample is split into groups: l then runs over the group of i, and the second
    sum is scaled up to match. The tensors are finally shrunk, and blended with local weights.

    Parameters
    ----------
    n_neighbors : int, default=3
        The number of target neighbours of each row.
    form : {"diagonal", "full", "low-rank"}, default="diagonal"
        The form of the tensors. Full ones gain more on correlated columns, but their
        geodesics cost more; low-rank ones lie between.
    rank : int, default=8
        For `form="low-rank"`. Full tensors are learned, and each keeps the `rank` directions
        in which it differs most from a shared matrix.
    rho : float or "auto", default="auto"
        The sharpness of the blend, above 0. "auto" gives the median sampled row a largest
        weight of 0.7.
    n_bins : int, optional
        Cut a continuous `y` into this many classes of nearly equal size. Their tensors are
        scaled to agree on the length of the step from the lowest class to the highest.
    shrinkage : float, default=0.1
        s, from 0 to 1: each tensor M becomes (1 − s) M + s T, with T the `shrinkage_target_`.
    standardize : bool or "auto", default="auto"
        Whether "nearest" and "identity" refer to standard scores rather than to the columns'
        own units. "auto" takes whichever puts more rows next to one of their class. The
        metric always applies to X as it is.
    shared : bool, default=False
        Learn one tensor for all classes: a constant metric, as a baseline for the blend.
    max_samples : int, default=20000
        The size of the sample, which doesn't depend on the chunks. The centers use every row.
    max_iter : int, default=1000
        The most steps of L-BFGS.
    tol : float, default=1e-3
        Stop when `norm(gradient) * norm(parameters) / (1 + loss)` is at most this.
    random_state : int, RandomState or None, default=0
        The seed of the sample.
    sample_dim : str, optional
        The dimension of xarray input that holds the samples; by default the first.

    Attributes
    ----------
    metric_ : BlendedMetric
        The learned metric, with a center for each of the R classes, or one if `shared`.
    classes_ : ndarray, shape (R,)
        The label of each class, or the number of each bin.
    bin_edges_ : ndarray of shape (R − 1,), or None
        The borders between the bins; None without `n_bins`.
    shrinkage_target_ : ndarray, shape (D,)
        The diagonal of T: the multiple of the identity that keeps target neighbours as far
        apart, on average, as the learned tensors do.
    standardize_ : bool
        Whether standard scores were used.
    n_samples_used_ : int
        The number of rows in the sample.
    n_iter_ : int
        The number of steps taken.
    loss_ : float
        The final loss, divided by the number of sampled rows.
    converged_ : bool
        False, with a `ConvergenceWarning`, if `max_iter` came before `tol`.
    n_features_in_ : int
        The number of features, D.
    feature_names_in_ : ndarray, shape (D,)
        The features' names. Set only if all of them are text.

    References
    ----------
    - metric-learn's user guide, *Supervised Metric Learning*, section "LMNN": the first two sums,
      for one tensor. The smoothing of the hinge and the last term are riemdask's additions.
    - S. Hauberg, O. Freifeld and M. J. Black (2012), *A Geometric take on Metric Learning*,
      NIPS 25, supplement, sections A.5 and A.6: one LMNN tensor for each class at its mean, and
      equal bins for a continuous target. They mention no shrinking or rescaling of the tensors.

    Examples
    --------
    >>> import numpy as np
    >>> import riemdask as rd
    >>> X = np.random.default_rng(0).normal(size=(60, 2))
    >>> tensors = rd.LocalLMNN().fit(X, X[:, 0] > 0).metric_.tensors
    >>> tensors[:, 0] > tensors[:, 1]  # the column that parts the classes counts more
    array([ True,  True])
    """

    n_neighbors: int = 3
    _: KW_ONLY
    form: str = "diagonal"
    rank: int = DEFAULT_RANK
    rho: float | str = "auto"
    n_bins: int | None = None
    shrinkage: float = 0.1
    standardize: bool | str = "auto"
    shared: bool = False
    max_samples: int = 20_000
    max_iter: int = 1000
    tol: float = 1e-3
    random_state: Any = 0
    sample_dim: str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn `metric_` from labelled rows.

        Parameters
        ----------
        X : array-like, shape (n, ...)
            The rows, in any NumPy, pandas, Dask or xarray form. Further axes are flattened
            to D features.
        y : array-like, shape (n,) or (n, T)
            Each row's class; or with `n_bins` its target. Several targets are binned along
            the first principal component of their standard scores.
        sample_weight : array-like, shape (n,), optional
            Relative weights of each row's pull, its push and its part in its class's mean.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_arguments()
        counted = Counted.of(self._fit_samples(X), sample_weight)
        samples = counted.samples
        codes, outcome = self._fit_classes(counted, y)
        counts = np.bincount(codes)
        require_lmnn_size(self, counts, samples.n_features)
        random = check_random_state(self.random_state)
        rows, bounds = sample_classes(codes, self.max_samples, random)
        self._warn_of_small_classes(counts)
        center_of_row = np.zeros_like(codes) if self.shared else codes
        points, centers, keys = gather_sample(counted, rows, center_of_row)
        weights = None if counted.weights is None else counted.weights[rows]
        self.n_samples_used_ = len(points)
        with one_thread():
            # A row whose target neighbours are its own copies would pull on nothing.
            points, bounds, weights = without_repeats_in_classes(points, bounds, weights)
            tensors = self._fit_tensors(points, bounds, weights)
            metric = blend(in_form(centers, tensors, self.form, self.rank), self.rho, points)
        identity = Identity(samples, keys, outcome, samples.index)
        self.metric_ = metric._having_seen(identity.keys())
        return self

    def _check_arguments(self) -> None:
        require_count("n_neighbors", self.n_neighbors)
        require_form(self.form, self.rank)
        require_rho(self.rho)
        if self.n_bins is not None:
            require_count("n_bins", self.n_bins, least=2)
        require_share("shrinkage", self.shrinkage, allow_zero=True)
        require_choice("standardize", self.standardize, "auto", True, False)
        require_choice("shared", self.shared, True, False)
        require_count("max_samples", self.max_samples, least=2)
        require_count("max_iter", self.max_iter)
        require_share("tol", self.tol, allow_zero=False)

    def _fit_classes(self, counted: Counted, y: Any) -> tuple[np.ndarray, Outcome]:
        if y is None:
            raise InputError(
                "LocalLMNN requires y to be passed, but the target y is None. "
                "Without labels, use LocalCovariance."
            )
        values = counted.values(y)
        self.bin_edges_: np.ndarray | None = None
        if self.n_bins is None:
            self.classes_, codes = encode_labels(values)
            outcome = Outcome.of(len(codes), labels=values)
        else:
            self.bin_edges_, codes = bin_target(values, self.n_bins)
            self.classes_ = np.arange(len(self.bin_edges_) + 1)
            outcome = Outcome.of(len(codes), targets=values)
        if len(self.classes_) == 1:
            raise InputError(
                f"y has only 1 class, {self.classes_.tolist()[0]!r}, and LMNN needs another to "
                "push away. Without labels, use LocalCovariance."
            )
        return codes, outcome

    def _warn_of_small_classes(self, counts: np.ndarray) -> None:
        small = self.classes_[counts <= self.n_neighbors].tolist()
        if small:
            warnings.warn(
                f"{len(small)} of {len(counts)} classes, such as {small[0]!r}, have no more than "
                f"n_neighbors={self.n_neighbors} members, so their tensors rest on little data."
                + (" If y is continuous, set n_bins." if self.n_bins is None else ""),
                RiemdaskWarning,
                stacklevel=3,
            )

    def _fit_tensors(
        self, points: np.ndarray, bounds: np.ndarray, weights: np.ndarray | None
    ) -> np.ndarray:
        scale = column_scale(points)
        if self.standardize == "auto":
            self.standardize_ = _agreement(points / scale, bounds) > _agreement(points, bounds)
        else:
            self.standardize_ = bool(self.standardize)
        scale = scale if self.standardize_ else np.ones_like(scale)
        largest_class = np.diff(bounds).max()
        fit = fit_margins(
            points / scale,
            bounds,
            n_neighbors=min(self.n_neighbors, max(largest_class - 1, 1)),
            full=self.form != "diagonal",
            shared=self.shared,
            max_iter=self.max_iter,
            tol=self.tol,
            weights=weights,
        )
        self.n_iter_ = fit.n_iter
        self.loss_ = fit.loss / len(points)
        self.converged_ = bool(fit.residual <= self.tol)
        if not self.converged_:
            warnings.warn(
                f"LocalLMNN stopped after max_iter={self.max_iter} steps with a residual of "
                f"{fit.residual:.2g}, above tol={self.tol:g}. The metric is valid, but not the "
                "best one: raise max_iter.",
                ConvergenceWarning,
                stacklevel=3,
            )
        tensors = in_data_units(fit.tensors, scale)
        if self.n_bins is not None:
            # The outer bins are wide and have one boundary, so their tensors come out smaller.
            # Left so, the Log would bend a linear target into an S, which regression can't fit.
            lowest = points[: bounds[1]]
            highest = points[bounds[-2] :]
            tensors = level(tensors, highest.mean(axis=0) - lowest.mean(axis=0))
        self.shrinkage_target_ = fit.isotropic / scale**2
        return shrink(tensors, self.shrinkage_target_, self.shrinkage)


def require_lmnn_size(
    learner: LocalLMNN, counts: np.ndarray, n_features: int, words: Words = IN_PYTHON
) -> None:
    """Refuse a fit past the limits, for classes with `counts` rows."""
    n_rows = int(class_quotas(counts, learner.max_samples).sum())
    n_classes = len(counts)
    full = learner.form != "diagonal"
    require_metric_size(n_classes, n_features, full, words.centers, words.reducer)
    tensor_size = n_features**2 if full else n_features
    sample_copies = 8 + 2 * min(n_classes, 50) if full else 8
    target_pairs = n_rows * min(learner.n_neighbors, n_rows)
    lbfgs_history = 40 * n_classes * tensor_size
    require_memory(
        sample_copies * n_rows * n_features + 8 * target_pairs + lbfgs_history,
        f"Learning {learner.form} tensors for {n_classes:,} classes, with {words.n_neighbors}"
        f"{learner.n_neighbors:,}, from {n_rows:,} × {n_features:,} values",
        f"Reduce the features with {words.reducer}, lower {words.max_samples}, "
        f"or use {words.diagonal}.",
    )


def _agreement(points: np.ndarray, bounds: np.ndarray) -> float:
    """The share of rows whose nearest neighbour is of their class."""
    step = 1 + (len(points) - 1) // _ROWS_TO_COMPARE_UNITS
    classes = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))[::step]
    nearest = nearest_rows(points[::step], 1)[:, 0]
    return float(np.mean(classes[nearest] == classes))
