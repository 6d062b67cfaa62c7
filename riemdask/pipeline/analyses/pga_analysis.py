"""[pga]: the principal geodesics, each row's scores on them, and walks along the first few."""

from collections.abc import Iterator
from functools import partial
from typing import ClassVar, Literal

import dask.array as da
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from riemdask import plot
from riemdask.errors import InputError, SolverError
from riemdask.learning.axes import MAX_FEATURES
from riemdask.pipeline.analyses import Analysis
from riemdask.pipeline.analyses.coded_columns import without_codes
from riemdask.pipeline.input_terms import geodesics_in_units, regress_input
from riemdask.pipeline.prepared import Mapped, Model, Prepared, Setup
from riemdask.pipeline.report.chapter import (
    RARE_TRAIT,
    Answer,
    Chapter,
    Check,
    Picture,
    Subject,
    Table,
    number,
    picture,
)
from riemdask.pipeline.report.fields import are_times, field_pictures, time_picture
from riemdask.pipeline.report.sway import sway
from riemdask.pipeline.sections import Count, Section
from riemdask.plot._drawing import RED, is_image
from riemdask.statistics import PGA, TangentMap, Tangents, TangentSpace
from riemdask.storage.output.folder import Record
from riemdask.wording import counted

METHODS = ("PGA", "Euclidean PCA")
_LONG_TAIL = "If the values are right, take the logarithm of a column with a long tail."
_MOST_OF_IT = 0.9
_MOST_MOVERS = 8
_MOST_SHARES = 6
# In standard deviations: what a change between two equally common words amounts to.
_CHANGE_OF_WORD = 2.0
_LONGEST_WORD = 40
# Images that are rebuilt from principal components overshoot the pixels' range in any case.
_PIXEL_MARGIN = 0.5


class PgaSection(Section):
    n_components: Count = 20
    coordinates: Literal["normal", "rescaled"] = "normal"


class PgaAnalysis(Analysis):
    name = "pga"
    Settings = PgaSection
    always = True
    store = "model.zarr"
    Estimator = PGA
    tables: ClassVar = {"scores": ["scores", "distance", "label"]}
    only_describes = True
    reserves_files = True

    def estimator(self, setup: Setup) -> PGA:
        if setup.width > MAX_FEATURES:
            raise InputError(
                f"The input has {setup.width:,} features, and the limit for principal geodesics "
                f"is {MAX_FEATURES:,}. Reduce them with prepare.n_components, or choose fewer "
                "with input.columns."
            )
        count = min(self.settings.n_components, setup.width)
        return PGA(count, coordinates=self.settings.coordinates, **setup.solving)

    def evaluate(self, data: Prepared) -> Record:
        pga = pga_of(data)
        shares = pga.explained_variance_ratio_.tolist()
        return {
            "n_components": pga.n_components_,
            "explained_variance_ratio": shares,
            # Under a background the Logs bunch up along the cheap ways, and show nothing else.
            "is_shown": getattr(pga.metric_, "background", None) is None
            and not _serves_a_map(data.model),
            "is_answer": not any(hasattr(e, "predict") for e in data.model.estimators.values()),
        }

    @staticmethod
    def answers(estimator: PGA, tangents: Tangents, X: xr.DataArray) -> xr.Dataset:
        scores = (("sample", "component"), estimator.transform(tangents).data)
        return xr.Dataset({"scores": scores}, {"component": estimator.get_feature_names_out()})

    @classmethod
    def estimator_for_new_rows(cls, model: Model, results: xr.Dataset) -> PGA | None:
        return None if _serves_a_map(model) else super().estimator_for_new_rows(model, results)

    def results(self, data: Prepared, found: Record) -> xr.Dataset:
        pga = pga_of(data)
        results = self.all_answers(data).assign(
            components=(("component", "feature"), pga.components_),
            explained_variance=("component", pga.explained_variance_),
            explained_variance_ratio=("component", pga.explained_variance_ratio_),
        )
        try:
            results["geodesics"] = geodesics_in_units(data, pga)
        except SolverError as error:
            if found["is_shown"]:
                data.stages.warn(
                    f"The principal geodesics could not be traced, and are left out. {error}"
                )
        results = results.merge(regress_input(data, pga), compat="override", join="exact")
        encoder = data.model.encoder
        return results if encoder is None else without_codes(results, encoder)

    @staticmethod
    def headlines(summary: Record) -> list[str]:
        if not (summary.get("is_shown", True) and summary.get("is_answer", True)):
            return []
        share = sum(summary["explained_variance_ratio"])
        count = summary["n_components"]
        return [f"PGA: {share:.1%} of the variance in {counted(count, 'component')}."]

    @staticmethod
    def report(subject: Subject) -> Chapter | None:
        if not subject.part("pga").get("is_shown", True):
            return None
        shares = np.asarray(subject.results.get("explained_variance_ratio", []), float)
        return Chapter(
            "Principal geodesics",
            answers=[*_answers(subject, shares)],
            checks=[*_checks(subject, shares)],
            pictures=_pictures(subject, shares),
            tables=[*_shares(subject, shares), *_movers(subject)],
            # A field's patterns come before its clusters.
            rank=24 if "present" in subject.results.coords else 30,
            is_aside=not subject.part("pga").get("is_answer", True),
        )


