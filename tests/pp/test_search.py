import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from scbinn._data import _search


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_the_approximate_search_finds_nearly_all_neighbours_and_repeats(metric):
    points = np.random.default_rng(0).normal(size=(4000, 50))  # Without structure, which is the hardest.
    exact = NearestNeighbors(n_neighbors=10, metric=metric).fit(points)
    (distances, nearest), (_, again) = (_search._approximate(points, points[:999], 10, metric, exact) for _ in range(2))
    true_distances, true_nearest = exact.kneighbors(points[:999])
    assert (nearest[:, :, None] == true_nearest[:, None]).any(axis=2).mean() > 0.95
    is_same = nearest == true_nearest
    np.testing.assert_allclose(distances[is_same], true_distances[is_same], atol=1e-4)
    np.testing.assert_array_equal(nearest, again)


def test_many_coinciding_points_still_get_their_nearest(monkeypatch):
    monkeypatch.setattr(_search, "_MAX_EXACT", 100)
    points = np.repeat(np.random.default_rng(0).normal(size=(5, 20)), 200, axis=0)
    distances, nearest = _search.nearest_points(points, points, 4, "euclidean")
    assert np.mean(nearest // 200 == np.arange(1000)[:, None] // 200) > 0.95
    assert np.mean(distances < 1e-3) > 0.95
