"""Follow each reference orbit only as far as a view needs it, and in as many bits.

A pixel that reaches the last row rebases, which rounds its difference to the size of that row's
distance from an anchor. That is harmless once neighbouring pixels are nearly so far apart. It
happens after one period if a copy of the set is in the view, and else when the view has spread out.

All sizes are given as their log2.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np
import sympy as sp

from kernelgen.errors import InputError
from kernelgen.fractals.zoom.formulas.difference import DELTA, SHIFT, symbol
from kernelgen.fractals.zoom.references import fixed_point, precise
from kernelgen.fractals.zoom.references.precise import MARGIN, Center, Orbits, PreciseOrbit
from kernelgen.fractals.zoom.references.slopes import Slopes, degree_of, stretches
from kernelgen.fractals.zoom.wide import NOTHING, WideArray

#: Their tables then take about 13 GB on the host.
MOST_ROWS = 5 * 10**7
MOST_BITS = 2**20

#: Rounding to so many pixels loses less than a view's edge does.
_NEARBY = 8
#: A map that is not holomorphic may spread the pixels far less along one direction than another.
_SKEW = 32
_GUARD_BITS = 64
#: A direction along which nothing cancels by symmetry.
_ASLANT = 0.8 + 0.6j


@dataclass(frozen=True)
class References:
    """The rows of the centre's orbit, and of each anchor's. One of those may be the centre's."""

    orbits: Orbits
    central: WideArray
    anchored: list[WideArray]


@dataclass(frozen=True)
class _Cut:
    rows: WideArray
    #: The narrowest gap that opens again later, and so must be resolved.
    narrowest: float
    #: The narrowest with which a pixel could go on to another orbit.
    leaving: float


def wide_number(number: Decimal) -> WideArray:
    bits = 64 + max(-4 * number.adjusted(), 0)
    return fixed_point.widened([fixed_point.fixed(number, bits)], bits)[0]


def references_of(
    center: Center,
    spacing: Decimal,
    steps: int,
    real_dtype: np.dtype,
    show: Callable[[float], None],
) -> References:
    """For pixels `spacing` apart, which take at most `steps` steps. `show` gets the share done."""
    pixel, guard = wide_number(spacing), _GUARD_BITS + _magnification(center)
    bits = max(-float(pixel.bits()), 0) + guard + 16
    while True:
        orbits = precise.orbits_about(center, 64 * math.ceil(bits / 64))
        central = _Walk(orbits, orbits.central, pixel, real_dtype).cut(steps, show)
        cuts = {orbits.central: central}
        for orbit in orbits.anchored:
            if orbit not in cuts:
                walk = _Walk(orbits, orbit, pixel, real_dtype, central.leaving)
                cuts[orbit] = walk.cut(steps, show)
        narrowest = min(cut.narrowest for cut in cuts.values())
        if guard - narrowest <= orbits.bits:
            return References(orbits, central.rows, [cuts[o].rows for o in orbits.anchored])
        if (bits := guard - narrowest + 16) > MOST_BITS:
            raise InputError(
                f"the orbits of neighbouring pixels come within 1e{int(narrowest * 0.30103)} of "
                f"each other, and the limit is 1e-{int(MOST_BITS * 0.30103)}; widen the view"
            )


def _magnification(center: Center) -> float:
    """How much a large z or large coefficients can enlarge the rounding within a step."""
    difference, values = center.difference, Orbits(center, _GUARD_BITS).values
    size = max(center.radius, *(abs(float(part)) for part in center.point))
    atoms = [float(values[symbol("atom", k)].bits()) for k in range(len(difference.atoms))]
    numbers = [int(abs(each)).bit_length() for each in difference.formula.atoms(sp.Rational)]
    by_size = degree_of(difference.formula) * max(math.log2(size) - 2, 0)
    return by_size + sum(max(each, 0) for each in atoms) + max(numbers, default=0)