def pga_of(data: Prepared) -> PGA:
    return data.model.estimators[PgaAnalysis.store]


def _serves_a_map(model: Model) -> bool:
    """Such a metric is trained for the map's few directions, and the Logs' others are arbitrary."""
    return any(isinstance(each, TangentMap) for each in model.estimators.values())


def count_components(setup: Setup) -> int:
    """How many principal geodesics the model has or will have; 0 for a saved one without."""
    pga = setup.estimators.get(PgaAnalysis.store)
    return 0 if pga is None else getattr(pga, "n_components_", pga.n_components)


def scores_by_method(data: Prepared, parts: list[Mapped]) -> list[list[da.Array]]:
    """For each of `METHODS`, fitted to all training rows: the lazy scores of each of `parts`."""
    pga = pga_of(data)
    train = data.solved[0].features["X"]
    flat = TangentSpace(progress=False).fit(train)
    coordinates = [Tangents(flat, flat.transform(part.features["X"])) for part in parts]
    pca = PGA(pga.n_components_).fit(Tangents(flat, flat.transform(train)))
    return [
        [pga.transform(part.tangents).data for part in parts],
        [pca.transform(rows).data for rows in coordinates],
    ]


def _answers(subject: Subject, shares: np.ndarray) -> Iterator[Answer]:
    if not len(shares):
        return
    noun = "principal geodesic" if subject.is_curved else "principal component"
    # That all the components hold all the variance would be no news.
    count = min(len(shares), 1 + int(np.searchsorted(np.cumsum(shares), _MOST_OF_IT)))
    sentence = (
        f"Distances are {'those of the learned metric' if subject.is_curved else 'Euclidean'}."
    )
    if count > 1:
        sentence = f"The first holds {shares[0]:.1%}, and the second {shares[1]:.1%}. {sentence}"
    if (own := _own_shares(subject, shares)) is not None:
        sentence += f" Of the variance in the data's own units, {own[:count].sum():.1%} is held."
    yield Answer(
        f"{shares[:count].sum():.1%}", f"of the variance in {counted(count, noun)}", sentence
    )


def _checks(subject: Subject, shares: np.ndarray) -> Iterator[Check]:
    """Of the two components that the page shows, if they were fitted to these rows."""
    if "scores" not in subject.results or subject.summary.get("mode") in ("keep", "apply"):
        return
    # An encoder has tamed the long tails already.
    advice = RARE_TRAIT if subject.is_encoded else _LONG_TAIL
    fails_above = np.inf if subject.is_encoded else 0.0
    for at in np.flatnonzero(shares[:2] > 0):
        scores = subject.results["scores"].isel(component=at)
        yield from sway(
            subject, scores, False, f"the variance of component {at}", advice, fails_above
        )


def _own_shares(subject: Subject, shares: np.ndarray) -> np.ndarray | None:
    """The shares of the input's variance, where they differ from those in the tangent space."""
    own = np.asarray(subject.results.get("input_variance_ratio", shares), float)
    return None if np.allclose(own, shares, atol=5e-4) else own


def _shares(subject: Subject, shares: np.ndarray) -> list[Table]:
    if (own := _own_shares(subject, shares)) is None:
        return []
    caption = (
        "Each component's share of the variance in the tangent space, after any reduction and "
        "under the metric; and the share of the input's variance that its score explains."
    )
    pairs = enumerate(zip(shares[:_MOST_SHARES], own, strict=False))
    rows = [[str(number), f"{tangent:.1%}", f"{plain:.1%}"] for number, (tangent, plain) in pairs]
    return [Table(caption, ["component", "tangent space", "data's own units"], rows)]


def _pictures(subject: Subject, shares: np.ndarray) -> list[Picture]:
    results = subject.results
    pictures = field_pictures(results) if "present" in results.coords else []
    if "scores" in results and are_times(results.indexes.get("sample")):
        scores = results["scores"]
        pictures.append(
            time_picture(scores.where(~results["set_aside"]) if "set_aside" in results else scores)
        )
    if "scores" in results and results.sizes["component"] > 1:
        scores = results["scores"].isel(component=slice(2)).drop_vars("component", errors="ignore")
        columns = xr.Dataset({"scores": scores})
        name = None
        caption = "Each row's scores on the first two components"
        if "label" in results:
            name = results.attrs.get("label_name")
            columns["colours"] = results["label"]
            caption += f", coloured by “{name}”" if name else ", by class"
        elif "target" in results:
            name = results["output"].values[0]
            columns["colours"] = results["target"].isel(output=0, drop=True)
            caption += f", coloured by “{name}”"
        drawn = subject.drawn(columns, unlabelled=subject.n_unlabelled("label") > 0)
        colours = drawn["colours"].rename(name) if "colours" in drawn else None
        pictures.append(picture(partial(plot.scores, drawn["scores"], colours), f"{caption}."))
    if len(shares):
        draw = partial(plot.explained_variance, shares)
        pictures.append(picture(draw, "The variance about the mean that the components hold."))
    if (
        "geodesics" in results
        and "row" in (walks := results["geodesics"]).dims
        and is_image(walks.shape[2:])
    ):
        outside = _outside(results, _PIXEL_MARGIN).reshape(*walks.shape[:2], -1).max(axis=-1)
        draw = partial(_draw_walks, _cut(results), outside, subject.origin)
        rows, steps, height, width = walks.shape[:4]
        size = (7.0, float(np.clip(6.3 * rows * height / (steps * width) + 0.7, 1.6, 8)))
        caption = f"Walks from the {subject.origin} along the first components, as images."
        if outside.any():
            caption += " Those in a red frame pass far beyond the data's range, and are cut at it."
        pictures.append(picture(draw, caption, size, wide=True))
    return pictures


