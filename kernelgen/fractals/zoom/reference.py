"""The reference orbit of a deep zoom, iterated in high precision and tabulated in floats."""

import contextlib
import itertools
import math
import operator
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import lru_cache
from typing import TypeAlias

import mpmath
import numpy as np
import sympy as sp

from kernelgen.errors import InputError
from kernelgen.fractals.growth import C, Z
from kernelgen.fractals.zoom.difference import C_BAR, DELTA, SHIFT, Z_BAR, Difference, symbol
from kernelgen.symbolic.exact import Number
from kernelgen.symbolic.numeric import lambdified

#: A row has the real and imaginary part of each column, and then these two. The margin is
#: radius^2 - |Z|^2. A pixel nearer than the room can neither escape nor be closer to an anchor.
MARGIN, ROOM = -2, -1

#: Rounding to a difference of this many pixels loses no more than a view's own edge does.
_NEARBY = 1024
_GUARD_BITS = 96
#: Enough to follow any difference that a float64 can hold.
_ALL_BITS = 1200

_CONJUGATE = {"conjugate": operator.methodcaller("conjugate")}

Context: TypeAlias = "mpmath.MPContext | mpmath.FPContext"


@dataclass(frozen=True)
class Request:
    """All that decides a table. The tiles of a view share one."""

    difference: Difference
    parameters: tuple[tuple[str, complex], ...]
    center: tuple[Decimal, Decimal]
    spacing: float
    radius: float
    #: No pixel is followed outside this radius, or for more than so many steps.
    horizon: float
    steps: int
    real_dtype: np.dtype


@dataclass(frozen=True)
class Table:
    #: The orbit of the centre, then that of each anchor that it does not start from.
    rows: np.ndarray
    #: The first row of each anchor's orbit.
    starts: tuple[int, ...]
    #: The steps that all pixels can take together, reading the same rows.
    reach: int
    #: The row of the centre's orbit at which they all rebase to its start, or else zero, and what
    #: that adds to their differences.
    period: int
    jump: complex
    constants: tuple[complex, ...]


@lru_cache(maxsize=4)
def tabulate(requests: tuple[Request, ...]) -> tuple[Table, ...]:
    return tuple(_Reference(request).table() for request in requests)


def _function(
    polynomial: sp.Expr,
    variables: Sequence[sp.Symbol],
    known: Mapping[sp.Expr, Number],
    mp: Context,
) -> Callable[..., Number]:
    def value_of(atom: sp.Expr) -> Number:
        return mp.mpf(atom.p) / atom.q if atom.is_Rational else known[atom]

    return lambdified(polynomial, variables, value_of, _CONJUGATE)


