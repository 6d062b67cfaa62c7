"""The part of a map that a figure shows, and images at places on it."""

from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from riemdask.plot._drawing import shades_of

_CLEAR_TO_BLACK = LinearSegmentedColormap.from_list("ink", [(0, 0, 0, 0), (0, 0, 0, 1)])
_HEIGHT = 0.85


@dataclass(frozen=True, eq=False)
class MapFrame:
    """The `plane` (n_components, 2) in which a map is seen, and the frame's `bounds` (2, 2)."""

    plane: np.ndarray
    bounds: np.ndarray

    @staticmethod
    def around(places: np.ndarray, landmarks: np.ndarray) -> "MapFrame":
        """Round all `landmarks`, seen where they spread most, and all but the farthest `places`."""
        plane = np.eye(landmarks.shape[1], 2)
        if len(plane) > 2:
            centered = landmarks - landmarks.mean(axis=0)
            _, _, directions = np.linalg.svd(centered, full_matrices=len(centered) < 2)
            plane = directions[:2].T
        corners = [landmarks @ plane]
        if len(places):
            # Whole rows, not interpolated, or one far row would still stretch the frame.
            corners.append(np.quantile(places @ plane, 0.005, axis=0, method="higher")[None])
            corners.append(np.quantile(places @ plane, 0.995, axis=0, method="lower")[None])
        low = np.vstack(corners).min(axis=0)
        high = np.vstack(corners).max(axis=0)
        shape = np.array([1, _HEIGHT])
        width = ((high - low) / shape).max() or 1.0
        half = 0.58 * width * shape  # a little over half, for a margin
        middle = (low + high) / 2
        return MapFrame(plane, middle[:, None] + np.outer(half, [-1, 1]))

    def project(self, places: np.ndarray) -> np.ndarray:
        return places @ self.plane

    def points_of(self, places: np.ndarray) -> np.ndarray:
        """Where rows are drawn. On a line they are spread vertically, or they'd hide each other."""
        points = self.project(places)
        if len(self.plane) == 1:
            heights = np.random.default_rng(0).uniform(-0.6, 0.6, len(points))
            points[:, 1] = heights * self.bounds[1, 1]
        return points

    def holds(self, points: np.ndarray) -> np.ndarray:
        low, high = self.bounds.T
        return np.asarray(((points >= low) & (points <= high)).all(axis=1))

    def draw_ground(self, ax: Axes) -> None:
        count = len(self.plane)
        names = {1: ("map0", ""), 2: ("map0", "map1")}.get(count)
        x, y = names or (f"the widest plane of {count} dimensions", "")
        ax.set(xlim=self.bounds[0], ylim=self.bounds[1], aspect="equal", xlabel=x, ylabel=y)
        ax.tick_params(labelsize="small")
        if count == 1:
            ax.set_yticks([])

    def draw_images(self, places: np.ndarray, images: np.ndarray, size: float, ax: Axes) -> None:
        """`images` (m, height, width[, colours]) at their `places`, at most `size` across."""
        self.draw_ground(ax)
        half = 0.46 * size * np.array(images.shape[2:0:-1]) / max(images.shape[1:3])
        for (x, y), image in zip(self.project(places), shades_of(images, 3), strict=True):
            extent = (x - half[0], x + half[0], y - half[1], y + half[1])
            ax.imshow(image, cmap=_CLEAR_TO_BLACK, vmin=0, vmax=1, extent=extent, zorder=2)
        ax.set(xlim=self.bounds[0], ylim=self.bounds[1])
