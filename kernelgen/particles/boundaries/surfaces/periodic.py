"""The patches of a function f(u, v) of period 1 in both, and the checks that it is a surface."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import epsilon_of
from kernelgen.particles.boundaries.panels import Panels
from kernelgen.particles.boundaries.surfaces import patches, shells
from kernelgen.particles.boundaries.surfaces.drawing import lattice, triangulation
from kernelgen.particles.boundaries.surfaces.limits import check_extent
from kernelgen.particles.boundaries.surfaces.places import shown

Function = Callable[..., ArrayLike]


def periodic_panels(f: Function, counts: tuple[int, int], order: int) -> tuple[Panels, float]:
    """Patches with outward normals, and the machine epsilon of the function's numbers."""
    if not callable(f):
        raise InputError(f"f must be a function of u and v, not {type(f).__name__}")
    epsilon = _check_periods(f)

    def sampler(terms: int) -> np.ndarray:
        # Each point is sampled once, so that patches that meet there get the same bits.
        u, v = (patches.steps(count, terms)[:, :-1].ravel() for count in counts)
        grid = _sample(f, u, v).astype(float)
        rows, columns = (
            (np.arange(count)[:, None] * (terms - 1) + np.arange(terms)) % (count * (terms - 1))
            for count in counts
        )
        return grid[rows[:, None, :, None], columns[None, :, None, :]].reshape(-1, terms, terms, 3)

    panels = patches.fitted(sampler, order, epsilon)
    _check_regular(panels, counts, epsilon)
    return replace(panels, signs=panels.signs * _outward(panels)), epsilon


def _check_periods(f: Function) -> float:
    t = np.append(np.arange(17) * (np.sqrt(5) - 1) / 2 % 1, 1)
    grid = _sample(f, t, t)
    epsilon = epsilon_of(grid.dtype)
    grid = grid.astype(float)
    check_extent(abs(grid).max())
    allowed = 1e-11 * np.ptp(grid, axis=(0, 1)).max() + 64 * epsilon * abs(grid).max()
    for ends, gaps in (
        ("f(0, v) and f(1, v)", grid[0] - grid[-1]),
        ("f(u, 0) and f(u, 1)", grid[:, 0] - grid[:, -1]),
    ):
        if (gap := np.linalg.norm(gaps, axis=1).max()) > allowed:
            raise InputError(
                f"the surface does not close: {ends} are {gap:.3g} apart. f must have the period 1 "
                "in u and in v, as a torus has, so use 2*np.pi*u for an angle. For a sphere, use "
                "Surface.ellipsoid"
            )
    return epsilon


def _sample(f: Function, u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """The positions on a grid, as (len(u), len(v), 3)."""
    shape = len(u), len(v), 3
    u, v = (each.ravel() for each in np.meshgrid(u, v, indexing="ij"))
    try:
        given = f(u.copy(), v.copy())
    except (TypeError, ValueError, AttributeError):
        # A function written for one point at a time, with math.cos or an `if`.
        given = np.array([f(float(s), float(t)) for s, t in zip(u, v, strict=True)])
    try:
        is_sequence = isinstance(given, tuple | list) and len(given) == 3
        values = np.array(np.broadcast_arrays(*given) if is_sequence else given)  # type: ignore[misc]
    except ValueError as error:
        raise InputError(f"f must give (x, y, z), each of the shape of u: {error}") from None
    values = values.T if values.shape == (3, len(u)) else values
    if values.shape != (len(u), 3) or values.dtype.kind not in "iuf":
        raise InputError(
            f"f must give real (x, y, z), and for {len(u)} values of u and v gave "
            f"{values.dtype.name} of shape {values.shape}"
        )
    if not np.isfinite(values).all():
        k = np.isfinite(values).all(axis=1).argmin()
        raise InputError(f"f({u[k]:.6g}, {v[k]:.6g}) is {tuple(values[k].tolist())}, not finite")
    return values.reshape(shape)


def _check_regular(panels: Panels, counts: tuple[int, int], epsilon: float) -> None:
    """Where f stands still, its Jacobian vanishes, or the normal flips between two samples."""
    count = max(panels.terms, 8)
    points, triangles = lattice(panels.element, count)
    found = panels.at(points)
    speeds = np.linalg.norm(found.tangents, axis=-1).max(axis=1).prod(axis=1, keepdims=True)
    is_still = ~(found.jacobians > max(1e-9, 100 * epsilon) * speeds)
    for other in triangles.T[1:]:
        turns = np.einsum("pkx,pkx->pk", found.normals[:, triangles[:, 0]], found.normals[:, other])
        patch, triangle = np.nonzero(turns < -0.99)
        is_still[patch, other[triangle]] = True
    if is_still.any():
        patch, point = np.argwhere(is_still)[0]
        u, v = (np.divmod(patch, counts[1]) + (points[point] + 1) / 2) / counts
        raise InputError(
            f"f stands still or folds back near u = {u:.3g}, v = {v:.3g}, so the surface has no "
            "normal there. It must be like a torus, with no poles; for a sphere, use "
            "Surface.ellipsoid"
        )


def _outward(panels: Panels) -> float:
    vertices, triangles, _ = triangulation(panels)
    corners, shell = vertices[triangles], np.zeros(len(triangles), int)
    signs = np.ones(len(triangles))
    sign = 1.0 if shells.volumes(corners, signs, shell)[0] > 0 else -1.0
    if crossing := shells.nesting(corners, sign * signs, shell).crossing:
        raise InputError(
            f"the surface crosses or covers itself, and {shown(crossing[1])} is inside it. f must "
            "go around once for u, and once for v, from 0 to 1"
        )
    return sign
