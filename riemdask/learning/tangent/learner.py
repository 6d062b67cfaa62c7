"""The estimator that learns a blended metric through its own Logs."""

import warnings
from dataclasses import KW_ONLY, dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from riemdask.arguments import require_choice, require_count
from riemdask.chunked.estimator import progress_bar
from riemdask.chunked.identity import Identity
from riemdask.errors import InputError, RiemdaskWarning
from riemdask.geometry.tensors import DEFAULT_RANK, require_metric_size
from riemdask.learning.blending import IN_PYTHON, Words, one_thread, require_form, require_memory
from riemdask.learning.labels import class_shares
from riemdask.learning.metric_learner import MetricLearner
from riemdask.learning.supervision import Supervision, are_classes
from riemdask.learning.tangent.draws import BATCH, Draws
from riemdask.learning.tangent.teachers import Lesson, choose_teacher
from riemdask.learning.tangent.training import Trained, Training, center_count, usual_steps
from riemdask.learning.teaching.given import require_teacher
from riemdask.learning.weighted import Counted

MOST_FEATURES = 256
MOST_COMPONENTS = 256
_ATTEMPTS = 3


@dataclass(eq=False, repr=False)
class TangentLearner(MetricLearner):
    r"""A blended metric, learned so that each row's Log predicts its class or its target.

    The centers, the tensors and the weights are trained together with a linear map W of the Logs
    at one base point :math:`\mu`. The metric is meant for that point, and the estimators that are
    given this learner use it in place of the Karcher mean. In columns that are scaled by their mean
    absolute deviation, the tensors and a row's place z are

    .. math::

        M_r = A_r^T A_r + 0.02 I, \qquad A_r = (I + U_r) S, \qquad
        z = W^T M(\mu) \mathrm{Log}_\mu(x)

    The weights are global, with a learned :math:`\Gamma`. For low-rank tensors, :math:`A_r` is S
    with the `rank` rows :math:`U_r S` below it. For numbers, the loss is the mean squared error of
    z + b against the standard scores of y. For classes it is the cross-entropy of

    .. math::

        P(k | z) \propto \pi_k (1 + \|z - m_k\|^2 / \nu)^{-\nu s}

    where :math:`\pi_k` is the class's share, :math:`m_k` its learned prototype, and :math:`\nu` is
    `n_components` + 1. The sharpness s is 1 in training, and is then fitted so that the mean
    confidence matches the accuracy.

    By default the metric is *taught*. Plain models are fitted to the labels and mixed by
    cross-validation, and the metric is trained on the mix's answers at rows that are made up
    around the real ones. The teacher is then discarded: predictions come from the Log alone.
    Without a teacher, about 15% of the rows, up to 1,000, are held out to decide when to stop.

    AdamW minimises the loss on batches of 64 rows. Its weight decay pulls towards a constant
    metric and gentle weights, which are quick to solve. In a wide table the metric bends only in
    12 to 32 learned directions. Training solves geodesics only roughly, on all cores, and takes at
    most 256 features. The metric records the columns' ranges, and estimators give a row beyond
    them the answer at the edge.

    Parameters
    ----------
    n_components : int, default=2
        The dimension of z for classes, at most 256. It is not used for numbers.
    n_centers : int or "auto", default="auto"
        The number of tensors; 1 is a constant metric. "auto" starts with min(n / 4, 800) / D for n
        rows in D directions, but from 4 to 40, and drops any that end up without weight. With a
        teacher, made-up rows count.
    teacher : "auto", None or estimator, default="auto"
        "auto" mixes linear models, kernel ridge regression and gradient boosting, unless the labels
        are so many and so clean that they teach better alone. None learns from the labels alone.
        Any scikit-learn classifier or regressor is cloned, and fitted to at most 20,000 rows.
    class_weight : "balanced", dict or None, default=None
        Multiplies the weights of each class's rows. "balanced" gives all classes the same total.
    form : {"full", "diagonal", "low-rank"}, default="full"
        The form of the tensors. Diagonal ones are quicker to solve, but bend much less.
    rank : int, default=8
        The rank of each center's own term, for `form="low-rank"`.
    target : {"auto", "classes", "numbers"}, default="auto"
        What y holds. "auto" takes text for classes, and also whole numbers with at most 20
        values, or at most 100 if there are five rows for each.
    max_iter : int or "auto", default="auto"
        The most steps. "auto" allows most tables 5,000 for classes, 8,000 for numbers, and 3,000
        without a teacher; a small one fewer, and a large one 8 epochs, up to 20,000 steps. It also
        lets a fit that stays far from its teacher start afresh, twice.
    random_state : int, RandomState or None, default=0
        The seed of the start, the batches, the folds, and the held-out and made-up rows.
    progress : bool, optional
        Whether to show a count of the steps. By default it shows for a slow fit in a notebook.
    sample_dim : str, optional
        The dimension of xarray input that holds the samples; by default the first.

    Attributes
    ----------
    metric_ : BlendedMetric
        The learned metric, in the units of X.
    base_point_ : ndarray, shape (D,)
        :math:`\mu`: each column's median, taken on a sample of a large table.
    history_ : pandas.DataFrame
        For each check: the `step`, the training `loss`, the `held_out_loss` (the Brier score or
        the squared error), and the `held_out_error` (the share of wrong classes, or the RMSE in
        standard scores). With the default teacher these are estimates: its own, out of fold, plus
        the map's gap to it. They are NaN with a user's teacher, and in most of the last steps.
    teacher_shares_ : dict
        Each plain model's part in the teacher's answers; empty if there was no teacher.
    n_iter_ : int
        The number of steps taken.
    classes_ : ndarray of shape (K,), or None
        The sorted classes; None for numbers.
    class_prior_ : ndarray, shape (K,)
        For classes only: the :math:`\pi_k`.
    projection_ : ndarray, shape (D, n_components) or (D, T)
        For classes, a row's place is `log @ projection_`, as in `TangentClassifier`. For numbers
        with a teacher, `log @ projection_ + intercept_` is the prediction.
    intercept_ : ndarray, shape (T,)
        For numbers with a teacher only.
    target_key_ : str
        Beside it, a hash of y, so that the slopes are never taken for another target's.
    prototypes_ : ndarray, shape (K, n_components)
        For classes only: the :math:`m_k`.
    sharpness_ : float
        For classes only: s, from 0 to 2.
    n_features_in_ : int
        The number of features, D.
    feature_names_in_ : ndarray, shape (D,)
        The features' names. Set only if all of them are text.

    References
    ----------
    - S. Hauberg, O. Freifeld and M. J. Black (2012), *A Geometric take on Metric Learning*,
      NIPS 25, supplement, equations 28 and 31 and section A.5: the blend, and linear regression on
      the Logs. There the tensors are learned beforehand, by LMNN; training them through the Log
      is riemdask's own method.
    - PyTorch's documentation of `torch.optim.AdamW`: the optimiser's update. Here the gradient's
      norm is also clipped, and the kinds of parameter have different learning rates.
    - C. Bucilua, R. Caruana and A. Niculescu-Mizil (2006), *Model Compression*, KDD: a small model
      learns an ensemble's answers at rows that are made up between neighbours.

    Examples
    --------
    >>> import numpy as np
    >>> import riemdask as rd
    >>> X = np.random.default_rng(0).normal(size=(300, 2))
    >>> y = np.abs(X[:, 0]) + X[:, 1]
    >>> model = rd.TangentRegressor(rd.TangentLearner(max_iter=300)).fit(X, y)
    >>> bool(model.score(X, y) > 0.95)  # a straight line gets 0.73
    True
    """

    takes_unlabelled = True

    n_components: int = 2
    n_centers: int | str = "auto"
    _: KW_ONLY
    teacher: Any = "auto"
    class_weight: Any = None
    form: str = "full"
    rank: int = DEFAULT_RANK
    target: str = "auto"
    max_iter: int | str = "auto"
    random_state: Any = 0
    progress: bool | None = None
    sample_dim: str | None = None

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn `metric_` from labels or from numbers.

        Parameters
        ----------
        X : array-like, shape (n, ...)
            The rows, in any NumPy, pandas, Dask or xarray form. Copies of a row, and rows with
            the same label in the index, are held out together.
        y : array-like, shape (n,) or (n, T)
            Each row's class, or its one or several numbers. A row with NaN or None is unlabelled:
            the teacher labels it, and the rows around it.
        sample_weight : array-like, shape (n,), optional
            Relative weights: each row's part in the teacher's loss or in the draws, and in its
            class's share.

        Returns
        -------
        self
            The fitted estimator.
        """
        self._check_arguments()
        samples = self._fit_samples(X)
        require_tangent_size(self, samples.n_samples, samples.n_features)
        counted = Counted.of(samples, sample_weight)
        supervision = self._supervision(counted, y)
        identity = Identity.of(counted.samples, supervision.outcome)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        random = np.random.default_rng(seed)
        rows = Draws(counted.samples, supervision, identity.units, random)
        with one_thread():
            # With a generator of its own, so that to decide against a teacher changes nothing.
            lesson = choose_teacher(
                self.teacher, rows, supervision, np.random.default_rng(seed + 1)
            )
            trained = self._train(rows, lesson, random)
            metric, slopes = trained.in_units(rows.origin, rows.scale)
        if self.classes_ is not None:
            self.projection_ = slopes
            self.prototypes_ = trained.parameters["prototypes"].copy()
            self.sharpness_ = trained.sharpness
        elif lesson:
            self.projection_ = slopes * supervision.scale
            intercept = trained.parameters["intercept"]
            self.intercept_ = supervision.center + supervision.scale * intercept
            self.target_key_ = supervision.outcome.key_of(rows.labelled)
        self.teacher_shares_ = lesson[0].shares if lesson else {}
        self.history_ = pd.DataFrame(trained.history)
        self.n_iter_ = trained.n_steps
        self.base_point_ = rows.origin
        self.metric_ = metric._having_seen(identity.keys(rows.labelled))._twin(_edges=rows.edges)
        return self

    def _train(self, rows: Draws, lesson: Lesson | None, random: np.random.Generator) -> Trained:
        steps = self.max_iter
        attempts = 1
        if isinstance(steps, str):
            attempts = _ATTEMPTS
            n_rows = rows.n_rows if lesson else len(rows.labelled)
            steps = usual_steps(n_rows, taught=bool(lesson), classes=self.classes_ is not None)
        bar = progress_bar("Learning the metric", "step", self.progress, total=steps)

        def show(record: dict[str, float]) -> None:
            error = record["held_out_error"]
            if not np.isnan(error):
                bar.set_postfix_str(f"held-out error {error:.3f}", refresh=False)
            bar.update(record["step"] - bar.n)

        prior = getattr(self, "class_prior_", None)
        shape = self.n_components, self.n_centers, self.form, self.rank
        training = Training(prior, *shape, steps, random, show)
        with bar:
            return training.on_teacher(*lesson, attempts) if lesson else training.on_labels(rows)

    def _check_arguments(self) -> None:
        require_count("n_components", self.n_components, most=MOST_COMPONENTS)
        require_counts_or_auto(self, "n_centers", "max_iter")
        require_teacher(self.teacher)
        require_form(self.form, self.rank)
        require_choice("target", self.target, "auto", "classes", "numbers")

    def _supervision(self, counted: Counted, y: Any) -> Supervision:
        if y is None:
            raise InputError(
                "TangentLearner requires y to be passed, but the target y is None. "
                "Without labels, use LocalCovariance."
            )
        values = counted.values(y, allow_gaps=True)
        self.classes_: np.ndarray | None = None
        if self.target == "numbers" or (self.target == "auto" and not are_classes(values)):
            if self.class_weight is not None:
                raise InputError("class_weight needs classes, but y holds numbers.")
            return Supervision.of_numbers(values, counted.weights)
        found = Supervision.of_classes(values, counted.weights, self.class_weight)
        self.classes_ = classes = found.classes
        assert classes is not None
        self.class_prior_ = class_shares(found.y, found.weights, len(classes))
        if alone := classes[np.bincount(found.y[found.labelled]) == 1].tolist():
            warnings.warn(
                f"{len(alone)} of {len(classes)} classes, such as {alone[0]!r}, have only 1 "
                "row, so they will seldom be predicted.",
                RiemdaskWarning,
                stacklevel=3,
            )
        return found


def require_tangent_size(
    learner: TangentLearner, n_rows: int, n_features: int, words: Words = IN_PYTHON
) -> None:
    """Refuse a fit past the limits."""
    count = center_count(learner.n_centers, n_rows, n_features)
    require_training_size("The tangent learner", count, n_features, learner.form == "full", words)


def require_training_size(
    subject: str, count: int, n_features: int, full: bool, words: Words
) -> None:
    """For a metric of `count` centers."""
    if n_features > MOST_FEATURES:
        raise InputError(
            f"{subject} takes at most {MOST_FEATURES} features, and there are "
            f"{n_features:,}: each tensor holds their square. Reduce them with {words.reducer}; "
            "about 50 suit most data."
        )
    require_memory(
        count * (10 * n_features**2 + 64 * BATCH),
        f"Learning {count:,} {words.centers} in {n_features} features",
        "Use fewer.",
    )
    require_metric_size(count, n_features, full, words.centers, words.reducer)


def require_counts_or_auto(learner: MetricLearner, *names: str) -> None:
    for name in names:
        value = getattr(learner, name)
        if not (isinstance(value, str) and value == "auto"):
            require_count(f"{name} (unless 'auto')", value)
