"""Check that the parts of a union are apart, and agree on which side is the interior."""

import numpy as np

from kernelgen.errors import InputError
from kernelgen.particles.boundaries.curves.capsules import Capsules, hierarchy, straightened
from kernelgen.particles.boundaries.curves.chain import Chain, as_pairs, halves
from kernelgen.particles.boundaries.curves.contact import find_contact


def check_union(chain: Chain) -> None:
    if contact := find_contact(chain, between_parts=True):
        raise InputError(
            f"curves {contact.parts[0]} and {contact.parts[1]} of the union "
            f"{'cross' if contact.crosses else 'touch'} {contact.place}; move them apart, or give "
            "their outline as one curve with corners"
        )
    firsts = chain.bounds[:-1]
    loops = np.flatnonzero(chain.is_closed[firsts])
    if len(loops) < 2:
        return
    parents, is_outward = _parents(chain, loops), chain.areas * chain.signs[firsts] > 0
    outermost = loops[parents[loops] < 0]
    # From the outside in, since one curve that is wrong makes those within it look wrong.
    for part in loops[np.argsort(-abs(chain.areas[loops]), kind="stable")]:
        if parents[part] >= 0 and is_outward[part] == is_outward[parents[part]]:
            cure = "pass a hole as hole.reversed()"
            if not is_outward[part]:
                cure = "only one of the two may be reversed()"
            raise InputError(
                f"curve {part} of the union lies inside curve {parents[part]}, and their normals "
                f"disagree on whether the region between them is interior; {cure}"
            )
        if parents[part] < 0 and is_outward[part] != is_outward[outermost[0]]:
            raise InputError(
                f"curves {outermost[0]} and {part} of the union lie side by side, and only one is "
                "reversed(); reverse both or neither, or move the hole inside the other curve"
            )


def _parents(chain: Chain, loops: np.ndarray) -> np.ndarray:
    """For each part, the smallest loop around it, or -1."""
    from scipy.spatial import KDTree

    pieces, parents = straightened(chain), np.full(len(chain.areas), -1)
    points = chain.ends[chain.bounds[loops], 0]
    tree = KDTree(as_pairs(points))
    for k in np.argsort(-abs(chain.areas[loops])):
        rows = slice(*pieces.bounds[loops[k] : loops[k] + 2])
        center = pieces.series[rows, 0].mean()
        radius = np.max(abs(pieces.series[rows, 0] - center) + pieces.lengths[rows])
        others = np.setdiff1d(tree.query_ball_point([center.real, center.imag], radius), k)
        if len(others):
            parents[loops[others[_encloses(pieces.series[rows], points[others])]]] = loops[k]
    return parents


def _encloses(series: np.ndarray, points: np.ndarray) -> np.ndarray:
    """By the winding number. From outside its capsule, a stretch subtends what its chord does."""
    angles, which = np.zeros(len(points)), np.arange(len(points))

    def add_distant(capsules: Capsules) -> np.ndarray:
        z = points[which]
        # With a margin, since a point on a chord sees it at either sign of half a turn.
        margin = 1e-6 * abs(capsules.ends - capsules.starts)
        is_near = capsules.distances(z) <= capsules.radii + margin
        seen = np.angle((capsules.ends - z) * (capsules.starts - z).conj())
        np.add.at(angles, which[~is_near], seen[~is_near])
        return np.asarray(is_near)

    rows = np.zeros(len(points), int)
    for level in hierarchy(Capsules.around(series))[-2::-1]:
        which, rows = np.tile(which, 2), np.concatenate([2 * rows, 2 * rows + 1])
        which, rows = which[rows < len(level.radii)], rows[rows < len(level.radii)]
        is_near = add_distant(level.take(rows))
        which, rows = which[is_near], rows[is_near]
    series = series[rows]
    while len(which):
        which, series = np.tile(which, 2), np.vstack(halves(series))
        is_near = add_distant(Capsules.around(series))
        which, series = which[is_near], series[is_near]
    return np.asarray(abs(angles) > np.pi)
