"""Check a mesh of triangles, join its seams, turn its normals outward and find its sharp edges."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import epsilon_of
from kernelgen.particles.boundaries.elements import Triangle
from kernelgen.particles.boundaries.surfaces import shells
from kernelgen.particles.boundaries.surfaces.facets import (
    ON_EDGE,
    SMOOTH,
    TIP,
    area_vectors,
    flat_shapes,
    side_lengths,
)
from kernelgen.particles.boundaries.surfaces.geometry import Geometry
from kernelgen.particles.boundaries.surfaces.limits import check_count, check_extent, most_panels
from kernelgen.particles.boundaries.surfaces.places import (
    components,
    first_equal,
    first_near,
    named,
    shown,
)

#: A turn of more than 30 degrees is sharp. The margin keeps a prism of 12 sides all smooth.
_SHARP_COSINE = np.cos(np.radians(30.1))


class _Edges(NamedTuple):
    """A side has the number 3 * triangle + the corner opposite."""

    #: The vertices at the ends of each side.
    starts: np.ndarray
    ends: np.ndarray
    #: The two sides of each edge that two triangles share.
    left: np.ndarray
    right: np.ndarray
    #: The sides that belong to one triangle, and to more than two.
    rim: np.ndarray
    forks: np.ndarray


def as_mesh(vertices: ArrayLike, triangles: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    points, indices = _as_rows(vertices, "vertices"), _as_rows(triangles, "triangles")
    if indices.dtype.kind == "f":
        raise InputError("triangles must hold integers, the rows of vertices; use astype(int)")
    is_outside = (indices < 0) | (indices >= len(points))
    if is_outside.any():
        triangle, corner = np.argwhere(is_outside)[0]
        counts_from_1 = indices.min() == 1 and indices.max() == len(points)
        raise InputError(
            f"triangle {triangle} has the vertex {indices[triangle, corner]}, but the vertices "
            f"run from 0 to {len(points) - 1}"
            + "; subtract 1 from the indices"
            * int(counts_from_1)
        )
    return points, indices.astype(np.intp)


def mended(
    vertices: np.ndarray, triangles: np.ndarray, order: int, closed: bool, rounding: float = 0
) -> Geometry:
    """The vertices of a seam may differ by `rounding`, or by that of their type."""
    check_count(len(triangles), most_panels(Triangle(order)))
    epsilon, vertices = epsilon_of(vertices.dtype), vertices.astype(float)
    extent = _extent(vertices, triangles)
    triangles = first_equal(vertices)[triangles]
    _check_areas(vertices[triangles], epsilon)
    edges = _edges(triangles)
    if len(edges.rim):
        triangles = _seams(vertices, edges, max(rounding, 8 * epsilon * extent))[triangles]
        edges = _edges(triangles)
        _check_areas(vertices[triangles], epsilon)
    corners = vertices[triangles]
    _check_edges(vertices, triangles, edges, closed)
    across = area_vectors(corners)
    areas = np.linalg.norm(across, axis=1)
    signs, parts = _consistent(corners, areas, edges)
    sharp, kinds = _sharp_features(vertices, across * (signs / areas)[:, None], edges)
    is_shell = ~np.isin(parts, parts[edges.rim // 3])
    if is_shell.any():
        signs[is_shell] *= _outward(corners, signs, parts, np.flatnonzero(is_shell), epsilon)
    arrays = signs, parts, np.where(is_shell, parts, -1), sharp, kinds[triangles]
    return Geometry(order, epsilon, flat_shapes(corners), corners, *arrays)


def _as_rows(value: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{name} must be an array of shape (count, 3) on the host") from error
    if array.ndim != 2 or array.shape[1] != 3 or not len(array) or array.dtype.kind not in "iuf":
        raise InputError(
            f"{name} must be real numbers of shape (count, 3), with a count of at least 1, not "
            f"{array.dtype.name} of shape {array.shape}"
        )
    return array


def _extent(vertices: np.ndarray, triangles: np.ndarray) -> float:
    """The largest coordinate that is in use."""
    sizes = abs(vertices).max(axis=1)[triangles]
    if not np.isfinite(sizes).all():
        triangle, corner = np.argwhere(~np.isfinite(sizes))[0]
        vertex = triangles[triangle, corner]
        raise InputError(
            f"triangle {triangle} has the vertex {vertex} at {tuple(vertices[vertex].tolist())}, "
            "which is not finite"
        )
    check_extent(sizes.max())
    return float(sizes.max())


def _check_areas(corners: np.ndarray, epsilon: float) -> None:
    areas = np.linalg.norm(area_vectors(corners), axis=1)
    rounding = epsilon * abs(corners).reshape(-1, 9).max(axis=1)
    flat = np.flatnonzero(2 * areas <= rounding * side_lengths(corners).max(axis=1))
    if len(flat):
        raise InputError(
            f"{named(corners, flat[0])} is degenerate{_and_others(flat)}: its corners are on one "
            "line, to within rounding. Remove degenerate faces in a mesh editor"
        )


def _and_others(found: np.ndarray) -> str:
    return f" (one of {len(found):,})" if len(found) > 1 else ""


def _edges(triangles: np.ndarray) -> _Edges:
    starts, ends = triangles[:, [1, 2, 0]].ravel(), triangles[:, [2, 0, 1]].ravel()
    keys = np.minimum(starts, ends) * (triangles.max() + 1) + np.maximum(starts, ends)
    order = np.argsort(keys)
    firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
    counts = np.diff(firsts, append=len(keys))
    shared, sharers = firsts[counts == 2], np.repeat(counts, counts)
    rim, forks = np.sort(order[sharers == 1]), np.sort(order[sharers > 2])
    return _Edges(starts, ends, order[shared], order[shared + 1], rim, forks)


def _seams(vertices: np.ndarray, edges: _Edges, rounding: float) -> np.ndarray:
    """Each vertex's replacement. Only those on a rim move, and no side of a rim collapses."""
    ends = np.stack([edges.starts[edges.rim], edges.ends[edges.rim]])
    lengths = np.linalg.norm(vertices[ends[0]] - vertices[ends[1]], axis=1)
    reach = np.full(len(vertices), rounding)
    np.minimum.at(reach, ends.ravel(), np.tile(lengths / 4, 2))
    loose, replacements = np.unique(ends), np.arange(len(vertices))
    replacements[loose] = loose[first_near(vertices[loose], reach[loose])]
    return replacements


