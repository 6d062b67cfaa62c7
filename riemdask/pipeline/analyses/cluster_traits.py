"""What sets each cluster apart, in the input's own columns; and of images, the mean of each."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from riemdask.chunked import Samples, as_samples
from riemdask.chunked.coded import CodedTable, word_codes
from riemdask.pipeline.columns import kinds_of, medians
from riemdask.pipeline.prepared import Mapped, Prepared
from riemdask.pipeline.rows import Part
from riemdask.statistics.contrasts import FEWEST_VALUES, ClusterSums
from riemdask.statistics.starting import spread_rows
from riemdask.storage.output.folder import Record

_MOST_TRAITS = 4
_LEAST_CONTRAST = 0.25
# Of each column, only the commonest words can describe a cluster.
_MOST_WORDS = 40
_SAMPLE_ROWS = 5_000
_SAMPLE_VALUES = 4_000_000


@dataclass(frozen=True)
class _Measure:
    """What is averaged: the column at `at`, or whether it has the `code` of a `word`, or a gap."""

    at: int
    column: str
    kind: str
    word: str | None = None
    code: float = np.nan


def input_of(train: Part) -> tuple[Samples, np.ndarray]:
    """The rows as they were read, and a sample of them."""
    rows = as_samples(train.data["X"].data, allow_nan=True)
    count = int(np.clip(_SAMPLE_VALUES // rows.n_features, 100, _SAMPLE_ROWS))
    return rows, spread_rows(rows, min(rows.n_samples, count))


def mean_images(train: Mapped, labels: np.ndarray, count: int) -> np.ndarray:
    """(count, D); NaN for a cluster so small that its mean would show its rows."""
    rows = as_samples(train.part.data["X"].data, allow_nan=True)
    sums = ClusterSums.of(rows, labels, count, np.zeros(rows.n_features))
    return np.where(sums.counts >= FEWEST_VALUES, sums.means, np.nan)


def traits_of(data: Prepared, train: Mapped, labels: np.ndarray, count: int) -> list[list[Record]]:
    """For each cluster, the few columns in which it differs most from the other rows."""
    rows, sample = input_of(train.part)
    table = data.rows.coded(train.part.data["X"])
    kinds = kinds_of(table)
    used = kinds if data.model.encoder is None else data.model.encoder.kinds_
    measures = [
        measure
        for at, (name, kind) in enumerate(kinds.items())
        if name in used
        for measure in _measures(_Measure(at, name, kind), sample[:, at], table)
    ]
    if not measures:
        return [[] for _ in range(count)]
    positions = np.array([each.at for each in measures])
    codes = np.array([each.code for each in measures])
    are_shares = np.array([each.kind in ("words", "gaps") for each in measures])
    measured = partial(_measured, positions, codes, are_shares)
    values = rows.with_data(rows.map(measured, name="traits", width=len(measures)))
    own = ClusterSums.of(values, labels, count, medians(measured(sample)))
    others = own.others
    figures = {
        "mean": own.means,
        "std": np.sqrt(own.variances),
        "others_mean": others.means,
        "others_std": np.sqrt(others.variances),
        "contrast": own.contrasts(are_shares),
    }
    # Of two words that tell as much, the one that the cluster has is easier to read.
    ranks = figures["contrast"] * np.where(are_shares & (own.means < others.means), 0.8, 1.0)

    def trait(cluster: int, at: int) -> Record:
        names = {name: getattr(measures[at], name) for name in ("column", "kind", "word")}
        return names | {name: float(each[cluster, at]) for name, each in figures.items()}

    return [[trait(k, at) for at in _best(ranks[k], positions)] for k in range(count)]


def _measures(whole: _Measure, sample: np.ndarray, table: CodedTable) -> list[_Measure]:
    are_gaps = np.isnan(sample)
    gaps = [replace(whole, kind="gaps")] if are_gaps.sum() >= FEWEST_VALUES else []
    if whole.kind != "words":
        return [whole, *gaps]
    words = table.words[whole.column]
    spelled = dict(zip(word_codes(words), words, strict=True))
    codes, counts = np.unique(sample[~are_gaps], return_counts=True)
    commonest = np.argsort(-counts, stable=True)[:_MOST_WORDS]
    common = codes[commonest[counts[commonest] >= FEWEST_VALUES]]
    known = (code for code in common if code in spelled)
    return [*(replace(whole, word=str(spelled[code]), code=code) for code in known), *gaps]


def _measured(
    positions: np.ndarray, codes: np.ndarray, are_shares: np.ndarray, rows: np.ndarray
) -> np.ndarray:
    values = rows[:, positions]
    matches = np.where(np.isnan(codes), np.isnan(values), values == codes)
    return np.where(are_shares, matches, values)


def _best(ranks: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The highest, and of each column only one."""
    order = np.argsort(-ranks, stable=True)
    order = order[ranks[order] >= _LEAST_CONTRAST]
    return order[np.sort(np.unique(columns[order], return_index=True)[1])[:_MOST_TRAITS]]
