"""Metrics in the form that the kernels take."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from riemdask.geometry.networks import Decoder
from riemdask.kernels.geodesics.activations import NAMES
from riemdask.kernels.geodesics.decoding import GRAM, Network
from riemdask.kernels.geodesics.field import (
    DIAGONAL,
    FEW_FEATURES,
    FULL,
    LOW_RANK,
    NETWORK,
    STRIP,
    Field,
    Tables,
)
from riemdask.kernels.lanes import WIDTH

# The first steps of a solve use single precision only if the tensors' diagonals lie in this range,
# and every (M⁻¹)_ii M_ii is below this bound: more would leave the products too few digits.
_SINGLE_RANGE = (1e-15, 1e15)
_SINGLE_CONDITION = 1e3
_MOST_SINGLE_BYTES = 2**28
# In fewer features it saves a tenth, and its rounding tips a symmetric chord off its saddle.
_FEWEST_SINGLE_FEATURES = 4


@dataclass(frozen=True, eq=False)
class Logits:
    """The members of a `Field` that give its weights, with a row for a background too.

    The logit of center r is bias_r + tilt_r · (x − origin) − rho/2 (x − x_r)ᵀ M_r (x − x_r).
    A `background` (1 if there is one, and otherwise 0) comes last, and has only its bias.
    """

    centers: np.ndarray
    rho: float
    background: int
    bias: np.ndarray
    tilt: np.ndarray
    origin: np.ndarray

    def in_chart(self, to: np.ndarray, back: np.ndarray) -> "Logits":
        """The same logits in the coordinates of a `Charted`."""
        centers = (self.centers - self.origin) @ to
        return replace(self, centers=centers, tilt=self.tilt @ back.T, origin=np.zeros(len(back)))


def field_of(logits: Logits, tensors: np.ndarray, strengths: np.ndarray | None = None) -> Field:
    """From diagonals (R, D), matrices (R, D, D), or axes (R, rank, D) with their `strengths`."""
    none = empty_tables(np.float64)
    size = tensors.shape[-1]
    if strengths is not None:
        kind = LOW_RANK
        diagonals = 1 + np.einsum("rkd,rk->rd", tensors**2, strengths)
        tables = replace(none, axes_t=tensors.reshape(-1, size).T, strengths=strengths)
        condition = 1 / min(1 + strengths.min(), 1)
    elif tensors.ndim == 3:
        kind = FULL
        diagonals = tensors.diagonal(axis1=1, axis2=2)
        tables = replace(none, inverses=np.linalg.inv(tensors))
        condition = (tables.inverses.diagonal(axis1=1, axis2=2) * diagonals).max()
    else:
        kind = DIAGONAL
        diagonals = tensors
        tensors = tensors[:, None]
        tables = none
        condition = 1
    tables = replace(tables, tensors=tensors, diagonals=diagonals, diagonals_t=diagonals.T)
    in_range = _SINGLE_RANGE[0] < diagonals.min() and diagonals.max() < _SINGLE_RANGE[1]
    drafts = (
        in_range
        and condition < _SINGLE_CONDITION
        and tensors.nbytes < _MOST_SINGLE_BYTES
        and size >= _FEWEST_SINGLE_FEATURES
    )
    singles = _cast(tables, np.float32) if drafts else empty_tables(np.float32)
    if drafts and kind == FULL and logits.rho == 0:
        singles = replace(singles, triangles=_triangles(singles.tensors))
    members: dict[str, Any] = {
        name: np.ascontiguousarray(value) if isinstance(value, np.ndarray) else value
        for name, value in vars(logits).items()
    }
    contrast = condition * (diagonals.max(axis=0) / diagonals.min(axis=0)).max()
    bare = replace(field_without_centers(kind, size), contrast=float(contrast))
    return replace(bare, tables=_cast(tables, np.float64), singles=singles, **members)


def _triangles(tensors: np.ndarray) -> np.ndarray:
    """(T, R): each strip of rows, column by column, up to its block on the diagonal.

    That block is halved, so that a tensor is the sum of its strips and their transposes.
    """
    count, size, _ = tensors.shape
    padding = (0, -size % STRIP)
    padded = np.pad(tensors, ((0, 0), padding, padding)).T
    strips = []
    for first in range(0, size, STRIP):
        strip = padded[: first + STRIP, first : first + STRIP].copy()
        strip[first:] /= 2
        strips.append(strip.reshape(-1, count))
    return np.concatenate(strips)


def field_without_centers(kind: int, size: int) -> Field:
    """What every kind begins with, to fill in its own members."""
    no_centers = np.empty((0, size))
    return Field(
        kind,
        tables=empty_tables(np.float64),
        singles=empty_tables(np.float32),
        centers=no_centers,
        rho=0.0,
        background=0,
        bias=np.empty(0),
        tilt=no_centers,
        origin=np.zeros(size),
        callback=0,
        exchange=np.empty((0, 0, 0, 0)),
    )


def field_of_network(network: Network) -> Field:
    """For one thread: it shares the network's weights, but not its scratch memory."""
    size = network.ports.shape[1]
    bare = field_without_centers(NETWORK, size)
    field = replace(bare, tables=replace(bare.tables, network=_in_precision(network, np.float64)))
    # In few features, a better preconditioner saves more steps than a draft would make cheap.
    if size <= FEW_FEATURES or np.abs(network.weights).max() > _SINGLE_RANGE[1] ** 0.5:
        return field
    return replace(field, singles=replace(bare.singles, network=_in_precision(network, np.float32)))


