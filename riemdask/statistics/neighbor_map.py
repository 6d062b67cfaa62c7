"""A map of rows without labels, from the Logs at one point."""

from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any, Self

import numpy as np

from riemdask.geometry.solver import SolveOptions
from riemdask.learning.tangent.atlas import Atlas
from riemdask.learning.tangent.layout_learner import LayoutLearner
from riemdask.statistics.at_a_point import Tangents
from riemdask.statistics.metric_estimator import MetricEstimator
from riemdask.statistics.places import PlacingEstimator
from riemdask.statistics.state import history_table
from riemdask.statistics.way_back import WayBack

_AS_LEARNED = ("metric_", "base_point_", "standardize_", "n_iter_", "n_samples_used_")


@dataclass(eq=False, repr=False)
class TangentMap(PlacingEstimator):
    r"""A map of rows without labels, which keeps neighbours together and places new rows exactly.

    With :math:`M` the learned metric's tensor at the base point μ, a row :math:`x` has the place

    .. math:: u = W M^{1/2} \, \mathrm{Log}_\mu(x).

    The metric and :math:`W` are trained together to follow a t-SNE layout of at most 6,000 rows,
    at rows that are made up around at most 20,000 real ones. With :math:`y` the place that a row's
    neighbours have on the layout, the loss is

    .. math:: 2 \sqrt{\|u + b - y\|^2 + 0.01} - \sum_c q_c(y) \log P(c \mid u),

    where :math:`q` spreads :math:`y` over 100 cells of the layout, and :math:`P` is that of
    `TangentClassifier`. The layout is then discarded. If the first principal components keep
    neighbours together as well, as in two features, the map is those and the metric is flat.

    Parameters
    ----------
    n_components : int, default=2
        The map's dimension: 1, 2 or 3.
    n_centers : int or "auto", default="auto"
        The number of tensors. "auto" is from 16 to 64: more for more rows, fewer for wide ones.
    standardize : bool or "auto", default="auto"
        Whether neighbours are found in columns of equal deviation. "auto" does so only for columns
        of plainly unlike units. For a table with words or gaps, put a `TableEncoder` first.
    max_iter : int or "auto", default="auto"
        The steps of training. "auto" takes 2.5 for each row, from 400 to 4,000.
    random_state : int, RandomState or None, default=0
        The seed of the sample, the made-up rows and the training.
    tol : float, default=1e-6
        The bound on the relative error of each Log. From 1e-12 to 0.1.
    search : {"detours", "thorough", "chord"}, default="detours"
        The curves from which each solve starts: the straight line and a few promising detours; many
        detours, at many times the cost; or the straight line alone.
    progress : bool or None, default=None
        Whether to show a count of the steps. None shows one only for a slow fit in a notebook.
    sample_dim : str or None, default=None
        The dimension of xarray input along which samples lie; by default the first.
    on_failure : {"raise", "flag"}, default="raise"
        Whether a row whose Log misses `tol` raises `SolverError`, or gets NaN.

    Attributes
    ----------
    metric_ : BlendedMetric
        The learned metric. It serves the Logs at μ; distances between other points mean little.
    base_point_ : ndarray of shape (D,)
        μ: each column's median. It is also `mean_`, and its place is 0.
    components_ : ndarray of shape (n_components, D)
        :math:`W`, which takes normal coordinates to places. Those have a deviation near 1.
    standardize_ : bool
        Whether the columns were standardised.
    anchors_, anchor_rows_, anchor_slopes_, lift_ : ndarray
        For `inverse_transform`: some places, the mean row around each and its slopes, and how
        normal coordinates usually change with the place.
    n_iter_ : int
        The number of steps; 0 if the rows fit on the map as they are.
    n_samples_used_ : int
        The number of rows from which the map was learned.
    n_features_in_ : int
        D, the number of features. If they have names, `feature_names_in_` holds those.

    References
    ----------
    - openTSNE's documentation of `TSNE`: the layout, here with a perplexity of 10 and an
      `exaggeration` of 2. Teaching a metric with it is riemdask's own method.
    - scikit-learn's documentation of `sklearn.manifold.trustworthiness`: the measure by which the
      map is compared with the principal components.

    Examples
    --------
    >>> import riemdask as rd
    >>> from sklearn.datasets import make_blobs
    >>> X, _ = make_blobs(200, n_features=6, centers=8, random_state=0)
    >>> model = rd.TangentMap().fit(X)
    >>> places = model.transform(X)
    >>> places.shape, model.inverse_transform(places).shape
    ((200, 2), (200, 6))
    """

    n_components: int = 2
    _: KW_ONLY
    n_centers: int | str = "auto"
    standardize: bool | str = "auto"
    max_iter: int | str = "auto"  # type: ignore[assignment]
    random_state: Any = 0
    # The map learns its own metric, with the point at which that is good.
    metric: Any = field(default=None, init=False)
    base_point: Any = field(default=None, init=False)
    init: Any = field(default=None, init=False)
    coordinates: str = field(default="normal", init=False)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:  # type: ignore[override]
        """Learn the metric and the map from a seeded sample of the rows.

        Parameters
        ----------
        X : array-like of shape (n, ...)
            The rows, as NumPy, pandas, Dask or xarray data. Further dimensions are flattened to D
            features, at most 256.
        y : None
            Ignored; scikit-learn's pipelines pass it.
        sample_weight : array-like of shape (n,) or None, default=None
            Relative weights: how often a row comes up in training. Rows of weight 0 take no part.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._options()
        samples = self._fit_samples(X)
        names = LayoutLearner().get_params()
        learner = LayoutLearner(**{name: getattr(self, name) for name in names})
        return self._take_map(learner.fit(samples, sample_weight=sample_weight))

    def inverse_transform(self, X: Any) -> Any:
        """A typical row for each place.

        Many rows share a place. This starts from the mean of those around it, and moves along
        geodesics until `transform` gives the place back. It stays within the data's edges, so for a
        place that no row can have, it is the nearest row found.

        Parameters
        ----------
        X : array-like of shape (n, n_components)
            Places, as `transform` gives them.

        Returns
        -------
        array-like of shape (n, ...)
            Rows in the shape and with the labels seen at `fit`; lazy if X is.
        """
        places = self._given_places(X, allow_nan=self.on_failure == "flag")
        atlas = Atlas(self.anchors_, self.anchor_rows_, self.anchor_slopes_)
        lenient = replace(self._log_map(), on_failure="flag")
        way = WayBack(lenient, atlas, self.components_.T, self.lift_)
        points = places.map(way.rows_at, name="typical", width=self.n_features_in_)
        return self._told(places.wrap_points(points, self.layout_), places)

    def _fit_to(self, tangents: Tangents, learner: LayoutLearner) -> Self:
        """For a run, which has fitted the learner and solved the Logs already."""
        self._adopt(tangents)
        shared = learner.get_params().keys() - {"progress", "sample_dim"}
        self.set_params(**{name: getattr(learner, name) for name in shared})
        return self._take_map(learner)

    def _options(self) -> SolveOptions:
        # The learner checks `max_iter`, which is not that of a mean here.
        return MetricEstimator._options(self)

    def _take_map(self, learner: LayoutLearner) -> Self:
        for name in _AS_LEARNED:
            setattr(self, name, getattr(learner, name))
        self.mean_ = learner.base_point_
        self.variance_ = np.nan
        self.history_ = history_table(())
        self.n_flagged_ = 0
        frame = self._log_map().frame
        self.anchors_ = learner.anchors_
        self.anchor_rows_ = learner.anchor_rows_
        self.anchor_slopes_ = learner.anchor_slopes_
        self.lift_ = frame.from_logs(learner.lift_)
        self.components_ = frame.to_logs(learner.projection_.T)
        return self
