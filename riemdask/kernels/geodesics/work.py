"""The memory in which geodesics are solved. The kernels allocate nothing.

A curve starts at the frame's base and is given by its velocity u = dc/dτ at the nodes of each of
E elements, where τ runs from 0 to 1 over the element. Arrays have room for the finest mesh.
"""

import math
import mmap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riemdask.kernels.compiler import inlined, leaf
from riemdask.kernels.geodesics.algebra import copy
from riemdask.kernels.geodesics.field import (
    DIAGONAL,
    FEW_FEATURES,
    FULL,
    NETWORK,
    STRIP,
    Field,
    Frame,
    Tables,
)
from riemdask.kernels.lanes import WIDTH, store
from riemdask.kernels.structs import Struct

# A curve along a sharp border is stiff at every node, and L-BFGS has to remember them all.
_MOST_SLOTS = 400
_RING_ROWS = 1_000_000  # 64 MB, of which a smooth metric touches a few hundred kB
_MOST_ROWS = _RING_ROWS // 10  # elements × features, leaving room for five slots
_MOST_ELEMENTS = 1024
_MOST_INVERSE_ENTRIES = 20_000_000
_MOST_ANCHOR_ROWS = 250_000  # 16 MB
_CACHE_LINE = 64  # bytes
_SPARE_LINES = 8  # after each array


@dataclass(eq=False)
class Geodesic(Struct):
    """A curve's timing, and how its solve ended."""

    momentum: np.ndarray  # (D,): M(base) times the Log
    durations: np.ndarray  # (E,)
    velocity: np.ndarray  # (E, D, WIDTH), in double precision
    elements: int = 0
    status: int = 0
    length: float = 0  # infinite where no resolved curve was found
    error: float = 0
    evaluations: int = 0


@dataclass(eq=False)
class Curves(Struct):
    """The curves of n rows, one after another. A row may have no elements."""

    first: np.ndarray  # (n + 1,): where each row's elements begin
    velocity: np.ndarray  # (elements, D, WIDTH)
    durations: np.ndarray  # (elements,), which sum to 1 for each row


@dataclass(eq=False)
class Progress(Struct):
    """What a solve has learnt so far, in either precision."""

    coarse_momentum: np.ndarray  # (D,): as solved on the last mesh
    chord: np.ndarray  # (D,): from the curve's start to where it must end
    before: np.ndarray  # (D,): the momentum before the last step
    rough: np.ndarray  # (E,): an indicator of each element's relative error
    energy: np.ndarray  # (E,): the integral of uᵀ M u
    steepest: np.ndarray  # (E,): the largest change of a network's input to a unit that bends
    curvatures: np.ndarray  # (slots,): along the steps in the ring
    shares: np.ndarray  # scratch, (slots,)
    logits: np.ndarray  # scratch, (R,)
    points: np.ndarray  # scratch, (2, D)
    coarse_roughness: float = 0  # NaN until a mesh is solved
    coarse_length: float = 0
    sharpness: float = 0  # by which the logits are scaled
    sensitivity: float = 0  # the largest change of the Log for each unit of step
    stride: float = 0  # the next step's length, relative to the curve's
    anchor_error: float = 0  # by which anchors may have falsified that; 0 in a draft
    contraction: float = 0  # of the stride, by the last step
    misjudged: float = 0  # the largest share of a step's slope that was left at its end
    caution: float = 0  # by which descent's target is scaled
    setbacks: int = 0  # descents that got stuck, and meshes that should have passed and didn't
    asked: int = 0  # the elements evaluated since the row began, or last had a geodesic
    allowed: int = 0  # how many of those a network may take
    stored: int = 0  # steps, of which the ring holds the latest
    side: int = 0  # which of the two rings is in use
    is_stepping: bool = False  # whether the mesh and logits are those of the last evaluation
    adopted: bool = False  # whether the draft's preconditioner serves the next round
    inverted: bool = False  # whether `Work.inverses` hold


@dataclass(eq=False)
class Anchors(Struct):
    """What each element's last exact evaluation left. Most metrics have room for no element."""

    velocity: np.ndarray  # (E, D, WIDTH): a
    lowered: np.ndarray  # (E, R D, WIDTH): M_r a
    speeds: np.ndarray  # (E, R, WIDTH): a · M_r a
    # Both precisions share the rest. Its numbers are single, since they only meet small changes.
    weights: np.ndarray  # (E, R, WIDTH): those of the `matrices`
    matrices: np.ndarray  # (E, T, WIDTH): M at each node, like `Tables.triangles`
    shift: np.ndarray  # scratch, (D, WIDTH), with zeros up to a whole strip
    spare: np.ndarray  # scratch, as long as that and as the weights
    is_blended: np.ndarray  # (E,): whether the element's `matrices` are set


