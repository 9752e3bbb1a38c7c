"""From a user's arguments to refined panels: fit, check, resolve, grade and balance."""

import numbers

import numpy as np
from numpy.typing import ArrayLike

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import EPSILON
from kernelgen.particles.boundaries.curves.balance import balanced
from kernelgen.particles.boundaries.curves.chain import Chain
from kernelgen.particles.boundaries.curves.contact import check_simple
from kernelgen.particles.boundaries.curves.fits.adaptive import fit_adaptively
from kernelgen.particles.boundaries.curves.fits.equal_steps import Fit, fit_equal_steps, outward
from kernelgen.particles.boundaries.curves.fits.polygon import fit_polygon, shortened
from kernelgen.particles.boundaries.curves.fits.sampling import Parametrization
from kernelgen.particles.boundaries.curves.refinement import graded, resolved

#: How deeply corners are graded when no tolerance is given.
DEFAULT_TOLERANCE = 1e-8
#: A declared corner that does not turn may be where the boundary condition changes.
_LEAST_TURN = np.pi / 2


def from_function(
    f: Parametrization,
    panels: int,
    order: int,
    tolerance: float | None,
    corners: ArrayLike,
    closed: bool,
) -> Fit:
    closed = _read_closed(closed)
    breaks = _read_corners(corners, closed)
    if tolerance is None:
        fit = fit_equal_steps(f, panels, order, breaks, closed)
        return fit._replace(chain=graded(outward(fit.chain), DEFAULT_TOLERANCE, _LEAST_TURN))
    tolerance = _read_tolerance(tolerance)
    fit = fit_adaptively(f, panels, order, breaks, closed, tolerance)
    tolerance = max(tolerance, fit.epsilon)
    chain = resolved(fit.chain, order, tolerance)
    check_simple(chain)
    chain = balanced(graded(outward(chain), tolerance, _LEAST_TURN))
    return fit._replace(chain=_compact(chain, tolerance))


def from_vertices(vertices: ArrayLike, panels: int, tolerance: float | None, closed: bool) -> Fit:
    tolerance = DEFAULT_TOLERANCE if tolerance is None else _read_tolerance(tolerance)
    fit = fit_polygon(vertices, _read_closed(closed))
    # In halves, so that two sides that fold onto each other are not merely neighbours.
    check_simple(fit.chain.halved(np.ones(len(fit.chain), bool), is_limited=False))
    return fit._replace(chain=balanced(graded(shortened(outward(fit.chain), panels), tolerance)))


def _compact(chain: Chain, tolerance: float) -> Chain:
    """Without the terms that change no tangent by a thousandth of the tolerance."""
    degrees = np.maximum(np.arange(chain.terms), 1)
    negligible = np.maximum(1e-3 * tolerance / degrees**2, EPSILON)
    return chain.truncated(abs(chain.series[:, 1:2]) * negligible)


def _read_closed(closed: object) -> bool:
    if not isinstance(closed, bool | np.bool_):
        raise InputError(f"closed must be True or False, not {closed!r}")
    return bool(closed)


def _read_tolerance(tolerance: object) -> float:
    if not isinstance(tolerance, numbers.Real) or not 0 < float(tolerance) < 1:
        raise InputError(f"tolerance must be between 0 and 1, such as 1e-10, not {tolerance!r}")
    return float(tolerance)


def _read_corners(corners: ArrayLike, closed: bool) -> np.ndarray:
    """The sorted t in [0, 1) at which a smooth piece starts."""
    try:
        t = np.asarray(corners)
    except ValueError:
        t = np.asarray(None)
    if t.ndim > 1 or t.dtype.kind not in "iuf" or not ((t >= 0) & (t <= 1)).all():
        raise InputError(
            f"corners must list values of t from 0 to 1, such as [0, 0.5], not {corners!r}"
        )
    t = np.append(t.astype(float), [] if closed else [0])
    t = np.unique(np.where(np.minimum(t, 1 - t) < 1e-12, 0, t))
    return np.asarray(t[np.diff(t, prepend=-1) > 1e-12])
