"""A neighbour layout of rows in memory: t-SNE, with so much attraction that clusters stay whole."""

import numpy as np
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

MOST_DIMENSIONS = 3
MOST_ROWS = 6000
_PERPLEXITY = 10
_ATTRACTION = 2.0


def neighbor_layout(x: np.ndarray, n_components: int, seed: int) -> np.ndarray:
    """Places (n, n_components) for distinct rows x, with a root-mean-square coordinate of 1."""
    from openTSNE import TSNE
    from openTSNE.affinity import PerplexityBasedNN
    from openTSNE.nearest_neighbors import PrecomputedNeighbors

    count = min(3 * _PERPLEXITY, len(x) - 1)
    gaps, nearest = NearestNeighbors(n_neighbors=count).fit(x).kneighbors()
    neighbors = PrecomputedNeighbors(nearest, gaps)
    affinities = PerplexityBasedNN(perplexity=count / 3, knn_index=neighbors)
    start = PCA(n_components, random_state=seed).fit_transform(x)
    tsne = TSNE(
        n_components,
        exaggeration=_ATTRACTION,
        early_exaggeration_iter=125,
        n_iter=300,
        negative_gradient_method="bh",
        theta=0.7,
        random_state=seed,
    )
    places = np.array(tsne.fit(affinities=affinities, initialization=1e-4 * start / start.std()))
    places -= places.mean(axis=0)
    return places / places.std()