def packed_network(decoders: Sequence[Decoder]) -> Network:
    """The decoders' layers, one after another."""
    layers: list[list[int]] = []
    tables = [np.empty((0, 0))]
    biases = [np.empty(0)]
    for decoder in decoders:
        for number, (weights, bias, activation) in enumerate(decoder, 1):
            code = NAMES.index(activation)
            # As WᵀW, a last linear layer takes one product in place of four.
            is_last = number == len(decoder)
            if is_last and activation == "identity" and 4 * len(bias) > len(weights):
                code = GRAM
                weights = weights @ weights.T
                bias = np.zeros(len(weights))
            layers.append([*weights.shape, sum(map(np.size, tables)), sum(map(len, biases)), code])
            tables.append(weights)
            biases.append(bias)
    size = layers[0][0] if layers else 0
    widest = max(size, *map(len, biases))
    flat = np.concatenate([table.T.ravel() for table in tables])
    return Network(
        layers=np.array(layers, np.int64).reshape(-1, 5),
        firsts=np.cumsum([0, *map(len, decoders)], dtype=np.int64),
        weights=flat,
        weights_t=np.concatenate([table.ravel() for table in tables]),
        exact_weights=flat,
        biases=np.concatenate(biases),
        shifts=np.empty(widest),
        ports=np.empty((4, size, WIDTH)),
        by_layer=np.empty((4, widest, WIDTH)),
        by_unit=np.empty((2, sum(map(len, biases)), WIDTH)),
    )


@cache
def empty_tables(dtype: type) -> Tables:
    flat: np.ndarray = np.empty((0, 0), dtype)
    deep: np.ndarray = np.empty((0, 0, 0), dtype)
    return Tables(
        deep, flat, flat, deep, flat, flat, flat, _in_precision(packed_network(()), dtype)
    )


def _cast(tables: Tables, dtype: type) -> Tables:
    arrays: dict[str, Any] = {
        name: np.ascontiguousarray(value, dtype)
        for name, value in vars(tables).items()
        if isinstance(value, np.ndarray)
    }
    return replace(empty_tables(dtype), **arrays)


def _in_precision(network: Network, dtype: type) -> Network:
    """A copy with scratch memory of its own."""
    return replace(
        network,
        weights=network.weights.astype(dtype, copy=False),
        weights_t=network.weights_t.astype(dtype, copy=False),
        shifts=np.empty_like(network.shifts),
        ports=np.empty(network.ports.shape, dtype),
        by_layer=np.empty(network.by_layer.shape, dtype),
        by_unit=np.empty(network.by_unit.shape, dtype),
    )