class _Reference:
    def __init__(self, request: Request) -> None:
        self.request, self.difference = request, request.difference
        # A context of its own leaves mpmath's global precision alone.
        self.mp = mp = mpmath.MPContext()
        size = max(1.0, *(abs(float(part)) for part in request.center))
        depth = math.log2(size) - math.log2(request.spacing)
        mp.prec = _GUARD_BITS + max(int(depth), 0 if self.difference.is_driven else _ALL_BITS)
        center = mp.mpc(*map(str, request.center))
        self.known = {C: center, C_BAR: center.conjugate()}
        for k, atom in enumerate(self.difference.atoms):
            self.known[symbol("atom", k)] = self._atom(atom)

    def _atom(self, atom: sp.Expr) -> Number:
        if not all(np.isfinite(value) for _, value in self.request.parameters):
            given = dict(self.request.parameters)
            raise InputError(f"deep zoom needs finite parameters, not {given}")
        exact = {
            sp.Symbol(name): sp.Rational(value.real) + sp.I * sp.Rational(value.imag)
            for name, value in self.request.parameters
        }
        parts = atom.xreplace(exact).evalf(self.mp.dps).as_real_imag()
        if not all(part.is_Number and part.is_finite for part in parts):
            raise InputError(f"deep zoom needs a finite value of {atom}")
        return self.mp.mpc(*(str(part) for part in parts))

    def _value(self, polynomial: sp.Expr) -> Number:
        return self.mp.convert(_function(polynomial, (), self.known, self.mp)())

    def _of_z(self, polynomial: sp.Expr) -> Callable[[Number, Number], Number]:
        return _function(polynomial, (Z, Z_BAR), self.known, self.mp)

    def table(self) -> Table:
        difference, mp = self.difference, self.mp
        first = mp.mpc(self._value(difference.first))
        anchors = [mp.mpc(0)] * (0 in difference.anchors)
        for k, root in enumerate(self._roots(first, len(difference.anchors) - len(anchors))):
            anchors.append(root)
            self.known[symbol("anchor", k)] = root
        # From here on, every pixel still being followed is nearer to an anchor, and leaves.
        end = 4 * self.request.horizon + 2 * float(min(map(abs, anchors)))
        orbits = {start: self._orbit(start, end) for start in dict.fromkeys([first, *anchors])}
        starts = dict(zip(orbits, np.cumsum([0, *map(len, orbits.values())]), strict=False))
        constants = tuple(complex(self._value(each)) for each in difference.constants)
        if not difference.is_driven:
            self._check_range(orbits[first], constants)
        with np.errstate(over="ignore"):
            rows = np.concatenate(list(orbits.values())).astype(self.request.real_dtype)
        # No pixel is inside by this margin, so none reads on from a row that has overflowed.
        rows[~np.isfinite(rows).all(axis=1)] = np.nan
        period, jump = 0, 0j
        if difference.is_driven and first in anchors:
            column = difference.anchors[anchors.index(first)]
            period, jump = self._period(orbits[first], constants, column)
        reach = self.request.steps if period else len(orbits[first]) - 1
        return Table(rows, tuple(int(starts[a]) for a in anchors), reach, period, jump, constants)

    def _roots(self, first: Number, count: int) -> list[Number]:
        """The critical points. Of too many, those that the centre's orbit comes nearest to."""
        if not count:
            return []
        mp = self.mp
        coefficients = [self._value(each) for each in self.difference.critical]
        rough = np.array([complex(each) for each in coefficients])
        roots = []
        for guess in np.roots(rough) if np.isfinite(rough).all() else ():
            root = mp.mpc(guess)
            for _ in range(mp.prec):
                value, slope = mp.polyval(coefficients, root, derivative=True)
                if abs(value) <= abs(slope * root) * mp.eps * 16 or not slope:
                    break
                root -= value / slope
            roots.append(root.conjugate() if self.difference.mirrored else root)
        if len(roots) > count:
            path = np.array([complex(z) for z in self._points(first, self.request.horizon)])
            roots.sort(key=lambda root: abs(path - complex(root)).min())
        return [*roots, *[mp.mpc(0)] * count][:count]

    def _points(self, z: Number, end: float) -> Iterator[Number]:
        step, has_bar = self._of_z(self.difference.formula), self.difference.formula.has(Z_BAR)
        yield z
        for _ in range(self.request.steps):
            z = step(z, z.conjugate() if has_bar else None)
            yield z
            rough = complex(z)
            if not math.hypot(rough.real, rough.imag) <= end:
                return

    def _orbit(self, start: Number, end: float) -> np.ndarray:
        others = list(map(self._of_z, self.difference.columns[1:]))
        radius = self.request.radius
        bound, exact_bound = radius * radius, self.mp.mpf(radius) ** 2
        numbers = array("d")
        for z in self._points(start, end):
            z_bar = z.conjugate() if others else None
            row = [complex(z), *(complex(column(z, z_bar)) for column in others)]
            x, y = row[0].real, row[0].imag
            margin = bound - x * x - y * y
            if abs(margin) < bound / 16:
                margin = float(exact_bound - z.real**2 - z.imag**2)
            for value in row:
                numbers.extend((value.real, value.imag))
            numbers.extend((margin, 0))
        rows = np.array(numbers).reshape(-1, 2 * len(self.difference.columns) + 2)
        with np.errstate(all="ignore"):
            rooms = [abs(rows[:, 2 * k : 2 * k + 2]).sum(axis=1) for k in self.difference.anchors]
            # On an anchor, rebasing would change nothing.
            rooms = [np.where(room == 0, np.inf, room) for room in rooms]
            to_edge = rows[:, MARGIN] / (radius + np.hypot(rows[:, 0], rows[:, 1]))
            rows[:, ROOM] = np.minimum(np.min(rooms, axis=0) / 2, 0.99 * to_edge)
        return rows

    def _probe(
        self, rows: np.ndarray, constants: tuple[complex, ...], pixels: float, mp: Context
    ) -> Iterator[Number]:
        """The difference at each row of the orbit that starts so many pixels off the centre."""
        known = {symbol("constant", k): mp.mpc(value) for k, value in enumerate(constants)}
        known[SHIFT] = mp.mpc(0.8, 0.6) * self.request.spacing * pixels
        columns = [symbol("column", k) for k in range(len(self.difference.columns))]
        step = _function(self.difference.step, (DELTA, *columns), known, mp)
        delta = _function(self.difference.start, (), known, mp)()
        for row in rows[:, :MARGIN].copy().view(complex):
            yield delta
            delta = step(delta, *map(mp.mpc, row))

    def _period(
        self, rows: np.ndarray, constants: tuple[complex, ...], column: int
    ) -> tuple[int, complex]:
        """The first row where the orbit of a pixel nearby could be back at its start, and the
        centre's offset from it. That is the period of a copy of the set in or near the view."""
        offsets = map(complex, rows[:, 2 * column], rows[:, 2 * column + 1])
        deltas = self._probe(rows, constants, _NEARBY, mpmath.fp)
        with contextlib.suppress(OverflowError):
            for row, (offset, delta) in enumerate(zip(offsets, deltas, strict=True)):
                if row and abs(offset) <= abs(delta):
                    return (row, offset) if rows[row, MARGIN] > 0 else (0, 0j)
        return 0, 0j

    def _check_range(self, rows: np.ndarray, constants: tuple[complex, ...]) -> None:
        """Refuse a view whose neighbouring pixels would underflow into one and then matter."""
        mp, lowest = mpmath.MPContext(), 0
        for delta in itertools.islice(self._probe(rows, constants, 1, mp), 1, None):
            bits = mp.mag(delta)
            if not bits > -(10**6):
                return
            if bits > -10:
                if lowest >= np.finfo(self.request.real_dtype).minexp:
                    return
                raise InputError(
                    f"the orbits of neighbouring pixels come within 1e{int(lowest * 0.30103)} of "
                    f"each other, which {self.request.real_dtype} cannot hold; widen the view"
                )
            lowest = min(lowest, bits)
