"""Maps that take a small difference across many steps of a reference orbit at once.

This is bivariate linear approximation: delta -> A delta + B shift, while delta is within a radius.
A and B are complex numbers for a holomorphic formula, and 2 x 2 matrices for any other. The first
kind also gets the further terms in `series.py`, which widen the radius from the tolerance to its
sixth root.

Skips fail where the orbit passes close to a critical point, a fold or the escape circle. So the
orbit is cut at such rows, and again at the closest of those, and so on. A skip crosses one piece,
but for the first step, which the kernel takes exactly.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelgen.fractals.zoom.formulas.difference import Difference
from kernelgen.fractals.zoom.references import series
from kernelgen.fractals.zoom.references.precise import MARGIN, Orbits
from kernelgen.fractals.zoom.references.slopes import Slopes, applied, stretches
from kernelgen.fractals.zoom.wide import NOTHING, WideArray

#: The most pieces that one piece of the next level joins.
_JOINED = 4
#: The finest level that is kept has about this many pieces at most.
_MOST_PIECES = 2**19
_BLOCK_ROWS = 2**15


@dataclass(frozen=True)
class Maps:
    """delta -> a(delta) + b(shift) and the further terms, for |delta| up to 2^radius."""

    a: list[WideArray]
    b: list[WideArray]
    terms: list[np.ndarray]
    radius: np.ndarray

    @staticmethod
    def identity(difference: Difference, radius: np.ndarray) -> Maps:
        images = [1] if difference.is_holomorphic else [1, 1j]
        a = [WideArray.of(x).filled(len(radius)) for x in images]
        terms = [np.zeros(len(radius), complex)] * series.count_for(difference)
        return Maps(a, [WideArray.of(0).filled(len(radius))] * len(a), terms, radius)

    @staticmethod
    def combined(function: Callable[..., np.ndarray], *maps: Maps) -> Maps:
        """Each array of the result is the function of the same array of each of the maps."""

        def wide(*numbers: WideArray) -> WideArray:
            parts = zip(*((x.mantissa, x.exponent) for x in numbers), strict=True)
            return WideArray(*(function(*each) for each in parts))

        return Maps(
            list(map(wide, *(each.a for each in maps))),
            list(map(wide, *(each.b for each in maps))),
            list(map(function, *(each.terms for each in maps))),
            function(*(each.radius for each in maps)),
        )

    @staticmethod
    def joined(maps: Sequence[Maps]) -> Maps:
        return Maps.combined(lambda *arrays: np.concatenate(arrays), *maps)

    def __getitem__(self, index: Any) -> Maps:
        return Maps.combined(lambda array: array[index], self)

    def __setitem__(self, index: Any, maps: Maps) -> None:
        Maps.combined(lambda array, new: array.__setitem__(index, new), self, maps)

    def within(self, radius: np.ndarray) -> Maps:
        """The same maps with a smaller radius."""
        ratio = _fraction(radius - self.radius)
        terms = [x * ratio**k if k else x for x, k in zip(self.terms, series.POWERS, strict=False)]
        return Maps(self.a, self.b, terms, radius)


def room_to_edge(rows: WideArray, radius: float) -> np.ndarray:
    """log2 of a distance from each row's Z within which every point is well inside the circle."""
    margin = rows[:, MARGIN]
    return np.where(margin.mantissa.real > 0, margin.bits() - math.log2(4 * radius), NOTHING)


def _fraction(bits: np.ndarray) -> np.ndarray:
    """2^bits, or zero for what could only slow the arithmetic down."""
    return np.exp2(np.clip(bits, -64, 64)) * (bits > -64)


@dataclass(frozen=True)
class Level:
    #: The first row of each piece, and the last row of all.
    cuts: np.ndarray
    #: Each piece's first step, and the rest of it.
    firsts: Maps
    rests: Maps


