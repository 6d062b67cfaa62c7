"""Scatters of the pairs most worth a look, stored with the correlations for the report."""

from typing import Any

import numpy as np

from riemdask.correlation.curves import points_and_curves
from riemdask.correlation.pairwise import LEVEL, Correlating
from riemdask.pipeline.commands.correlate_text import UNDERSTATED

_PAIRS = 6
_MOST_BENT = 3
_POINTS = 2000


def pair_views(job: Correlating, matrices: dict[str, np.ndarray]) -> dict[str, Any]:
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
