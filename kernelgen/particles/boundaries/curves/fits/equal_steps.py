"""A parametrization as polynomials, on equal steps of t."""

from __future__ import annotations

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import EPSILON, epsilon_of
from kernelgen.particles.boundaries.curves.chain import Chain, evaluate, from_legendre
from kernelgen.particles.boundaries.curves.contact import check_simple, find_contact
from kernelgen.particles.boundaries.curves.fits import corners, sampling
from kernelgen.particles.boundaries.curves.fits.sampling import Parametrization
from kernelgen.particles.boundaries.elements import Interval

NO_AREA = "the curve must enclose an area, and must not stand still"


class Fit(NamedTuple):
    chain: Chain
    #: The relative rounding in the values of f.
    epsilon: float
    #: Why no layer potential can be right on it, if that is so.
    flaw: str | None = None


def fit_equal_steps(
    f: Parametrization, panels: int, order: int, breaks: np.ndarray, closed: bool
) -> Fit:
    """`breaks` has the t of each corner, and 0 for an arc."""
    steps, is_break = sampling.equal_steps(panels, breaks)
    # The shape gets more points than a density, since its derivative loses digits.
    t = sampling.gauss_points(steps, max(order + 4, 16))
    points = sampling.sample(f, t)
    shape, epsilon = sampling.legendre_series(points), epsilon_of(points.dtype)
    rounding = epsilon * float(abs(points).max())
    if epsilon > EPSILON:
        shape = sampling.without_noise(shape, 4 * rounding)
    chain = Chain.of(from_legendre(shape), is_break, closed, adaptive=False)
    _check_joins(chain, steps, rounding)
    corner = corners.find_corner(f, t.ravel(), points.astype(complex).ravel(), rounding, breaks)
    if closed and not len(breaks):
        check_area(chain)
        _check_one_loop(chain)
    chain = without_gaps(chain, EPSILON * (chain.size + np.max(chain.lengths / np.diff(steps).T)))
    if corner:
        # The polynomials wiggle there, and may cross where the curve does not.
        return Fit(chain, epsilon, corners.undeclared(corner, list(breaks[not closed :])))
    if len(breaks):
        check_simple(chain)
    elif contact := find_contact(chain):
        flaw = f"{contact}; it must keep clear of itself, and have enough panels to follow f"
        if contact.crosses:
            raise InputError(flaw)
        # Its nodes, normals and weights are right all the same.
        return Fit(chain, epsilon, flaw)
    return Fit(chain, epsilon)


def from_shape(shape: np.ndarray) -> Chain:
    """From Legendre coefficients. A wide gap between two panels starts another part."""
    if shape.ndim != 2 or not len(shape) or shape.dtype.kind not in "iufc":
        raise InputError(
            "shape must hold Legendre coefficients of x + iy, as (panels, terms); to make a curve, "
            "call Curve.from_function or Curve.polygon"
        )
    if shape.shape[1] < 2 or not np.isfinite(shape).all() or not shape[:, 1:].any(axis=1).all():
        raise InputError(NO_AREA)
    whole = Chain.of(from_legendre(shape), np.zeros(len(shape), bool), True, adaptive=False)
    parts = []
    for series in np.split(whole.series, np.flatnonzero(_jumps(whole)) + 1):
        part = Chain.of(series, np.zeros(len(series), bool), True, adaptive=False)
        if _closing_gap(part) > 1e-4 * part.lengths.sum() + 0.1 * part.lengths[[0, -1]].mean():
            part = Chain.of(series, np.arange(len(series)) == 0, False, adaptive=False)
        parts.append(without_gaps(part, EPSILON * whole.size))
    check_area(whole)
    return replace(Chain.joined(parts), signs=np.full(len(shape), np.sign(whole.areas[0])))


def without_gaps(chain: Chain, noise: float) -> Chain:
    """One part, with its seams closed and with no terms that are noise on all its panels."""
    gap = chain.ends[0, 0] - chain.ends[-1, 1]
    if chain.is_closed[0] and abs(gap) > 0.01 * chain.lengths[[0, -1]].min():
        # It would bend the two panels there, so all take a share.
        series, count = chain.series.copy(), len(chain)
        series[:, 0] += gap * ((np.arange(count) + 0.5) / count - 0.5)
        series[:, 1] += gap / (2 * count)
        chain = Chain.of(series, chain.is_sharp[:, 0], True, adaptive=False)
    return chain.truncated(noise).welded(sampling.tails(chain.series))


def outward(chain: Chain) -> Chain:
    """One part, with normals that point out of it if it is closed."""
    if not chain.is_closed[0]:
        return chain
    check_area(chain)
    return replace(chain, signs=np.full(len(chain), np.sign(chain.areas[0])))


def check_area(chain: Chain) -> None:
    if not abs(chain.areas[0]) > 1e-12 * chain.lengths.sum() ** 2:
        raise InputError(NO_AREA + _crossing(chain))


def check_moves(chain: Chain, steps: np.ndarray) -> None:
    if not chain.lengths.all():
        what = NO_AREA if chain.is_closed[0] else "the curve must not stand still"
        raise InputError(f"{what}, as it does near t = {steps[chain.lengths.argmin()].mean():.3g}")


def _check_joins(chain: Chain, steps: np.ndarray, rounding: float) -> None:
    gap = _closing_gap(chain)
    if chain.is_closed[0] and gap > 7.5e-5 * chain.lengths.sum() + 16 * rounding:
        raise corners.not_closed(gap)
    check_moves(chain, steps)
    if (jumps := _jumps(chain)).any():
        raise corners.jump(steps[jumps.argmax(), 1])


def _closing_gap(chain: Chain) -> float:
    return float(abs(chain.ends[0, 0] - chain.ends[-1, 1]))


def _jumps(chain: Chain) -> np.ndarray:
    gaps = abs(chain.ends[1:, 0] - chain.ends[:-1, 1])
    return np.asarray(gaps > 0.075 * (chain.lengths[1:] + chain.lengths[:-1]))


def _check_one_loop(chain: Chain) -> None:
    """The sides of a polygon that does not cross itself turn exactly once."""
    # On the smoothed shape, since rounding can shuffle samples that are close together.
    points = evaluate(chain.series, Interval(chain.terms).nodes.points[:, 0]).ravel()
    sides = np.roll(points, -1) - points
    sides = sides[sides != 0]
    turns = abs(round(np.angle(np.roll(sides, -1) / sides).sum() / (2 * np.pi)))
    if turns != 1:
        raise InputError(
            f"the curve's tangent turns {turns} times; f(t) must go once around for t from 0 to 1, "
            f"and not cross itself{_crossing(chain)}"
        )


def _crossing(chain: Chain) -> str:
    contact = find_contact(chain)
    return f". It crosses itself {contact.place}" if contact and contact.crosses else ""
