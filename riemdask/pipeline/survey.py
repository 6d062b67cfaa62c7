"""What `riemdask init` finds in a user's data, and what it points out."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from riemdask.chunked import Layout
from riemdask.errors import InputError
from riemdask.learning import TableEncoder
from riemdask.learning.axes import are_components
from riemdask.learning.classes import lacks_label
from riemdask.pipeline.columns import column_names, has_gaps, holds_words, kinds_of
from riemdask.pipeline.encoded import left_out_notes, looking_at
from riemdask.pipeline.ingest import describe
from riemdask.pipeline.reading import why_no_table
from riemdask.pipeline.rows import ROLES, coded_table
from riemdask.pipeline.unlabelled import note_on_gaps
from riemdask.storage.options import InputOptions
from riemdask.storage.readers.cells import gaps_among_words
from riemdask.wording import counted, listed

_SURVEYED_CELLS = 2_000_000
_MOST_CODES = 10
_GIVES_AWAY = 0.95
_FEWEST_TO_FOLLOW = 10
# From 1990 to 2040, in days since 1900.
_SERIAL_DATES = range(32_874, 51_136)
_FEWEST_ROWS_TO_SPLIT = 50
# Beside these, NA is North America; and among many pairs of capitals, Namibia.
_REGIONS = {"AF", "AN", "AS", "EU", "OC", "SA", "LA", "ME", "AP", "UK", "JP", "ANZ", "MEA", "ROW"}
_REGIONS |= {"EUR", "ASIA", "APAC", "APJ", "EMEA", "MENA", "LATAM", "LAC", "OCE"}
_COUNTRY = re.compile("[A-Z]{2}")
_FEWEST_COUNTRIES = 5
_COORDINATE = re.compile(r"(x_)?(pca?|umap|tsne|emb|embed|embedding)[ _.-]?\d+", re.IGNORECASE)
# Embeddings are often scaled to a length of 1, and then rounded.
_FEWEST_EMBEDDED = 16
_LENGTH_ROUNDING = 0.01


@dataclass(frozen=True)
class Survey:
    """What was found in the data. `n_features` are counted after any encoding."""

    description: list[str]
    n_rows: int
    n_labelled: int
    n_features: int
    has_label: bool
    has_target: bool
    images: bool
    advice: list[str]
    field: Layout | None
    encode: bool
    keeps_units: bool

    @property
    def supervised(self) -> bool:
        return self.has_label or self.has_target

    @property
    def is_testable(self) -> bool:
        """Whether there is something to predict, and labelled rows enough to hold some out."""
        return self.supervised and self.n_labelled >= _FEWEST_ROWS_TO_SPLIT


def survey_of(
    dataset: xr.Dataset, guesses: Iterable[str], encode: bool, keeps_units: bool = False
) -> Survey:
    """`guesses` are the roles whose columns were guessed. `keeps_units` is for coordinates."""
    rows = some_rows(dataset)
    description = describe(dataset).splitlines()
    n_features = dataset.sizes["feature"]
    labelled = {role: ~lacks_label(dataset[role].values) for role in ROLES if role in dataset}
    for role, known in labelled.items():
        if not known.any():
            raise InputError(f"No row has a {role}. Name another column as --{role}, or none.")
        if role == "target":
            description += note_on_gaps(role, known)
    used = rows
    if encode:
        # As in the configuration, the metric learns from the target if there are both.
        encoder = _encoder_for(dataset, next(reversed(labelled), None))
        n_features = len(encoder.get_feature_names_out())
        description += left_out_notes(encoder)
        used = rows.isel(feature=np.isin(column_names(rows["X"]), list(encoder.kinds_)))
        description.append(f"The table is encoded as {counted(n_features, 'number')} a row.")
    advice = [f"The {role} column was guessed from its name." for role in guesses]
    if keeps_units:
        advice.append(
            "The columns look like principal components or an embedding, so they keep their "
            "scale. If their units differ, set prepare.standardize = true."
        )
    if "feature" in rows.coords:
        advice += _on_columns(used)
    advice += _on_outcomes(rows)
    grid = Layout.of_grid(rows["present"]) if "present" in rows.coords else None
    field = grid if grid is not None and grid.is_field else None
    return Survey(
        description=description,
        n_rows=dataset.sizes["sample"],
        n_labelled=min((int(known.sum()) for known in labelled.values()), default=0),
        n_features=n_features,
        has_label="label" in rows,
        has_target="target" in rows,
        images=len(dataset.attrs.get("image_shape", [])) == 2 and field is None,
        advice=advice,
        field=field,
        encode=encode,
        keeps_units=keeps_units,
    )


def holds_coordinates(dataset: xr.Dataset) -> bool:
    """Whether the features of unlabelled rows are principal components, or an embedding.

    Scaling each would raise the noise of the narrow ones, and no label is there to undo that.
    """
    if any(role in dataset for role in ROLES) or why_no_table(dataset):
        return False
    kinds = kinds_of(coded_table(dataset["X"], dataset))
    numeric = [name for name in kinds if kinds[name] == "numbers"]
    numbers = dataset.isel(feature=np.isin(list(kinds), numeric))
    if not numeric or not _are_coordinates(some_rows(numbers)["X"].values, numeric):
        return False
    # Beside them may stand names or free text, which no run uses.
    are_alone = len(numeric) == len(kinds) or list(_encoder_for(dataset, None).kinds_) == numeric
    return are_alone and not has_gaps(numbers["X"])


def _are_coordinates(X: np.ndarray, names: list[str]) -> bool:
    lengths = np.hypot.reduce(X.astype(float), axis=1)
    are_directions = len(names) >= _FEWEST_EMBEDDED and np.allclose(lengths, 1, _LENGTH_ROUNDING)
    return are_directions or all(map(_COORDINATE.fullmatch, names)) or are_components(X)


def copies_in(dataset: xr.Dataset) -> dict[str, str]:
    """The columns of a table that give the "label" or the "target" away, each with that role."""
    roles = (role for role in ROLES if role in dataset)
    return {name: role for role in roles for name in _encoder_for(dataset, role).copies_}


def _encoder_for(dataset: xr.Dataset, role: str | None) -> TableEncoder:
    """Fitted to a sample, in which the labelled rows have a part however few they are."""
    step = _step(dataset["X"].size)
    chosen = np.arange(0, dataset.sizes["sample"], step)
    if role is not None:
        known = np.flatnonzero(~lacks_label(dataset[role].values))
        chosen = np.union1d(chosen, known[:: _step(len(known) * dataset.sizes["feature"])])
        role = role if len(known) else None
    rows = dataset.isel(sample=chosen).compute(scheduler="threads")
    y = None if role is None else rows[role].values
    return looking_at(coded_table(rows["X"], dataset), y, role)


def _on_columns(rows: xr.Dataset) -> list[str]:
    """Advice on those that hold numbers."""
    table = coded_table(rows["X"], rows)
    numeric = ~holds_words(table) & ~np.isin(column_names(rows["X"]), table.dates)
    X = rows["X"].values[:, numeric].astype(float)
    names = rows["feature"].values[numeric]
    advice = []
    # A flag's two values have no order to get wrong.
    codes = [
        name
        for name, x in zip(names, X.T, strict=True)
        if is_code(x, _MOST_CODES) and not is_code(x, 2)
    ]
    if 0 < len(codes) < len(numeric) / 2 and len(X) > 5 * _MOST_CODES:
        advice.append(
            f"These hold only a few whole numbers: {_quoted(codes)}. If those are codes "
            "rather than measurements, drop them."
        )
    serial = np.isin(X, _SERIAL_DATES)
    if dates := names[(serial | np.isnan(X)).all(axis=0) & serial.any(axis=0)].tolist():
        advice.append(
            f"These look like dates as a spreadsheet counts them: {_quoted(dates)}. If they "
            "are, drop them, or give one as test.after."
        )
    if "target" in rows and (twins := names[_follows(X, rows["target"].values)].tolist()):
        advice.append(
            f"These follow the target almost exactly: {_quoted(twins)}. If they are the same "
            "quantity, drop them, or the regression will look better than it is."
        )
    return advice


def _on_outcomes(rows: xr.Dataset) -> list[str]:
    advice = []
    target = rows["target"].values if "target" in rows else None
    if target is not None and target.ndim == 1 and is_code(target, _MOST_CODES):
        advice.append(
            "The target holds only a few whole numbers. If those are classes, give it as --label."
        )
    if "label" in rows and _may_mark_unlabelled_rows(rows["label"].values):
        advice.append(_on_minus_one(rows["X"]))
    if "label" not in rows and "target" not in rows:
        advice.append("With no label or target, the run describes the rows, and predicts nothing.")
    return advice


def _may_mark_unlabelled_rows(labels: np.ndarray) -> bool:
    """Whether -1 stands beside classes that count from 0, or from 1."""
    classes = np.unique(labels[~lacks_label(labels)]) if labels.dtype.kind in "if" else np.empty(0)
    return classes[:3].tolist() in ([-1, 0, 1], [-1, 1, 2])


def words_for_no_label(dataset: xr.Dataset) -> list[str]:
    """The classes that most likely mark a row without a label, as R's NA does."""
    if "label" not in dataset or dataset["label"].dtype != object:
        return []
    classes = set(dataset["label"].values.tolist()) - {""}
    marks = classes & set(gaps_among_words(InputOptions()))
    others = classes - marks
    are_countries = len(others) >= _FEWEST_COUNTRIES and all(map(_COUNTRY.fullmatch, others))
    if are_countries or 2 * len(others & _REGIONS) >= len(others):
        marks.discard("NA")
    return sorted(marks) if len(others) > 1 else []


