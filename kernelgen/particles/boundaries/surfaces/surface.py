"""A surface in space, in flat triangles or curved patches."""

from __future__ import annotations

import numbers
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from kernelgen.errors import InputError
from kernelgen.execution.checks import as_count
from kernelgen.interop.eager import eager_methods
from kernelgen.io.meshes.files import read_mesh, write_mesh
from kernelgen.ir.dtypes import EPSILON
from kernelgen.particles.boundaries.boundary import Boundary
from kernelgen.particles.boundaries.elements import Square
from kernelgen.particles.boundaries.surfaces import drawing, geometry, limits, mesh, patches
from kernelgen.particles.boundaries.surfaces.geometry import Geometry
from kernelgen.particles.boundaries.surfaces.periodic import periodic_panels


@eager_methods
class Surface(Boundary):
    """A surface in space, in flat triangles or curved patches that carry quadrature nodes.

    Build one with `from_file`, `from_triangles`, `from_function` or `ellipsoid`. Its arrays are
    read-only, and have a row for each of the n nodes, panel after panel.

    Attributes:
        nodes: The points, of shape (n, 3).
        normals: The unit normals, of shape (n, 3). They point out of a closed body.
        weights: The weights that integrate over area, of shape (n,).
        parts: The connected piece, or the member of a union, that each node is on, counted from 0.
        panels: The number of triangles or patches.
        order: On each panel, a density is a polynomial of a degree below this. A triangle has
            order (order + 1) / 2 nodes, and a patch has order**2.

    >>> import kernelgen as kg
    >>> sphere = kg.Surface.ellipsoid((1, 1, 1))
    >>> sphere
    <Surface of 96 patches of 64 nodes, with an area of 12.5664>
    >>> sphere.nodes.shape
    (6144, 3)
    """

    def __init__(self, *fields: Any) -> None:
        self._geometry = given = Geometry(*fields)
        self._epsilon, self._is_closed = given.epsilon, bool(given.shells.min() >= 0)
        self._set_panels(given.panels)
        self.parts = np.repeat(given.parts, self._panels.element.size)
        self.parts.flags.writeable = False

    @staticmethod
    def from_triangles(
        vertices: ArrayLike, triangles: ArrayLike, order: int = 2, *, closed: bool = True
    ) -> Surface:
        """The surface of these flat triangles, whose order its panels keep.

        Repeated vertices are merged, and the triangles may be wound either way. A shell inside
        another is a cavity, whose normals point into it. On an open piece, the normals follow the
        right-hand rule of most of its area.

        Args:
            vertices: Points, of shape (v, 3).
            triangles: Three rows of `vertices` for each triangle, of shape (t, 3).
            order: From 1 to 8. A triangle gets order (order + 1) / 2 nodes.
            closed: False admits surfaces with a rim, such as plates and screens.

        Raises:
            InputError: The mesh has a hole, a non-manifold edge, only one side, bodies that are
                seen to cross, or a triangle that is degenerate, repeated or not finite.

        >>> import kernelgen as kg
        >>> vertices = [(0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1)]
        >>> kg.Surface.from_triangles(vertices, [(0, 1, 2), (0, 1, 3), (0, 2, 3), (1, 2, 3)])
        <Surface of 4 triangles of 3 nodes, with an area of 2.36603>
        """
        order = as_count(order, "order", 1, limits.MAX_TRIANGLE_ORDER)
        return Surface(*mesh.mended(*mesh.as_mesh(vertices, triangles), order, closed))

    @staticmethod
    def from_file(path: str | os.PathLike[str], order: int = 2, *, closed: bool = True) -> Surface:
        """The surface in an STL, OBJ, PLY or Gmsh file, mended as in `from_triangles`.

        Args:
            path: A .stl, .obj, .ply or .msh file. Its polygons are split into triangles, and its
                points, lines and volume elements are left out. No units are converted.
            order: From 1 to 8. A triangle gets order (order + 1) / 2 nodes.
            closed: False admits surfaces with a rim, such as plates and screens.

        Raises:
            InputError: The file is missing or damaged, or `from_triangles` refuses its mesh.
        """
        order = as_count(order, "order", 1, limits.MAX_TRIANGLE_ORDER)
        vertices, triangles, rounding = read_mesh(path)
        try:
            return Surface(*mesh.mended(vertices, triangles, order, closed, rounding))
        except InputError as error:
            raise InputError(f"{os.fspath(path)}: {error}") from None

    @staticmethod
    def from_function(
        f: Callable[..., ArrayLike], panels: tuple[int, int] = (16, 8), order: int = 8
    ) -> Surface:
        """The surface f(u, v), of period 1 in both as a torus is, in curved patches.

        Args:
            f: Gives (x, y, z), for arrays of u and v or for one pair at a time. It may run in
                either direction.
            panels: The numbers of equal steps of u and of v.
            order: From 1 to 16. A patch gets order**2 nodes.

        Raises:
            InputError: `f` gives no finite points, or a count is beyond its limits. Or the surface
                does not close, stands still, is not smooth on a patch, or is seen to cross itself.

        >>> import numpy as np, kernelgen as kg
        >>> def torus(u, v):
        ...     radius = 2 + np.cos(2 * np.pi * v)
        ...     x, y = radius * np.cos(2 * np.pi * u), radius * np.sin(2 * np.pi * u)
        ...     return x, y, np.sin(2 * np.pi * v)
        >>> kg.Surface.from_function(torus)
        <Surface of 128 patches of 64 nodes, with an area of 78.9568>
        """
        order = as_count(order, "order", 1, limits.MAX_PATCH_ORDER)
        if not isinstance(panels, tuple | list | np.ndarray) or np.shape(panels) != (2,):
            raise InputError(f"panels must be two counts, for u and for v, not {panels!r}")
        along, around = (as_count(count, "panels", 1, limits.MAX_PATCHES) for count in panels)
        limits.check_count(along * around, limits.most_panels(Square(order)))
        return Surface(*Geometry.of_patches(*periodic_panels(f, (along, around), order)))

    @staticmethod
    def ellipsoid(
        semi_axes: ArrayLike, panels: int = 4, order: int = 8, *, center: ArrayLike = (0, 0, 0)
    ) -> Surface:
        """An ellipsoid in 6 * panels**2 curved patches, which are a cube's, projected onto it.

        Args:
            semi_axes: Its three radii, along x, y and z.
            panels: The number of patches along an edge of the cube.
            order: From 1 to 16. A patch gets order**2 nodes.
            center: Its centre.

        Raises:
            InputError: A semi-axis is not positive, or a count is beyond its limits.
        """
        order = as_count(order, "order", 1, limits.MAX_PATCH_ORDER)
        panels = as_count(panels, "panels", 1, limits.MAX_PATCHES)
        limits.check_count(6 * panels**2, limits.most_panels(Square(order)))
        radii, center = _as_triple(semi_axes, "semi_axes"), _as_triple(center, "center")
        if radii.min() <= 0:
            raise InputError(f"semi_axes must be positive, not {semi_axes!r}")
        for extent in radii:
            limits.check_extent(extent)
        shape = patches.ellipsoid(radii, center, panels, order)
        return Surface(*Geometry.of_patches(shape, EPSILON))

    @staticmethod
    def union(surfaces: Iterable[Surface]) -> Surface:
        """The panels of each surface in turn, with their normals. `parts` tells them apart.

        Args:
            surfaces: All of triangles or all of patches, and of one order. They must not touch.

        Raises:
            InputError: They differ in kind or in order, or closed ones are seen to cross.

        >>> import kernelgen as kg
        >>> outer, inner = kg.Surface.ellipsoid((2, 2, 2)), kg.Surface.ellipsoid((1, 1, 1))
        >>> kg.Surface.union([outer, inner.reversed()])
        <Surface of 192 patches of 64 nodes in 2 parts, with an area of 62.8319>
        """
        members = list(surfaces) if isinstance(surfaces, Iterable) else []
        if not members or not all(isinstance(member, Surface) for member in members):
            raise InputError("union takes a list of one or more surfaces")
        return Surface(*geometry.union([member._geometry for member in members]))

    def refined(
        self, levels: int | None = None, *, toward: str | None = None, size: float | None = None
    ) -> Surface:
        """The same shape in smaller panels. The pieces of each panel stay together, in its place.

        Args:
            levels: How often each panel is split into four. The default is 1, or 0 with `size`
                alone.
            toward: With "edges", each level splits only the triangles at a sharp edge or at the
                rim, and halves their thickness. An edge is sharp if the normal turns there by more
                than 30 degrees.
            size: Triangles are first cut until no side is longer than this.

        Raises:
            InputError: The result would be too large, or curved patches get `toward` or `size`.

        >>> import kernelgen as kg
        >>> kg.Surface.ellipsoid((1, 1, 1), panels=1).refined(2).panels
        96
        """
        if toward is not None and (not isinstance(toward, str) or toward != "edges"):
            raise InputError(f"toward must be 'edges' or None, not {toward!r}")
        if size is not None and not (isinstance(size, numbers.Real) and float(size) > 0):
            raise InputError(f"size must be a positive length, not {size!r}")
        if levels is None:
            levels = int(size is None or toward is not None)
        levels = as_count(levels, "levels", 0, limits.MAX_LEVELS)
        size = None if size is None else float(size)
        return Surface(*geometry.refined(self._geometry, levels, toward is not None, size))

    def reversed(self) -> Surface:
        """The same nodes and weights, with the normals turned around."""
        return Surface(*self._geometry._replace(signs=-self._geometry.signs))

    def triangulated(self, values: ArrayLike | None = None) -> tuple[np.ndarray, ...]:
        """Small flat triangles that follow the surface, for a picture.

        Args:
            values: Real or complex numbers at the nodes, of shape (n, ...).

        Returns:
            The (v, 3) vertices and the (t, 3) triangles, and with `values` also those, interpolated
            to the vertices. Each panel has its own vertices, since values can jump between panels.

        Raises:
            InputError: `values` has no row for each node.

        >>> import numpy as np, kernelgen as kg
        >>> sphere = kg.Surface.ellipsoid((1, 1, 1))
        >>> vertices, triangles, heights = sphere.triangulated(sphere.nodes[:, 2])
        >>> np.allclose(heights, vertices[:, 2])
        True
        """
        vertices, triangles, points = drawing.triangulation(self._panels)
        if values is None:
            return vertices, triangles
        return vertices, triangles, drawing.interpolated(self._panels, points, values, "values")

    def save(self, path: str | os.PathLike[str], /, **values: ArrayLike) -> None:
        """Write the triangles of `triangulated`, with values at their vertices, for ParaView.

        Args:
            path: A .vtu file. An old one is replaced only once the new one is complete.
            **values: Numbers at the nodes, of shape (n,) or (n, ...). A complex `u` is saved as
                `u_real` and `u_imag`.

        Raises:
            InputError: A value has no row for each node, or the file cannot be written.
        """
        vertices, triangles, points = drawing.triangulation(self._panels)
        fields = {k: drawing.interpolated(self._panels, points, v, k) for k, v in values.items()}
        write_mesh(path, vertices, triangles, fields)

    def __repr__(self) -> str:
        kind = ("triangle", "triangles") if self._geometry.is_flat else ("patch", "patches")
        size, parts = self._panels.element.size, self._geometry.parts.max() + 1
        return (
            f"<{'' if self._is_closed else 'open '}Surface of {self.panels} {kind[self.panels > 1]}"
            f" of {size} node{'s' * (size > 1)}{f' in {parts} parts' if parts > 1 else ''}, "
            f"with an area of {self.weights.sum():.6g}>"
        )

    def _constructor_call(self) -> tuple[tuple[object, ...], dict[str, object]]:
        return tuple(self._geometry), {}


def _as_triple(value: ArrayLike, name: str) -> np.ndarray:
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.empty(0)
    if array.shape != (3,) or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"{name} must be three finite numbers, not {value!r}")
    return array.astype(float)
