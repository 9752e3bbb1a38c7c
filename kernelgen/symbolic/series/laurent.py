"""Series in a small quantity t, worked out while a kernel is built.

A term is a number, times a rational power of t, times a product of *atoms*: expressions that are
left as they are. Whatever has no series here becomes an atom, so a series is always true, and at
worst fails to show that some terms cancel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from fractions import Fraction
from functools import cache, partial, reduce
from operator import mul
from typing import TypeAlias

import mpmath
import sympy as sp
from sympy.codegen.cfunctions import expm1, hypot, log1p

from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.formula import is_complex
from kernelgen.symbolic.special import closed_forms
from kernelgen.symbolic.special.functions import gammaln
from kernelgen.symbolic.special.orders import has_real_order

mp = mpmath.mp.clone()
mp.dps = 40

#: A sum this much smaller than its terms is zero.
_CANCELLED = 1e-28
_MOST_PRODUCTS = 100_000

Number: TypeAlias = mpmath.mpf | mpmath.mpc
#: Atoms with their exponents.
Monomial = frozenset[tuple[sp.Expr, Fraction]]
#: The power of t, and the monomial.
Key = tuple[Fraction, Monomial]
#: A monomial to the first power of t. Functions whose arguments share one share a scale of t.
Scale = Monomial

_ZERO, _NO_ATOMS = Fraction(0), Monomial()


class NoSeries(Exception):
    """The series cannot be told, or only with too much work."""


def times(a: Monomial, b: Monomial, power: Fraction | int = 1) -> Monomial:
    """a * b**power."""
    exponents = dict(a)
    for atom, exponent in b:
        exponents[atom] = exponents.get(atom, _ZERO) + power * exponent
    return frozenset(item for item in exponents.items() if item[1])


def as_expression(monomial: Monomial) -> sp.Expr:
    return sp.Mul(*(atom ** sp.Rational(exponent) for atom, exponent in monomial))


def as_number(fraction: Fraction) -> Number:
    return mp.mpf(fraction.numerator) / fraction.denominator


def _evaluated(constant: sp.Expr) -> Number:
    real, imaginary = (mp.mpf(str(part)) for part in constant.evalf(mp.dps).as_real_imag())
    return mp.mpc(real, imaginary) if imaginary else real


@dataclass(frozen=True)
class Laurent:
    terms: Mapping[Key, Number]
    #: The terms from this power of t on are not known.
    end: Fraction | float = math.inf

    @staticmethod
    def term(number: Number, power: Fraction = _ZERO, monomial: Monomial = _NO_ATOMS) -> Laurent:
        return Laurent({(power, monomial): number} if number else {})

    @staticmethod
    def atom(expression: sp.Expr) -> Laurent:
        return Laurent.term(mp.one, _ZERO, frozenset({(expression, Fraction(1))}))

    @staticmethod
    def gathered(terms: Iterable[tuple[Key, Number]], end: Fraction | float) -> Laurent:
        groups: dict[Key, list[Number]] = {}
        for key, number in terms:
            if key[0] < end:
                groups.setdefault(key, []).append(number)
        sums = {key: mp.fsum(numbers) for key, numbers in groups.items()}
        return Laurent(
            {key: s for key, s in sums.items() if abs(s) > _CANCELLED * abs(groups[key][0])}, end
        )

    @property
    def order(self) -> Fraction | float:
        return min((power for power, _ in self.terms), default=self.end)

    def map(self, function: Callable[[Number], Number]) -> Laurent:
        return Laurent.gathered(((key, function(c)) for key, c in self.terms.items()), self.end)


def total(parts: Iterable[Laurent]) -> Laurent:
    parts = list(parts)
    terms = (term for part in parts for term in part.terms.items())
    return Laurent.gathered(terms, min(part.end for part in parts))


def _odd(coefficient: Callable[[int], Number]) -> Callable[[int], Number]:
    """From the coefficient of z^(2k + 1) by k."""
    return lambda n: coefficient(n // 2) if n % 2 else 0


def _asin(k: int) -> Number:
    return mp.binomial(2 * k, k) / 4**k / (2 * k + 1)


#: The coefficient of z^n, about zero.
_MACLAURIN: dict[type, Callable[[int], Number]] = {
    sp.asin: _odd(_asin),
    sp.asinh: _odd(lambda k: (-1) ** k * _asin(k)),
    sp.atan: _odd(lambda k: mp.mpf((-1) ** k) / (2 * k + 1)),
    sp.atanh: _odd(lambda k: mp.one / (2 * k + 1)),
    sp.erf: _odd(lambda k: (-1) ** k * 2 / mp.sqrt(mp.pi) / math.factorial(k) / (2 * k + 1)),
}

#: A function's derivatives at any point, which then repeat.
_CYCLES: dict[type, Callable[[Number], list[Number]]] = {
    sp.exp: lambda z: [mp.exp(z)],
    sp.sinh: lambda z: [mp.sinh(z), mp.cosh(z)],
    sp.cosh: lambda z: [mp.cosh(z), mp.sinh(z)],
    sp.sin: lambda z: [mp.sin(z), mp.cos(z), -mp.sin(z), -mp.cos(z)],
    sp.cos: lambda z: [mp.cos(z), -mp.sin(z), -mp.cos(z), mp.sin(z)],
}

_IN_OTHER_TERMS: dict[type, Callable[..., sp.Expr]] = {
    **vocabulary.REWRITTEN,
    sp.sinc: lambda z: sp.sin(z) / z,
    sp.tan: lambda z: sp.sin(z) / sp.cos(z),
    sp.tanh: lambda z: sp.sinh(z) / sp.cosh(z),
    sp.erfc: lambda z: 1 - sp.erf(z),
    sp.acos: lambda z: sp.pi / 2 - sp.asin(z),
    sp.hankel1: lambda n, z: sp.besselj(n, z) + sp.I * sp.bessely(n, z),
    sp.hankel2: lambda n, z: sp.besselj(n, z) - sp.I * sp.bessely(n, z),
}


class Expansion:
    """`moving` has the series of each symbol that depends on t.

    Each series is known for `depth` powers of t beyond its first. With `only`, a function of any
    other scale stays an atom. The squares of the atoms in `direction` add up to 1.
    """

    def __init__(
        self,
        moving: Mapping[sp.Symbol, Laurent],
        is_positive: bool,
        complex_names: Set[str],
        depth: Fraction,
        only: Scale | None = None,
        direction: Sequence[sp.Expr] = (),
    ) -> None:
        self._moving, self._is_positive = moving, is_positive
        self._complex_names, self._depth, self._only = complex_names, depth, only
        self._known: dict[sp.Basic, Laurent] = dict(moving)
        self._direction = direction
        self._products = itertools.count()
        #: For each scale met so far, the size of t * scale at which some argument is about 1.
        self.radii: dict[Scale, Number] = {}
        #: The highest power of t with which such an argument starts.
        self.steps: dict[Scale, Fraction] = {}

    def series(self, node: sp.Expr) -> Laurent:
        if node not in self._known:
            self._known[node] = self._expand(node) or Laurent.atom(node)
        return self._known[node]

    def _expand(self, node: sp.Expr) -> Laurent | None:
        if node.is_number:
            return Laurent.term(_evaluated(node))
        if node.is_Mul:
            return reduce(self._multiply, map(self.series, node.args))
        if node.is_Pow and node.exp.is_Rational:
            return self._power(node.base, Fraction(node.exp.p, node.exp.q))
        if node.free_symbols.isdisjoint(self._moving):
            return None
        if node.is_Add:
            return total(map(self.series, node.args))
        if node.is_Pow:
            power = sp.exp(node.exp * sp.log(node.base), evaluate=False)
            return self._expand(power) if node.base.is_positive else None
        if type(node) in _IN_OTHER_TERMS:
            return self.series(_IN_OTHER_TERMS[type(node)](*node.args))
        if isinstance(node, sp.log):
            return self._log(node.args[0])
        if isinstance(node, sp.re | sp.im | sp.conjugate):
            return self._part(node.func, self.series(node.args[0]))
        if type(node) in _CYCLES or type(node) in _MACLAURIN:
            return self._function(type(node), self.series(node.args[0]))
        if has_real_order(node):
            return self._half_order(*node.args) if closed_forms.is_half_odd(node.order) else None
        if isinstance(node, vocabulary.BESSEL) and node.order >= 0:
            return self._bessel(type(node), int(node.order), node.argument)
        return self._special(node) if node.args else None

    def _special(self, node: sp.Expr) -> Laurent | None:
        z = node.args[-1]
        if coefficient := closed_forms.maclaurin(node):
            return self._composed(cache(lambda n: _evaluated(coefficient(n))), self.series(z))
        match node:
            case expm1() if self.series(z).order > 0:
                return self._composed(lambda n: n and 1 / mp.factorial(n), self.series(z))
            case expm1():
                whole = self._function(sp.exp, self.series(z))
                return whole and total([whole, Laurent.term(-mp.one)])
            case log1p():
                return self._log(1 + z)
            case hypot():
                return self._power(node.args[0] ** 2 + z**2, Fraction(1, 2))
            case sp.yn():
                order = int(node.order)
                front, series = (
                    self._power(z, Fraction(-order - 1)),
                    self._composed(
                        lambda n: _evaluated(closed_forms.spherical_y_coefficient(order, n)),
                        self.series(z),
                    ),
                )
                return front and series and self._multiply(front, series)
            case sp.expint():
                return self._expint(int(node.args[0]), z)
            case sp.gamma() | sp.loggamma() | gammaln() | sp.polygamma():
                return self._gamma(node, z)
        return None

    def _half_order(self, order: sp.Expr, z: sp.Expr) -> Laurent | None:
        is_small = self.series(z).order > 0
        return self.series(closed_forms.half_order_besselk(order, z)) if is_small else None

    def _expint(self, order: int, z: sp.Expr) -> Laurent | None:
        """DLMF 8.19.8."""

        def regular(n: int) -> Number:
            factor = mp.digamma(order) if n == order - 1 else mp.one / (order - 1 - n)
            return (-1) ** n * factor / mp.factorial(n)

        series = self._composed(regular, self.series(z))
        front = self.series(-((-z) ** (order - 1)) / sp.factorial(order - 1))
        return series and total([series, self._multiply(front, Laurent.atom(sp.log(z)))])

    def _gamma(self, node: sp.Expr, z: sp.Expr) -> Laurent | None:
        """About a positive number, or about the pole at zero."""
        start = self.series(z).terms.get((_ZERO, _NO_ATOMS), mp.zero)
        order = int(node.args[0]) if isinstance(node, sp.polygamma) else -1
        if self.series(z).order > 0 and isinstance(node, sp.gamma):
            return self.series(sp.gamma(z + 1) / z)
        if self.series(z).order > 0 and order >= 0:
            pole = sp.factorial(order) / (-z) ** (order + 1)
            return self.series(sp.polygamma(order, z + 1) + pole)
        if start.imag or not start > 0:
            return None

        @cache
        def coefficient(n: int) -> Number:
            if n + order < 0:
                return 0 if isinstance(node, sp.gamma) else mp.loggamma(start)
            return mp.polygamma(n + order, start) / mp.factorial(n)

        series = self._composed(coefficient, total([self.series(z), Laurent.term(-start)]))
        if series and isinstance(node, sp.gamma):
            return self._composed(lambda n: mp.gamma(start) / mp.factorial(n), series)
        return series

    def _multiply(self, a: Laurent, b: Laurent, end: Fraction | float = math.inf) -> Laurent:
        end = min(end, a.end + b.order, b.end + a.order)
        if min(len(a.terms), len(b.terms)) > 1:
            end = min(end, a.order + b.order + self._depth)
        products = []
        for (p, m), x in a.terms.items():
            room = end - p
            for (q, n), y in b.terms.items():
                if q < room:
                    if next(self._products) > _MOST_PRODUCTS:
                        raise NoSeries
                    products.append(((p + q, times(m, n) if m and n else m or n), x * y))
        return Laurent.gathered((each for term in products for each in self._reduced(*term)), end)

    def _reduced(self, key: Key, number: Number) -> Iterator[tuple[Key, Number]]:
        """The term with no square of the direction's last atom, so that equal terms look alike."""
        power, monomial = key
        if not (monomial and self._direction and dict(monomial).get(self._direction[-1], 0) >= 2):
            yield key, number
            return
        *others, last = (Monomial({(atom, Fraction(2))}) for atom in self._direction)
        rest = times(monomial, last, -1)
        yield from self._reduced((power, rest), number)
        for square in others:
            yield from self._reduced((power, times(rest, square)), -number)

    def _composed(self, coefficient: Callable[[int], Number], small: Laurent) -> Laurent | None:
        """The sum of coefficient(n) small^n, or None if `small` is not small."""
        if not small.terms:
            return Laurent(Laurent.term(coefficient(0)).terms, small.end) if small.end > 0 else None
        if (order := min(power for power, _ in small.terms)) <= 0:
            return None
        scales = {key: times(_NO_ATOMS, key[1], 1 / key[0]) for key in small.terms}
        if self._only is not None and {*scales.values()} != {self._only}:
            return None
        for (power, monomial), number in small.terms.items():
            scale, radius = scales[power, monomial], abs(number) ** -as_number(1 / power)
            self.radii[scale] = min(self.radii.get(scale, radius), radius)
            self.steps[scale] = max(self.steps.get(scale, order), order)
        first = next(n for n in itertools.count() if coefficient(n))
        end = first * order + max(self._depth, 2 * order)
        parts, raised = [Laurent({}, end)], Laurent.term(mp.one)
        for n in range(math.ceil(end / order)):
            parts.append(raised.map(partial(mul, coefficient(n))))
            raised = self._multiply(raised, small, end)
        return total(parts)

    def _lead_and_rest(self, series: Laurent) -> tuple[Number, Key, Laurent] | None:
        """The number and key of the one leading term, and w in series = lead * (1 + w)."""
        leading = [key for key in series.terms if key[0] == series.order]
        if len(leading) != 1:
            return None
        (power, monomial), number = leading[0], series.terms[leading[0]]
        inverse = Laurent.term(1 / number, -power, times(_NO_ATOMS, monomial, -1))
        return number, leading[0], total([self._multiply(series, inverse), Laurent.term(-mp.one)])

    def _takes_apart(self, number: Number, power: Fraction) -> bool:
        """Whether a root or logarithm of number * t^power * monomial goes factor by factor."""
        return bool((self._is_positive or not power) and not number.imag and number.real > 0)

    def _power(self, base: sp.Expr, exponent: Fraction) -> Laurent | None:
        series = self.series(base)
        if exponent.denominator == 1 and exponent > 0 and len(series.terms) != 1:
            half = self._power(base, exponent // 2 + _ZERO) if exponent > 1 else None
            square = self._multiply(half, half) if half else Laurent.term(mp.one)
            return self._multiply(square, series) if exponent % 2 else square
        if not (split := self._lead_and_rest(series)):
            return None
        number, (power, monomial), rest = split
        whole, part = divmod(exponent, 1)
        is_t = series.terms == {(Fraction(1), _NO_ATOMS): 1}
        if part and not (is_t or self._takes_apart(number, power)):
            return None
        root = frozenset({(as_expression(monomial), part)} if part and monomial else ())
        lead = Laurent.term(
            number ** as_number(exponent), power * exponent, times(root, monomial, whole)
        )
        factor = self._composed(lambda n: mp.binomial(as_number(exponent), n), rest)
        return factor and self._multiply(lead, factor)

    def _log(self, argument: sp.Expr) -> Laurent | None:
        split = self._lead_and_rest(self.series(argument))
        if not split or split[1] != (_ZERO, _NO_ATOMS) or not self._takes_apart(split[0], _ZERO):
            return None
        rest = self._composed(lambda n: n and -mp.mpf((-1) ** n) / n, split[2])
        return rest and total([Laurent.term(mp.log(split[0])), rest])

    def _part(self, function: type, series: Laurent) -> Laurent | None:
        atoms = {atom for _, monomial in series.terms for atom, _ in monomial}
        if any(is_complex(atom, self._complex_names) for atom in atoms | self._moving.keys()):
            return None
        return series.map({sp.re: mp.re, sp.im: mp.im, sp.conjugate: mp.conj}[function])

    def _function(self, function: type, argument: Laurent) -> Laurent | None:
        if function in _MACLAURIN:
            return self._composed(_MACLAURIN[function], argument)
        start = argument.terms.get((_ZERO, _NO_ATOMS), mp.zero)
        cycle = _CYCLES[function](start)
        # sin(pi) is not quite zero in any number of digits.
        cycle = [value * (abs(value) > _CANCELLED * max(map(abs, cycle))) for value in cycle]
        return self._composed(
            lambda n: cycle[n % len(cycle)] / math.factorial(n),
            total([argument, Laurent.term(-start)]),
        )

    def _bessel(self, function: type, order: int, argument: sp.Expr) -> Laurent | None:
        """DLMF 10.2.2, 10.8.1, 10.25.2 and 10.31.1, as (z/2)^-order times a series in z/2."""
        sign = 1 if function in (sp.besseli, sp.besselk) else -1
        half, front = self.series(argument / 2), self._power(argument / 2, Fraction(-order))

        def regular(n: int) -> Number:
            k, is_odd = divmod(n - 2 * order, 2)
            return 0 if is_odd or k < 0 else sign**k / mp.factorial(k) / mp.factorial(k + order)

        def singular(n: int) -> Number:
            k, is_odd = divmod(n, 2)
            if is_odd:
                return 0
            if k < order:
                return (-sign) ** k * mp.factorial(order - k - 1) / mp.factorial(k) / 2
            digammas = mp.digamma(k - order + 1) + mp.digamma(k + 1)
            return (-sign) ** order * regular(n) * (digammas / 2 + mp.ln2)

        series = self._composed(regular, half)
        if not (series and front):
            return None
        if function in (sp.besselk, sp.bessely):
            logarithm = Laurent.atom(sp.log(argument)).map(lambda c: -((-sign) ** order) * c)
            series = total(
                [self._composed(singular, half) or series, self._multiply(logarithm, series)]
            )
        series = self._multiply(front, series)
        return series.map(lambda c: -2 / mp.pi * c) if function is sp.bessely else series
