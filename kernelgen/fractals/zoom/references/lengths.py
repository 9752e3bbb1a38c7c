"""Follow each reference orbit only as far as a view needs it.

A pixel that reaches the last row rebases, which rounds its difference to the size of that row's
distance from an anchor. That is harmless once neighbouring pixels are nearly so far apart. It
happens after one period if a copy of the set is in the view, and else when the view has spread out.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from kernelgen.errors import InputError
from kernelgen.fractals.zoom.formulas.difference import DELTA, SHIFT
from kernelgen.fractals.zoom.references import fixed_point, precise
from kernelgen.fractals.zoom.references.precise import Center, Orbits, PreciseOrbit
from kernelgen.fractals.zoom.references.slopes import Slopes, degree_of, stretches
from kernelgen.fractals.zoom.wide import NOTHING, WideArray

#: A row takes about 150 bytes on the host.
MOST_ROWS = 5 * 10**7
MOST_BITS = 2**20

#: All sizes are given as their log2. Rounding to so many pixels loses less than a view's edge does.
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


def wide_number(number: Decimal) -> WideArray:
    bits = 64 + max(-4 * number.adjusted(), 0)
    return fixed_point.widened([fixed_point.fixed(number, bits)], bits)[0]


def references_of(
    center: Center, spacing: Decimal, steps: int, show: Callable[[float], None]
) -> References:
    """For pixels `spacing` apart, which take at most `steps` steps. `show` gets the share done."""
    pixel = wide_number(spacing)
    size = max(center.radius, *(abs(float(part)) for part in center.point))
    # A large z magnifies the rounding of the coefficients.
    guard = _GUARD_BITS + degree_of(center.difference.formula) * max(math.log2(size) - 2, 0)
    bits = max(-float(pixel.bits()), 0) + guard + 16
    while True:
        orbits = precise.orbits_about(center, 64 * math.ceil(bits / 64))
        central = _Walk(orbits, orbits.central, pixel, steps, show)
        walks = {orbits.central: central}
        for orbit in orbits.anchored:
            walks[orbit] = walks.get(orbit) or _Walk(orbits, orbit, pixel, steps, show, central)
        narrowest = min(walk.narrowest for walk in walks.values())
        if guard - narrowest <= orbits.bits:
            return References(orbits, central.rows, [walks[o].rows for o in orbits.anchored])
        if (bits := guard - narrowest + 16) > MOST_BITS:
            raise InputError(
                f"the orbits of neighbouring pixels come within 1e{int(narrowest * 0.30103)} of "
                f"each other, and the limit is 1e-{int(MOST_BITS * 0.30103)}; widen the view"
            )


class _Walk:
    """Goes along an orbit with an estimate of the *gap* between neighbouring pixels."""

    def __init__(
        self,
        orbits: Orbits,
        orbit: PreciseOrbit,
        pixel: WideArray,
        steps: int,
        show: Callable[[float], None],
        central: "_Walk | None" = None,
    ) -> None:
        """Pixels come to an anchor's orbit with the narrowest gap of the `central` one."""
        self._orbits, self._difference = orbits, orbits.center.difference
        self._shift, self._central = pixel.scaled(_ASLANT), central
        #: For each block: its rows, and their widest gaps, stretches and distances from an anchor.
        self._blocks: list[WideArray] = []
        self._tracks: list[np.ndarray] = []
        self._gaps = np.full(2, NOTHING)
        # No pixel may end at an anchor's first row, where it has just rebased.
        first_end = int(orbit in orbits.anchored)
        nearby = _NEARBY - _SKEW * (not self._difference.is_holomorphic)
        length, searched, end, is_settled = 0, 0, None, False
        for rows in orbit.blocks():
            gaps, distances = self._add(rows)
            closes = np.flatnonzero((distances <= gaps + nearby)[0 if length else first_end :])
            if len(closes):
                end = closes[0] + (length or first_end)
                break
            length += len(gaps)
            if length >= 2 * searched:
                searched, end = length, self._attracted()
            if is_settled := end is not None or length > steps:
                break
            if length > MOST_ROWS:
                raise InputError(
                    f"the centre's orbit neither repeats nor escapes in {MOST_ROWS:,} steps, "
                    "which is the limit; lower max_iter, or move the centre"
                )
            show(max(length / steps, 1 - gaps.max() / min(float(pixel.bits()), -1)))
        stop = min(steps + 1 if end is None else end, steps + 1) + 1
        self.rows = WideArray.joined(self._blocks)[:stop]
        gaps = np.concatenate(self._tracks)[:stop, 0]
        if is_settled:
            # A gap that never opens again decides nothing.
            gaps = gaps[np.maximum.accumulate(gaps[::-1])[::-1] > gaps + _GUARD_BITS / 2]
        self.narrowest = float(gaps[gaps > NOTHING / 2].min(initial=float(pixel.bits())))

    def _add(self, rows: WideArray) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's least gap and its distance from the nearest anchor."""
        difference, known = self._difference, {SHIFT: self._shift, DELTA: WideArray.of(0)}
        slopes = Slopes(difference, self._orbits.values, rows)
        pushes = slopes.values([difference.step], known)[0].bits()
        if not self._blocks:
            first = Slopes(difference, self._orbits.values, rows[:1])
            if self._central:
                gap = WideArray(np.asarray(_ASLANT), np.floor(self._central.narrowest))
                after = first.values([difference.step], known | {DELTA: gap})[0]
                pushes[:1] = np.maximum(pushes[:1], after.bits())
            else:
                self._gaps[:] = first.values([difference.start], known)[0].bits()
        # Each step stretches the gap and adds a push, of which only the larger is counted.
        factors = np.array(stretches(slopes.by_delta))
        growth = np.cumsum(factors, axis=1)
        sources = np.maximum(np.maximum.accumulate(pushes - growth, axis=1), self._gaps[:, None])
        gaps = np.column_stack([self._gaps, np.maximum(growth + sources, NOTHING)])
        self._gaps, distances = gaps[:, -1].copy(), slopes.to_anchors().min(axis=1)
        self._blocks.append(rows)
        self._tracks.append(np.column_stack([gaps[1, :-1], factors[1], distances]))
        return gaps[0, :-1], distances

    def _attracted(self) -> int | None:
        """If the orbit has settled on a cycle that attracts, its closest approach to an anchor.

        Rounding there does no harm, since the cycle draws the error in again.
        """
        _, factors, distances = np.concatenate(self._tracks).T
        half = len(distances) // 2
        closest = half + int(distances[half:].argmin())
        rows, anchors = WideArray.joined(self._blocks), [*self._difference.anchors]
        offsets = rows[half // 2 :, anchors[rows[closest, anchors].bits().argmin()]]
        errors = (offsets + -offsets[closest - half // 2]).bits()
        repeats = half // 2 + np.flatnonzero(errors <= max(distances[closest] - 50, NOTHING))
        is_drawn_in = len(repeats) > 1 and factors[repeats[-2] : repeats[-1]].sum() < 0
        return closest if is_drawn_in and closest else None
