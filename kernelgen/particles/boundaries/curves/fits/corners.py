"""Find the corners and jumps that a parametrization has and its caller did not declare."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.particles.boundaries.curves.chain import SHORTEST
from kernelgen.particles.boundaries.curves.fits.sampling import Parametrization, sample

#: The smallest turn that a search by zooming counts as a corner, in radians.
_LEAST_CORNER = 0.05
_MOST_LISTED = 12


class Corner(NamedTuple):
    t: float
    #: In words, such as "a corner of 90 degrees at t = 0.25, near (-1, 1)".
    description: str

    @staticmethod
    def at(t: float, turn: float, point: complex, size: float) -> Corner:
        x, y = np.round(np.array([point.real, point.imag]) / size, 4) * size + 0.0
        degrees = np.degrees(turn)
        what = f"a corner of {degrees:.{3 if degrees > 99 else 2}g} degrees"
        if turn < 1e-4:
            what = "an abrupt change of speed"
        return Corner(t, f"{what} at t = {t:.4g}, near ({x:.3g}, {y:.3g})")


def undeclared(corner: Corner, places: Sequence[float]) -> str:
    """The refusal of a corner. `places` has the t of all that are known, declared or not."""
    listed = [f"{t:.15g}" for t in sorted({*places, corner.t})]
    if len(listed) > _MOST_LISTED:
        listed = ["...", f"{corner.t:.15g}", "..."]
    return (
        f"the curve has {corner.description}, which no number of panels resolves; declare every "
        f"corner to from_function, as in corners=[{', '.join(listed)}], or use Curve.polygon"
    )


def not_closed(gap: float) -> InputError:
    return InputError(
        f"the curve does not close: its ends are {gap:.3g} apart. f(t) must go once around "
        "for t from 0 to 1, so use 2*pi*t for an angle, or pass closed=False for an arc"
    )


def jump(t: float) -> InputError:
    return InputError(
        f"the curve jumps near t = {t:.3g}; f must be smooth, "
        "and the panels short enough to follow it"
    )


def roundest(low: float, high: float) -> float:
    """The t in this range that has the fewest digits, from 0 up to 1."""
    roundings = (round(float(low + high) / 2, digits) for digits in range(17))
    return next((t for t in roundings if low <= t <= high), float(low)) % 1


def find_corner(
    f: Parametrization, t: np.ndarray, points: np.ndarray, rounding: float, breaks: np.ndarray
) -> Corner | None:
    """Zoom in on the sharpest turn between the breaks. It is a corner unless it straightens out."""
    is_inner = np.ones(len(t), bool)
    is_inner[(np.searchsorted(t, breaks)[:, None] - np.arange(3)) % len(t)] = False
    side = int(np.argmax(_turns(np.roll(points, -1) - points) * is_inner))
    middle, reach, size = t[side], 3 * np.diff(t).max(), abs(points).max()
    walls = np.concatenate([[-np.inf], breaks - 1, breaks, breaks + 1, [np.inf]])
    low, high = walls[np.searchsorted(walls, middle) - 1 :][:2] + np.array([1e-14, -1e-14])
    while True:
        t = np.linspace(max(middle - reach, low), min(middle + reach, high), 33)
        points = sample(f, t % 1).astype(complex)
        sides = np.diff(points)
        turns = _turns(sides)[1:-1]
        side = int(turns.argmax()) + 1
        if turns.max() < _LEAST_CORNER:
            return None
        middle, reach = (t[side] + t[side + 1]) / 2, reach / 8
        if abs(sides[side]) < 4000 * rounding or reach < 1e-12:
            break
    # Rounding ended the zoom. A bend that is tight but smooth goes on turning to either side.
    if turns.max() < 0.6 * abs(np.angle(sides[min(side + 6, 31)] * sides[max(side - 6, 0)].conj())):
        return None
    declared = sample(f, np.repeat([low, high], 2) % 1) if len(breaks) else np.array([np.inf])
    if abs(declared - points[side]).min() < max(16 * SHORTEST * size, 4000 * rounding):
        return None
    return Corner.at(roundest(t[side - 1], t[side + 2]), turns.max(), points[side], size)


def _turns(sides: np.ndarray) -> np.ndarray:
    """The angle from the side before each to the side after it, which a corner cannot split."""
    return np.asarray(abs(np.angle(np.roll(sides, -1) * np.roll(sides, 1).conj())))
