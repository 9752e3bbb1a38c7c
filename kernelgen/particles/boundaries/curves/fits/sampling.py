"""Call a user's parametrization, and fit polynomials to it."""

from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre
from numpy.typing import ArrayLike

from kernelgen.errors import InputError
from kernelgen.particles.boundaries.elements import Interval

Parametrization = Callable[..., ArrayLike]


def sample(f: Parametrization, t: np.ndarray) -> np.ndarray:
    """x + iy at each t, in the precision that f gives."""
    if not callable(f):
        raise InputError(f"f must be a function of t, not {type(f).__name__}")
    shape, t = t.shape, t.ravel()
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
    return np.asarray(values).reshape(shape)


def equal_steps(panels: int, breaks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each panel's range of t, about 1 / panels wide, and whether it starts at a break."""
    edges = np.union1d(breaks, [0, 1])
    counts = np.maximum(np.ceil(np.diff(edges) * panels - 1e-6), 1).astype(int)
    t = np.interp(np.arange(counts.sum() + 1), np.append(0, np.cumsum(counts)), edges)
    return np.column_stack([t[:-1], t[1:]]), np.isin(t[:-1], breaks)


def gauss_points(steps: np.ndarray, count: int) -> np.ndarray:
    """(panels, count) values of t. None is at a panel's end, where f may be on either branch."""
    fractions = (Interval(count).nodes.points[:, 0] + 1) / 2
    return np.asarray(steps[:, :1] + fractions * np.diff(steps))


def legendre_series(points: np.ndarray) -> np.ndarray:
    """Of the polynomial through each row of values at Gauss points."""
    count, points = points.shape[1], points.astype(complex)
    vandermonde = legendre.legvander(Interval(count).nodes.points[:, 0], count - 1)
    # About a point of the panel, so that the fit adds no rounding of the coordinates' size.
    origins = points[:, count // 2]
    shape = (points - origins[:, None]) @ np.linalg.inv(vandermonde).T
    shape[:, 0] += origins
    return np.asarray(shape)


def tails(series: np.ndarray) -> np.ndarray:
    """The largest of each row's last terms, which estimates the error of the fit."""
    return np.asarray(abs(series[:, max(series.shape[1] - 3, 2) :]).max(axis=1, initial=0))


def without_noise(series: np.ndarray, noise: np.ndarray | float) -> np.ndarray:
    """Drop each panel's last coefficients where they are only rounding, which normals magnify."""
    rest = np.maximum.accumulate(abs(series[:, ::-1]), axis=1)[:, ::-1]
    return np.where((rest > noise) | (np.arange(series.shape[1]) < 3), series, 0)
