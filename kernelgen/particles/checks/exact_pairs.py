"""What one pair of points is worth, by mpmath and by the manual's rules."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from kernelgen.particles.kernels.symbols import R, axes
from kernelgen.symbolic.exact import UNKNOWN, Arithmetic, Estimate, Evaluation, Number

_DIGITS = 40
#: The distances at which a limit is judged, and the digits that leaves for cancellation.
_NEAR, _NEARER, _LIMIT_DIGITS = "1e-20", "1e-30", 300
_EXACT = Arithmetic()


def arithmetic_of(real_dtype: np.dtype) -> Arithmetic:
    info = np.finfo(real_dtype)
    return Arithmetic(float(info.eps), float(info.tiny), float(info.max))


class ExactPair:
    """`values` has the parameters and the per-point data, by their symbols."""

    def __init__(
        self,
        target: Sequence[Number],
        source: Sequence[Number],
        values: Mapping[sp.Symbol, Number],
        arithmetic: Arithmetic = _EXACT,
        digits: int = _DIGITS,
    ) -> None:
        mp = self.mp = mpmath.mp.clone()
        mp.dps = digits
        self._target, self._source = ([*map(mp.convert, point)] for point in (target, source))
        self._values, self._arithmetic = values, arithmetic
        gaps = [x - y for x, y in zip(self._target, self._source, strict=True)]
        distance, dim = mp.norm(gaps), len(gaps)
        exact = dict(zip(axes("x", dim) + axes("y", dim), [*target, *source], strict=True))
        known = {name: Estimate(mp.convert(value)) for name, value in {**values, **exact}.items()}
        for name, length in zip([*axes("d", dim), R], [*gaps, distance], strict=True):
            known[name] = Estimate(length, (2 if name == R else 0.5) * arithmetic.eps * abs(length))
        self.coincides = not distance
        self.is_in_range = self.coincides or arithmetic.tiny < distance**2 < arithmetic.largest
        self.evaluation = Evaluation(mp, arithmetic, known)

    def value(self, entry: sp.Expr) -> Estimate | None:
        """None if the pair is dropped."""
        if self.coincides:
            unrounded = self._moved([0] * len(self._target), _DIGITS).evaluation(entry)
            if unrounded.error == np.inf:
                return self._limit(entry)
            if entry.has(sp.atan2, sp.arg) and self._limit(entry) is None:
                return None
        return self.evaluation(entry) if self.is_in_range else UNKNOWN

    def _moved(self, shift: Sequence[Number], digits: int) -> "ExactPair":
        with self.mp.workdps(digits):
            target = [x + step for x, step in zip(self._target, shift, strict=True)]
        return ExactPair(target, self._source, self._values, digits=digits)

    def _limit(self, entry: sp.Expr) -> Estimate | None:
        mp = self.mp
        slant = [mp.sqrt(k + 2) for k in range(len(self._target))]
        directions = (
            slant,
            [-u for u in slant],
            slant[::-1],
            [-slant[0], *slant[1:]],
            [u**3 for u in slant],
        )
        near, nearer, *others = (
            self._moved([mp.mpf(t) * u for u in direction], _LIMIT_DIGITS).evaluation(entry).value
            for t, direction in ((_NEAR, slant), *((_NEARER, each) for each in directions))
        )
        if not all(map(mp.isfinite, (near, nearer, *others))):
            return UNKNOWN
        if abs(nearer) > 1.25 * abs(near) > 0:
            return None
        spread = max(abs(other - nearer) for other in others)
        if max(abs(nearer), spread) < 1e-4 * abs(near):
            return Estimate(mp.zero, abs(near))
        if abs(nearer - near) > 1e-9 * abs(near):
            return UNKNOWN
        if spread > 1e-9 * abs(near):
            return None
        # The limit's own formula is not known here, and may cancel a little.
        return Estimate(nearer, abs(nearer - near) + 100 * self._arithmetic.eps * abs(nearer))

    def expanded(self, entry: sp.Expr, target: Sequence[Number], order: int) -> Estimate:
        """The Taylor polynomial about this pair's own target, at another one."""
        has_jumps = entry.has(sp.Piecewise, sp.floor, sp.ceiling, sp.Heaviside)
        first = UNKNOWN if has_jumps else self.evaluation(entry)
        if first.error == np.inf:
            return UNKNOWN
        mp, digits = self.mp, 15 * (order + 2)
        steps = [mp.convert(x) - c for x, c in zip(target, self._target, strict=True)]
        with mp.workdps(digits):
            h, terms = mp.mpf("1e-15") / (order + 1), []
            shifts = ([k * h * step for step in steps] for k in range(order + 1))
            differences: list[Any] = [
                mp.convert(self._moved(s, digits).evaluation(entry).value) for s in shifts
            ]
            for n in range(1, order + 2):
                terms.append(differences[0])
                differences = [(b - a) / (n * h) for a, b in pairwise(differences)]
        size = mp.fsum((n + 1) * abs(term) for n, term in enumerate(terms))
        error = (order + 1) * (first.error + (4 * self._arithmetic.eps + 1e-14) * size)
        return Estimate(mp.fsum(terms), error) if mp.isfinite(error) else UNKNOWN
