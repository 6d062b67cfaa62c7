"""Distances between all pairs of two sets, as a blocked graph."""

import uuid
from dataclasses import replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from dask.layers import ArraySliceDep

from riemdask.chunked import Layout, Samples
from riemdask.errors import InputError, SolverError, Status
from riemdask.geometry.rows import SolveOptions, solve_rows
from riemdask.geometry.space import Space

MOST_PAIRS = 10**10
_BLOCK_SIDE = 128  # 16,384 geodesics: a task of a second or two
_MOST_BLOCKS_A_SIDE = 256


def pairwise_distances(
    metric: Space, left: Samples, right: Samples, options: SolveOptions, on_failure: str
) -> Any:
    """(len(left), len(right)), in the type of `left`; lazy if either set is."""
    pairs = left.n_samples * right.n_samples
    if pairs > MOST_PAIRS:
        raise InputError(
            f"That is {pairs:,} pairs, and the limit is {MOST_PAIRS:,}. "
            f"Their distances alone would need {8 * pairs / 2**30:,.0f} GiB."
        )
    left.layout.require_same(right.layout, "X", "Y")
    rows, columns = _blocks(left), _blocks(right)
    distances = da.blockwise(
        partial(_block, metric, options, on_failure),
        "ij",
        *(rows, "ia", columns, "jb"),
        *(ArraySliceDep((rows.chunks[0], columns.chunks[0])), "ij"),
        name=f"pairwise-dist-{uuid.uuid4().hex}",
        concatenate=True,
        align_arrays=False,
        meta=np.empty((0, 0)),
    )
    lazy = left.lazy or right.lazy
    if not lazy:
        distances = distances.compute()
    labels = range(right.n_samples) if right.index is None else right.index
    layout = Layout.along(f"{right.sample_dim}_other", labels)
    return replace(left, lazy=lazy).wrap(distances, layout, "distance")


def _blocks(samples: Samples) -> da.Array:
    side = max(_BLOCK_SIDE, -(-samples.n_samples // _MOST_BLOCKS_A_SIDE))
    return samples.data.rechunk((side, -1))


def _block(
    metric: Space,
    options: SolveOptions,
    on_failure: str,
    rows: np.ndarray,
    columns: np.ndarray,
    where: tuple[slice, slice],
) -> np.ndarray:
    distances = np.empty((len(rows), len(columns)))
    for i, base in enumerate(rows):
        solutions = solve_rows(metric, columns, base, options)
        if on_failure == "raise" and not solutions.converged.all():
            j = int(np.argmin(solutions.converged))
            raise SolverError(
                f"The geodesic from row {where[0].start + i} of X to row {where[1].start + j} of Y "
                f"missed its tolerance: {Status(solutions.status[j]).advice}."
            )
        distances[i] = solutions.distance
    return distances