def _check_edges(vertices: np.ndarray, triangles: np.ndarray, edges: _Edges, closed: bool) -> None:
    def edge(side: np.integer) -> str:
        start, end = vertices[edges.starts[side]], vertices[edges.ends[side]]
        return f"the edge from {shown(start)} to {shown(end)}"

    opposite = triangles.ravel()
    if len(edges.forks) or (opposite[edges.left] == opposite[edges.right]).any():
        first = first_equal(np.sort(triangles, axis=1))
        repeats = np.flatnonzero(first != np.arange(len(first)))
        if len(repeats):
            raise InputError(
                f"{named(vertices[triangles], repeats[0])} repeats triangle {first[repeats[0]]}"
                f"{_and_others(repeats)}. Remove duplicate faces, and unite bodies that touch"
            )
        ends = np.sort([edges.starts[edges.forks], edges.ends[edges.forks]], axis=0)
        *some, last = edges.forks[(ends == ends[:, :1]).all(axis=0)] // 3
        raise InputError(
            f"triangles {', '.join(map(str, some[:8]))} and {last} share {edge(edges.forks[0])}, "
            "which is non-manifold. Remove inner walls, and unite or part bodies that touch"
        )
    if closed and len(edges.rim):
        raise InputError(
            f"the surface has a hole: triangle {edges.rim[0] // 3} has no neighbour at "
            f"{edge(edges.rim[0])}{_and_others(edges.rim)}. Fill the hole in a mesh editor, or "
            "pass closed=False for a plate or a screen"
        )


