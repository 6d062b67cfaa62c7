"""The arrays of a mesh and what L-BFGS remembers on it, in pools that a whole chunk reuses."""

from typing import NamedTuple

import numpy as np

from riemdask.kernels.compiler import helper
from riemdask.kernels.geodesics.algebra import carve, new_lanes
from riemdask.kernels.geodesics.field import Field
from riemdask.kernels.geodesics.lanes import WIDTH
from riemdask.kernels.geodesics.mesh import halve
from riemdask.kernels.geodesics.nodes import Nodes, carve_nodes, node_rows

_MOST_SLOTS = 40
_RING_ROWS = 1_000_000  # 64 MB, of which a smooth metric touches a few hundred kB
_MOST_ROWS = _RING_ROWS // 10  # elements × features, leaving room for five slots
_MOST_ELEMENTS = 1024


class Memory(NamedTuple):
    """The latest steps and the changes of the gradient along them, in a ring."""

    pairs: np.ndarray  # (slots, 2, E, D, WIDTH)
    curvatures: np.ndarray  # (slots,)
    shares: np.ndarray  # scratch, (slots,)
    gradient: np.ndarray  # scratch, (E, D, WIDTH)
    hidden: np.ndarray  # scratch, (E,)


@helper
def most_elements(field: Field) -> int:
    return min(_MOST_ELEMENTS, _MOST_ROWS // field.centers.shape[1])


@helper
def new_pools(field: Field) -> np.ndarray:
    """One pool for a mesh and one for the next.

    Dask's workers hand freed memory straight back, so fresh arrays for each mesh would cost
    them more than half as much in page faults as the solve itself.
    """
    return new_lanes(np.int64(2), node_rows(field, most_elements(field)) + _RING_ROWS + _MOST_ROWS)


@helper
def carve_mesh(pool: np.ndarray, field: Field, elements: int) -> tuple[Nodes, Memory]:
    size = field.centers.shape[1]
    nodes, pool = carve_nodes(pool, field, elements)
    gradient, pool = carve(pool, elements, size)
    slots = min(_MOST_SLOTS, _RING_ROWS // (2 * elements * size))
    pairs = pool[: 2 * slots * elements * size].reshape(slots, 2, elements, size, WIDTH)
    return nodes, Memory(pairs, np.empty(slots), np.empty(slots), gradient, np.empty(elements))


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
