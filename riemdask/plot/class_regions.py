"""A classifier's map: its regions, the rows on it, and pictures of places on it."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from sklearn.utils.validation import check_is_fitted

from riemdask.chunked import as_samples
from riemdask.errors import InputError
from riemdask.learning.classes import lacks_label
from riemdask.plot._drawing import (
    INK,
    MUTED,
    NO_LABEL,
    PALE_GREY,
    PALETTE,
    Cloud,
    axes,
    class_codes,
    class_name,
    legend,
    literal,
    remark,
)
from riemdask.plot.map_frame import MapFrame

# Only strong colours, since the regions take their tints.
_COLOURS = np.array(
    [
        *PALETTE[:10],
        *(colormaps["tab20b"](k) for k in (*range(0, 20, 4), *range(2, 20, 4))),
        *(colormaps["Dark2"](k) for k in range(7)),
    ]
)
# The regions' pixels on a side, and the most class probabilities that are held at once.
_GRID = 420
_GRID_VALUES = 2_000_000
_TINT = 0.16
_MOST_NAMED = 60
_MOST_IN_LEGEND = 30
# Names go on the map while they have about this many letters in all; else numbers do.
_LETTERS = 72


def class_map(classifier: Any, places: Any, labels: Any = None, *, ax: Axes | None = None) -> Axes:
    """Rows on a classifier's map, over the region in which each class is the likeliest.

    A map of more than two dimensions is seen in the plane in which its classes spread most, and
    has no regions. Of more than 60,000 rows, a sample is drawn.

    Parameters
    ----------
    classifier : TangentClassifier
        A fitted classifier.
    places : array-like, shape (n, n_components)
        The rows' places on the map, from the classifier's `transform`.
    labels : array-like, shape (n,), optional
        The true classes, which colour the rows: one in a region of another colour is misclassified.
        A row without a label (NaN, None or "") is grey.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.

    Examples
    --------
    >>> import riemdask as rd
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> classifier = rd.TangentClassifier(metric=None).fit(X, y)
    >>> ax = rd.plot.class_map(classifier, classifier.transform(X), y)
    """
    check_is_fitted(classifier)
    count = classifier.prototypes_.shape[1]
    given = as_samples(places, allow_nan=True)
    if given.n_features != count:
        raise InputError(
            f"places has {given.n_features} columns, and the map has {count}: "
            "give the result of the classifier's transform."
        )
    cloud = Cloud.of(given, range(count), labels)
    view = MapView.of(classifier, cloud.points)
    ax = axes(ax, (6.4, 5.4))
    view.draw_ground(ax)
    points = view.points_of(cloud.points)
    colours, key = (MUTED, []) if cloud.labels is None else view.colours_of(cloud.labels)
    dots = replace(cloud, points=points, labels=None, names=[], n_rows=len(points))
    dots.draw(ax, colour=colours)
    view.name_classes(ax)
    notes = []
    if len(points) < cloud.n_rows:
        notes.append(f"{len(points):,} of {cloud.n_rows:,} rows")
    if outside := np.count_nonzero(~view.holds(points)):
        notes.append(f"{outside:,} beyond the frame")
    remark(ax, " · ".join([*notes, *key]))
    return ax


@dataclass(frozen=True, eq=False)
class MapView(MapFrame):
    """A frame whose ground is the regions of the `classifier`."""

    classifier: Any

    @classmethod
    def of(cls, classifier: Any, places: np.ndarray) -> "MapView":
        """A frame round the prototypes and all but the farthest `places`."""
        frame = MapFrame.around(places, classifier.prototypes_)
        return cls(frame.plane, frame.bounds, classifier)

    @property
    def colours(self) -> np.ndarray:
        """One for each class, and a last one for the code -1."""
        count = len(self.classifier.classes_)
        return np.vstack([np.resize(_COLOURS, (count, 4)), to_rgba("black")])

    def colours_of(self, labels: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """One for each row, and notes on those that are no class's."""
        codes = class_codes(labels, self.classifier.classes_)
        unlabelled = lacks_label(labels)
        key = []
        if (codes[~unlabelled] < 0).any():
            key.append("black: of no known class")
        if unlabelled.any():
            key.append(f"grey: {NO_LABEL}")
        return np.where(unlabelled[:, None], PALE_GREY, self.colours[codes]), key

    def draw_ground(self, ax: Axes) -> None:
        count = len(self.plane)
        if count <= 2:
            steps = [np.linspace(low, high, _GRID) for low, high in self.bounds]
            grid = np.stack(np.meshgrid(*steps), axis=-1)
            places = grid.reshape(-1, 2)[:, :count]
            pieces = math.ceil(len(places) * len(self.colours) / _GRID_VALUES)
            winners = np.concatenate(
                [
                    self.classifier.probabilities_at(piece).argmax(axis=1)
                    for piece in np.array_split(places, pieces)
                ]
            ).reshape(_GRID, _GRID)
            image = 1 - _TINT * (1 - self.colours[winners, :3])
            # White borders between the regions.
            image[1:][winners[1:] != winners[:-1]] = 1
            image[:, 1:][winners[:, 1:] != winners[:, :-1]] = 1
            ax.imshow(image, extent=tuple(self.bounds.ravel()), origin="lower")
        super().draw_ground(ax)

    def name_classes(self, ax: Axes) -> None:
        """Write the names at the prototypes. Long names get numbers there, and a legend."""
        names = [class_name(value) for value in self.classifier.classes_]
        if len(names) > _MOST_NAMED:
            return
        marks = names
        colours = self.colours
        letters_each = max(_LETTERS // max(len(names), 5), 3)
        if max(map(len, names)) > letters_each:
            if len(names) > _MOST_IN_LEGEND:
                marks = [name[:5] for name in names]
            else:
                marks = [str(number + 1) for number in range(len(names))]
                handles = [Line2D([], [], marker="o", linestyle="", color=c) for c in colours[:-1]]
                keys = [f"{mark}  {name}" for mark, name in zip(marks, names, strict=True)]
                legend(ax, handles, keys, beside=True)
        points = self.project(self.classifier.prototypes_)
        if len(self.plane) == 1:
            # Names take turns on three heights, so that neighbours don't overlap.
            ranks = points[:, 0].argsort().argsort()
            points[:, 1] = (0.7 + 0.1 * (ranks % 3)) * self.bounds[1, 1]
        for mark, (x, y), colour in zip(marks, points, colours, strict=False):
            box = {"boxstyle": "round,pad=0.2", "fc": (1, 1, 1, 0.85), "ec": colour, "lw": 1}
            size = "small" if len(names) <= 12 else "x-small"
            ax.text(x, y, literal(mark), ha="center", va="center", size=size, color=INK, bbox=box)
