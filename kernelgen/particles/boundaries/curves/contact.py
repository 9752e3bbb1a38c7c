"""Find where a curve crosses or touches itself, or another."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from kernelgen.errors import InputError
from kernelgen.ir.dtypes import EPSILON
from kernelgen.particles.boundaries.curves.capsules import (
    BATCH,
    Capsules,
    overlapping,
    straightened,
)
from kernelgen.particles.boundaries.curves.chain import Chain, halves

#: Panels touch when they are this near, over the largest coordinate.
_TOUCHING = 1e-12
#: Panels that meet at a smaller angle, in radians, are said to touch and not to cross.
_GRAZING = 1e-2


class Contact(NamedTuple):
    parts: tuple[int, int]
    #: In words, such as "near (1, 0)".
    place: str
    crosses: bool

    def __str__(self) -> str:
        return f"the curve {'crosses' if self.crosses else 'touches'} itself {self.place}"


def near(point: complex, chain: Chain) -> str:
    """The point in words, to a ten-thousandth of the curve's extent."""
    extent = abs(chain.series[:, 0] - chain.ends[0, 0]).max() + chain.lengths.max()
    digits = 4 - int(np.floor(np.log10(extent)))
    x, y = (round(float(each), digits) + 0.0 for each in (point.real, point.imag))
    return f"near ({x:.12g}, {y:.12g})"


def check_simple(chain: Chain) -> None:
    """Refuse one part that crosses or touches itself."""
    if contact := find_contact(chain):
        cure = "a closed curve must go around once, and keep clear of itself"
        if not chain.is_closed[0]:
            cure = "an arc must keep clear of itself, so leave out closed=False if its ends meet"
        raise InputError(f"{contact}; {cure}")


def find_contact(chain: Chain, between_parts: bool = False) -> Contact | None:
    """One place where panels meet that are not neighbours, if there is any."""
    pieces = straightened(chain)
    reach = np.minimum(_TOUCHING * chain.size, 1e-3 * pieces.lengths)
    capsules = Capsules.around(pieces.series)
    for i, j in overlapping(capsules._replace(radii=capsules.radii + reach)):
        is_kept = (pieces.following[i] != j) & (pieces.following[j] != i)
        if between_parts:
            is_kept &= pieces.parts[i] != pieces.parts[j]
        i, j = i[is_kept], j[is_kept]
        limits = np.maximum(np.minimum(reach[i], reach[j]), 2 * EPSILON * chain.size)
        if found := _meeting(pieces.series[i], pieces.series[j], limits):
            pair, point, sine = found
            parts = int(pieces.parts[i[pair]]), int(pieces.parts[j[pair]])
            return Contact(parts, near(point, chain), sine > _GRAZING)
    return None


def _meeting(
    first: np.ndarray, second: np.ndarray, limits: np.ndarray
) -> tuple[int, complex, float] | None:
    """Halve pairs of series until they are clearly apart, or straight and within their limit.

    Returns a pair that meets, the point, and the sine of the angle there.
    """
    stack = [(np.arange(len(first)), first, second)]
    while stack:
        pairs, first, second = stack.pop()
        one, other = Capsules.around(first), Capsules.around(second)
        gaps, slack = one.separations(other), one.radii + other.radii
        is_near = gaps <= slack + limits[pairs]
        # Short as well, so that the middle tells the place.
        is_short = np.minimum(abs(first[:, 1]), abs(second[:, 1])) <= 1e3 * limits[pairs]
        if (meets := is_near & is_short & (slack <= limits[pairs])).any():
            k = meets.argmax()
            shorter = min(first[k], second[k], key=lambda series: abs(series[1]))
            sine = abs(np.sin(np.angle(first[k, 1] * second[k, 1].conj())))
            return int(pairs[k]), complex(shorter[0]), float(sine)
        (a, b), (c, d) = halves(first[is_near]), halves(second[is_near])
        pairs = np.tile(pairs[is_near], 4)
        first, second = np.vstack([a, a, b, b]), np.vstack([c, d, c, d])
        for k in range(0, len(pairs), BATCH // 4):
            rows = slice(k, k + BATCH // 4)
            stack.append((pairs[rows], first[rows], second[rows]))
    return None
