"""A closed curve in the plane, in panels of Gauss-Legendre nodes."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.polynomial import chebyshev, legendre
from numpy.typing import ArrayLike

from kernelgen.errors import InputError
from kernelgen.execution.checks import as_count
from kernelgen.interop.eager import eager_methods
from kernelgen.particles.boundaries.boundary import Boundary
from kernelgen.particles.boundaries.elements import Interval
from kernelgen.particles.boundaries.panels import Panels

MAX_PANELS = 10**6
MAX_ORDER = 64
#: The smallest turn that counts as a corner, in radians.
_LEAST_CORNER = 0.05


@eager_methods
class Curve(Boundary):
    """A smooth closed curve in the plane, in panels of Gauss-Legendre nodes.

    Build one with `from_function`. Its arrays are read-only, and have n = panels * order rows, in
    the order of t.

    Attributes:
        nodes: The points, of shape (n, 2).
        normals: The outward unit normals, of shape (n, 2), whichever way the curve runs.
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

    #: The place of a corner in words, if one was found.
    _corner: str | None = None
    _also_pickled = ("_epsilon", "_corner")

    def __init__(self, shape: np.ndarray, order: int) -> None:
        # Legendre coefficients of x + iy on each panel, for an abscissa in [-1, 1].
        self._shape, terms = shape, shape.shape[1]
        abscissae, weights = legendre.leggauss(terms)
        points, tangents = (legendre.legval(abscissae, legendre.legder(shape.T, m)) for m in (0, 1))
        area = np.sum(weights * ((points - points.mean()).conj() * tangents).imag) / 2
        if not (abs(area) > 1e-12 * np.sum(weights * abs(tangents)) ** 2 and tangents.all()):
            raise InputError("the curve must enclose an area, and must not stand still")
        #: Turns a tangent into the outward normal, whichever way the curve runs.
        self._outward = -1j * np.sign(area)
        series = np.zeros((len(shape), -(-terms // 4) * 4), complex)
        for k in range(terms):
            series[:, : k + 1] += shape[:, k, None] * (
                legendre.Legendre.basis(k).convert(kind=chebyshev.Chebyshev).coef
            )
        starts, ends = chebyshev.chebval([-1, 1], series.T).T
        seams = (starts + np.roll(ends, 1)) / 2
        before, after = seams - starts, np.roll(seams, -1) - ends
        series[:, 0] += (after + before) / 2
        series[:, 1] += (after - before) / 2
        corners = np.column_stack([seams, np.roll(seams, -1)])
        signs = np.full(len(shape), np.sign(area))
        self._set_panels(Panels(Interval(order), as_pairs(series), as_pairs(corners), signs))

    @staticmethod
    def from_function(f: Callable[..., ArrayLike], panels: int = 40, order: int = 8) -> Curve:
        """The curve f(t) for 0 <= t < 1, in panels of equal steps of t.

        Args:
            f: Gives x + iy or (x, y), for an array of t or for one t at a time. It must go once
                around, in either direction.
            panels: The number of panels, up to a million.
            order: The number of nodes on each panel, up to 64.

        Raises:
            InputError: `f` gives no finite points, or a count is beyond its limits. Or the curve
                does not close, jumps, stands still, encloses no area or turns other than once.
        """
        panels, order = (
            as_count(panels, "panels", 1, MAX_PANELS),
            as_count(order, "order", 1, MAX_ORDER),
        )
        # The shape gets more points than a density, since its derivative loses digits.
        abscissae, _ = legendre.leggauss(max(order + 4, 16))
        t = (np.arange(panels)[:, None] + (abscissae + 1) / 2) / panels
        samples = _sample(f, t.ravel())
        points, epsilon = samples.astype(complex).reshape(t.shape), epsilon_of(samples.dtype)
        shape = np.linalg.solve(legendre.legvander(abscissae, len(abscissae) - 1), points.T).T
        rounding = epsilon * abs(points).max()
        if epsilon > Curve._epsilon:
            shape = _without_noise(shape, rounding)
        gap = abs(legendre.legval(-1, shape[0]) - legendre.legval(1, shape[-1]))
        if gap > 1e-4 * abs(shape[:, 1]).sum() + 16 * rounding:
            raise InputError(
                f"the curve does not close: its ends are {gap:.3g} apart. f(t) must go once around "
                "for t from 0 to 1, so use 2*pi*t for an angle"
            )
        curve = Curve(shape, order)
        # On the smoothed shape, since rounding can shuffle samples that are close together.
        _check_one_loop(shape, legendre.legval(abscissae, shape.T).ravel())
        curve._epsilon, curve._corner = (
            epsilon,
            _find_corner(f, t.ravel(), points.ravel(), rounding),
        )
        return curve

    def __repr__(self) -> str:
        return (
            f"<Curve of {self.panels} panels of {self.order} nodes, {self.weights.sum():.6g} long>"
        )

    def _constructor_call(self) -> tuple[tuple[object, ...], dict[str, object]]:
        return (self._shape, self.order), {}

    def upsampled(self, factor: int) -> Curve:
        """The same panels with more nodes.

        Args:
            factor: The number by which `order` is multiplied.

        Raises:
            InputError: `factor` is no positive whole number, or gives a panel over 1024 nodes.
        """
        fine = Curve(self._shape, self.order * as_count(factor, "factor", 1, 1024 // self.order))
        fine._epsilon, fine._corner = self._epsilon, self._corner
        return fine

    def centers(self, side: str) -> np.ndarray:
        """An expansion centre for each node, along its normal, of shape (n, 2).

        Args:
            side: "interior" or "exterior".

        Raises:
            InputError: `side` is neither, or no expansions fit because the curve has a corner or
                touches itself.
        """
        if side not in ("interior", "exterior"):
            raise InputError(f"side must be 'interior' or 'exterior', not {side!r}")
        away = self.normals if side == "exterior" else -self.normals
        return np.asarray(self.nodes + np.repeat(self._radii(), self.order)[:, None] * away)

    def _lengths(self) -> np.ndarray:
        return np.asarray(self.weights.reshape(self.panels, -1).sum(axis=1))

    def _radii(self) -> np.ndarray:
        """For each panel, the radius of a disc that can touch it on either side and cut nothing."""
        from scipy.spatial import KDTree

        dense = Curve(self._shape, 32)
        tree, radii = KDTree(dense.nodes), self._lengths() / 4
        for _ in range(20):
            reach = np.repeat(radii, dense.order)
            clear = np.minimum(
                *(
                    tree.query(dense.nodes + sign * reach[:, None] * dense.normals)[0]
                    for sign in (1, -1)
                )
            )
            cuts = (clear < 0.999 * reach).reshape(self.panels, -1).any(axis=1)
            if not cuts.any():
                return radii
            radii[cuts] *= 0.7
        raise self._refusal(
            f"the curve crosses or touches itself, or has a corner, in panel {cuts.argmax()}"
        )

    def _refusal(self, otherwise: str) -> InputError:
        """The error for a curve on which no expansions fit, which a corner explains best."""
        if self._corner is None:
            return InputError(otherwise)
        return InputError(
            f"the curve has a corner {self._corner}, which no number of panels resolves; "
            "expansions need a smooth curve, so round its corners"
        )

    def _project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each x + iy: the panel of the curve's nearest point, that point, and its normal."""
        from scipy.spatial import KDTree

        dense = Curve(self._shape, 32)
        panel, node = np.divmod(KDTree(dense.nodes).query(as_pairs(points))[1], dense.order)
        shapes = [legendre.legder(self._shape.T, m)[:, panel] for m in range(3)]
        s = legendre.leggauss(dense.order)[0][node]
        for _ in range(6):
            foot, tangent, bend = (legendre.legval(s, shape, tensor=False) for shape in shapes)
            gap, speed = (foot - points).conj(), abs(tangent) ** 2
            # Newton's method, damped for points so far off that the distance is not convex.
            s = np.clip(
                s - (gap * tangent).real / np.maximum(speed + (gap * bend).real, speed / 2),
                -1.01,
                1.01,
            )
        return panel, foot, self._outward * tangent / abs(tangent)


def as_pairs(points: np.ndarray) -> np.ndarray:
    return np.stack([points.real, points.imag], axis=-1)


def epsilon_of(dtype: np.dtype) -> float:
    """The relative rounding in numbers of this type, once they are float64."""
    return max(float(np.finfo(dtype).eps) if dtype.kind in "fc" else 0, Curve._epsilon)


def _without_noise(shape: np.ndarray, rounding: float) -> np.ndarray:
    """Drop each panel's last coefficients where they are only rounding, which normals magnify."""
    tails = np.maximum.accumulate(abs(shape[:, ::-1]), axis=1)[:, ::-1]
    return np.where((tails > 4 * rounding) | (np.arange(shape.shape[1]) < 3), shape, 0)


def _turns(sides: np.ndarray) -> np.ndarray:
    """The angle from the side before each to the side after it, which a corner cannot split."""
    return np.asarray(abs(np.angle(np.roll(sides, -1) * np.roll(sides, 1).conj())))


def _find_corner(
    f: Callable[..., ArrayLike], t: np.ndarray, points: np.ndarray, rounding: float
) -> str | None:
    """Zoom in on the sharpest turn. It is a corner if it does not straighten out."""
    side = int(_turns(np.roll(points, -1) - points).argmax())
    middle, reach, extent = t[side], 3 * np.diff(t).max(), abs(points).max()
    for _ in range(12):
        t = middle + np.linspace(-reach, reach, 33)
        points = _sample(f, t % 1).astype(complex)
        turns = _turns(np.diff(points))[1:-1]
        side = int(turns.argmax()) + 1
        if turns.max() < _LEAST_CORNER:
            return None
        middle, reach = (t[side] + t[side + 1]) / 2, reach / 8
        if abs(points[side + 1] - points[side]) < 4000 * rounding or reach < 1e-9:
            break
    x, y = np.round(as_pairs(points)[side] / extent, 4) * extent + 0.0
    angle, place = np.degrees(turns.max()), round(middle, 4) % 1
    return f"of {angle:.0f} degrees at t = {place:.4g}, near ({x:.3g}, {y:.3g})"


def _check_one_loop(shape: np.ndarray, points: np.ndarray) -> None:
    starts, ends = legendre.legval([-1, 1], shape.T).T
    jumps = abs(starts[1:] - ends[:-1]) > 0.1 * (abs(shape[1:, 1]) + abs(shape[:-1, 1]))
    if jumps.any():
        raise InputError(
            f"the curve jumps near t = {(jumps.argmax() + 1) / len(shape):.3g}; f must be smooth, "
            "and the panels short enough to follow it"
        )
    # The sides of a polygon that does not cross itself turn exactly once.
    sides = np.roll(points, -1) - points
    sides = sides[sides != 0]
    turns = abs(round(np.angle(np.roll(sides, -1) / sides).sum() / (2 * np.pi)))
    if turns != 1:
        raise InputError(
            f"the curve's tangent turns {turns} times; f(t) must go once around for t from 0 to 1, "
            "and not cross itself"
        )


def _sample(f: Callable[..., ArrayLike], t: np.ndarray) -> np.ndarray:
    if not callable(f):
        raise InputError(f"f must be a function of t, not {type(f).__name__}")
    try:
        values = np.asarray(f(t))
    except (TypeError, ValueError, AttributeError):
        # A function written for one number at a time, with math.cos or an `if`.
        values = np.array([f(float(each)) for each in t])
    if values.shape in ((2, len(t)), (len(t), 2)) and values.dtype.kind in "iuf":
        x, y = values if len(values) == 2 else values.T
        values = x + 1j * y
    if values.shape != t.shape or values.dtype.kind != "c" or not np.isfinite(values).all():
        raise InputError(
            f"f must give finite x + iy or (x, y), and for {len(t)} values of t gave "
            f"{values.dtype.name} of shape {values.shape}"
        )
    return np.asarray(values)
