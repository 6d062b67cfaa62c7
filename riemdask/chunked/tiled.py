"""Rows that are mostly zeros, read once and held as tiles for the many passes of an iteration.

Tiles depend on the input alone, so a lost worker's are simply made again. Where they are held
changes no bit of a result.
"""

import math
import sys
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import dask
import dask.array as da
import numpy as np
import scipy.sparse
from dask.base import get_scheduler
from dask.delayed import Delayed

from riemdask.chunked.blocks import add_parts, map_blocks, merge_tree
from riemdask.chunked.nonzeros import MOST_FILLED, filled_share, nonzeros, tiles_of
from riemdask.chunked.samples import Samples

# Above this width, a covariance matrix for each chunk costs more than several passes do.
WIDE = 2048
# Nonzeros for one task. Its result is as wide as the rows, so it needs many for each column too.
_FEWEST_IN_TASK = 2**21
_MOST_IN_TASK = 2**22
_FEWEST_FOR_EACH_COLUMN = 32
_TASKS_WANTED = 8
# A pass over so few nonzeros is done here before a cluster has scheduled it.
_MOST_GATHERED = 2**24
_TASKS_AT_ONCE = 16
_SHARE_OF_MEMORY = 0.25


@dataclass(frozen=True, eq=False)
class Tiled:
    """Lists of tiles, in the rows' order, and the scheduler that has them at hand."""

    groups: list[Delayed]
    scheduler: str | None

    @classmethod
    def of(cls, samples: Samples) -> "Tiled | None":
        """None unless the first, middle and last chunks are mostly zeros."""
        scheduler = _scheduler_for(samples)
        blocks, check = samples.unchecked
        shares = _each(lambda block, first_row: filled_share(block), blocks, "filled")
        sampled = [shares[at] for at in sorted({0, len(shares) // 2, len(shares) - 1})]
        share = np.mean(dask.compute(*sampled, scheduler=scheduler))
        if share > MOST_FILLED:
            return None
        total = share * samples.n_samples * samples.n_features
        wanted = np.clip(total / _TASKS_WANTED, _FEWEST_IN_TASK, _MOST_IN_TASK)
        wanted = max(wanted, _FEWEST_FOR_EACH_COLUMN * samples.n_features)
        chunks = _each(partial(_checked_nonzeros, check), blocks, "nonzeros")
        # An even number, for which two cores finish together.
        n_tasks = 2 * max(1, round(total / wanted / 2))
        step = math.ceil(len(chunks) / n_tasks)
        tile = dask.delayed(tiles_of, name="tile", pure=False)
        groups = [tile(*chunks[at : at + step]) for at in range(0, len(chunks), step)]
        if not _is_on_cluster() or not samples.lazy:
            return cls(_held_here(groups, scheduler, samples.lazy), scheduler)
        if total <= _MOST_GATHERED:
            return cls(_held_here(groups, None, is_limited=False), "threads")
        return cls(list(dask.persist(*groups)), None)

    def reduce(self, function: Callable[..., Any], *arguments: Any, name: str) -> Any:
        """The sum of `function(tiles, *arguments)` over all groups, in their order."""
        task = dask.delayed(function, name=name, pure=False)
        add = dask.delayed(_add, name=f"{name}-sum", pure=False)
        total = merge_tree(add, [task(group, *arguments) for group in self.groups])
        return total.compute(scheduler=self.scheduler)


def map_sparse_or_dense(
    samples: Samples, function: Callable[..., np.ndarray], *shared: Any, name: str, **result: Any
) -> Any:
    """`Samples.map`, where a wide chunk of mostly zeros comes as CSR. Lazy if the input is."""
    if samples.n_features <= WIDE:
        return samples.map(function, *shared, name=name, **result)
    blocks, check = samples.unchecked
    task = partial(_on_either, function, check)
    mapped = map_blocks(task, [blocks, *shared], name=name, offset=True, **result)
    return mapped if samples.lazy else mapped.compute(scheduler=_scheduler_for(samples))


def reduce_sparse_or_dense(
    samples: Samples, function: Callable[..., Any], *aligned: da.Array, name: str
) -> Any:
    """`Samples.reduce`, likewise."""
    if samples.n_features <= WIDE:
        return samples.reduce(function, *aligned, name=name)
    blocks, check = samples.unchecked
    task = partial(_on_either, function, check)
    return samples.with_data(blocks).reduce(task, *aligned, name=name, offset=True)


def _on_either(
    function: Callable[..., Any], check: Any, block: Any, *shared: Any, first_row: int
) -> Any:
    if filled_share(block) <= MOST_FILLED:
        return function(_checked_nonzeros(check, block, first_row), *shared)
    return function(check(block, first_row=first_row), *shared)


def _checked_nonzeros(check: Any, block: Any, first_row: int) -> scipy.sparse.csr_array:
    is_plain = scipy.sparse.issparse(block) or type(block) is np.ndarray
    rows = nonzeros(block if is_plain else check(block, first_row=first_row))
    if not np.isfinite(rows.data).all():
        check(block, first_row=first_row)  # names the place
    return rows


def _each(function: Callable[..., Any], blocks: da.Array, name: str) -> list[Delayed]:
    mapped = map_blocks(function, [blocks], name=name, width=1, dtype=object, offset=True)
    return list(mapped.to_delayed().ravel())


def _is_on_cluster() -> bool:
    return hasattr(getattr(get_scheduler(), "__self__", None), "scheduler_info")


def _scheduler_for(samples: Samples) -> str | None:
    """Sending rows that are in memory to a cluster would cost more than their products."""
    return "threads" if not samples.lazy and _is_on_cluster() else None


def _held_here(groups: list[Delayed], scheduler: str | None, is_limited: bool) -> list[Delayed]:
    """As many as fit in this process, which can't spill. Each pass reads the others again."""
    held: list[Any] = []
    while len(held) < len(groups) and not (is_limited and held and _is_full(held)):
        held += dask.compute(*groups[len(held) :][:_TASKS_AT_ONCE], scheduler=scheduler)
    at_hand = [dask.delayed(tiles, f"tiles-{uuid.uuid4().hex}", traverse=False) for tiles in held]
    return at_hand + groups[len(held) :]


def _is_full(held: list[Any]) -> bool:
    from distributed.system import MEMORY_LIMIT

    size = sum(sys.getsizeof(tile) for tiles in held for tile in tiles)
    return size >= _SHARE_OF_MEMORY * MEMORY_LIMIT


def _add(*parts: Any) -> Any:
    return reduce(add_parts, parts)
