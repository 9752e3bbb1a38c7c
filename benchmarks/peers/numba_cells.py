"""Lennard-Jones forces by a cell list in Numba, as a careful user would write it."""

import numba
import numpy as np


@numba.njit(cache=False)
def _sort_into_cells(x, period, side):
    """A counting sort, so that each cell's atoms lie together."""
    n = len(x)
    wrapped, cells = np.empty((n, 3)), np.empty(n, np.int64)
    starts = np.zeros(side**3 + 1, np.int64)
    for i in range(n):
        cell = 0
        for k in range(3):
            wrapped[i, k] = x[i, k] - period * np.floor(x[i, k] / period)
            cell = cell * side + min(int(wrapped[i, k] / period * side), side - 1)
        cells[i] = cell
        starts[cell + 1] += 1
    starts = np.cumsum(starts)
    order, points, filled = np.empty(n, np.int64), np.empty((3, n)), starts.copy()
    for i in range(n):
        place = filled[cells[i]]
        filled[cells[i]] += 1
        order[place] = i
        for k in range(3):
            points[k, place] = wrapped[i, k]
    return order, points, starts


@numba.njit(parallel=True, fastmath=True)
def lennard_jones_forces(x, period, cutoff):
    side = int(period / cutoff)
    order, points, starts = _sort_into_cells(x, period, side)
    forces = np.empty_like(x)
    for cell in numba.prange(side**3):
        a, b, c = cell // side**2, cell // side % side, cell % side
        for i in range(starts[cell], starts[cell + 1]):
            fx = fy = fz = 0.0
            for p in range(a - 1, a + 2):
                wp = p + side * ((p < 0) - (p >= side))
                xi = points[0, i] + period * ((p < 0) - (p >= side))
                for q in range(b - 1, b + 2):
                    wq = q + side * ((q < 0) - (q >= side))
                    yi = points[1, i] + period * ((q < 0) - (q >= side))
                    for s in range(c - 1, c + 2):
                        other = (wp * side + wq) * side + s + side * ((s < 0) - (s >= side))
                        zi = points[2, i] + period * ((s < 0) - (s >= side))
                        for j in range(starts[other], starts[other + 1]):
                            dx, dy, dz = xi - points[0, j], yi - points[1, j], zi - points[2, j]
                            r2 = dx * dx + dy * dy + dz * dz
                            if 0 < r2 <= cutoff * cutoff:
                                s2 = 1 / r2
                                s6 = s2 * s2 * s2
                                f = 24 * s2 * s6 * (2 * s6 - 1)
                                fx, fy, fz = fx + f * dx, fy + f * dy, fz + f * dz
            forces[order[i], 0], forces[order[i], 1], forces[order[i], 2] = fx, fy, fz
    return forces
