"""A metric as the kernels see it, and its value at one point."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from riemdask.kernels.compiler import inlined, intrinsic, leaf
from riemdask.kernels.geodesics.algebra import add_multiple, apply, copy, dot, fill, invert
from riemdask.kernels.geodesics.decoding import Network, matrix_of
from riemdask.kernels.structs import Struct
from riemdask.kernels.views import View

DIAGONAL, FULL, LOW_RANK, FUNCTION, NETWORK = range(5)
# What a kernel can ask of a function's callback, and the rows of `Field.exchange` that they share.
ASK_MATRIX, ASK_NODES, ASK_TWIST, ASK_LENGTH = range(4)
POSITION, VELOCITY, CARRIED, MOMENTUM, FORCE, SCALE, MATRIX = range(7)
# In so few features, a function's M and then its twist follow from the row `MATRIX` on.
FEW_FEATURES = 4
# The rows of a symmetric matrix that `Tables.triangles` holds side by side.
STRIP = 4


@dataclass(eq=False)
class Tables(Struct):
    """The tensors M_r, or a network's layers, in one precision.

    A low-rank one is I + Σ_k strengths[r, k] q qᵀ, over the orthonormal rows q of `tensors[r]`.
    """

    tensors: np.ndarray  # (R, D, D), (R, 1, D) or (R, rank, D); a callback's M goes here
    axes_t: np.ndarray  # (D, R rank) for low-rank tensors, and otherwise empty
    strengths: np.ndarray  # (R, rank)
    inverses: np.ndarray  # (R, D, D) for full tensors, and otherwise empty
    diagonals: np.ndarray  # (R, D)
    diagonals_t: np.ndarray  # (D, R)
    triangles: np.ndarray  # (T, R) for `anchors`, and otherwise empty
    network: Network


@dataclass(eq=False)
class Field(Struct):
    """M(x) = Σ_r softmax(ℓ)_r M_r, a Python function behind `callback`, or a network's JᵀJ.

    ℓ_r(x) = bias_r + tilt_r · (x − origin) − ρ/2 |x − center_r|²_{M_r} covers both weightings:
    local weights have no tilt, and global ones, whose quadratic term cancels, have ρ = 0.
    With a `background`, the last term has no tilt and no ρ: its logit is constant.
    A function and a network have no centers.
    """

    kind: int
    tables: Tables
    singles: Tables  # the same in single precision, or empty where that would be no use
    centers: np.ndarray  # (R, D)
    rho: float
    background: int  # 0 or 1
    bias: np.ndarray  # (R,)
    tilt: np.ndarray  # (R, D)
    origin: np.ndarray  # (D,)
    callback: int  # address of a C function that takes an ASK_ code and a number of elements
    exchange: np.ndarray  # (6 or 6 + 2 D, E, D, WIDTH)
    contrast: float = 1.0  # about the largest ratio of two tensors' squared speeds
    patience: int = 1  # more for a function that is quicker


@dataclass(eq=False)
class Frame(Struct):
    """The field expanded about a base point, so that data far from zero lose no digits."""

    base: np.ndarray  # (D,)
    logits: np.ndarray  # (R,): the logarithms of the weights
    slopes: np.ndarray  # (R, D): the logits' gradients
    pulled: np.ndarray  # (R, D): M_r (base − center_r)
    reach: np.ndarray  # (R,): the distance to each center, in that center's tensor
    matrix: np.ndarray  # (D, D), or (1, D) if diagonal
    inverse: np.ndarray
    spare: np.ndarray  # scratch, (2, D)


@intrinsic
def ask(_typing: Any, address: Any, request: Any, elements: Any) -> Any:
    """Call the C function at `address`; ctypes takes the GIL for it."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> None:
        function = ir.FunctionType(ir.VoidType(), [ir.IntType(64)] * 2).as_pointer()
        builder.call(builder.inttoptr(arguments[0], function), arguments[1:])

    return types.void(types.int64, types.int64, types.int64), generate


@inlined
def is_blend(field: Field) -> bool:
    return field.kind < FUNCTION


@inlined
def has_center(field: Field, r: int) -> bool:
    """Whether term r is any but the background, whose logit ρ doesn't bend."""
    return r < len(field.centers) - field.background


