"""Split polygons into triangles by clipping ears, which is right for those that are not convex."""

import numpy as np

from kernelgen.errors import InputError

MAX_CORNERS = 1000
#: Twice an area that counts as none, over the product of two sides.
_STRAIGHT = 1e-5
_PAIRS_AT_ONCE = 2**20


def triangles_of(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """The n - 2 triangles of each of (count, n) faces, as (count, n - 2, 3)."""
    count, n = faces.shape
    if not 3 <= n <= MAX_CORNERS:
        raise InputError(f"a face has {n} corners; it must have from 3 to {MAX_CORNERS}")
    if n == 3:
        return faces[:, None]
    step = max(_PAIRS_AT_ONCE // n**2, 1)
    return np.concatenate([_clipped(vertices, faces[k : k + step]) for k in range(0, count, step)])


def _clipped(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    points, rows, ears = _in_plane(vertices[faces].astype(float)), np.arange(len(faces)), []
    for n in range(faces.shape[1], 3, -1):
        tips = _best_ears(points)
        ears.append(faces[rows[:, None], (tips[:, None] + [-1, 0, 1]) % n])
        is_kept = np.arange(n) != tips[:, None]
        faces, points = faces[is_kept].reshape(-1, n - 1), points[is_kept].reshape(-1, n - 1)
    return np.stack([*ears, faces], axis=1)


def _in_plane(corners: np.ndarray) -> np.ndarray:
    """As complex numbers that go around anticlockwise. A face with no area gets zeros."""
    corners = corners - corners[:, :1]
    normals = np.cross(corners, np.roll(corners, -1, axis=1)).sum(axis=1)
    along = np.cross(normals, np.eye(3)[abs(normals).argmin(axis=1)])
    axes = np.stack([along, np.cross(normals, along)], axis=2)
    axes /= np.maximum(np.linalg.norm(axes, axis=1, keepdims=True), np.finfo(float).tiny)
    return np.asarray(corners @ axes @ [1, 1j])


def _best_ears(points: np.ndarray) -> np.ndarray:
    """Of the convex corners whose triangles hold no other corner, that with the shortest cut."""
    before, after = np.roll(points, 1, axis=1), np.roll(points, -1, axis=1)
    is_convex = _sines(points - before, after - points) > _STRAIGHT
    # If any corner is in an ear, then one that is not convex is.
    others = points[:, None, ~is_convex.all(axis=0)]
    is_in = np.ones((*points.shape, others.shape[2]), bool)
    for start, end in ((before, points), (points, after), (after, before)):
        offsets = others - start[..., None]
        is_in &= (_sines((end - start)[..., None], offsets) >= -_STRAIGHT) & (offsets != 0)
    is_ear = is_convex & ~is_in.any(axis=2)
    if not is_ear.any(axis=1).all():
        raise InputError(
            "a polygon has no area or crosses itself; export the mesh with triangles for faces"
        )
    return np.asarray(np.where(is_ear, abs(after - before), np.inf).argmin(axis=1))


def _sines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    turns = first.conj() * second
    return np.asarray(turns.imag / np.maximum(abs(turns), np.finfo(float).tiny))
