import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.pipeline import make_pipeline

import riemdask as rd
from riemdask.learning.filled import gap_flags

CENTERS = 2.5 * np.array([[1, 1, 1, 1], [-1, -1, 1, 1], [1, -1, -1, -1]])
ROWS, BLOBS = make_blobs(450, centers=CENTERS, random_state=0)
TABLE = pd.DataFrame(ROWS, columns=list("abcd"))


def with_gaps(table, share):
    return table.mask(np.random.default_rng(0).random(table.shape) < share)


def clusters_of(table):
    return make_pipeline(rd.TableEncoder(), rd.NeighborClusters()).fit(table)[1]


def test_only_the_flags_of_gaps_are_taken_for_such():
    random = np.random.default_rng(0)
    table = with_gaps(TABLE, 0.05)
    table["garage"] = random.random(450) < 0.3
    table["no garage"] = ~table["garage"]
    table["garage size"] = np.where(table["garage"], random.uniform(10, 30, 450), 0)
    table["word"] = random.choice(list("xyz"), 450)
    encoded = rd.TableEncoder().fit_transform(table)
    assert list(encoded.columns[gap_flags(encoded.to_numpy())]) == [f"{c} missing" for c in "abcd"]


@pytest.mark.parametrize("share", [0.02, 0.1])
def test_cells_that_are_missing_by_chance_neither_make_nor_join_clusters(share):
    found = clusters_of(with_gaps(TABLE, share))
    assert found.n_clusters_ == 3
    assert adjusted_rand_score(BLOBS, found.labels_) > 0.9
    cloud = pd.DataFrame(np.random.default_rng(1).normal(size=(600, 4)), columns=list("abcd"))
    assert clusters_of(with_gaps(cloud, share)).n_clusters_ == 1


def test_a_kind_of_row_that_always_lacks_a_cell_keeps_its_cluster():
    table = TABLE.assign(a=TABLE["a"].mask(BLOBS == 2))
    assert adjusted_rand_score(BLOBS, clusters_of(table).labels_) > 0.95


def test_a_flag_moves_no_row_on_the_map():
    encoded = rd.TableEncoder().fit_transform(with_gaps(TABLE, 0.05))
    model = rd.TangentMap(n_centers=8, max_iter=400).fit(encoded)
    assert len(model.metric_.centers) == 8
    rows = encoded[:20]
    flagged = rows.assign(**{"a missing": encoded["a missing"].max()})
    np.testing.assert_allclose(model.transform(flagged), model.transform(rows), atol=1e-4)
