"""Zᵀ(Z B) for a tile of sparse rows X, centered as Z = X − mean without filling in its zeros.

A tile is stored by columns, so B and the product are read once and in order. Only the rows' scores
are reached at random, and a tile has so few rows that those stay in the processor's cache.
"""

from dataclasses import dataclass

import numpy as np

from riemdask.kernels.compiler import kernel
from riemdask.kernels.lanes import WIDTH, load, store
from riemdask.kernels.structs import Struct

# The columns of B that are multiplied at once: two sets of lanes.
VECTORS = 2 * WIDTH


@dataclass(eq=False)
class TileProduct(Struct):
    """A tile with m nonzeros in c columns, and the terms of its product."""

    columns: np.ndarray  # (c,)
    starts: np.ndarray  # (c + 1,): where each column begins in `rows` and `values`
    rows: np.ndarray  # (m,)
    values: np.ndarray  # (m,)
    centers: np.ndarray  # (D,): subtracted from each stored value
    vectors: np.ndarray  # (D, 2, WIDTH): B
    scores: np.ndarray  # (rows, 2, WIDTH): what centering adds to each row of Z B, and then Z B
    product: np.ndarray  # (D, 2, WIDTH): added to


@kernel
def add_scatter_times(tile: TileProduct) -> None:
    """With S the stored values less their centers: scores += S B, and product += Sᵀ scores."""
    for at in range(len(tile.columns)):
        column = tile.columns[at]
        center = tile.centers[column]
        first = load(tile.vectors, (column, 0))
        second = load(tile.vectors, (column, 1))
        for entry in range(tile.starts[at], tile.starts[at + 1]):
            row = tile.rows[entry]
            value = tile.values[entry] - center
            store(tile.scores, (row, 0), load(tile.scores, (row, 0)) + value * first)
            store(tile.scores, (row, 1), load(tile.scores, (row, 1)) + value * second)
    for at in range(len(tile.columns)):
        column = tile.columns[at]
        center = tile.centers[column]
        first = load(tile.product, (column, 0))
        second = load(tile.product, (column, 1))
        for entry in range(tile.starts[at], tile.starts[at + 1]):
            row = tile.rows[entry]
            value = tile.values[entry] - center
            first += value * load(tile.scores, (row, 0))
            second += value * load(tile.scores, (row, 1))
        store(tile.product, (column, 0), first)
        store(tile.product, (column, 1), second)
