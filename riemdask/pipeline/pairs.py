"""Correlations as `riemdask correlate` and a run both store them: with scatters, and a summary."""

from typing import Any

import numpy as np
import xarray as xr

from riemdask.chunked import as_samples
from riemdask.correlation import pair_table
from riemdask.correlation.curves import points_and_curves
from riemdask.correlation.pairwise import LEVEL, Correlating

# Pearson understates a pair whose information exceeds |r| by more than this.
UNDERSTATED = 0.1
_PAIRS_IN_SUMMARY = 10
_PAIRS = 6
_MOST_BENT = 3
_POINTS = 2000


def measure_pairs(job: Correlating) -> tuple[xr.Dataset, list[str]]:
    """`correlate`'s result, computed, with scatters of a few pairs; and its warnings as text."""
    ((matrices, notes),) = job.samples.compute(job.outcome())
    return job.labelled(matrices).assign(_pair_views(job, matrices)), notes


def correlation_summary(result: xr.Dataset) -> dict[str, Any]:
    """The counts, and the strongest of the significant pairs, for summary.json."""
    table = pair_table(result)
    significant = table[table["q_value"] < LEVEL]
    strongest = significant.head(_PAIRS_IN_SUMMARY)
    return {
        "n_variables": len({*result["feature"].values, *result["feature_other"].values}),
        "n_pairs": len(table),
        "n_significant": len(significant),
        "n_curves": int((significant["model"] != "linear").sum()),
        "split": result.attrs["split"],
        "strongest": strongest.astype(object).where(strongest.notna(), None).to_dict("records"),
    }


def compile_kernels() -> None:
    """Fill the kernels' cache from here, or every local worker would compile them itself."""
    x = np.linspace(-1, 1, 100)
    job = Correlating.of(as_samples(np.column_stack([x, x * x])), None, None, "random", 0)
    job.samples.compute(job.outcome())


def _pair_views(job: Correlating, matrices: dict[str, np.ndarray]) -> dict[str, Any]:
    """Variables for the strongest significant pairs, and those that Pearson most understates."""
    information, q_value, pearson, model = (
        job.selection.of_pairs(matrices[name])
        for name in ("information", "q_value", "pearson", "model")
    )
    strongest = np.argsort(-information, kind="stable")
    strongest = strongest[q_value[strongest] < LEVEL]
    gap = information - np.abs(pearson)
    curved = strongest[((model != "linear") & (gap > UNDERSTATED))[strongest]]
    bent = curved[np.argsort(-gap[curved], kind="stable")][:_MOST_BENT]
    shown = np.append(strongest[~np.isin(strongest, bent)][: _PAIRS - len(bent)], bent)
    if len(shown) == 0:
        return {}
    pairs = job.selection.pairs[strongest[np.isin(strongest, shown)]]
    points, curves = zip(*points_and_curves(job, pairs), strict=True)
    return {
        "pair_names": (("pair", "axis"), job.selection.labels[pairs].astype(str).astype(object)),
        "pair_points": (("pair", "point", "axis"), _padded([rows[:_POINTS] for rows in points])),
        "pair_curve": (("pair", "node", "axis"), _padded(list(curves))),
    }


def _padded(lists: list[Any]) -> np.ndarray:
    lists = [np.empty((0, 2)) if rows is None else rows for rows in lists]
    padded = np.full((len(lists), max(1, *map(len, lists)), 2), np.nan)
    for slot, rows in zip(padded, lists, strict=True):
        slot[: len(rows)] = rows
    return padded