@dataclass(eq=False)
class Work(Struct):
    """All that has one precision. The last axis of most arrays is that of an element's nodes."""

    field: Field
    tables: Tables
    frame: Frame
    curve: Geodesic
    progress: Progress
    anchors: Anchors
    velocity: np.ndarray  # (E, D)
    momentum: np.ndarray  # (E, D): M u
    force: np.ndarray  # (E, D): ½ ∇(uᵀ M u)
    scale: np.ndarray  # (E, D): the diagonal of M
    gradient: np.ndarray  # (E, D)
    compliance: np.ndarray  # scratch, (E, D)
    logits: np.ndarray  # (E, R), less the largest at each node
    rings: np.ndarray  # (2, rows): steps, and the changes of the gradient along them
    by_feature: np.ndarray  # scratch, (4, D)
    by_center: np.ndarray  # scratch, (4, R)
    by_axis: np.ndarray  # scratch, (3, R D) for full tensors and (3, R rank) for low-rank ones
    by_element: np.ndarray  # scratch, (E,)
    at_nodes: np.ndarray  # (E, 3, D, D), for `covariant`; otherwise empty
    # Without that axis:
    slopes: np.ndarray  # (R, D): the frame's
    slopes_t: np.ndarray  # (D, R)
    inverse: np.ndarray  # the frame's
    inverses: np.ndarray  # (E, D, D): M⁻¹ in each element
    undoing: np.ndarray  # (E, D WIDTH, D WIDTH), for `covariant`
    closing: np.ndarray  # (D, D): the inverse of their mean over time
    vectors: np.ndarray  # scratch, (3, D)


@dataclass(eq=False)
class Room(Struct):
    """Two precisions, and the best geodesic so far."""

    double: Work
    single: Work
    best: Geodesic
    aside: Frame  # for the metric at some other point


