"""A parametrization as polynomials, on steps of t that are halved until they follow it.

Later refinement halves these polynomials and samples f no more. So a tiny panel is accurate
relative to its own size, and not merely to the rounding of its coordinates.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import EPSILON, epsilon_of
from kernelgen.particles.boundaries.curves.chain import (
    MAX_PANELS,
    SHORTEST,
    Chain,
    check_count,
    ends_of,
    evaluate,
    from_legendre,
)
from kernelgen.particles.boundaries.curves.fits import corners, sampling
from kernelgen.particles.boundaries.curves.fits.equal_steps import Fit, check_moves
from kernelgen.particles.boundaries.curves.fits.sampling import Parametrization

#: In a narrower step, the rounding of t would shuffle the samples.
_NARROWEST = 2.0**-43
_SINGLE_EPSILON = float(np.finfo(np.float32).eps)


def fit_adaptively(
    f: Parametrization, panels: int, order: int, breaks: np.ndarray, closed: bool, tolerance: float
) -> Fit:
    """`breaks` has the t of each corner, and 0 for an arc."""
    terms = min(max(order + 4, 16), 32)
    epsilon, size = _measure_noise(f, tolerance)
    steps, is_break = sampling.equal_steps(panels, breaks)
    series = _fitted(f, steps, terms)
    while True:
        chain = Chain.of(series, is_break, closed, adaptive=True)
        check_moves(chain, steps)
        widths = np.diff(steps)[:, 0]
        # The rounding of t moves a point by its speed.
        noise = epsilon * size + EPSILON * chain.lengths / widths
        errors = sampling.tails(series)
        # A derivative magnifies the last term by its degree squared.
        is_rough = errors > np.maximum(2 * noise, tolerance * chain.lengths / (20 * terms**2))
        is_wrong = is_rough | _has_bad_seam(chain, ~is_rough, noise, tolerance)
        chosen = is_wrong & chain.can_halve & (widths > _NARROWEST)
        if not chosen.any():
            break
        check_count(len(chain) + chosen.sum())
        rows = np.repeat(np.arange(len(chain)), 1 + chosen)
        left = np.flatnonzero(rows[1:] == rows[:-1])
        steps, series, is_break = steps[rows], series[rows], is_break[rows]
        steps[left, 1] = steps[left + 1, 0] = steps[left].mean(axis=1)
        series[chosen[rows]], is_break[left + 1] = _fitted(f, steps[chosen[rows]], terms), False

    _check_smooth(f, chain, steps, is_wrong, breaks, epsilon * size)
    series = sampling.without_noise(series, noise[:, None] / 2)
    # What is still rough lies at a corner, and is too short to be more than a line.
    series[is_rough, 2:] = 0
    chain = replace(chain, series=series, ends=ends_of(series))
    return Fit(chain.welded(np.where(is_rough, chain.lengths, errors)), epsilon)


def _fitted(f: Parametrization, steps: np.ndarray, terms: int) -> np.ndarray:
    points = sampling.sample(f, sampling.gauss_points(steps, terms))
    return from_legendre(sampling.legendre_series(points))


def _measure_noise(f: Parametrization, tolerance: float) -> tuple[float, float]:
    """The relative noise in f, and the size that it is relative to.

    The type of the values does not tell it, since f may work in float32 and return float64. On a
    step as narrow as any curve can afford, what a polynomial misses is noise.
    """
    width = 2 / MAX_PANELS
    starts = (np.arange(1, 65) * (np.sqrt(5) - 1) / 2 % 1) * (1 - width)
    points = sampling.sample(f, sampling.gauss_points(starts[:, None] + [0, width], 16))
    series = from_legendre(sampling.legendre_series(points))
    size, extent = float(abs(points).max()), float(abs(points - points.mean()).max())
    # A quantile, since a step may hold a corner.
    noise = 3 * float(np.quantile(sampling.tails(series), 0.9))
    speed = min(2 * float(np.quantile(abs(series[:, 1]), 0.9)) / width, 1e3 * extent)
    if noise > max(4 * _SINGLE_EPSILON * (size + speed), tolerance * extent):
        raise InputError(
            f"f is noisy or rough by about {noise:.1g}, so the curve needs more than "
            f"{MAX_PANELS:,} panels; smooth it, or pass a larger tolerance"
        )
    return max(epsilon_of(points.dtype), noise / size if size else 0), size


def _has_bad_seam(
    chain: Chain, is_fitted: np.ndarray, noise: np.ndarray, tolerance: float
) -> np.ndarray:
    """Two good fits that do not join have a jump or a corner between their samples."""
    (before, after), lengths = chain.seams, chain.lengths
    slopes = evaluate(chain.series, np.array([-1.0, 1.0]), 1)
    gaps = abs(chain.ends[before, 1] - chain.ends[after, 0])
    shorter = np.minimum(lengths[before], lengths[after])
    is_open = gaps > tolerance * shorter + 16 * (noise[before] + noise[after])
    turns = abs(np.angle(slopes[before, 1] * slopes[after, 0].conj()))
    blur = 4 * chain.terms**2 * noise[:, None] / np.maximum(abs(slopes), noise[:, None])
    is_bent = (turns > tolerance + blur[before, 1] + blur[after, 0]) & ~chain.is_sharp[before, 1]
    is_bad = (is_open | is_bent) & is_fitted[before] & is_fitted[after]
    return np.isin(np.arange(len(chain)), [before[is_bad], after[is_bad]])


def _check_smooth(
    f: Parametrization,
    chain: Chain,
    steps: np.ndarray,
    is_wrong: np.ndarray,
    breaks: np.ndarray,
    rounding: float,
) -> None:
    """Refuse jumps, and the corners that are not declared."""
    runs = np.flatnonzero(np.diff(is_wrong, prepend=False, append=False)).reshape(-1, 2)
    walls, found = np.concatenate([breaks, breaks + 1]), []
    for low, high in np.column_stack([steps[runs[:, 0], 0], steps[runs[:, 1] - 1, 1]])[:100]:
        t, width = corners.roundest(low, high), high - low
        is_declared = abs(walls - low).min(initial=np.inf) < 16 * width
        if is_declared and not chain.is_closed[0] and min(low, 1 - high) < 16 * width:
            continue
        around = (low + high) / 2 + width * np.array([-64, -1, 1, 64])
        points = sampling.sample(f, around % 1).astype(complex)
        before, across, after = np.diff(points)
        if abs(across) > abs(before) + abs(after):
            raise corners.not_closed(abs(across)) if t == 0 else corners.jump(t)
        if not is_declared:
            turn = abs(np.angle(after * before.conj()))
            found.append(corners.Corner.at(t, turn, points[1:3].mean(), chain.size))
    if not found:
        # The noise of f can hide a corner from the fits, and a cusp can be a polynomial.
        samples = sampling.gauss_points(steps, 4).ravel()
        points = sampling.sample(f, samples).astype(complex)
        found = list(filter(None, [corners.find_corner(f, samples, points, rounding, breaks)]))
    if found:
        places = [*breaks[not chain.is_closed[0] :], *(corner.t for corner in found)]
        hint = ". If it is only a tight bend, compute f in float64"
        is_coarse = rounding > SHORTEST * chain.size
        raise InputError(corners.undeclared(found[0], places) + hint * is_coarse)
