"""A neighbour layout of rows in memory: t-SNE, with so much attraction that clusters stay whole."""

import numpy as np
from scipy.linalg import eigh
from sklearn.neighbors import NearestNeighbors

from riemdask.learning.axes import orient

# The layout's tree of cells has 2 ** n_components branches at every level.
MOST_DIMENSIONS = 3
MOST_ROWS = 6000
# Fewer rows have no neighbourhoods to speak of.
FEWEST_ROWS = 12
_PERPLEXITY = 10
_ATTRACTION = 2.0
_EARLY_STEPS = 125
_STEPS = 300
# Barnes and Hut's θ: far cells count as one row. The map smooths over more error than this makes.
_COARSENESS = 0.7
_FIRST_SPREAD = 1e-4


def neighbor_layout(x: np.ndarray, n_components: int, seed: int) -> np.ndarray:
    """Places (n, n_components) for distinct rows x, centered and with a deviation of 1."""
    places = (x - x.mean(axis=0)) @ principal_axes(x, n_components)
    if len(x) >= FEWEST_ROWS:
        places = _settled(x, _FIRST_SPREAD * places / places.std(), seed)
    places -= places.mean(axis=0)
    return places / (places.std() or 1.0)


def principal_axes(x: np.ndarray, count: int) -> np.ndarray:
    """(D, count). Axes beyond the D-th are zero."""
    centered = x - x.mean(axis=0)
    axes = orient(eigh(centered.T @ centered)[1].T[::-1][:count])
    return np.pad(axes, ((0, count - len(axes)), (0, 0))).T


def _settled(x: np.ndarray, start: np.ndarray, seed: int) -> np.ndarray:
    # Only a fit needs it, and workers that place rows shouldn't wait for it.
    import openTSNE

    count = min(3 * _PERPLEXITY, len(x) // 3)
    gaps, nearest = NearestNeighbors(n_neighbors=count).fit(x).kneighbors()
    # The search for each row's bandwidth starts at 1, whatever the units.
    gaps /= np.median(gaps[:, -1]) or 1.0
    neighbors = openTSNE.nearest_neighbors.PrecomputedNeighbors(nearest, gaps)
    affinities = openTSNE.affinity.PerplexityBasedNN(perplexity=count / 3, knn_index=neighbors)
    tsne = openTSNE.TSNE(
        start.shape[1],
        exaggeration=_ATTRACTION,
        early_exaggeration_iter=_EARLY_STEPS,
        n_iter=_STEPS,
        negative_gradient_method="bh",
        theta=_COARSENESS,
    )
    # Rows that start at one place would never part.
    start = start + np.random.default_rng(seed).normal(0, _FIRST_SPREAD / 100, start.shape)
    return np.array(tsne.fit(affinities=affinities, initialization=start))
