"""Find the points that are in the same place, and say where a place is."""

import numpy as np


def first_equal(points: np.ndarray) -> np.ndarray:
    """For each of (count, 3) points, the index of the first that equals it."""
    order = np.lexsort(points.T)
    ranked = points[order]
    is_new = np.append(True, (ranked[1:] != ranked[:-1]).any(axis=1))
    first = np.empty_like(order)
    first[order] = order[is_new][is_new.cumsum() - 1]
    return first


def first_near(points: np.ndarray, reach: np.ndarray) -> np.ndarray:
    """For each point, the first of its cluster, whose members are within each other's reach."""
    from scipy.spatial import KDTree

    distances, nearest = KDTree(points).query(points, 8, p=np.inf, distance_upper_bound=reach.max())
    is_near = distances <= np.minimum(reach[:, None], np.append(reach, 0)[nearest])
    labels = components(len(points), is_near.nonzero()[0], nearest[is_near])
    return np.asarray(np.unique(labels, return_index=True)[1][labels])


def components(count: int, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """A label for each node of the graph with these links, in the order of first appearance."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(count, count))
    return np.asarray(connected_components(links, directed=False)[1], np.intp)


def shown(point: np.ndarray) -> str:
    """Without the noise in coordinates that are all but zero."""
    point = np.where(abs(point) < 1e-12 * abs(point).max(), 0, point) + 0.0
    return f"({', '.join(f'{x:.6g}' for x in point)})"


def named(corners: np.ndarray, index: int | np.integer) -> str:
    """One of (count, 3, 3) triangles, for a message."""
    return f"triangle {index}, near {shown(corners[index].mean(axis=0))},"