class SkipBuilder:
    """Sizes are given as their log2."""

    def __init__(self, orbits: Orbits, shift: WideArray, real_dtype: np.dtype) -> None:
        """No pixel's shift is larger than `shift`, which is a power of two."""
        self._orbits, self._difference, self._shift = orbits, orbits.center.difference, shift
        #: What a skip leaves out is this small beside what it keeps, as rounding is.
        self._tolerance = -np.finfo(real_dtype).nmant
        self._ratio = self._tolerance / (series.ORDER if self._difference.is_holomorphic else 1)

    def levels(self, rows: WideArray) -> list[Level]:
        """From the finest to the one with a single piece."""
        steps = len(rows.mantissa) - 1
        dropped = max(math.ceil(math.log(max(steps, 1) / _MOST_PIECES, 3)), 1)
        blocks = []
        for start in range(0, steps, _BLOCK_ROWS):
            level = self._single_steps(rows[start : start + _BLOCK_ROWS + 1], start)
            for _ in range(dropped):
                level = self._coarser(level)
            blocks.append(level)
        if not blocks:
            return []
        cuts = np.concatenate([*(block.cuts[:-1] for block in blocks), [steps]])
        firsts, rests = [b.firsts for b in blocks], [b.rests for b in blocks]
        levels = [Level(cuts, Maps.joined(firsts), Maps.joined(rests))]
        while len(levels[-1].cuts) > 2:
            levels.append(self._coarser(levels[-1]))
        return levels

    def _single_steps(self, rows: WideArray, start: int) -> Level:
        slopes, circle = (
            Slopes(self._difference, self._orbits.values, rows),
            self._orbits.center.radius,
        )
        scale, folds = slopes.reach(self._shift, self._tolerance)
        room = room_to_edge(rows, circle)
        radius, (a, *_) = np.minimum(np.minimum(scale + self._ratio, folds), room), slopes.by_delta
        terms = Maps.identity(self._difference, radius).terms
        for k in range(1, series.ORDER if terms else 0):
            term = slopes.taylor(k + 1)
            ratio = term.mantissa / np.where(a.mantissa == 0, 1, a.mantissa)
            terms[k - 1] = ratio * _fraction(term.exponent - a.exponent + k * radius)
        steps = Maps(slopes.by_delta, slopes.by_shift, terms, radius)
        cuts = start + np.arange(len(room))
        return Level(cuts, steps[:-1], Maps.identity(self._difference, room[1:]))

    def _coarser(self, level: Level) -> Level:
        """Keep the cuts at which the radius dips, and enough others for the pieces to be few."""
        radius, count = np.r_[-np.inf, level.firsts.radius[1:], -np.inf], len(level.cuts) - 1
        dips = np.r_[True, (radius[1:-1] < radius[:-2]) & (radius[1:-1] <= radius[2:])]
        places = np.arange(count)
        kept = np.flatnonzero((places - np.maximum.accumulate(places * dips)) % _JOINED == 0)
        sizes, rests = np.diff(kept, append=count), level.rests[kept]
        wholes = self._then(level.firsts, level.rests)
        for k in range(1, sizes.max()):
            longer = np.flatnonzero(sizes > k)
            rests[longer] = self._then(rests[longer], wholes[kept[longer] + k])
        return Level(level.cuts[np.r_[kept, count]], level.firsts[kept], rests)

    def _then(self, first: Maps, second: Maps) -> Maps:
        radius = np.minimum(first.radius, second.radius - stretches(first.a)[1])
        # The shift's part is kept to a lower order, and many such parts must fit in one radius.
        share = self._tolerance / 2 - self._ratio if first.terms else -6
        pushed = stretches(first.b)[1] + self._shift.bits()
        radius = np.where(pushed <= second.radius + share, np.maximum(radius, NOTHING), NOTHING)
        a = [applied(second.a, each).normal() for each in first.a]
        carried = [applied(second.a, each) for each in first.b]
        b = [(x + y).normal() for x, y in zip(carried, second.b, strict=True)]
        if not first.terms:
            return Maps(a, b, [], radius)

        def over(number: WideArray, bits: np.ndarray) -> np.ndarray:
            return number.mantissa * _fraction(number.exponent - bits)

        inverse = 1 / np.where(b[0].mantissa == 0, np.inf, b[0].mantissa)
        terms = series.composed(
            first.within(radius).terms,
            second.terms,
            over(first.a[0], second.radius - radius),
            over(first.b[0] * self._shift, second.radius),
            *(over(part, b[0].exponent) * inverse for part in (carried[0], second.b[0])),
        )
        # The terms of many steps add up, and with them those that were left out.
        by_delta, by_shift = series.sizes(terms)
        excess = np.log2(np.maximum(by_delta * 2**-self._ratio, 1))
        holds = by_shift <= 2 ** (self._tolerance / 2 + 1)
        return Maps(a, b, terms, radius).within(np.where(holds, radius - excess, NOTHING))
