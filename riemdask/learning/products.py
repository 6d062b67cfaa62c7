"""Products of centered rows with vectors, in which rows that are mostly zeros stay sparse.

Centering would fill in the zeros, so the mean's product is subtracted afterwards. For a column far
from zero that would cancel digits, so those columns are centered first.
"""

import math
import warnings
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from riemdask.chunked import Samples, add_parts
from riemdask.chunked.blocks import shared
from riemdask.chunked.moments import ColumnMoments
from riemdask.chunked.nonzeros import Tile
from riemdask.chunked.tiled import WIDE, Tiled
from riemdask.kernels.sparse.scatter import VECTORS, TileProduct, add_scatter_times
from riemdask.learning.lanczos import Covariance
from riemdask.learning.rounding import Precision

_CACHE_LINE = 8  # doubles


def covariance_of(
    samples: Samples, tiled: Tiled | None, moments: ColumnMoments, factor: np.ndarray
) -> Covariance:
    """That of the rows (x − mean) · factor."""
    mean = moments.mean
    centers = np.where(moments.is_far_from_zero, mean, 0.0)
    rest = mean - centers
    freedom = max(samples.n_samples - 1, 1)

    def scatter_times(block: np.ndarray) -> np.ndarray:
        if tiled is None:
            return samples.reduce(_dense_times, shared(mean, block), name="covariance-times")
        batches = _in_batches(block)
        terms = shared(centers, batches, -rest @ batches)
        products, score_sums = tiled.reduce(_sparse_times, terms, name="covariance-times")
        rows = products.transpose(0, 2, 1) - score_sums[:, :, None] * rest
        return rows.reshape(-1, len(rest))[: len(block)]

    def times(block: np.ndarray) -> np.ndarray:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return scatter_times(block * factor) * (factor / freedom)

    return Covariance(times, samples.n_features, freedom, None if tiled is None else VECTORS)


def sparse_summary(tiled: Tiled) -> tuple[ColumnMoments, Precision]:
    return tiled.reduce(_summarise_tiles, name="variance")


@dataclass(frozen=True, eq=False)
class Projection:
    """(x − mean) @ matrix, for dense or sparse rows.

    Attributes
    ----------
    far : ndarray of bool, shape (D,)
        The columns whose mean alone would add more to a score than its deviation.
    offset : ndarray, shape (k,)
        What the others' means add.
    """

    mean: np.ndarray
    matrix: np.ndarray
    far: np.ndarray
    offset: np.ndarray

    @classmethod
    def of(cls, mean: np.ndarray, matrix: np.ndarray, deviation: np.ndarray) -> "Projection":
        """`deviation` (k,) is that of the scores."""
        far = (np.abs(mean[:, None] * matrix) > deviation).any(axis=1)
        if len(mean) > WIDE:  # SciPy would copy it for each chunk
            matrix = np.ascontiguousarray(matrix)
        return cls(mean, matrix, far, np.where(far, 0.0, mean) @ matrix)


def project(rows: Any, terms: tuple[Projection]) -> np.ndarray:
    (by,) = terms
    if isinstance(rows, np.ndarray):
        return (rows - by.mean) @ by.matrix
    rows = rows.astype(float)
    if not by.far.any():
        return rows @ by.matrix - by.offset
    far = np.flatnonzero(by.far)
    scores = (rows[:, far].toarray() - by.mean[far]) @ by.matrix[far]
    rows.data[by.far[rows.indices]] = 0
    return scores + (rows @ by.matrix - by.offset)


def _dense_times(rows: np.ndarray, terms: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    mean, block = terms
    centered = rows - mean
    return (block @ centered.T) @ centered


def _sparse_times(tiles: list[Tile], terms: tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    """Sᵀ Y and the sum of Y's rows, for the stored values S less their centers, and scores Y."""
    centers, batches, offsets = terms
    products = _aligned_zeros(*batches.shape)
    score_sums = np.zeros(offsets.shape)
    for tile in tiles:
        stored = tile.columns, tile.starts, tile.rows, tile.values
        for at, vectors in enumerate(batches):
            scores = _aligned_zeros(tile.height, VECTORS)
            scores += offsets[at]
            paired = (array.reshape(len(array), 2, -1) for array in (vectors, scores, products[at]))
            add_scatter_times(TileProduct(*stored, centers, *paired))
            score_sums[at] += scores.sum(axis=0)
    return products, score_sums


def _in_batches(block: np.ndarray) -> np.ndarray:
    """Vectors (b, D) as the columns of (batches, D, VECTORS), with zeros for those left over."""
    batches = _aligned_zeros(math.ceil(len(block) / VECTORS), block.shape[1], VECTORS)
    for batch, first in zip(batches, range(0, len(block), VECTORS), strict=True):
        vectors = block[first : first + VECTORS]
        batch[:, : len(vectors)] = vectors.T
    return batches


def _aligned_zeros(*shape: int) -> np.ndarray:
    """They begin a cache line, so that no load of lanes straddles two."""
    size = math.prod(shape)
    room = np.zeros(size + _CACHE_LINE)
    start = -(room.ctypes.data // room.itemsize) % _CACHE_LINE
    return room[start : start + size].reshape(shape)


def _summarise_tiles(tiles: list[Tile]) -> tuple[ColumnMoments, Precision]:
    return reduce(add_parts, map(_summarise_tile, tiles))


def _summarise_tile(tile: Tile) -> tuple[ColumnMoments, Precision]:
    each = Precision.of(tile.values.astype(float)[None])
    flags = (tile.by_column(np.logical_and, flag) for flag in (each.fits_single, each.is_whole))
    return ColumnMoments.of_tile(tile), Precision(*flags)