def _on_minus_one(X: xr.DataArray) -> str:
    having = np.array(column_names(X))[(X.values == -1).any(axis=0)].tolist()
    also = f", which also makes a gap of each -1 in {_quoted(having)}" if having else ""
    return (
        "The label -1 counts as a class. If it marks rows without a label, leave those cells "
        f'empty, or set `missing_values = ["-1"]` (--missing-values=-1){also}.'
    )


def some_rows(dataset: xr.Dataset) -> xr.Dataset:
    """Rows spread evenly through the data, in memory."""
    step = _step(dataset["X"].size)
    return dataset.isel(sample=slice(None, None, step)).compute(scheduler="threads")


def is_code(values: np.ndarray, most: int) -> bool:
    values = values[~np.isnan(values)]
    return not (values % 1).any() and 0 < len(np.unique(values)) <= min(most, len(values) / 2)


def _step(n_cells: int) -> int:
    return max(-(-n_cells // _SURVEYED_CELLS), 1)


def _follows(X: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Which columns of `X` have a correlation near ±1 with some target."""
    found = np.zeros(X.shape[1], bool)
    labelled = ~lacks_label(targets)
    for at, column in enumerate(X.T):
        present = labelled & ~np.isnan(column)
        # A few values follow anything.
        if present.all() or present.sum() >= _FEWEST_TO_FOLLOW:
            x = column[present] - column[present].mean()
            y = targets.reshape(len(X), -1)[present]
            y = y - y.mean(axis=0)
            sizes = np.linalg.norm(x) * np.linalg.norm(y, axis=0)
            found[at] = (np.abs(x @ y) > _GIVES_AWAY * sizes).any()
    return found


def _quoted(names: list[Any]) -> str:
    return listed((repr(str(name)) for name in names), 8)