def _outside(results: xr.Dataset, margin: float = 0.0) -> np.ndarray:
    """Which values of the walks leave the training rows' range, by more than this share of it."""
    values = results["geodesics"].values
    low = np.asarray(results.get("input_min", -np.inf))
    high = np.asarray(results.get("input_max", np.inf))
    # A constant column comes back from its preparation only to rounding.
    slack = (margin + 1e-6) * (high - low) + 1e-9 * (1 + np.abs(high))
    return (values < low - slack) | (values > high + slack)


def _cut(results: xr.Dataset) -> xr.DataArray:
    """The walks, with each value held at the end of the training rows' range once it gets there."""
    walks = results["geodesics"]
    low = np.asarray(results.get("input_min", -np.inf))
    high = np.asarray(results.get("input_max", np.inf))
    return walks.copy(data=np.where(_outside(results), walks.values.clip(low, high), walks.values))


def _draw_walks(walks: xr.DataArray, outside: np.ndarray, origin: str, ax: Axes) -> Axes:
    plot.geodesic_images(walks.values, n_std=float(walks["step"].max()), ax=ax)
    x = ax.get_xticks()
    y = ax.get_yticks()
    ax.set_xticks(x, [text.get_text().replace("mean", origin) for text in ax.get_xticklabels()])
    for row, step in np.argwhere(outside):
        corner = (x[step] - 0.94 * x[0], y[row] - 0.94 * y[0])
        ax.add_patch(Rectangle(corner, 1.88 * x[0], 1.88 * y[0], fill=False, color=RED))
    return ax


def _movers(subject: Subject) -> list[Table]:
    """What the components mean, for a table's columns: where a walk along each one ends."""
    walks = subject.results.get("geodesics")
    if walks is None or walks.ndim != 3 or "present" in walks.coords:
        return []
    values = _cut(subject.results).values
    origin = subject.origin
    outside = _outside(subject.results)
    shown = [0, walks.shape[1] // 2, -1]
    names = walks[walks.dims[-1]].values
    reach = float(walks["step"].max())
    words = np.asarray(subject.results.get("geodesic_words", np.full(values.shape, "")))
    change = np.nan_to_num(values[:, -1] - values[:, 0])
    # Units differ, so a column counts by its part in this walk, out of its spread in the data.
    spread = np.asarray(subject.results.get("input_std", np.linalg.norm(change, axis=0)))
    weight = np.abs(change) / np.where(spread > 0, spread, np.inf)
    is_numeric = ~np.isnan(values).all(axis=(0, 1))
    weight[~is_numeric & (words[:, -1] != words[:, 0])] = _CHANGE_OF_WORD
    gaps = np.isnan(values) & (words == "")
    weight[gaps[:, -1] != gaps[:, 0]] = _CHANGE_OF_WORD
    # The columns that the encoder left out have neither numbers nor words.
    used = np.flatnonzero(~gaps.all(axis=(0, 1)))
    tables = []

    def cell(*place: int) -> str:
        if subject.is_encoded and gaps[place]:
            return "(missing)"
        text = str(words[place]) or number(values[place], 4)
        if words[place] and outside[place]:  # a date, whose value is in years
            text = str(int(values[place]))
        text = text if len(text) <= _LONGEST_WORD else f"{text[: _LONGEST_WORD - 1]}…"
        return f"† {text}" if outside[place] else text

    for component in range(min(len(values), 2)):
        movers = used[np.argsort(-weight[component, used], kind="stable")[:_MOST_MOVERS]]
        rows = [[str(names[at]), *(cell(component, step, at) for step in shown)] for at in movers]
        caption = (
            f"The columns that move most along component {component}, in their own units, "
            f"from {reach:g} standard deviations below the {origin} to {reach:g} above."
        )
        if not is_numeric[movers].all():
            caption += " A word is the one that lies nearest to the walk."
        if outside[component, shown][:, movers].any():
            caption += " † The walk is cut here, at the end of the data's range."
        header = [f"component {component}", f"−{reach:g} SD", origin, f"+{reach:g} SD"]
        tables.append(Table(caption, header, rows))
    return tables
