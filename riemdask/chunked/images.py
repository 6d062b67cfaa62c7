"""Chunks of images, made smaller. Not in `plot`, which a worker would take a second to import."""

import numpy as np


def shrunk(images: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """(n, *size, 1 or 3), where each new pixel is the mean of those that it covers."""
    images = images[..., None] if images.ndim == 3 else images[..., :3]
    for axis, length in enumerate(size, 1):
        if length < images.shape[axis]:
            edges = np.arange(length + 1) * images.shape[axis] // length
            images = np.add.reduceat(images, edges[:-1], axis, dtype=np.float32)
            images /= np.diff(edges).reshape(-1, *[1] * (3 - axis))
    return images.astype(np.float32)
