"""Cut flat triangles into smaller ones. Neighbours need not be cut alike."""

import numpy as np

from kernelgen.particles.boundaries.surfaces.facets import (
    ON_EDGE,
    SMOOTH,
    Facets,
    area_vectors,
    side_lengths,
)
from kernelgen.particles.boundaries.surfaces.limits import check_count

#: A triangle along an edge is made thinner until it is this many times as long as it is high.
_STRIP_ASPECT = 8

_A, _B, _C = np.eye(3)
_AB, _BC, _CA = (_A + _B) / 2, (_B + _C) / 2, (_C + _A) / 2
_QUARTERS = np.array([[_A, _AB, _CA], [_AB, _B, _BC], [_CA, _BC, _C], [_BC, _CA, _AB]])


def refined(facets: Facets, levels: int, is_graded: bool, size: float | None, most: int) -> Facets:
    """At most `most` triangles, in the order of their origins."""
    if size is not None:
        facets = _shortened(facets, size, most)
    if not is_graded:
        check_count(len(facets.origins) * 4**levels, most)
    for _ in range(levels):
        facets = _graded(facets, most) if is_graded else facets.cut(_QUARTERS)
    return facets.chosen(np.argsort(facets.origins, kind="stable"))


def _graded(facets: Facets, most: int) -> Facets:
    """Halve the thickness of the layer of triangles that touch a sharp edge.

    A density is smooth along an edge, so away from the edge's tips the cuts run parallel to it.
    """
    touches, lengths = facets.corner_kinds != SMOOTH, side_lengths(facets.corners)
    count = touches.sum(axis=1)
    bases = (lengths * facets.sharp_sides).max(axis=1)
    areas = np.linalg.norm(area_vectors(facets.corners), axis=1)
    is_strip = (count == 2) & (facets.corner_kinds.max(axis=1) == ON_EDGE) & (bases > 0)
    is_strip &= bases**2 < 0.999 * _STRIP_ASPECT * 2 * areas
    is_sliced = is_strip | (count == 1)
    is_quartered = (count > 1) & ~is_strip
    check_count(len(count) + 2 * is_sliced.sum() + 3 * is_quartered.sum(), most)
    apexes = np.where(is_strip, touches.argmin(axis=1), touches.argmax(axis=1))
    sliced = _sliced(facets.chosen(is_sliced).rolled(apexes[is_sliced]), 2)
    quarters = facets.chosen(is_quartered).cut(_QUARTERS)
    return Facets.joined([facets.chosen(count == 0), sliced, quarters])


def _shortened(facets: Facets, size: float, most: int) -> Facets:
    """Cut until no side is longer than `size`."""
    areas = np.linalg.norm(area_vectors(facets.corners), axis=1)
    with np.errstate(over="ignore"):
        least = np.maximum(
            2 * (areas / size) / size, side_lengths(facets.corners).max(axis=1) / size
        )
    check_count(np.maximum(least, 1).sum(), most)
    done: list[Facets] = []
    while len(facets.corners):
        lengths = side_lengths(facets.corners)
        is_short = lengths.max(axis=1) <= size * (1 + 1e-12)
        done.append(facets.chosen(is_short))
        most -= int(is_short.sum())
        facets = _shorter(facets.chosen(~is_short), lengths[~is_short], size, most)
    return Facets.joined(done)


def _shorter(facets: Facets, lengths: np.ndarray, size: float, most: int) -> Facets:
    # Bisection would turn a needle into ever more needles, so these are cut across instead.
    step = size / np.sqrt(2)
    is_needle = lengths.min(axis=1) <= np.minimum(step, lengths.max(axis=1) / 3)
    slices = np.ceil(lengths.max(axis=1) / step).astype(int) * is_needle
    check_count(np.where(is_needle, 2 * slices - 1, 2).sum(), most)
    facets = facets.rolled(np.where(is_needle, lengths.argmin(axis=1), lengths.argmax(axis=1)))
    needles = [_sliced(facets.chosen(slices == n), n) for n in np.unique(slices[is_needle])]
    return Facets.joined([*needles, _bisected(facets.chosen(~is_needle))])


def _sliced(facets: Facets, count: int) -> Facets:
    """Slices parallel to side 0: a triangle, and trapezoids cut along their shorter diagonals."""
    t = np.arange(count + 1)[:, None] / count
    b, c = (1 - t) * _A + t * _B, (1 - t) * _A + t * _C
    to_b = np.concatenate(
        [np.stack([c[:-1], b[1:], c[1:]], 1), np.stack([b[:-1], b[1:], c[:-1]], 1)[1:]]
    )
    to_c = to_b[:, ::-1][..., [0, 2, 1]]
    lengths = side_lengths(facets.corners)
    is_b_nearer = lengths[:, 2] <= lengths[:, 1]
    return Facets.joined(
        [facets.chosen(is_b_nearer).cut(to_b), facets.chosen(~is_b_nearer).cut(to_c)]
    )


def _bisected(facets: Facets) -> Facets:
    """Cut from corner 0 to the middle of side 0, or straight down from a very blunt corner."""
    a, b, c = side_lengths(facets.corners).T ** 2
    is_blunt = b + c - a < -np.sqrt(b * c)
    t = np.where(is_blunt, (a + c - b) / (2 * a), 0.5)[:, None]
    pieces = np.tile([[_A, _B, _C]], (len(t), 2, 1, 1))
    pieces[:, 0, 2] = pieces[:, 1, 1] = (1 - t) * _B + t * _C
    return facets.cut(pieces)
