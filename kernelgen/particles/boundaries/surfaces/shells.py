"""Which closed shells of triangles lie inside others, and whether they cross, found with rays."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.particles.boundaries.surfaces.limits import MAX_SHELLS

#: Rays run along the last column, with which no face of a designed part lines up.
_FRAME = np.linalg.qr(np.sqrt([[2, 19, 5], [29, 3, 13], [7, 11, 37]]))[0]
_FRAME *= np.linalg.det(_FRAME).round()
#: Rays start near corners, which are the first to enter another body.
_STARTS = np.array([np.roll([0.9713, 0.0171, 0.0116], k) for k in range(3)])
_RAYS, _LEAST_RAYS_A_SHELL = 512, 6
_PAIRS_AT_ONCE = 2**18


class Nesting(NamedTuple):
    #: For each shell, the number of others that it lies in.
    depths: np.ndarray
    #: A triangle that shows a shell to cross another or itself, and a point of it, if one is seen.
    crossing: tuple[int, np.ndarray] | None


def volumes(corners: np.ndarray, signs: np.ndarray, shells: np.ndarray) -> np.ndarray:
    """What each shell encloses, which is negative if its normals point inward."""
    origins = corners[np.unique(shells, return_index=True)[1], 0]
    a, b, c = corners.transpose(1, 0, 2)
    cones = np.einsum("ij,ij->i", a - origins[shells], np.cross(b - a, c - a)) / 6
    return np.bincount(shells, signs * cones)


def nesting(corners: np.ndarray, signs: np.ndarray, shells: np.ndarray) -> Nesting:
    """Takes (count, 3, 3) triangles, the signs that turn them outward, and their shells from 0.

    All points of a shell lie in equally many others, and the space just outside of it lies outside
    of it. A sample of points is tested for both, so a small overlap can go unseen.
    """
    if shells.max() >= MAX_SHELLS:
        raise InputError(
            f"the surface has {shells.max() + 1:,} closed pieces, and the limit is {MAX_SHELLS:,}"
        )
    turned = (corners - corners[0, 0]) @ _FRAME
    homes, starts = _sample(turned, shells)
    points = np.einsum("ij,ijk->ik", starts, turned[homes])
    facing = signs * np.sign(_cross(turned[:, 1] - turned[:, 0], turned[:, 2] - turned[:, 0]))
    own, others = np.where(facing[homes] < 0, -1.0, 0.0), np.zeros(len(homes))
    for rays, hit in _hits(turned, points):
        is_own = shells[hit] == shells[homes[rays]]
        own += np.bincount(rays, facing[hit] * (is_own & (hit != homes[rays])), len(homes))
        others += np.bincount(rays, facing[hit] * ~is_own, len(homes))
    depths = np.full(shells.max() + 1, np.inf)
    np.minimum.at(depths, shells[homes], others)
    wrong = np.flatnonzero((own != 0) | (others != depths[shells[homes]]))
    crossings = ((int(homes[k]), starts[k] @ corners[homes[k]]) for k in wrong)
    return Nesting(depths.astype(int), next(crossings, None))


def _sample(corners: np.ndarray, shells: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Triangles and barycentric points: each shell's outermost corners, and others all over it."""
    order, sizes = np.argsort(shells, kind="stable"), 3 * np.bincount(shells)
    firsts = sizes.cumsum() - sizes
    count = max(_RAYS // len(sizes), _LEAST_RAYS_A_SHELL)
    golden = np.arange(count) * (np.sqrt(5) - 1) / 2 % 1
    chosen = [(firsts[:, None] + sizes[:, None] * golden).astype(np.intp).ravel()]
    for along in corners[order].reshape(-1, 3).T:
        for extreme in (np.minimum, np.maximum):
            found = np.flatnonzero(along == np.repeat(extreme.reduceat(along, firsts), sizes))
            chosen.append(found[np.searchsorted(found, firsts)])
    triangles, corner = np.divmod(np.unique(np.concatenate(chosen)), 3)
    return order[triangles], _STARTS[corner]


def _hits(corners: np.ndarray, points: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of a point and a triangle that lies straight above it."""
    from scipy.spatial import KDTree

    a, b, c = corners[..., :2].transpose(1, 0, 2)
    low, high = np.minimum(np.minimum(a, b), c), np.maximum(np.maximum(a, b), c)
    centers, radii = (low + high) / 2, np.maximum(*(high - low).T) / 2
    tree = KDTree(points[:, :2])
    counts = tree.query_ball_point(centers, radii, p=np.inf, return_length=True)
    near = np.flatnonzero(counts)
    batches = counts[near].cumsum() // _PAIRS_AT_ONCE
    for batch in np.split(near, np.flatnonzero(np.diff(batches)) + 1):
        rays = np.concatenate(tree.query_ball_point(centers[batch], radii[batch], p=np.inf))
        triangles = np.repeat(batch, counts[batch])
        a, b, c = (corners[triangles] - points[rays, None]).transpose(1, 0, 2)
        u, v, w = _cross(b, c), _cross(c, a), _cross(a, b)
        side = np.sign(u)
        is_above = side * (u * a[:, 2] + v * b[:, 2] + w * c[:, 2]) > 0
        is_hit = (side * v > 0) & (side * w > 0) & is_above
        yield rays[is_hit], triangles[is_hit]


def _cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The last component of the cross product."""
    return np.asarray(a[:, 0] * b[:, 1] - a[:, 1] * b[:, 0])
