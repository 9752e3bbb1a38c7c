"""Orbits in high precision, rounded to wide numbers. They are kept, and grow on demand."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction

import mpmath
import numpy as np
import sympy as sp

from kernelgen.errors import InputError
from kernelgen.fractals import measures
from kernelgen.fractals.growth import C
from kernelgen.fractals.zoom.formulas.difference import Difference, symbol
from kernelgen.fractals.zoom.references import fixed_point
from kernelgen.fractals.zoom.references.fixed_point import Fixed, fixed
from kernelgen.fractals.zoom.wide import WideArray
from kernelgen.ir.dtypes import DOUBLE

#: A row has each column of the difference formula, and last this one: radius^2 - |Z|^2.
MARGIN = -1

_KEPT_CENTERS = 4
#: The most bits that a block of rows holds before it is rounded.
_BLOCK_BITS = 2**25
#: The points by which to choose among too many critical points.
_SCOUTED = 2**14


@dataclass(frozen=True)
class Center:
    """All that decides the orbits about a point, but for their precision and length."""

    difference: Difference
    parameters: tuple[tuple[str, complex], ...]
    point: tuple[Decimal, Decimal]
    radius: float

    @property
    def horizon(self) -> float:
        """No pixel is followed outside this radius, in either precision."""
        return measures.horizon(DOUBLE, self.radius)


class PreciseOrbit:
    def __init__(self, family: "Orbits", start: Fixed) -> None:
        self._family, self._blocks = family, list[WideArray]()
        self._next: Fixed | None = start

    def blocks(self) -> Iterator[WideArray]:
        """The rows, a block at a time. They end only if the orbit passes the horizon."""
        k = length = 0
        while k < len(self._blocks) or self._next is not None:
            if k == len(self._blocks):
                assert self._next is not None
                count = min(max(length // 8, 256), max(_BLOCK_BITS // self._family.bits, 1))
                block, self._next = self._family.rows_from(self._next, count)
                self._blocks.append(block)
            yield self._blocks[k]
            k, length = k + 1, length + len(self._blocks[k].mantissa)


class Orbits:
    """The centre's orbit and each anchor's, with so many bits after the binary point."""

    def __init__(self, center: Center, bits: int) -> None:
        self.center, self.bits, difference = center, bits, center.difference
        self._known = known = {C: (fixed(center.point[0], bits), fixed(center.point[1], bits))}
        known |= {symbol("atom", k): self._atom(atom) for k, atom in enumerate(difference.atoms)}
        first, *constants = self._values([difference.first, *difference.constants])
        anchors = [(0, 0)] * (0 in difference.anchors)
        guesses = self._values([*difference.guesses])
        for k, root in enumerate(
            guesses or self._roots(first, len(difference.anchors) - len(anchors))
        ):
            anchors.append(root)
            known[symbol("anchor", k)] = root
        self._follow = fixed_point.iteration(difference.formula, difference.columns, known, bits)
        # From here on, every pixel still being followed is nearer to an anchor, and leaves.
        self._bound = fixed(6 * center.horizon, bits) + 2 * max(abs(x) + abs(y) for x, y in anchors)

        named = known | {symbol("constant", k): each for k, each in enumerate(constants)}
        wide = fixed_point.wide_complex([x for each in named.values() for x in each], bits)
        #: The centre, the atoms and the constants, by their symbols.
        self.values = {name: wide[k] for k, name in enumerate(named)}
        orbits = {start: PreciseOrbit(self, start) for start in [first, *anchors]}
        self.central, self.anchored = orbits[first], [orbits[anchor] for anchor in anchors]

    def _values(self, expressions: list[sp.Expr]) -> list[Fixed]:
        return fixed_point.values_of(expressions, self._known, self.bits)

    def _atom(self, atom: sp.Expr) -> Fixed:
        given = dict(self.center.parameters)
        if not np.isfinite([*given.values()]).all():
            raise InputError(f"deep zoom needs finite parameters, not {given}")
        exact = {
            sp.Symbol(name): sp.Rational(value.real) + sp.I * sp.Rational(value.imag)
            for name, value in given.items()
        }
        parts = atom.xreplace(exact).evalf(self.bits // 3).as_real_imag()
        if not all(part.is_Number and part.is_finite for part in parts):
            raise InputError(f"deep zoom needs a finite value of {atom}")
        x, y = (fixed(Fraction(part.p, part.q), self.bits) for part in map(sp.Rational, parts))
        return x, y

    def _roots(self, first: Fixed, count: int) -> list[Fixed]:
        """The critical points. Of too many, those that the centre's orbit comes nearest to."""
        if not count:
            return []
        difference, bits = self.center.difference, self.bits
        # A context of its own leaves mpmath's global precision alone.
        mp = mpmath.MPContext()
        mp.prec = bits
        coefficients = [
            mp.mpc(mp.ldexp(x, -bits), mp.ldexp(y, -bits))
            for x, y in self._values([*difference.critical])
        ]
        rough, roots = np.array([complex(each) for each in coefficients]), []
        for guess in np.roots(rough) if np.isfinite(rough).all() else ():
            root = mp.mpc(guess)
            for _ in range(bits):
                value, slope = mp.polyval(coefficients, root, derivative=True)
                if abs(value) <= abs(slope * root) * mp.eps * 16 or not slope:
                    break
                root -= value / slope
            roots.append(root.conjugate() if difference.mirrored else root)
        if len(roots) > count:
            follow = fixed_point.iteration(
                difference.formula, difference.columns[:1], self._known, bits
            )
            parts = follow(first, _SCOUTED, fixed(self.center.horizon, bits))[0]
            path = fixed_point.wide_complex(parts[: max(len(parts) - 2, 2)], bits).rounded()
            roots.sort(key=lambda root: abs(path - complex(root)).min())
        found = [(int(mp.ldexp(z.real, bits)), int(mp.ldexp(z.imag, bits))) for z in roots]
        return [*found, *[(0, 0)] * count][:count]

    def rows_from(self, z: Fixed, count: int) -> tuple[WideArray, Fixed | None]:
        """At most `count` rows, and the point after them unless the orbit has ended."""
        parts, following = self._follow(z, count, self._bound)
        width, bits, radius = len(self.center.difference.columns), self.bits, self.center.radius
        columns = fixed_point.wide_complex(parts, bits)
        bound = WideArray.of(radius) ** 2
        margins = (bound + -(abs(columns[::width]) ** 2)).normal()
        # On the circle, floats cannot tell which side a point is on.
        near = np.flatnonzero(margins.bits() < 2 * math.log2(radius) - 20)
        square, firsts = fixed(Fraction(radius) ** 2, 2 * bits), (2 * width * near).tolist()
        exact = fixed_point.widened(
            [square - parts[k] ** 2 - parts[k + 1] ** 2 for k in firsts], 2 * bits
        )
        margins.mantissa[near], margins.exponent[near] = exact.mantissa, exact.exponent
        mantissas = np.column_stack([columns.mantissa.reshape(-1, width), margins.mantissa])
        exponents = np.column_stack([columns.exponent.reshape(-1, width), margins.exponent])
        return WideArray(mantissas, exponents), following


_kept: dict[Center, Orbits] = {}


def orbits_about(center: Center, bits: int) -> Orbits:
    """With at least so many bits. So the orbits of a deep view serve all the wider ones."""
    orbits = _kept.pop(center, None)
    _kept[center] = orbits if orbits and orbits.bits >= bits else Orbits(center, bits)
    if len(_kept) > _KEPT_CENTERS:
        del _kept[next(iter(_kept))]
    return _kept[center]
