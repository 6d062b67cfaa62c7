"""What L-BFGS remembers, in pools that all the points of a chunk reuse."""

from typing import NamedTuple

import numpy as np

from riemdask.kernels.compiler import helper
from riemdask.kernels.geodesics.algebra import new_lanes
from riemdask.kernels.geodesics.lanes import WIDTH
from riemdask.kernels.geodesics.mesh import halve

_MOST_SLOTS = 40
_POOL_ROWS = 1_000_000  # 64 MB, of which a smooth metric touches a few hundred kB
MOST_ROWS = _POOL_ROWS // 10  # elements × features, leaving room for five slots


class Memory(NamedTuple):
    """The latest steps and the changes of the gradient along them, in a ring."""

    pairs: np.ndarray  # (slots, 2, E, D, WIDTH)
    curvatures: np.ndarray  # (slots,)
    shares: np.ndarray  # scratch, (slots,)
    gradient: np.ndarray  # scratch, (E, D, WIDTH)
    hidden: np.ndarray  # scratch, (E,)


@helper
def new_pools() -> np.ndarray:
    """One pool for a mesh and one for the next. Fresh memory for each would cost page faults."""
    return new_lanes(np.int64(2), np.int64(_POOL_ROWS))


@helper
def new_memory(pool: np.ndarray, elements: int, size: int) -> Memory:
    slots = min(_MOST_SLOTS, len(pool) // (2 * elements * size))
    pairs = pool[: 2 * slots * elements * size].reshape(slots, 2, elements, size, WIDTH)
    return Memory(
        pairs, np.empty(slots), np.empty(slots), new_lanes(elements, size), np.empty(elements)
    )


@helper
def carry_over(finer: Memory, memory: Memory, stored: int, marked: np.ndarray) -> int:
    """What was learnt about the energy holds on the finer mesh too. Returns the pairs kept."""
    kept = min(stored, len(finer.pairs) - 1)
    for k in range(kept):
        slot = (stored - kept + k) % len(memory.pairs)
        halve(finer.pairs[k, 0], memory.pairs[slot, 0], marked, 0.5)
        halve(finer.pairs[k, 1], memory.pairs[slot, 1], marked, 1.0)
        finer.curvatures[k] = memory.curvatures[slot]
    return kept