class _Walk:
    """Goes along an orbit with an estimate of the *gap* between neighbouring pixels."""

    def __init__(
        self,
        orbits: Orbits,
        orbit: PreciseOrbit,
        pixel: WideArray,
        real_dtype: np.dtype,
        arriving: float | None = None,
    ) -> None:
        """`arriving` is the gap with which pixels come to an anchor's orbit from the centre's."""
        self._orbits, self._orbit, self._difference = orbits, orbit, orbits.center.difference
        self._pixel, self._arriving = pixel, arriving
        self._rounding = -np.finfo(real_dtype).nmant
        self._blocks: list[WideArray] = []
        #: For each row, the gap at its widest, and the distance from the nearest anchor.
        self._widest: list[np.ndarray] = []
        self._distances: list[np.ndarray] = []
        #: The least and the widest gap at the next row.
        self._gaps = np.full(2, NOTHING)

    def cut(self, steps: int, show: Callable[[float], None]) -> _Cut:
        last, is_closed = self._last_row(steps, show)
        stop = min(last, steps + 1) + 1
        gaps, pixel = np.concatenate(self._widest)[:stop], float(self._pixel.bits())
        is_real = gaps > NOTHING / 2
        reopens = np.maximum.accumulate(gaps[::-1])[::-1] > gaps + _GUARD_BITS / 2
        narrowest = float(gaps[is_real & reopens].min(initial=pixel))
        leaving = float(gaps[is_real].min(initial=pixel)) if is_closed else narrowest
        return _Cut(WideArray.joined(self._blocks)[:stop], narrowest, leaving)

    def _last_row(self, steps: int, show: Callable[[float], None]) -> tuple[int, bool]:
        """Also whether that is where the gap has reached the distance from an anchor."""
        nearby = _NEARBY if self._difference.is_holomorphic else _NEARBY - _SKEW
        length = searched = 0
        for rows in self._orbit.blocks():
            gaps = self._add(rows)
            closes = self._distances[-1] <= gaps + nearby
            # No pixel may end at an anchor's first row, where it has just rebased.
            closes[0] &= length > 0 or self._orbit not in self._orbits.anchored
            if closes.any():
                return length + int(closes.argmax()), True
            length += len(gaps)
            if length > steps:
                break
            if length >= 2 * searched:
                searched = length
                if closest := self._attracted():
                    return closest, False
            if length > MOST_ROWS:
                raise InputError(
                    f"the centre's orbit neither repeats nor escapes in {MOST_ROWS:,} steps, "
                    "which is the limit; lower max_iter, or move the centre"
                )
            show(max(length / steps, 1 - gaps.max() / min(float(self._pixel.bits()), -1)))
        return length - 1, False

    def _add(self, rows: WideArray) -> np.ndarray:
        """Returns each row's least gap."""
        difference = self._difference
        known = {SHIFT: self._pixel.scaled(_ASLANT), DELTA: WideArray.of(0)}
        slopes = Slopes(difference, self._orbits.values, rows)
        pushes = slopes.values([difference.step], known)[0].bits()
        if not self._blocks:
            first = Slopes(difference, self._orbits.values, rows[:1])
            if self._arriving is None:
                self._gaps[:] = first.values([difference.start], known)[0].bits()
            else:
                gap = WideArray(np.asarray(_ASLANT), np.floor(self._arriving))
                after = first.values([difference.step], known | {DELTA: gap})[0]
                pushes[:1] = np.maximum(pushes[:1], after.bits())
        # Each step stretches the gap and adds a push, of which only the larger is counted.
        growth = np.cumsum(stretches(slopes.by_delta), axis=1)
        sources = np.maximum(np.maximum.accumulate(pushes - growth, axis=1), self._gaps[:, None])
        gaps = np.column_stack([self._gaps, np.maximum(growth + sources, NOTHING)])
        self._gaps = gaps[:, -1].copy()
        self._blocks.append(rows)
        self._widest.append(gaps[1, :-1].copy())
        self._distances.append(slopes.to_anchors().min(axis=1))
        return gaps[0, :-1]

    def _attracted(self) -> int | None:
        """If the orbit has settled on a cycle, the row of it that is closest to an anchor."""
        distances, rows = np.concatenate(self._distances), WideArray.joined(self._blocks)
        half, anchors = len(distances) // 2, [*self._difference.anchors]
        closest = half + int(distances[half:].argmin())
        offsets = rows[half // 2 :, anchors[rows[closest, anchors].bits().argmin()]]
        errors = (offsets + -offsets[closest - half // 2]).bits()
        repeats = half // 2 + np.flatnonzero(errors <= max(distances[closest] - 50, NOTHING))
        if len(repeats) < 2:
            return None
        cycle = rows[repeats[-2] : repeats[-1]]
        return closest if self._absorbs_rounding(cycle, distances[closest]) else None

    def _absorbs_rounding(self, cycle: WideArray, distance: float) -> bool:
        """Whether the cycle draws in again the error of rebasing at its first row."""
        slopes = Slopes(self._difference, self._orbits.values, cycle)
        growth = np.r_[0, np.cumsum(stretches(slopes.by_delta)[1])]
        scales = slopes.reach(self._pixel, 0)[0]
        to_edge = cycle[:, MARGIN].bits() - math.log2(4 * self._orbits.center.radius)
        errors = distance + self._rounding + growth[:-1]
        # By a critical point that is no anchor, the cycle is far more delicate than at this row.
        is_sturdy = 2 * (distance - scales.min()) + self._rounding < -8
        return bool(growth[-1] < 0 and is_sturdy and (errors + 8 < np.fmin(scales, to_edge)).all())
