"""What [prepare] and [metric] mean for this input, and what of that is refused before any work."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from riemdask.chunked import as_samples
from riemdask.errors import InputError
from riemdask.learning import Deskewer, TableEncoder, Whitener
from riemdask.learning.axes import MAX_FEATURES
from riemdask.learning.feature_weights import weights_of
from riemdask.learning.lanczos import require_loadings
from riemdask.pipeline.encoded import TARGET_KINDS
from riemdask.pipeline.learners import GivenMetric, MetricKind, kind_of
from riemdask.pipeline.prepared import Preparation, encoder_in
from riemdask.pipeline.rows import Rows, Side
from riemdask.pipeline.sections import RunConfig


@dataclass(frozen=True, eq=False)
class Plan:
    """A run's unfitted preparation, and where its metric comes from.

    Attributes
    ----------
    learner : estimator or None
        Learns the metric, from the variable `learns_from` if it uses labels.
    given : GivenMetric or None
        A saved metric. With neither, the metric is Euclidean.
    """

    preparation: Preparation
    kind: MetricKind
    learner: Any
    learns_from: str | None
    given: GivenMetric | None

    @property
    def encoder(self) -> TableEncoder | None:
        return encoder_in(self.preparation)

    @property
    def needs_labelled_rows(self) -> bool:
        """Whether the learner must be spared the rows that lack what it learns from."""
        return self.learns_from is not None and not getattr(self.learner, "takes_unlabelled", False)

    @property
    def is_euclidean(self) -> bool:
        return self.learner is None and self.given is None

    @property
    def metric_fingerprint(self) -> str:
        """Of the metric that stands unless one is learned."""
        return self.given.fingerprint if self.given else "euclidean"


def make_plan(config: RunConfig, rows: Rows, map_size: int) -> Plan:
    """`map_size` is the dimension of the map for which a metric is learned, if one is."""
    data = rows.train.data
    preparation = _preparation(config, rows)
    kind = kind_of(config.metric).resolve(data)
    given = kind.given(config.prepare.n_components or data.sizes["feature"])
    learner = kind.learner(data, map_size, config.seed)
    # A learner that says it uses no labels is given none, so p-values can rest on its word.
    learns_from = kind.learns_from(data) if kind.learns_from_labels() else None
    if config.prepare.encode:
        target = {"target": TARGET_KINDS[learns_from]} if learns_from else {}
        preparation.insert(0, TableEncoder(**target))
    return Plan(preparation, kind, learner, learns_from, given)


def role_for_encoder(config: RunConfig, plan: Plan, rows: Rows) -> str | None:
    """What the encoder learns from: the same as the metric, so that a blind one stays blind."""
    # With no row held out, [groups] tests training rows, whose labels must then shape nothing.
    tests_training_rows = getattr(config, "groups", None) is not None and not rows.count(Side.TEST)
    return None if tests_training_rows else plan.learns_from


def prepared_width(config: RunConfig, n_features: int) -> int:
    """Of rows that have `n_features` as they are read, or else once they are encoded."""
    section = config.prepare
    if (section.n_components or 0) > n_features:
        whose = "encoded table" if section.encode else "input"
        raise InputError(
            f"prepare.n_components = {section.n_components}, but the {whose} has {n_features} "
            "features."
        )
    return section.n_components or n_features


def require_fit_possible(config: RunConfig, plan: Plan, rows: Rows, n_features: int) -> None:
    """Refuse what a later stage would. Of the rows, only the label or the target is read."""
    data = rows.train.data
    section = config.prepare
    n_rows = rows.train.size
    if section.deskew:
        _require_images(rows)
    if n_features > MAX_FEATURES and (section.whiten or section.n_components):
        count = min(section.n_components or n_rows, n_rows, n_features)
        require_loadings(count, n_features, "prepare.n_components")
    # Whitening keeps the directions in which the rows vary, and only its fit can count those.
    width = section.n_components or (1 if section.whiten else n_features)
    plan.kind.check(plan.learner, data, width)


def _require_images(rows: Rows) -> None:
    n_features = rows.train.data.sizes["feature"]
    try:
        Deskewer(rows.image_shape).fit(np.zeros((1, n_features)))
    except InputError:
        raise InputError(
            "prepare.deskew needs images with one channel, which must be square if they are "
            f"flattened, but the input's samples have shape {rows.image_shape or (n_features,)}."
        ) from None


def _preparation(config: RunConfig, rows: Rows) -> Preparation:
    section = config.prepare
    if not section.encode:
        prepared_width(config, rows.train.data.sizes["feature"])
    standardize = section.standardize
    if standardize == "auto":
        # Pixels, cells and genes share a unit.
        one_unit = section.deskew or rows.image_shape or rows.attrs.get("one_unit")
        scaled = one_unit or section.encode or kind_of(config.metric).has_own_coordinates
        standardize = not scaled
    rotate = section.whiten or section.n_components is not None
    steps: Preparation = [Deskewer(rows.image_shape)] if section.deskew else []
    weights = None
    if section.weights is not None:
        layout = rows.train.grid or as_samples(rows.train.data["X"]).layout
        weights = weights_of(section.weights, layout, "prepare.weights").tolist()
    if standardize or rotate or weights:
        shared = section.model_dump(include={"n_components", "whiten", "tol"})
        steps.append(
            Whitener(**shared, standardize=standardize, rotate=rotate, feature_weights=weights)
        )
    return steps
