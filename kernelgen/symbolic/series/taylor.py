"""Carry power series through a sympy expression.

An expression is kept as a sum of polynomials times *bases*, which are what no polynomial can
express. A base that is a power of a quadratic s, times one function of sqrt(s) that obeys a linear
differential equation, costs O(p). Any other costs O(p^2).
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce

import sympy as sp
from sympy.codegen.cfunctions import hypot

from kernelgen.errors import FormulaError
from kernelgen.symbolic import vocabulary
from kernelgen.symbolic.derivative import derivative
from kernelgen.symbolic.lowering.lower import lower
from kernelgen.symbolic.lowering.value import Value
from kernelgen.symbolic.series.algebra import Equation, Series, SeriesAlgebra
from kernelgen.symbolic.special import functions as special
from kernelgen.symbolic.special.orders import has_real_order

_MOST_TERMS = 16
#: Each derivative of these is a function of its own, so no finite system of equations gives them.
_WITHOUT_EQUATION = (
    sp.polygamma,
    special.erfcx,
    special.HigherDerivative,
    special.matern,
    special.besselk_by_order,
)
_ONE = sp.S.One

#: Each base with the polynomial that multiplies it.
Combination = dict[sp.Expr, Series]


@dataclass(frozen=True)
class _Pair:
    """Two functions of z with f' = (a / z) f + b g and g' = d f + (c / z) g."""

    f: sp.Expr
    g: sp.Expr
    b: int
    d: int
    a: sp.Expr = sp.S.Zero
    c: sp.Expr = sp.S.Zero


def _pair(node: sp.Expr, as_first: bool) -> _Pair | None:
    """A pair that has this function in it, in the wanted place if there is a choice."""
    if isinstance(node, vocabulary.SPHERICAL_BESSEL):
        n, kind, z = node.order or _ONE, node.func, node.argument
        return _Pair(kind(n - 1, z), kind(n, z), -1, 1, n - 1, -n - 1)
    if isinstance(node, vocabulary.BESSEL):
        n, kind, z = node.order or _ONE, node.func, node.argument
        b, d = {sp.besselk: (-1, -1), sp.besseli: (1, 1)}.get(kind, (-1, 1))
        return _Pair(kind(n - 1, z), kind(n, z), b, d, n - 1, -n)
    partners = {
        sp.exp: (sp.exp, 1, 1),
        sp.sin: (sp.cos, 1, -1),
        sp.cos: (sp.sin, -1, 1),
        sp.sinh: (sp.cosh, 1, 1),
        sp.cosh: (sp.sinh, 1, 1),
    }
    if node.func not in partners:
        return None
    kind, b, d = partners[node.func]
    partner = kind(*node.args)
    return _Pair(node, partner, b, d) if as_first else _Pair(partner, node, d, b)


class Taylor:
    """`values` has every symbol at t = 0, and `moving` the series of those that depend on t."""

    def __init__(
        self,
        algebra: SeriesAlgebra,
        values: Mapping[sp.Symbol, Value],
        moving: Mapping[sp.Symbol, Series],
        quadratic: sp.Symbol,
    ) -> None:
        self.algebra, self.values, self.s = algebra, dict(values), quadratic
        self.moving = set(moving)
        self._series: dict[sp.Expr, Series] = dict(moving)
        self._radial: dict[_Pair, list[Series]] = {}

    def sum_at_one(self, expression: sp.Expr) -> Value:
        return reduce(
            Value.__add__,
            (
                self.algebra.sum_of_product(factor, self.series(base))
                for base, factor in self._combination(expression).items()
            ),
        )

    def _first(self, expression: sp.Expr) -> Value:
        return lower(self.algebra.tape, [expression], self.values)[0]

    def _is_fixed(self, node: sp.Basic) -> bool:
        return self.moving.isdisjoint(node.free_symbols)

    def _combination(self, node: sp.Expr) -> Combination:
        if self._is_fixed(node) or node.is_Symbol:
            return {_ONE: self.series(node)}
        if node.is_Add:
            return self._gathered(
                [item for a in node.args for item in self._combination(a).items()]
            )
        is_small_power = node.is_Pow and node.exp.is_Integer and 0 < node.exp <= 4
        if node.is_Mul or is_small_power:
            factors = [node.base] * int(node.exp) if is_small_power else node.args
            # The fixed factors first, so that their product can leave the loop.
            return reduce(
                self._product, sorted(factors, key=self._is_fixed)[::-1], self._unit(_ONE)
            )
        return self._unit(node)

    def _unit(self, base: sp.Expr) -> Combination:
        return {base: self.series(_ONE)}

    def _product(self, left: Combination, factor: sp.Expr) -> Combination:
        right = self._combination(factor)
        if len(left) * len(right) > _MOST_TERMS:
            right = self._unit(factor)
        return self._gathered(
            [
                (a * b, self.algebra.multiply(p, q))
                for a, p in left.items()
                for b, q in right.items()
            ]
        )

    def _gathered(self, terms: list[tuple[sp.Expr, Series]]) -> Combination:
        return {
            base: self.algebra.add(*(factor for other, factor in terms if other == base))
            for base in dict(terms)
        }

    def series(self, node: sp.Expr) -> Series:
        if node not in self._series:
            self._series[node] = self._expand(node)
        return self._series[node]

    def _expand(self, node: sp.Expr) -> Series:
        algebra = self.algebra
        if self._is_fixed(node):
            return Series.polynomial(self._first(node))
        if node.is_Add:
            return algebra.add(*map(self.series, node.args))
        has_order = has_real_order(node) or isinstance(
            node, special.matern | special.besselk_by_order
        )
        if has_order and not self._is_fixed(node.args[-2]):
            raise FormulaError(f"an expansion needs an order that does not move, unlike {node}")
        radial = self._radial_series(node)
        if radial:
            return radial
        if node.is_Mul:
            return reduce(algebra.multiply, map(self.series, node.args))
        if node.is_Pow:
            return self._power(node, *node.args)
        pair = _pair(node, as_first=True)
        return self._solution(node, pair) if pair else self._function(node)

    def _radial_series(self, node: sp.Expr) -> Series | None:
        """The series of s^power F(rate sqrt(s)) by an O(p) rule, if the node has that form."""
        algebra, s = self.algebra, self.s
        factors = sp.Mul.make_args(node)
        power = sp.Add(*(f.as_base_exp()[1] for f in factors if f.as_base_exp()[0] == s))
        others = [f for f in factors if f.as_base_exp()[0] != s]
        if len(others) != 1 or not (2 * power).is_Integer:
            return None
        function = others[0]
        is_other = has_real_order(function) or isinstance(function, vocabulary.SPHERICAL_BESSEL)
        pair = None if is_other else _pair(function, as_first=not power.is_Integer)
        if pair is None or not self._is_fixed(rate := function.args[-1] / sp.sqrt(s)):
            shifts = power.is_Integer and power < 0
            return algebra.divide(self.series(node * s), self.series(s)) if shifts else None

        # With these powers of s, both equations have polynomial coefficients.
        lowest = sp.Rational(-1 - pair.c, 2)
        for place, member in enumerate((pair.f, pair.g)):
            excess = power - lowest - sp.Rational(place, 2)
            if member == function and excess.is_Integer:
                if excess < 0:
                    return algebra.divide(self.series(node * s), self.series(s))
                if excess > 0:
                    return algebra.multiply(self.series(s), self.series(node / s))
                return self._radial_pair(pair, rate, lowest)[place]
        return None

    def _radial_pair(self, pair: _Pair, rate: sp.Expr, lowest: sp.Expr) -> list[Series]:
        """F = s^lowest f and G = sqrt(s) s^lowest g."""
        if pair not in self._radial:
            algebra, s = self.algebra, self.s
            slope = algebra.derivative(self.series(s))
            to_f, to_g = (
                algebra.multiply(self.series(n * rate / 2), slope) for n in (pair.b, pair.d)
            )
            power = float(lowest + pair.a / 2)
            self._radial[pair] = algebra.solve(
                Equation(self._first(s**lowest * pair.f), self.series(s), power, [(to_f, 1)]),
                Equation(self._first(s ** (lowest + sp.S.Half) * pair.g), couplings=[(to_g, 0)]),
            )
        return self._radial[pair]

    def _power(self, node: sp.Expr, base: sp.Expr, exponent: sp.Expr) -> Series:
        algebra = self.algebra
        if exponent.is_Integer and exponent > 0:
            # By products, since the base may be zero at t = 0.
            half = self.series(base ** (exponent // 2))
            square = algebra.multiply(half, half)
            return algebra.multiply(square, self.series(base)) if exponent % 2 else square
        if self._is_fixed(exponent):
            equation = Equation(self._first(node), self.series(base), self._first(exponent))
        else:
            slope = algebra.derivative(self.series(exponent * sp.log(base)))
            equation = Equation(self._first(node), couplings=[(slope, 0)])
        return algebra.solve(equation)[0]

    def _solution(self, node: sp.Expr, pair: _Pair) -> Series:
        algebra, inner = self.algebra, self.series(node.args[-1])
        slope = algebra.derivative(inner)
        if pair.f == pair.g:
            return algebra.solve(Equation(self._first(node), couplings=[(slope, 0)]))[0]
        lead = inner if pair.a or pair.c else None
        slope = algebra.multiply(slope, inner) if lead else slope
        to_f, to_g = (algebra.multiply(self.series(sp.S(n)), slope) for n in (pair.b, pair.d))
        self._series[pair.f], self._series[pair.g] = algebra.solve(
            Equation(self._first(pair.f), lead, self._first(pair.a), [(to_f, 1)]),
            Equation(self._first(pair.g), lead, self._first(pair.c), [(to_g, 0)]),
        )
        return self._series[node]

    def _function(self, node: sp.Expr) -> Series:
        algebra, u = self.algebra, node.args[0]
        if type(node) in vocabulary.REWRITTEN:
            return self.series(vocabulary.REWRITTEN[type(node)](*node.args))
        match node:
            case sp.log() if u.is_Pow and u.exp == sp.S.Half:
                return self.series(sp.log(u.base) / 2)
            case sp.log():
                inner = self.series(u)
                slope = algebra.derivative(inner)
                return algebra.solve(Equation(self._first(node), inner, source=slope))[0]
            case sp.tan() | sp.tanh():
                above, below = (sp.sin, sp.cos) if isinstance(node, sp.tan) else (sp.sinh, sp.cosh)
                return algebra.divide(self.series(above(u)), self.series(below(u)))
            case sp.re():
                return algebra.map(lambda value: value.real, self.series(u))
            case sp.im():
                return algebra.map(lambda value: value.imag, self.series(u))
            case sp.conjugate():
                return algebra.map(Value.conjugate, self.series(u))
            case sp.floor() | sp.sign() if (
                isinstance(node, sp.floor) or not self.series(u).is_complex
            ):
                return Series.polynomial(self._first(node))
            case sp.sign():
                return algebra.divide(self.series(u), self.series(sp.Abs(u, evaluate=False)))
            case sp.Abs():
                turn = sp.conjugate(sp.sign(u, evaluate=False), evaluate=False)
                if not self.series(u).is_complex:
                    return algebra.multiply(self.series(turn), self.series(u))
                parts = (part(u, evaluate=False) ** 2 for part in (sp.re, sp.im))
                return algebra.solve(Equation(self._first(node), self.series(sp.Add(*parts)), 0.5))[
                    0
                ]
            case sp.Min() | sp.Max():
                return self.series(node.rewrite(sp.Piecewise, deep=False))
            case sp.Piecewise():
                return self._branch(node)
            case special.rint():
                return Series.polynomial(self._first(node))
            case special.cbrt():
                return algebra.solve(Equation(self._first(node), self.series(u), 1 / 3))[0]
            case hypot():
                squares = self.series(u**2 + node.args[1] ** 2)
                return algebra.solve(Equation(self._first(node), squares, 0.5))[0]
            case sp.gamma():
                digamma = self.series(sp.polygamma(0, u))
                slope = algebra.multiply(algebra.derivative(self.series(u)), digamma)
                return algebra.solve(Equation(self._first(node), couplings=[(slope, 0)]))[0]
        if isinstance(node, _WITHOUT_EQUATION):
            return self._composition(node)
        return self._integral(node)

    def _composition(self, node: sp.Expr) -> Series:
        """The function's own Taylor polynomial, of how far its last argument moves."""
        algebra, inner = self.algebra, self.series(node.args[-1])
        z = sp.Dummy()
        derivatives = [node.func(*node.args[:-1], z)]
        for n in range(1, algebra.order + 1):
            derivatives.append(derivative(derivatives[-1], {z: _ONE}) / n)
        try:
            values = lower(algebra.tape, derivatives, {**self.values, z: inner.first})
        except FormulaError as error:
            raise FormulaError(
                f"an expansion of order {algebra.order} needs too high a derivative of "
                f"{type(node).__name__}; lower the order: {error}"
            ) from None
        step = algebra.add(inner, Series.polynomial(-inner.first))
        total = Series.polynomial(values[-1])
        for value in reversed(values[:-1]):
            total = algebra.add(algebra.multiply(total, step), Series.polynomial(value))
        return total

    def _branch(self, node: sp.Piecewise) -> Series:
        """The branch that holds at t = 0."""
        names = [sp.Dummy() for _ in node.args]
        choice = sp.Piecewise(
            *((name, piece.cond) for name, piece in zip(names, node.args, strict=True))
        )

        def choose(*coefficients: Value) -> Value:
            values = {**self.values, **dict(zip(names, coefficients, strict=True))}
            return lower(self.algebra.tape, [choice], values)[0]

        return self.algebra.map(choose, *(self.series(piece.expr) for piece in node.args))

    def _integral(self, node: sp.Expr) -> Series:
        """For a function whose derivative is a formula in its arguments alone, as atan's is."""
        rates = {}
        for symbol in sp.ordered(node.free_symbols & self.moving):
            rate = rates[symbol] = sp.Symbol(f"{symbol.name} rate", finite=True)
            self._series[rate] = self.algebra.derivative(self._series[symbol])
            self.values[rate] = self._series[rate].first
            self.moving.add(rate)
        slope = self.series(derivative(node, rates))
        return self.algebra.solve(Equation(self._first(node), source=slope))[0]
