"""What lies where on a map of images: places on a grid, turned back into images."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from riemdask.chunked import as_samples
from riemdask.errors import SolverError
from riemdask.pipeline.prepared import Prepared, image_dims
from riemdask.pipeline.report.chapter import Picture, picture
from riemdask.plot._drawing import is_image
from riemdask.plot.map_frame import MapFrame

_IMAGES_ACROSS = 15
_PLACES_SEEN = 5_000
_PLACES_FOR_A_TASK = 16
_ROWS_FOR_A_NEIGHBOUR = 500

# The frame in which some places are seen.
Framing = Callable[[np.ndarray], MapFrame]


@dataclass(frozen=True)
class MapImages:
    """The names that one map's images have in the results.

    Attributes
    ----------
    images, places : str
        The variables.
    dims : pair of str
        The dimensions of `places`.
    """

    images: str
    places: str
    dims: tuple[str, str]

    def results(self, data: Prepared, estimator: Any, framing: Framing) -> xr.Dataset:
        """For the part of the map that rows occupy. Empty unless the rows are images."""
        shape = data.image_shape
        if not (shape and is_image(shape)):
            return xr.Dataset()
        rows = as_samples(estimator.transform(data.solved[0].tangents).data)
        random = np.random.default_rng(data.seed)
        count = min(rows.n_samples, _PLACES_SEEN)
        (seen,) = rows.take(random.choice(rows.n_samples, count, replace=False))
        places, spacing = _spaced_places(framing(seen), seen)
        for_workers = da.from_array(places, (_PLACES_FOR_A_TASK, -1))
        try:
            points = np.asarray(estimator.inverse_transform(for_workers)).reshape(len(places), -1)
        except SolverError as error:
            data.stages.warn(f"The map's images could not be traced, and are left out. {error}")
            return xr.Dataset()
        traced = np.isfinite(points).all(axis=1)
        if not traced.any():
            return xr.Dataset()
        images = data.model.restore(points[traced]).reshape(-1, *shape)
        return xr.Dataset(
            {
                self.images: ((self.dims[0], *image_dims(shape)), images, {"spacing": spacing}),
                self.places: (self.dims, places[traced]),
            }
        )

    def pictures(self, results: xr.Dataset, framing: Framing) -> Iterator[Picture]:
        if self.images not in results or "present" in results.coords:
            return
        places = results[self.places].values
        images = results[self.images]
        draw = partial(framing(places).draw_images, places, images.values, images.attrs["spacing"])
        caption = (
            "Places on the map, turned back into images by Exp. They show what the map responds "
            "to, and are no rows of the data."
        )
        yield picture(draw, caption, (7.5, 6.6), wide=True)


def _spaced_places(frame: MapFrame, places: np.ndarray) -> tuple[np.ndarray, float]:
    """Points of a grid over the map that lie among the rows' `places`; and the grid's spacing."""
    spacing = float(np.ptp(frame.bounds[0])) / _IMAGES_ACROSS
    steps = [
        np.arange(low + spacing / 2, high - spacing / 4, spacing) for low, high in frame.bounds
    ]
    if places.shape[1] == 1:
        steps[1] = np.zeros(1)
    grid = np.stack(np.meshgrid(*steps), axis=-1).reshape(-1, 2)
    # Several neighbours, so that a stray row brings no picture of a place that means nothing.
    count = min(2 + len(places) // _ROWS_FOR_A_NEIGHBOUR, len(places))
    gaps, nearest = KDTree(frame.project(places)).query(grid, range(1, count + 1))
    kept = gaps[:, -1] <= max(1.2 * spacing, gaps[:, -1].min())
    # Across the plane of view, a point goes where the rows around it are.
    means = places[nearest[kept]].mean(axis=1)
    return means + (grid[kept] - frame.project(means)) @ frame.plane.T, spacing