def _consistent(
    corners: np.ndarray, areas: np.ndarray, edges: _Edges
) -> tuple[np.ndarray, np.ndarray]:
    """Signs that make neighbours agree, as most of each part's area is wound, and the parts."""
    count, left, right = len(corners), edges.left // 3, edges.right // 3
    # The graph has a node for each face of each triangle. Two-sided parts fall into two pieces.
    disagree = edges.starts[edges.left] == edges.starts[edges.right]
    links = (
        np.append(2 * left, 2 * left + 1),
        np.append(2 * right + disagree, 2 * right + ~disagree),
    )
    front, back = components(2 * count, *links).reshape(-1, 2).T
    if (front == back).any():
        twist = left[disagree & (front == back)[left]][0]
        raise InputError(
            f"{named(corners, twist)} is wound against its neighbour, and no turning of triangles "
            "mends that: the surface has only one side, like a Moebius strip. Mesh it anew"
        )
    parts = np.unique(np.minimum(front, back), return_inverse=True)[1]
    signs = np.where(front < back, 1.0, -1.0)
    return signs * np.where(np.bincount(parts, signs * areas) < 0, -1, 1)[parts], parts


def _outward(
    corners: np.ndarray, signs: np.ndarray, parts: np.ndarray, chosen: np.ndarray, epsilon: float
) -> np.ndarray:
    """The factors that turn the chosen triangles, of closed parts, away from the material."""
    labels, own = np.unique(parts[chosen], return_inverse=True)[1], corners[chosen]
    volumes = shells.volumes(own, signs[chosen], labels)
    noise = epsilon * abs(own[:, 0]).max(axis=1) * np.linalg.norm(area_vectors(own), axis=1)
    is_flat = (abs(volumes) <= np.bincount(labels, noise))[labels]
    if is_flat.any():
        raise InputError(
            f"{named(corners, chosen[is_flat][0])} is on a body that has no volume. For a plate, "
            "keep one of its two faces and pass closed=False"
        )
    factors = np.sign(volumes)[labels]
    depths, crossing = shells.nesting(own, signs[chosen] * factors, labels)
    if crossing:
        raise InputError(
            f"the surface crosses or touches itself: triangle {chosen[crossing[0]]} reaches into "
            f"a body at {shown(crossing[1])}. Unite overlapping bodies in a CAD program"
        )
    return np.asarray(factors * (1 - 2 * (depths % 2))[labels])


def _sharp_features(
    vertices: np.ndarray, normals: np.ndarray, edges: _Edges
) -> tuple[np.ndarray, np.ndarray]:
    """Whether each side of each triangle is sharp, and each vertex's kind."""
    is_fold = np.einsum("ij,ij->i", normals[edges.left // 3], normals[edges.right // 3])
    is_fold = is_fold < _SHARP_COSINE
    once = np.append(edges.rim, edges.left[is_fold])
    sharp = np.zeros(len(edges.starts), bool)
    sharp[once] = sharp[edges.right[is_fold]] = True
    starts, ends = edges.starts[once], edges.ends[once]
    along = vertices[ends] - vertices[starts]
    along /= np.linalg.norm(along, axis=1, keepdims=True)
    # The directions of two edges that leave a vertex cancel if one continues the other.
    pulls = np.zeros_like(vertices)
    np.add.at(pulls, starts, along)
    np.add.at(pulls, ends, -along)
    degrees = np.bincount(np.append(starts, ends), minlength=len(vertices))
    continues = (degrees == 2) & (1 - (pulls**2).sum(axis=1) / 2 >= _SHARP_COSINE)
    kinds = np.select([degrees == 0, continues], [SMOOTH, ON_EDGE], TIP)
    return sharp.reshape(-1, 3), kinds.astype(np.int8)
