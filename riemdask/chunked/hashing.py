"""64-bit keys of rows and of labels.

Saved models hold these keys, and they decide which rows are held out: no formula may change.
"""

import hashlib
from typing import Any

import numpy as np
import pandas as pd

from riemdask.chunked.samples import Samples
from riemdask.chunked.tiled import map_sparse_or_dense

NO_KEYS = np.empty(0, np.uint64)


def mixed(keys: np.ndarray, other: np.ndarray | int = 0) -> np.ndarray:
    """Keys of the pairs (key, other), evenly spread however alike the pairs are."""
    return _scrambled(_scrambled(keys) + np.asarray(other).astype(np.uint64))


def row_keys(samples: Samples) -> np.ndarray:
    """(n,), from one pass over the chunks."""
    # As a column: for a result without one, Dask would first copy each chunk.
    keys = map_sparse_or_dense(samples, _key_column, name="row-keys", width=1, dtype=np.uint64)
    return samples.compute(keys)[0][:, 0]


def block_keys(rows: Any) -> np.ndarray:
    """Keys of rows (n, D), taken in single precision so that slight rounding seldom alters them."""
    is_dense = isinstance(rows, np.ndarray)
    values = rows if is_dense else rows.data.astype(float)
    with np.errstate(over="ignore"):
        singles = values.astype(np.float32, order="C")
    singles += np.float32(0)  # −0 becomes 0
    # Odd factors are invertible modulo 2⁶⁴, so a change in any one column changes the key.
    factors = _scrambled(np.arange(rows.shape[1])) | np.uint64(1)
    if is_dense:
        return _scrambled(np.einsum("nd,d->n", singles.view(np.uint32), factors))
    bits = singles.view(np.uint32).astype(np.uint64)
    return _scrambled(type(rows)((bits, rows.indices, rows.indptr), rows.shape) @ factors)


def label_keys(labels: Any) -> np.ndarray:
    """Keys of values of any type, by their spelling: 7, 7.0 and "7" are one label."""
    codes, distinct = pd.factorize(labels, use_na_sentinel=False)
    digests = (hashlib.blake2b(_spelled(value), digest_size=8).digest() for value in distinct)
    return np.frombuffer(b"".join(digests), "<u8").astype(np.uint64)[codes]


def _key_column(rows: Any) -> np.ndarray:
    return block_keys(rows)[:, None]


def _spelled(value: Any) -> bytes:
    whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value) if whole else value).encode(errors="surrogatepass")


def _scrambled(keys: np.ndarray) -> np.ndarray:
    """One step of the generator SplitMix64."""
    keys = keys.astype(np.uint64) + np.uint64(0x9E3779B97F4A7C15)
    keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return keys ^ (keys >> np.uint64(31))
