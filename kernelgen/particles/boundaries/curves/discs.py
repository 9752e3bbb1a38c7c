"""Where the discs of expansions fit beside a smooth curve."""

import numpy as np

from kernelgen.particles.boundaries.curves.chain import Chain, as_pairs, evaluate_each
from kernelgen.particles.boundaries.elements import Interval

_DENSE = Interval(32)


def clear_radii(chain: Chain, lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each panel, the radius of a disc on either side, and whether it still cuts the curve."""
    from scipy.spatial import KDTree

    nodes, normals, _ = chain.panels(_DENSE.order).quadrature(_DENSE.nodes)
    tree, radii = KDTree(nodes), lengths / 4
    for _ in range(20):
        reach = np.repeat(radii, _DENSE.order)
        clear = np.minimum(*(tree.query(nodes + s * reach[:, None] * normals)[0] for s in (1, -1)))
        cuts = (clear < 0.999 * reach).reshape(len(chain), -1).any(axis=1)
        if not cuts.any():
            break
        radii[cuts] *= 0.7
    return radii, cuts


def project(chain: Chain, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each x + iy: the panel of the curve's nearest point, that point, and its normal."""
    from scipy.spatial import KDTree

    nodes = chain.panels(_DENSE.order).quadrature(_DENSE.nodes)[0]
    panel, node = np.divmod(KDTree(nodes).query(as_pairs(points))[1], _DENSE.order)
    series, s = chain.series[panel], _DENSE.nodes.points[node, 0]
    for _ in range(6):
        foot, tangent, bend = (evaluate_each(series, s, m) for m in range(3))
        gap, speed = (foot - points).conj(), abs(tangent) ** 2
        # Newton's method, damped for points so far off that the distance is not convex.
        step = (gap * tangent).real / np.maximum(speed + (gap * bend).real, speed / 2)
        s = np.clip(s - step, -1.01, 1.01)
    return panel, foot, -1j * chain.signs[panel] * tangent / abs(tangent)