def most_elements(n_features: int) -> int:
    return min(_MOST_ELEMENTS, _MOST_ROWS // n_features)


def most_inverses(n_features: int) -> int:
    """On finer meshes the elements get no matrices of their own, unless they are a network's."""
    return min(most_elements(n_features), _MOST_INVERSE_ENTRIES // n_features**2)


_idle = threading.local()


@contextmanager
def room_for(field: Field) -> Iterator[Room]:
    """The thread's last room if it fits: faulting in fresh pages costs as much as many solves."""
    room = vars(_idle).pop("room", None)  # a function's callback may solve geodesics too
    if room is None or _sizes(room.double.field) != _sizes(field):
        room = _new_room(field)
    elif room.double.field is not field:
        double = replace(room.double, field=field, tables=field.tables)
        single = replace(room.single, field=field, tables=field.singles)
        room = replace(room, double=double, single=single)
    yield room
    _idle.room = room


@inlined
def is_single(work: Work) -> bool:
    """Whether this is the work in single precision. Each precision is compiled on its own."""
    return work.velocity.itemsize == 4


@leaf
def has_coarse_solution(work: Work) -> bool:
    return not np.isnan(work.progress.coarse_roughness)


@leaf
def adopt_frame(work: Work) -> None:
    """Copy the frame's slopes and inverse in the work's precision, after the frame has moved."""
    frame = work.frame
    for r in range(len(frame.slopes)):
        for d in range(len(frame.base)):
            work.slopes[r, d] = work.slopes_t[d, r] = frame.slopes[r, d]
    for i in range(len(frame.inverse)):
        copy(work.inverse[i], frame.inverse[i])
    if work.field.kind == NETWORK:  # for a first element that is short, as Exp's are
        for d in range(len(frame.base)):
            store(work.scale, (0, d), frame.matrix[d, d])


def _sizes(field: Field) -> tuple[Any, ...]:
    tables = (field.tables.tensors, field.singles.tensors, field.singles.triangles)
    return field.kind, field.centers.shape, *(table.shape for table in tables)


def _new_room(field: Field) -> Room:
    count, size = field.centers.shape
    elements = most_elements(size)
    matrix = (1 if field.kind == DIAGONAL else size, size)
    n_axes = count * size if field.kind == FULL else field.tables.strengths.size
    n_inverses = {DIAGONAL: 0, NETWORK: elements}.get(field.kind, most_inverses(size))
    n_covariant = elements if count == 0 and size <= FEW_FEATURES else 0
    at_nodes = (elements, size, WIDTH)

    def new_frame() -> Frame:
        arrays = _untouched(
            np.float64,
            base=(size,),
            logits=(count,),
            slopes=(count, size),
            pulled=(count, size),
            reach=(count,),
            matrix=matrix,
            inverse=matrix,
            spare=(2, size),
        )
        return Frame(**arrays)

    def new_geodesic() -> Geodesic:
        arrays = _untouched(np.float64, momentum=(size,), durations=(elements,), velocity=at_nodes)
        return Geodesic(**arrays)

    def new_progress() -> Progress:
        arrays = _untouched(
            np.float64,
            coarse_momentum=(size,),
            chord=(size,),
            before=(size,),
            rough=(elements,),
            energy=(elements,),
            steepest=(elements,),
            curvatures=(_MOST_SLOTS,),
            shares=(_MOST_SLOTS,),
            logits=(count,),
            points=(2, size),
        )
        return Progress(**arrays)

    def new_work(tables: Tables, frame: Frame, curve: Geodesic, progress: Progress) -> Work:
        arrays = _untouched(
            tables.tensors.dtype,
            velocity=at_nodes,
            momentum=at_nodes,
            force=at_nodes,
            scale=at_nodes,
            gradient=at_nodes,
            compliance=at_nodes,
            logits=(elements, count, WIDTH),
            rings=(2, _RING_ROWS, WIDTH),
            by_feature=(4, size, WIDTH),
            by_center=(4, count, WIDTH),
            by_axis=(3, n_axes, WIDTH),
            by_element=(elements, WIDTH),
            at_nodes=(n_covariant, 3, size, size, WIDTH),
            undoing=(n_covariant, size * WIDTH, size * WIDTH),
            slopes=(count, size),
            slopes_t=(size, count),
            inverse=matrix,
            inverses=(n_inverses, size, size),
            closing=matrix,
            vectors=(3, size),
        )
        return Work(field, tables, frame, curve, progress, _new_anchors(field, tables), **arrays)

    shared = new_frame(), new_geodesic(), new_progress()
    double = new_work(field.tables, *shared)
    single = new_work(field.singles, *shared)
    # Double precision works on the geodesic's own velocity, and single precision on a copy.
    double = replace(double, velocity=double.curve.velocity)
    own = {name: getattr(double.anchors, name) for name in ("velocity", "lowered", "speeds")}
    double = replace(double, anchors=replace(single.anchors, **own))
    return Room(double, single, best=new_geodesic(), aside=new_frame())


def _new_anchors(field: Field, tables: Tables) -> Anchors:
    count, size = field.centers.shape
    entries = len(field.singles.triangles)
    elements = _MOST_ANCHOR_ROWS // (count * size + entries) if entries else 0
    padded = size + -size % STRIP
    own = _untouched(
        tables.tensors.dtype,
        velocity=(elements, size, WIDTH),
        lowered=(elements, count * size, WIDTH),
        speeds=(elements, count, WIDTH),
    )
    singles = _untouched(
        np.float32,
        weights=(elements, count, WIDTH),
        matrices=(elements, entries, WIDTH),
        shift=(padded, WIDTH),
        spare=(max(padded, count), WIDTH),
    )
    return Anchors(**own, **singles, is_blended=np.zeros(elements, np.int64))


def _untouched(dtype: Any, **shapes: tuple[int, ...]) -> dict[str, Any]:
    """Arrays that take memory only where they are written: NumPy's would take huge pages."""
    starts = {}
    end = 0
    for name, shape in shapes.items():
        starts[name] = end
        lines = math.prod(shape) * np.dtype(dtype).itemsize // _CACHE_LINE + _SPARE_LINES
        # An odd number of lines each, so that their fronts fall into different sets of the cache.
        end += (lines | 1) * _CACHE_LINE
    memory = mmap.mmap(-1, end, access=mmap.ACCESS_COPY)
    return {name: np.ndarray(shape, dtype, memory, starts[name]) for name, shape in shapes.items()}
