"""Two ways to group points: k-means for very many, and Ward's method for a ladder of groupings."""

from collections.abc import Iterator

import numpy as np

LLOYD_ITERATIONS = 2


def k_means(points: np.ndarray, most: int) -> np.ndarray:
    """The centres of at most `most` clusters."""
    centres = _farthest_first(points, most)
    for _ in range(LLOYD_ITERATIONS):
        clusters = nearest(points, centres)
        members = (np.unique(clusters)[:, None] == clusters).astype(points.dtype)
        centres = members @ points / members.sum(axis=1, keepdims=True)
    return centres


def nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return (points @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)


def ward_ladder(squared_distances: np.ndarray, weights: np.ndarray) -> Iterator[np.ndarray]:
    """Each point's group, numbered from 0, for every number of groups from all apart to all together.

    SciPy's linkage takes no weights, and without them a stray point counts as much as a crowd.
    """
    weights, leaders = weights.astype(float), np.arange(len(weights))
    costs = squared_distances / (1 / weights[:, None] + 1 / weights)
    np.fill_diagonal(costs, np.inf)
    yield leaders.copy()
    for _ in range(len(weights) - 1):
        a, b = np.unravel_index(costs.argmin(), costs.shape)
        # Lance and Williams's update.
        joined = (weights[a] + weights) * costs[a] + (weights[b] + weights) * costs[b] - weights * costs[a, b]
        weights[a] += weights[b]
        costs[a] = costs[:, a] = joined / (weights[a] + weights)
        costs[b] = costs[:, b] = np.inf
        leaders[leaders == b] = a
        yield np.unique(leaders, return_inverse=True)[1]


def _farthest_first(points: np.ndarray, count: int) -> np.ndarray:
    """Each seed is the point farthest from those before it, so even a rare state gets a cluster."""
    squares = (points**2).sum(axis=1)
    chosen, distances = [0], np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        distances = np.minimum(distances, squares - 2 * (points @ points[chosen[-1]]) + squares[chosen[-1]])
        chosen.append(int(distances.argmax()))
    return points[chosen]
