"""A curve in the plane, in panels of Gauss-Legendre nodes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from kernelgen.errors import InputError
from kernelgen.execution.checks import as_count
from kernelgen.interop.eager import eager_methods
from kernelgen.particles.boundaries.boundary import MAX_ORDER, Boundary
from kernelgen.particles.boundaries.curves import construction, discs
from kernelgen.particles.boundaries.curves.balance import balanced
from kernelgen.particles.boundaries.curves.chain import (
    MAX_PANELS,
    Chain,
    check_count,
    evaluate,
)
from kernelgen.particles.boundaries.curves.fits.equal_steps import Fit, from_shape
from kernelgen.particles.boundaries.curves.nesting import check_union


@eager_methods
class Curve(Boundary):
    """A curve in the plane, or several, in panels of Gauss-Legendre nodes.

    Build one with `from_function`, `polygon` or `union`. Its arrays are read-only, and have
    n = panels * order rows, in the order of t or of the vertices.

    Attributes:
        nodes: The points, of shape (n, 2).
        normals: The unit normals, of shape (n, 2). They point out of a closed curve, whichever way
            it runs, and to the right of an arc, until it is `reversed`.
        weights: The weights that integrate over arc length, of shape (n,).
        panels: The number of panels.
        order: The number of nodes on each panel.

    >>> import numpy as np
    >>> import kernelgen as kg
    >>> circle = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=10)
    >>> circle
    <Curve of 10 panels of 8 nodes, 6.28319 long>
    >>> circle.nodes.shape
    (80, 2)
    """

    _also_pickled = ("_epsilon", "_flaw")

    def __init__(self, shape: np.ndarray | dict[str, np.ndarray], order: int) -> None:
        # Legendre coefficients of x + iy on each panel, or a chain as plain arrays.
        self._chain = Chain(**shape) if isinstance(shape, dict) else from_shape(np.asarray(shape))
        self._is_closed = bool(self._chain.is_closed.all())
        self._set_panels(self._chain.panels(order))

    @staticmethod
    def from_function(
        f: Callable[..., ArrayLike],
        panels: int = 40,
        order: int = 8,
        *,
        tolerance: float | None = None,
        corners: ArrayLike = (),
        closed: bool = True,
    ) -> Curve:
        """The curve f(t) for t from 0 to 1.

        Args:
            f: Gives x + iy or (x, y), for an array of t or for one t at a time. A closed curve must
                go once around, in either direction.
            panels: The number of equal steps of t to start from, up to a million.
            order: The number of nodes on each panel, up to 64.
            tolerance: Panels are halved until their nodes interpolate the position, the tangent and
                the speed to this relative error, or to the noise in `f`. They are also halved
                beside shorter ones, and where a gap narrows. By default the steps stay equal.
            corners: The t of each corner. Panels are halved again and again toward these, as deeply
                as `tolerance` asks, or else as for 1e-8.
            closed: False for an arc, whose two ends are treated as corners.

        Raises:
            InputError: `f` gives no finite points, or an argument is beyond its limits. Or the
                curve does not close, jumps, stands still, encloses no area or crosses itself. With
                a `tolerance`, also if it has a corner that is not declared, touches itself, or
                needs over a million panels.

        >>> import numpy as np, kernelgen as kg
        >>> def drop(t):
        ...     return 2 * np.sin(np.pi * t), -np.sin(2 * np.pi * t)
        >>> curve = kg.Curve.from_function(drop, tolerance=1e-10, corners=[0])
        >>> print(f"{curve.weights.sum():.8f}")
        6.09722347
        """
        panels = as_count(panels, "panels", 1, MAX_PANELS)
        order = as_count(order, "order", 1, MAX_ORDER)
        fit = construction.from_function(f, panels, order, tolerance, corners, closed)
        return _from_fit(fit, order)

    @staticmethod
    def polygon(
        vertices: ArrayLike,
        order: int = 8,
        *,
        tolerance: float | None = None,
        panels: int = 16,
        closed: bool = True,
    ) -> Curve:
        """Straight sides from each vertex to the next, in panels that shrink toward the corners.

        Args:
            vertices: (x, y) of shape (m, 2), or x + iy of shape (m,), in either direction. A vertex
                may repeat the one before it, and the last may repeat the first.
            order: The number of nodes on each panel, up to 64.
            tolerance: Panels are halved toward each corner until the last one costs a potential
                about this relative error, away from the corner. By default it is 1e-8.
            panels: No panel is longer than the whole length over this number.
            closed: False to leave out the side from the last vertex to the first.

        Raises:
            InputError: The vertices are too few, not finite or of another shape, or an argument is
                beyond its limits. Or sides cross or touch, or need over a million panels.

        >>> import kernelgen as kg
        >>> triangle = kg.Curve.polygon([(0, 0), (4, 0), (0, 3)])
        >>> print(f"{triangle.weights.sum():.8f}")
        12.00000000
        """
        panels = as_count(panels, "panels", 1, MAX_PANELS)
        order = as_count(order, "order", 1, MAX_ORDER)
        return _from_fit(construction.from_vertices(vertices, panels, tolerance, closed), order)

    @staticmethod
    def union(curves: Iterable[Curve]) -> Curve:
        """Several curves as one boundary, at the highest of their orders.

        A polygon, or a curve that was made with a tolerance, gets more panels where another comes
        near. Use `parts` to tell which nodes lie on which curve.

        Args:
            curves: Closed curves, arcs or unions. Pass a hole as `hole.reversed()`.

        Raises:
            InputError: Two curves cross or touch, or their normals disagree on what is interior.

        >>> import numpy as np, kernelgen as kg
        >>> outer = kg.Curve.from_function(lambda t: 2 * np.exp(2j * np.pi * t), panels=20)
        >>> hole = kg.Curve.from_function(lambda t: np.exp(2j * np.pi * t), panels=10)
        >>> np.bincount(kg.Curve.union([outer, hole.reversed()]).parts)
        array([160,  80])
        """
        given = list(curves) if isinstance(curves, Iterable) else []
        if not given or not all(isinstance(curve, Curve) for curve in given):
            raise InputError("union takes a list of one or more curves, as in Curve.union([a, b])")
        check_count(sum(curve.panels for curve in given))
        chain = Chain.joined([curve._chain for curve in given])
        check_union(chain)
        flaw = next((curve._flaw for curve in given if curve._flaw), None)
        fit = Fit(balanced(chain), max(curve._epsilon for curve in given), flaw)
        return _from_fit(fit, max(curve.order for curve in given))

    def reversed(self) -> Curve:
        """The same nodes with their normals turned, so that interior and exterior change places."""
        chain = replace(self._chain, signs=-self._chain.signs)
        return _from_fit(Fit(chain, self._epsilon, self._flaw), self.order)

    def upsampled(self, factor: int) -> Curve:
        """The same panels with more nodes.

        Args:
            factor: The number by which `order` is multiplied.

        Raises:
            InputError: `factor` is no positive whole number, or gives a panel over 1024 nodes.
        """
        order = self.order * as_count(factor, "factor", 1, 1024 // self.order)
        return _from_fit(Fit(self._chain, self._epsilon, self._flaw), order)

    @cached_property
    def tangents(self) -> np.ndarray:
        """(n, 2) unit tangents: the normals turned anticlockwise, with the interior to the left."""
        return _read_only(self.normals[:, ::-1] * [-1, 1])

    @cached_property
    def curvature(self) -> np.ndarray:
        """(n,) signed curvature. It is positive where the curve bends away from its normal."""
        abscissae = self._panels.element.nodes.points[:, 0]
        slopes, bends = (evaluate(self._chain.series, abscissae, m) for m in (1, 2))
        return _read_only(
            (self._chain.signs[:, None] * (bends / slopes).imag / abs(slopes)).ravel()
        )

    @cached_property
    def parts(self) -> np.ndarray:
        """(n,) integers: the loop or arc that each node is on, counted from 0 through a union."""
        return _read_only(np.repeat(self._chain.parts, self.order))

    def centers(self, side: str) -> np.ndarray:
        """An expansion centre for each node, along its normal, of shape (n, 2).

        Args:
            side: "interior" or "exterior".

        Raises:
            InputError: `side` is neither, or no expansions fit because the curve has a corner or an
                end, or touches itself.
        """
        if side not in ("interior", "exterior"):
            raise InputError(f"side must be 'interior' or 'exterior', not {side!r}")
        away = self.normals if side == "exterior" else -self.normals
        return np.asarray(self.nodes + np.repeat(self._radii(), self.order)[:, None] * away)

    def __repr__(self) -> str:
        return (
            f"<Curve of {self.panels} panels of {self.order} nodes, {self.weights.sum():.6g} long>"
        )

    def _constructor_call(self) -> tuple[tuple[object, ...], dict[str, object]]:
        return (self._chain.arrays(), self.order), {}

    def _lengths(self) -> np.ndarray:
        return np.asarray(self.weights.reshape(self.panels, -1).sum(axis=1))

    def _longest_nearby(self) -> np.ndarray:
        """For each panel, the greatest length of itself and its neighbours along the curve."""
        lengths, longest = self._lengths(), self._lengths()
        for own, other in (self._chain.seams, self._chain.seams[::-1]):
            longest[own] = np.maximum(longest[own], lengths[other])
        return longest

    def _radii(self) -> np.ndarray:
        """For each panel, the radius of a disc that can touch it on either side and cut nothing."""
        if self._chain.is_sharp.any():
            raise InputError(
                f"no expansions fit at a curve's {'corners' if self._is_closed else 'open ends'}; "
                "give LayerPotential tolerance= in the place of order="
            )
        radii, cuts = discs.clear_radii(self._chain, self._lengths())
        if cuts.any():
            raise self._refusal(
                f"the curve crosses or touches itself, or has a corner, in panel {cuts.argmax()}"
            )
        return radii

    def _refusal(self, otherwise: str) -> InputError:
        """The error for a curve on which no expansions fit, which a flaw explains best."""
        return InputError(self._flaw or otherwise)

    def _project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return discs.project(self._chain, points)


def _from_fit(fit: Fit, order: int) -> Curve:
    curve = Curve(fit.chain.arrays(), order)
    curve._epsilon, curve._flaw = fit.epsilon, fit.flaw
    return curve


def _read_only(array: np.ndarray) -> np.ndarray:
    array.flags.writeable = False
    return array
