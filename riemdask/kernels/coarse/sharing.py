"""Threads that share a batch's parts, through counters in memory.

A batch takes about a millisecond, and waking a thread from Python a tenth of that. So helpers stay
in the kernel between batches, as long as the next one comes soon. Nobody waits for a helper that
hasn't claimed a part.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import types

from riemdask.kernels.coarse.gradient import (
    Scratch,
    Task,
    learn_row,
    solve_row,
    sum_center,
    sum_readout,
)
from riemdask.kernels.compiler import intrinsic, kernel, leaf
from riemdask.kernels.structs import Struct
from riemdask.kernels.views import unpack_view

# The entries of `Board.counters`: the parts that nobody has claimed, and those that are finished;
# the batch's rows, and all its parts.
_LEFT, _DONE, _ROWS, _PARTS = range(4)
# Looks at the counters before an idle thread leaves: about half a millisecond.
_PATIENCE = 1_000_000


@dataclass(eq=False)
class Board(Struct):
    task: Task
    counters: np.ndarray  # (4,) of int64


@kernel
def work_off(board: Board, scratch: Scratch, n_rows: int, n_parts: int, leads: bool) -> bool:
    """Do parts until there are none. Returns whether the batch is finished, if this thread `leads`.

    The leader opens a batch by giving its `n_rows`. With no more `n_parts` than rows, these are
    only solved.
    """
    counters = board.counters
    if n_rows:
        counters[_ROWS] = n_rows
        counters[_PARTS] = n_parts
        _exchange(counters, _DONE, 0)
        _exchange(counters, _LEFT, n_rows)
    idle = 0
    while idle < _PATIENCE:
        idle += 1
        if _read(counters, _LEFT) > 0:
            left = _add(counters, _LEFT, -1)
            if left > 0:
                _do_part(board, scratch, left - 1)
                idle = 0
        elif leads and _read(counters, _DONE) == counters[_PARTS]:
            return True
    return False


@leaf
def _do_part(board: Board, scratch: Scratch, number: int) -> None:
    """Whoever finishes the last row offers the sums."""
    task = board.task
    counters = board.counters
    n_rows = counters[_ROWS]
    n_sums = counters[_PARTS] - n_rows
    if _read(counters, _DONE) < n_rows:
        solve_row(task, scratch, number)
        if n_sums:
            learn_row(task, scratch, n_rows, number)
    elif number < len(task.blend.tensors):
        sum_center(task, scratch, n_rows, number)
    else:
        sum_readout(task, n_rows)
    if _add(counters, _DONE, 1) == n_rows - 1 and n_sums:
        _exchange(counters, _LEFT, n_sums)


def _atomic(operation: str) -> Any:
    """An intrinsic that changes `counters[index]` in one step, and gives its value before."""

    def change(_typing: Any, counters: Any, _index: Any, _value: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
            view, index, value = arguments
            return builder.atomic_rmw(operation, _entry(builder, view, index), value, "seq_cst")

        return types.int64(counters, types.int64, types.int64), generate

    return intrinsic(change)


_add = _atomic("add")
_exchange = _atomic("xchg")


@intrinsic
def _read(_typing: Any, counters: Any, _index: Any) -> Any:
    """`counters[index]`, afresh; and after it, all that its writer had written before."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.load_atomic(_entry(builder, *arguments), "seq_cst", align=8)

    return types.int64(counters, types.int64), generate


def _entry(builder: Any, view: Any, index: Any) -> Any:
    return builder.gep(unpack_view(builder, view)[0], [index])
