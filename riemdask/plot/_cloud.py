"""A scatter of any number of rows, coloured by class or by value."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D

from riemdask.chunked import Layout, as_samples
from riemdask.chunked.columns import two_columns
from riemdask.errors import InputError
from riemdask.plot._style import BLUE, PALETTE, colour_bar, legend, literal, remark

MOST_POINTS = 60_000
_REST = to_rgba("#c4c9cf")


@dataclass(frozen=True)
class Cloud:
    """Rows to draw, in random order so that no class covers another.

    Attributes
    ----------
    points : ndarray, shape (m, 2) or (m, 3)
    names : list of str
        The columns' names.
    n_rows : int
        How many rows there were before sampling.
    """

    points: np.ndarray
    names: list[str]
    n_rows: int
    labels: np.ndarray | None = None
    label_name: str = ""

    @classmethod
    def of(
        cls, X: Any, columns: Sequence[Any], labels: Any = None, noun: str = "feature"
    ) -> "Cloud":
        """Gather the given columns, by position or name, of at most `MOST_POINTS` seeded rows."""
        samples = as_samples(X, allow_nan=True)
        at, names = locate(samples.layout, columns, noun)
        aligned = [] if labels is None else [samples.align(labels, "labels")]
        if aligned and aligned[0].shape[1:] not in ((), (1,)):
            raise InputError(f"labels must have one value a row, not shape {aligned[0].shape}.")
        rng = np.random.default_rng(0)
        rows = rng.choice(samples.n_samples, min(samples.n_samples, MOST_POINTS), replace=False)
        points, *taken = samples.with_data(samples.data[:, at]).take(rows, *aligned)
        order = rng.permutation(len(points))
        order = order[np.isfinite(points[order]).all(axis=1)]
        values = taken[0].ravel()[order] if taken else None
        return cls(points[order], names, samples.n_samples, values, name_of(labels))

    @classmethod
    def of_vectors(cls, x: Any, y: Any) -> "Cloud":
        """The same for two vectors of shape (n,), which are named after themselves."""
        cloud = cls.of(two_columns(x, y), (0, 1))
        return replace(cloud, names=[name_of(x) or "x", name_of(y) or "y"])

    def draw(self, ax: Axes, *, colour: Any = BLUE, strength: float = 1.0) -> None:
        """Scatter, with marks that shrink and fade as they grow in number."""
        count = max(len(self.points), 1)
        style: dict[str, Any] = {
            "s": float(np.clip(650 / count**0.52, 2, 26)),
            "alpha": strength * float(np.clip(4.5 / count**0.22, 0.35, 0.85)),
            "linewidths": 0,
            "rasterized": count > 500,
        }
        if self.labels is None:
            style["alpha"] *= float(np.clip((5_000 / count) ** 0.3, 0.4, 1))
            ax.scatter(*self.points.T, color=colour, **style)
        elif _is_continuous(self.labels):
            values = self.labels.astype(float)
            low, high = np.nanquantile(values, [0.005, 0.995])
            style.update(c=values, vmin=low, vmax=high)
            marks = ax.scatter(*self.points.T, **style)
            colour_bar(ax, marks, self.label_name)
        else:
            colours, key = _class_colours(self.labels)
            ax.scatter(*self.points.T, color=colours, **style)
            handles = [Line2D([], [], marker="o", linestyle="", color=c) for _, c in key]
            legend(ax, handles, [name for name, _ in key], beside=True)
        name_axes(ax, self.names)
        if len(self.points) < self.n_rows:
            remark(ax, f"{len(self.points):,} of {self.n_rows:,} rows")


def locate(layout: Layout, columns: Sequence[Any], noun: str) -> tuple[list[int], list[str]]:
    """Positions and display names of columns given by position or by name."""
    labels = layout.labels.tolist()
    positions = []
    for column in columns:
        if isinstance(column, int | np.integer) and 0 <= column < len(labels):
            positions.append(int(column))
        elif isinstance(column, str) and column in labels:
            positions.append(labels.index(column))
        else:
            raise InputError(f"There is no {noun} {column!r} among the {len(labels)} given.")
    return positions, [
        labels[at] if isinstance(labels[at], str) else f"{noun} {labels[at]}" for at in positions
    ]


def name_axes(ax: Axes, names: Sequence[str]) -> None:
    ax.set(**{f"{axis}label": literal(name, 48) for axis, name in zip("xyz", names, strict=False)})


def name_of(values: Any) -> str:
    named = isinstance(values, pd.Series | xr.DataArray) and values.name is not None
    return str(values.name) if named else ""


def _is_continuous(labels: np.ndarray) -> bool:
    if labels.dtype.kind not in "iuf":
        return False
    distinct = np.unique(labels[np.isfinite(labels)])
    return len(distinct) > len(PALETTE) or (len(distinct) > 5 and bool(np.any(distinct % 1)))


def _class_colours(labels: np.ndarray) -> tuple[np.ndarray, list[tuple[str, Any]]]:
    """A colour for each row, and the legend. Past the palette, the smallest classes share grey."""
    codes, classes = pd.factorize(labels, sort=True)
    counts = np.bincount(codes[codes >= 0], minlength=len(classes))
    kept = np.sort(np.argsort(-counts, kind="stable")[: len(PALETTE)])
    table = np.tile(_REST, (len(classes) + 1, 1))  # a missing label has code -1: the last row
    table[kept] = np.reshape(PALETTE[: len(kept)], (-1, 4))
    key = [(_class_name(classes[k]), table[k]) for k in kept]
    if len(kept) < len(classes):
        key.append((f"{len(classes) - len(kept):,} others", _REST))
    if (codes < 0).any():
        key.append(("no label", _REST))
    return table[codes], key


def _class_name(value: Any) -> str:
    return f"{value:.10g}" if isinstance(value, float | np.floating) else str(value)
