"""The drawn rows' images, side by side in compressed strips that fit a budget."""

import base64
import io
import math
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import dask.array as da
import numpy as np
from PIL import Image

from riemdask.chunked.blocks import take_rows
from riemdask.chunked.images import shrunk

_LONGEST_SIDE = 96
# The thumbnails are gathered as floats, since their range is known only afterwards.
_MOST_VALUES = 32_000_000
# A strip is repeated for each listed row, so it is kept small.
_VALUES_IN_STRIP = 2**15
_JPEG_BLOCK = 8
_TRIED_STRIPS = 30
# Lossless if there is room. Past the last of these, the images shrink.
_FORMS: list[dict[str, Any]] = [
    {"format": "png", "compress_type": zlib.Z_RLE},
    *({"format": "jpeg", "quality": q, "subsampling": 0, "optimize": True} for q in (85, 65, 50)),
]
_SHRINKING = 0.8


@dataclass(frozen=True)
class Thumbnails:
    """Data URLs, each of `per_strip` images that are `pitch` pixels apart."""

    strips: list[str]
    per_strip: int
    pitch: int
    width: int
    height: int

    @property
    def n_bytes(self) -> int:
        return sum(map(len, self.strips))


def gather_images(images: Any, rows: np.ndarray) -> np.ndarray:
    """The ascending `rows` of (n, height, width[, channels]), as bytes (m, h, w, 1 or 3).

    They shrink inside their chunks, so that no process holds them all at their full size.
    """
    _, height, width, *colours = images.shape
    channels = min(*colours, 3) if colours else 1
    room = math.sqrt(_MOST_VALUES / (len(rows) * height * width * channels))
    size = _scaled(height, width, min(1, room, _LONGEST_SIDE / max(height, width)))
    if isinstance(images, da.Array):
        kept = take_rows(images, np.isin(np.arange(len(images)), rows))
        whole = kept.rechunk(dict.fromkeys(range(1, kept.ndim), -1))
        chunks = (whole.chunks[0], *((length,) for length in (*size, channels)))
        meta = np.empty((0,) * 4, np.float32)
        shrink = partial(shrunk, size=size)
        added = None if colours else 3
        small = whole.map_blocks(shrink, chunks=chunks, new_axis=added, meta=meta).compute()
    else:
        pieces = np.array_split(rows, math.ceil(len(rows) * height * width / 2**22))
        small = np.concatenate([shrunk(images[piece], size) for piece in pieces if len(piece)])
    return small.astype(np.uint8) if images.dtype == np.uint8 else _as_bytes(small)


def compress(pixels: np.ndarray, most_bytes: int) -> Thumbnails:
    """The best form of images (m, h, w, channels) that fits."""
    current = pixels
    while True:
        _, height, width, _ = current.shape
        per_strip = int(np.clip(_VALUES_IN_STRIP // current[0].size, 1, 256))
        pitch = _JPEG_BLOCK * math.ceil(width / _JPEG_BLOCK)
        starts = range(0, len(current), per_strip)
        tried = starts[:: math.ceil(len(starts) / _TRIED_STRIPS)]
        for form in _FORMS:
            encode = partial(_strips, current, per_strip, pitch, form)
            is_last = max(height, width) <= _JPEG_BLOCK and form is _FORMS[-1]
            if is_last or sum(map(len, encode(tried))) * len(starts) / len(tried) <= most_bytes:
                found = Thumbnails([*encode(starts)], per_strip, pitch, width, height)
                if is_last or found.n_bytes <= most_bytes:
                    return found
        size = _scaled(height, width, _SHRINKING)
        current = shrunk(pixels, size).astype(np.uint8)


def _strips(
    pixels: np.ndarray, per_strip: int, pitch: int, form: dict[str, Any], starts: range
) -> Iterator[str]:
    width, channels = pixels.shape[2:]
    for start in starts:
        # With whole blocks for each, JPEG smears no image into the next.
        margins = ((0, 0), (0, 0), (0, pitch - width), (0, 0))
        tiles = np.pad(pixels[start : start + per_strip], margins, mode="edge")
        strip = np.hstack(list(tiles))
        file = io.BytesIO()
        Image.fromarray(strip[..., 0] if channels == 1 else strip).save(file, **form)
        yield f"data:image/{form['format']};base64,{base64.b64encode(file.getvalue()).decode()}"


def _scaled(height: int, width: int, factor: float) -> tuple[int, int]:
    return max(int(height * factor), 1), max(int(width * factor), 1)


def _as_bytes(images: np.ndarray) -> np.ndarray:
    """One scale for all, which a few wild pixels don't set. A missing pixel is black."""
    some = images[:: math.ceil(images.size / 2**21)]
    some = some[np.isfinite(some)]
    if not len(some):
        return np.zeros(images.shape, np.uint8)
    low, high = np.quantile(some, [0.001, 0.999])
    if low == high:
        low, high = np.quantile(some, [0, 1])
    images -= low
    images *= 255 / ((high - low) or 1)
    return np.nan_to_num(images.clip(0, 255, out=images), copy=False).round().astype(np.uint8)