@leaf
def expand(frame: Frame, field: Field, point: View) -> None:
    """Move the frame to a point, all but its `matrix` and `inverse`."""
    count, size = field.centers.shape
    offset = frame.spare[0]
    from_origin = frame.spare[1]
    tables = field.tables
    for d in range(size):
        frame.base[d] = point[d]
        from_origin[d] = point[d] - field.origin[d]
    logits = frame.logits
    largest = -np.inf
    for r in range(count):
        pulled = frame.pulled[r]
        tensor = tables.tensors[r]
        for d in range(size):
            offset[d] = point[d] - field.centers[r, d]
        if field.kind == LOW_RANK:
            copy(pulled, offset)
            for k in range(len(tensor)):
                add_multiple(pulled, tables.strengths[r, k] * dot(tensor[k], offset), tensor[k])
        else:
            apply(pulled, tensor, offset)
        square = dot(offset, pulled)
        rho = field.rho if has_center(field, r) else 0.0
        copy(frame.slopes[r], field.tilt[r])
        add_multiple(frame.slopes[r], -rho, pulled)
        logits[r] = field.bias[r] + dot(field.tilt[r], from_origin) - 0.5 * rho * square
        frame.reach[r] = np.sqrt(abs(square))
        largest = max(largest, logits[r])
    mass = 0.0
    for r in range(count):
        mass += np.exp(logits[r] - largest)
    for r in range(count):
        logits[r] -= largest + np.log(mass)


@leaf
def blend(out: View, field: Field, tables: Tables, point: View, logits: View) -> None:
    """M at a point with the given logits, (D, D) or (1, D); NaN outside the domain."""
    if field.kind == FUNCTION:
        for d in range(len(point)):
            field.exchange[POSITION, 0, d, 0] = point[d]
        ask(field.callback, ASK_MATRIX, 1)
        for i in range(len(out)):
            copy(out[i], tables.tensors[0, i])
        return
    if field.kind == NETWORK:
        matrix_of(out, tables.network, point)
        return
    largest = -np.inf
    for r in range(len(logits)):
        largest = max(largest, logits[r])
    mass = 0.0
    for r in range(len(logits)):
        mass += np.exp(logits[r] - largest)
    for i in range(len(out)):
        fill(out[i], 0.0)
        if field.kind == LOW_RANK:
            out[i, i] = 1.0
    for r in range(len(logits)):
        weight = np.exp(logits[r] - largest) / mass
        tensor = tables.tensors[r]
        for i in range(len(out)):
            if field.kind != LOW_RANK:
                add_multiple(out[i], weight, tensor[i])
                continue
            for k in range(len(tensor)):
                add_multiple(out[i], weight * tables.strengths[r, k] * tensor[k, i], tensor[k])


@leaf
def move_frame(frame: Frame, field: Field, point: View) -> None:
    """`expand`, and then the `matrix` and its `inverse` too."""
    expand(frame, field, point)
    matrix = frame.matrix
    inverse = frame.inverse
    blend(matrix, field, field.tables, frame.base, frame.logits)
    if field.kind == DIAGONAL:
        for d in range(len(point)):
            inverse[0, d] = 1 / matrix[0, d]
    else:
        for i in range(len(matrix)):
            copy(inverse[i], matrix[i])
        invert(inverse)


@leaf
def copy_frame(out: Frame, frame: Frame) -> None:
    """All that an evaluation reads of it."""
    copy(out.base, frame.base)
    copy(out.logits, frame.logits)
    for r in range(len(frame.slopes)):
        copy(out.slopes[r], frame.slopes[r])
    for i in range(len(frame.matrix)):
        copy(out.matrix[i], frame.matrix[i])
        copy(out.inverse[i], frame.inverse[i])


@leaf
def separation(frame: Frame, matrix: View, a: View, b: View) -> float:
    """|a − b| in the norm of `matrix`, where a matrix of one row stands for a diagonal."""
    gap = frame.spare[0]
    for d in range(len(a)):
        gap[d] = a[d] - b[d]
    return norm(frame, matrix, gap)


@leaf
def norm(frame: Frame, matrix: View, vector: View) -> float:
    """√(vectorᵀ matrix vector). The frame only lends its scratch."""
    apply(frame.spare[1], matrix, vector)
    return np.sqrt(abs(dot(frame.spare[1], vector)))
